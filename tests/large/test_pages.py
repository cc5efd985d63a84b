import errno
import os
import pickle
import sys
import tempfile

import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse

import hgb
from hgb.builders.partitioned import PartitionedBuilder
from hgb.cli import main
from hgb.dataset.storage import spill
from hgb.estimators import HGBRegressor
from hgb.training import memory_plan, metric_evaluation
from hgb.training.feature_engineering import pipeline
from hgb.training.validation.validation_limits import group_column
from hgb.utils import system_memory
from tests.large.cases import FITS, HUBER, PLAIN, assert_same, assert_same_but_for_rounding, fitted, table

SMALL = "600kB"


@pytest.fixture
def paged_trees(monkeypatch):
    """The rounds of the trees that were grown on pages."""
    rounds, prepare = [], PartitionedBuilder.prepare
    monkeypatch.setattr(
        PartitionedBuilder, "prepare", lambda self, *args: rounds.append(args[1]) or prepare(self, *args)
    )
    return rounds


@pytest.mark.parametrize("name", FITS)
def test_pages_give_the_model_that_memory_gives(name, frame, csv, paged_trees):
    expected = fitted(frame, *FITS[name])
    assert not paged_trees
    assert_same(fitted(csv, *FITS[name], memory_limit=SMALL), expected, frame)
    assert paged_trees


@pytest.mark.parametrize("name", ["classes", "counts", "stopping", "medians", "scattered queries", "groups"])
def test_so_they_do_for_a_large_frame(name, frame, as_if_large, monkeypatch):
    monkeypatch.setattr(pipeline, "_SUMMED_CELLS", 5000)
    assert_same(fitted(frame, *FITS[name], memory_limit="3MB", n_jobs=3), fitted(frame, *FITS[name]), frame)


def test_huber_differs_from_memory_only_by_rounding_and_not_by_page_size(frame, csv, paged_trees):
    paged = fitted(csv, *HUBER, memory_limit=SMALL)
    assert paged_trees
    assert_same_but_for_rounding(paged, fitted(frame, *HUBER), frame)
    assert_same(fitted(frame, *HUBER, memory_limit="1MB", n_jobs=1), paged, frame)


@pytest.mark.parametrize(
    ("params", "roles"),
    [
        ({"objective": "quantile", "quantiles": 0.8}, {"target": "amount"}),
        ({"objective": "lambdarank"}, {"target": "relevance", "group": "query"}),
        ({}, {"target": "sold", "group": "user"}),
    ],
)
def test_the_default_preset_with_quantiles_and_groups(params, roles, frame, as_if_large, paged_trees):
    params = params | {"validation_fraction": 0.2, "learning_rate": 0.9, "max_leaves": 6}
    frame = frame.drop(columns=[f"flag {n}" for n in range(16)])
    assert_same(fitted(frame, params, roles, memory_limit=SMALL), fitted(frame, params, roles), frame)
    assert paged_trees


@pytest.mark.parametrize("last_id", [None, "user 0"])
def test_a_column_of_the_groups_ids_is_found_in_pages(last_id, frame):
    frame = frame.assign(account=[*frame["user"][:-1], last_id or frame["user"].iloc[-1]])
    dataset = hgb.Dataset(frame[["account", "size", "sold", "user"]], target="sold", group="user", memory_limit=SMALL)
    with memory_plan.choose_storage(dataset, {"n_estimators": 1}, [], None) as (train_set, _):
        assert train_set.spare < np.inf
        assert group_column(train_set) == (None if last_id else "account")


@pytest.mark.parametrize("name", ["sorted queries", "scattered queries"])
def test_many_measured_queries_stay_in_their_pages(name, frame, monkeypatch):
    monkeypatch.setattr(metric_evaluation, "GATHERED_ROWS", 10)
    eval_set = table(1, 9000)
    paged = fitted(frame, *FITS[name], eval_set=eval_set, memory_limit=SMALL).history_
    for metric, curve in fitted(frame, *FITS[name], eval_set=eval_set).history_["eval_0"].items():
        np.testing.assert_allclose(paged["eval_0"][metric], curve, rtol=1e-13)


