"""Cross-validation on rows that stay in pages or on workers."""

import dask.dataframe as dd
import numpy as np
import pytest

import hgb
from hgb.cli import main
from hgb.dataset.storage.paged_table import PagedTable
from hgb.model_selection import quick_preset
from hgb.training.feature_engineering.joint_fitting import FITTERS
from tests.large.cases import FITS, NOT_FEATURES, PLAIN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = "100kB"
RUNS = {
    **{name: FITS[name] for name in ("binary", "repeats", "counts", "scattered queries", "groups")},
    "time": (FITS["stopping"][0] | {"n_estimators": 3, "time": "query"}, {"target": "sold"}),
    "named folds": (PLAIN | {"folds": "times"}, {"target": "grade", "sample_weight": "share"}),
}


def run(data, params, roles, **more):
    ignored = [name for name in NOT_FEATURES if name not in roles.values()]
    brief = {"folds": 2, "max_leaves": 4, "n_jobs": 1} | ({} if "preset" in params else {"keep_levels": False})
    return hgb.cv(data, **brief | params | roles | more, ignore=ignored)


def assert_same_run(found, expected):
    np.testing.assert_equal(found.folds, expected.folds)
    np.testing.assert_array_equal(found.oof, expected.oof)
    np.testing.assert_array_equal(found.test_predictions, expected.test_predictions)
    assert (found.scores, found.notices) == (expected.scores, expected.notices)


@pytest.fixture(scope="module")
def csv(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("cv") / "train.csv"
    small.to_csv(path, index=False)
    return path


@pytest.fixture(autouse=True)
def no_fold_is_loaded(monkeypatch):
    monkeypatch.setattr("hgb.dataset.storage.paged_table.SMALLEST_PAGE", 2048)
    take = PagedTable.take

    def checked(table, rows):
        taken = take(table, rows)
        assert taken.rows < 2000 or len(table.schema.columns) == 1  # the search for leaks samples a column
        return taken

    monkeypatch.setattr(PagedTable, "take", checked)


@pytest.mark.parametrize("name", RUNS)
def test_pages_give_the_run_that_memory_gives(name, small, csv):
    assert_same_run(run(csv, *RUNS[name], memory_limit=SMALL), run(small, *RUNS[name]))


def test_the_quick_plan_tries_a_sample(small, csv, as_if_large, monkeypatch):
    monkeypatch.setattr(quick_preset, "SMALL_ROWS", 500)
    monkeypatch.setattr(quick_preset, "TRIAL_ROWS", 1000)
    monkeypatch.setitem(FITTERS, "projections", FITTERS["projections"]._replace(sampled_rows=1000))
    arguments = {"learning_rate": 0.9, "test": csv}, {"target": "amount"}
    assert_same_run(run(csv, *arguments, memory_limit=SMALL), run(small, *arguments))


def test_the_limit_of_a_dataset_or_of_the_command_line(small, csv, capsys):
    ignored = [name for name in NOT_FEATURES if name != "sold"]
    expected = hgb.cv(small, target="sold", ignore=ignored, folds=2, **PLAIN)
    assert_same_run(
        hgb.cv(hgb.Dataset(csv, target="sold", ignore=ignored, memory_limit=SMALL), folds=2, **PLAIN), expected
    )
    options = f"--target sold --folds 2 --preset plain --n-estimators 4 --memory-limit {SMALL} --json"
    with pytest.raises(SystemExit):
        main(["cv", str(csv), *options.split(), *(f"--ignore={name}" for name in ignored)])
    assert repr(expected.score) in capsys.readouterr().out


def test_a_dask_frame_without_a_client_is_read_into_pages(small):
    assert_same_run(run(dd.from_pandas(small, 3), *RUNS["time"], memory_limit=SMALL), run(small, *RUNS["time"]))


def test_workers_give_the_run_that_memory_gives(small, threaded, monkeypatch):
    partitions = dd.from_pandas(small, 3)
    params, roles = RUNS["named folds"]
    expected = run(small, params | {"n_estimators": 1}, roles, test=small, id="query")
    compute = dd.DataFrame.compute

    def checked(self):
        assert len(self.columns) == 1
        return compute(self)

    monkeypatch.setattr(dd.DataFrame, "compute", checked)
    for folds in "times", partitions["times"]:
        found = run(partitions, params | {"n_estimators": 1}, roles, test=partitions, id="query", folds=folds)
        assert_same_run(found, expected)
        np.testing.assert_array_equal(found.setup.test.ids["query"].values, small["query"])