def test_whole_numbers_as_groups_and_levels_in_a_parquet_file(frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    arguments = {"target": "relevance", "group": "query", "categorical": ["rare"]}
    paged = hgb.Booster("lambdarank", **PLAIN, memory_limit=SMALL).fit(tmp_path / "rows.parquet", **arguments)
    assert_same(paged, hgb.Booster("lambdarank", **PLAIN).fit(frame, **arguments), frame)


def test_the_estimators_page_quantiles(frame, paged_trees):
    x, y = frame[["size", "price", "rare"]], frame["amount"]
    params = {"objective": "absolute_error", "n_estimators": 3}
    paged = HGBRegressor(**params, memory_limit=SMALL).fit(x, y)
    assert paged_trees
    np.testing.assert_array_equal(paged.predict(x), HGBRegressor(**params).fit(x, y).predict(x))


@pytest.mark.parametrize("copied", [False, True])
def test_the_default_preset_on_a_large_table(copied, frame, as_if_large, paged_trees):
    frame = frame[:4000].sample(12_000, replace=True, random_state=0) if copied else frame
    params = {"validation_fraction": 0.2, "learning_rate": 0.5}, {"target": "sold"}
    assert_same(fitted(frame, *params, memory_limit=SMALL), fitted(frame, *params), frame)
    assert paged_trees


def test_the_default_preset_tries_in_pages_when_it_must(frame, monkeypatch, paged_trees):
    monkeypatch.setattr(memory_plan, "_TRIALS_IN_MEMORY", 0)
    frame, params = frame[:9000], ({"learning_rate": 0.6, "max_leaves": 4, "n_models": 2}, {"target": "sold"})
    assert_same(fitted(frame, *params, memory_limit=SMALL), fitted(frame, *params), frame)
    assert paged_trees.count(0) > 4


@pytest.mark.parametrize("seed", range(8))
def test_looking_ahead_finds_the_best_first_tree(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, rng.choice([3, 200]), (3000, 5))
    y = np.exp(x[:, 0] / x.max() * rng.choice([1, 20])) + (x[:, 1] % 2) * (x[:, 2] % 2) + rng.integers(0, 2, 3000)
    params = {"max_leaves": int(rng.choice([2, 3, 17, 200])), "min_samples_leaf": int(rng.choice([1, 30]))}
    params |= {"colsample_bynode": 0.6, "growth": rng.choice(["leafwise", "depthwise"]).item(), "max_depth": seed + 4}
    fit = lambda **more: hgb.Booster("squared_error", **PLAIN, **params, **more).fit(x, y)  # noqa: E731
    assert_same(fit(memory_limit=100_000), fit(), x)


def test_a_ratio_does_not_see_the_sign_of_zero(tmp_path):
    """Rounding leaves -0.0 in files, and pages keep it as 0."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=9000).round(2), "b": rng.normal(size=9000).round(0)})
    frame["y"] = np.where(frame.b == 0, np.sign(frame.a), 0) + rng.normal(size=9000) / 10
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fit = lambda data, **more: hgb.Booster(**PLAIN, number_pairs=[["a", "/", "b"]], **more).fit(data, target="y")  # noqa: E731
    paged = fit(tmp_path / "rows.csv", memory_limit=SMALL)
    np.testing.assert_array_equal(paged.predict(frame), paged.predict(frame + 0.0))
    assert_same(paged, fit(frame), frame)


def test_evaluation_sets_and_resuming(frame, csv, tmp_path):
    other, params, roles = table(1, 9000), {"n_estimators": 5, "metric": ["auc", "log_loss"]}, {"target": "sold"}
    other.to_parquet(tmp_path / "other.parquet")

    def twice(data, eval_set, **more):
        first = fitted(data, params, roles, eval_set=eval_set, **more)
        return fitted(data, params, roles, eval_set=eval_set, init_model=first, dropout_rate=0.4, **more)

    paged = twice(csv, [tmp_path / "other.parquet", other[:50]], memory_limit=SMALL)
    assert_same(paged, twice(frame, [other, other[:50]]), frame)


def test_many_measured_rows_stay_in_their_pages(frame, monkeypatch):
    monkeypatch.setattr(metric_evaluation, "GATHERED_ROWS", 10)
    params = (
        PLAIN | {"metric": ["rmse", "mae"], "early_stopping_rounds": 2},
        {"target": "amount", "sample_weight": "share"},
    )
    history, expected = fitted(frame, *params, memory_limit=SMALL).history_, fitted(frame, *params).history_
    for metric, curve in expected["validation"].items():
        np.testing.assert_allclose(history["validation"][metric], curve, rtol=1e-13)
    with pytest.raises(hgb.InputError, match="metric='auc' cannot be summed"):
        fitted(frame, PLAIN, {"target": "sold"}, metric="auc", memory_limit=SMALL)


@pytest.mark.parametrize(
    ("params", "roles", "named"),
    [
        ({"objective": "cox"}, {"target": "amount"}, "objective='cox'"),
        ({"objective": lambda y, score: (score - y, 1.0)}, {"target": "amount"}, "a function"),
    ],
)
def test_what_cannot_be_summed_is_refused_only_under_a_limit_that_was_set(params, roles, named, csv, monkeypatch):
    with pytest.raises(hgb.InputError, match=f"{named} needs all the rows"):
        fitted(csv, PLAIN | params, roles, memory_limit=SMALL)
    expected = fitted(csv, PLAIN | params, roles)
    monkeypatch.setattr(system_memory, "available", lambda: 1000)
    monkeypatch.setattr(memory_plan, "_SURELY_FITS", 0)
    monkeypatch.setattr(hgb.dataset.labelled_table, "STREAMED_BYTES", 0)
    assert_same(fitted(csv, PLAIN | params, roles), expected, csv)


def test_pages_that_are_closed_or_pickled_say_what_to_do(csv):
    dataset = hgb.Dataset(csv, target="sold", memory_limit=SMALL)
    model = hgb.Booster(**PLAIN).fit(dataset)
    with pytest.raises(TypeError, match=r"Dataset\.load"):
        pickle.dumps(dataset)
    dataset.close()
    for use in model.predict, hgb.Booster(**PLAIN).fit:
        with pytest.raises(hgb.InputError, match="has been closed"):
            use(dataset)


def test_a_sparse_matrix_is_refused_if_it_does_not_fit():
    x, y = scipy.sparse.random_array((5000, 50), density=0.05, random_state=0), np.arange(5000) / 7
    hgb.Booster(**PLAIN, memory_limit="50MB").fit(x, y)
    with pytest.raises(hgb.InputError, match="A sparse matrix"):
        hgb.Booster(**PLAIN, memory_limit="100kB").fit(x, y)


def test_a_sparse_evaluation_set_beside_pages():
    x = scipy.sparse.random_array((5000, 9), density=0.3, format="csr", random_state=0)
    arguments = {"data": x.toarray(), "y": x.sum(axis=1), "eval_set": (x[:99], x[:99].sum(axis=1))}
    expected = hgb.Booster(**PLAIN).fit(**arguments)
    assert_same(hgb.Booster(**PLAIN, memory_limit="100kB").fit(**arguments), expected, x)


def test_the_default_limit_follows_a_container(tmp_path, monkeypatch, frame, paged_trees):
    (tmp_path / "memory.max").write_text("3000000\n")
    (tmp_path / "memory.stat").write_text("anon 1000000\nfile 1500000\n")
    monkeypatch.setattr(system_memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory_plan, "_SURELY_FITS", 0)
    assert system_memory.available() == 2_000_000
    fitted(frame, *FITS["regression"])
    assert paged_trees
    (tmp_path / "memory.max").write_text("max\n")
    assert system_memory.available() > 2_000_000


@pytest.mark.parametrize(
    ("given", "size"), [("500MB", 5e8), ("1.5 gb", 1.5e9), ("2GiB", 2**31), ("4000", 4000), (1e9, 1e9)]
)
def test_sizes(given, size):
    assert hgb.Booster(memory_limit=given).get_params()["memory_limit"] == size


@pytest.mark.parametrize("given", ["lots", "-1GB", 500, True, "5 MB or so", float("inf")])
def test_what_is_not_a_size(given):
    with pytest.raises(hgb.InputError, match="memory_limit must be"):
        hgb.Booster(memory_limit=given)


def _temporary_files(folder):
    held = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    mapped = [part.path for part in psutil.Process().memory_maps()]
    return [path for path in (*held, *mapped) if path.startswith(str(folder))] + os.listdir(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, ZeroDivisionError])
def test_temporary_files_go(ending, csv, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def end(progress):
        assert _temporary_files(tmp_path)
        if ending and progress.round == 2:
            raise ending

    if ending is ZeroDivisionError:
        with pytest.raises(ending) as caught:  # its traceback keeps the fit's frames alive
            fitted(csv, *FITS["vector leaves"], memory_limit=SMALL, callbacks=[end])
        assert caught.tb
    else:
        model = fitted(csv, *FITS["vector leaves"], memory_limit=SMALL, callbacks=[end])
        assert model.best_iteration_ == (2 if ending else 4)
    assert not _temporary_files(tmp_path)


@pytest.fixture
def disk(monkeypatch):
    """The number of writes until it is full."""
    left, write = [0], spill.MappedFile.write

    def limited(self, offset, array):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(self, offset, array)

    monkeypatch.setattr(spill.MappedFile, "write", limited)
    return left


@pytest.mark.parametrize("writes", [0, 200, 400])
def test_a_full_disk_is_explained(writes, disk, csv):
    disk[0] = writes
    with pytest.raises(OSError, match=r"No space left.*memory_limit.*TMPDIR") as caught:
        fitted(csv, *FITS["regression"], memory_limit=SMALL, n_estimators=50)
    assert caught.value.errno == errno.ENOSPC


def test_without_a_limit_a_full_disk_does_not_matter(disk, csv, frame, monkeypatch):
    monkeypatch.setattr(hgb.dataset.labelled_table, "STREAMED_BYTES", 0)
    disk[0] = 20
    assert_same(fitted(csv, *FITS["regression"]), fitted(frame, *FITS["regression"]), frame)
    assert disk[0] < 0


def test_the_command_line_pages(csv, frame, tmp_path, paged_trees):
    options = ["--target", "sold", "--n-estimators", "3", "--memory-limit", SMALL, "-o", str(tmp_path / "model")]
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(csv), *options])
    assert paged_trees
    assert_same(hgb.load(tmp_path / "model"), hgb.Booster(n_estimators=3).fit(frame, target="sold"), frame)


def test_the_command_line_ranks_in_pages(csv, frame, tmp_path, paged_trees):
    options = ["--target", "relevance", "--group", "user", "--objective", "lambdarank", "--n-estimators", "2"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(csv), *options, "--memory-limit", SMALL, "-o", str(tmp_path / "model")])
    assert paged_trees
    expected = hgb.Booster("lambdarank", n_estimators=2).fit(frame, target="relevance", group="user")
    assert_same(hgb.load(tmp_path / "model"), expected, frame)
