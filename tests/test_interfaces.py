"""Awkward input has the same right result through every interface."""

import gzip
import multiprocessing
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hgb
from hgb.cli import main
from hgb.estimators import GradientBoostingRegressor, HGBRegressor, RandomForestRegressor

ROWS = 240
PRICE = 'price [€] "net"'


def command(line):
    """The message of a refusal goes to standard error, so here it is raised again."""
    said = []
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setattr("hgb.cli._say", lambda kind, message: said.append(message))
        main(line.split())
    if end.value.code:
        assert end.value.code == 2
        raise said[-1]


def by_booster(train, test, y):
    return hgb.Booster(n_estimators=10).fit(train, target="y").predict(test)


def by_cv(train, test, y):
    return hgb.cv(train, target="y", test=test, folds=2, n_estimators=10).test_predictions


def by_command(train, test, y):
    command(f"train {train} --target y --n-estimators 10 -o model.hgb")
    command(f"predict model.hgb {test} -o out.csv")
    return pd.read_csv("out.csv")["y"].to_numpy()


def by_cv_command(train, test, y):
    command(f"cv {train} --target y --n-estimators 10 --folds 2 --test {test} --submission out.csv")
    return pd.read_csv("out.csv")["y"].to_numpy()


def by_estimator(kind):
    def run(train, test, y):  # the file's own y is just another feature
        return kind(n_estimators=10, random_state=0).fit(train, y).predict(test)

    return pytest.param(run, id=kind.__name__)


ESTIMATORS = map(by_estimator, [HGBRegressor, GradientBoostingRegressor, RandomForestRegressor])
pytestmark = pytest.mark.filterwarnings("ignore:Column")


@pytest.fixture(params=[by_booster, by_cv, by_command, by_cv_command, *ESTIMATORS])
def predict(request, frame):
    def run(train, test):
        Path("train.csv").write_bytes(train)
        Path("test.csv").write_bytes(test)
        return request.param("train.csv", "test.csv", frame["y"].to_numpy() + 5 * (frame["country"] == "NA"))

    return run


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    price, days = random.normal(size=ROWS).round(2), random.integers(0, 300, ROWS)
    country, shop = random.choice(["NA", "Côte", "DE"], ROWS), random.choice(["006000", "6000", "000017"], ROWS)
    y = price + days / 100 + 2 * (country == "NA") + 3 * (shop == "6000")
    price[::9] = np.nan
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({PRICE: price, "country": country, "shop": shop, "day": day, "y": y.round(2)})


def csv(frame, encoding="utf-8", **options):
    return frame.to_csv(index=False, **options).encode(encoding)


def zipped(content):
    with zipfile.ZipFile("packed.zip", "w") as archive:
        archive.writestr("table.csv", content)
    return Path("packed.zip").read_bytes()


def test_untidy_files_give_the_clean_result(predict, frame):
    clean = csv(frame)
    untidy = [
        csv(frame, "cp1252", sep=";", decimal=",", lineterminator="\r\n", na_rep="#N/A", date_format="%d.%m.%Y"),
        csv(frame, "utf-16", sep="\t", na_rep="?", date_format="%B %d, %Y"),
        gzip.compress(csv(frame, "utf-8-sig", sep="|", lineterminator="\r", na_rep="null")),
        zipped(b"Sales report\n\n" + clean.replace(b",", b" , ").replace(b"\n", b"\n\n").replace(b'""" ', b'"""')),
        pa.compress(csv(frame, na_rep="N/A"), "zstd", asbytes=True),
    ]
    expected = predict(clean, clean)
    assert expected[frame["shop"] == "6000"].mean() > expected[frame["shop"] == "006000"].mean() + 0.3
    for train, test in zip(untidy, np.roll(np.array(untidy, object), 1), strict=True):
        np.testing.assert_array_equal(predict(train, test), expected)
    shuffled = frame.iloc[:, ::-1].assign(note="two\nlines")
    np.testing.assert_array_equal(predict(clean, csv(shuffled)), expected)


def test_mistakes_in_either_file_are_named(predict, frame):
    clean, price = csv(frame), frame[PRICE].astype(object)
    ragged = clean.split(b"\n")
    ragged[7] += b",1"
    mistakes = {
        r"(?s)(?=.*line 12)(?=.*price).*'abc'": csv(frame.assign(**{PRICE: price.mask(frame.index == 10, "abc")})),
        "line 8": b"\n".join(ragged),
        "More than one column.*'shop'": clean.replace(b"country", b"shop"),
        "'day'.*dayfirst": csv(frame.assign(day=np.resize(["01/02/2024", "03/04/2024"], ROWS))),
        "price.*decimal": csv(frame.assign(**{PRICE: "1,234", "y": range(ROWS)})),
    }
    for message, content in mistakes.items():
        with pytest.raises(hgb.InputError, match=message):
            predict(content, clean)
        if "decimal" not in message:  # training has settled the mark
            with pytest.raises(hgb.InputError, match=message):
                predict(clean, content)
    with pytest.raises(hgb.InputError, match=r"no column 'shop'.*'shops'"):
        predict(clean, csv(frame.rename(columns={"shop": "shops"})))


@pytest.mark.parametrize(
    "line",
    [
        "predict bad.hgb train.csv",
        "evaluate bad.hgb train.csv",
        "explain bad.hgb",
        "train train.csv --target y --init-model bad.hgb -o more.hgb",
    ],
)
def test_commands_refuse_a_damaged_model(frame, line):
    frame.to_csv("train.csv", index=False)
    command("cv train.csv --target y --n-estimators 3 --folds 2 -o good.hgb")
    good = Path("good.hgb").read_bytes()
    for content in b"", good[:-1], good[:-99] + bytes([good[-99] ^ 1]) + good[-98:], csv(frame):
        Path("bad.hgb").write_bytes(content)
        with pytest.raises(hgb.ModelFileError, match=r"bad\.hgb"):
            command(line)


@pytest.mark.parametrize("kind", [HGBRegressor, GradientBoostingRegressor, RandomForestRegressor])
def test_a_pickled_estimator_refuses_a_damaged_model(frame, kind):
    content = bytearray(pickle.dumps(kind(n_estimators=3).fit(frame.drop(columns="y"), frame["y"])))
    content[content.index(b"HGBMODEL") + 99] ^= 1
    with pytest.raises(hgb.ModelFileError):
        pickle.loads(content)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_the_parents_result(predict, frame):
    clean, context = csv(frame), multiprocessing.get_context("fork")
    expected = predict(clean, clean)
    child = context.Process(target=lambda: np.testing.assert_array_equal(predict(clean, clean), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("copy", [False, True])
def test_a_wide_frame_is_its_array(copy):
    X = np.random.default_rng(0).integers(2**60, 2**60 + 9, (ROWS, 40))
    y, wide = (X[:, 33] - 2**60) / 2, pd.DataFrame(X, copy=copy)
    expected = hgb.Booster(n_estimators=5).fit(X, y).predict(X)
    model = hgb.Booster(n_estimators=5).fit(wide, y)
    for same in wide, wide.iloc[:, ::-1], wide.assign(extra=0.5), wide.astype({3: "Int64"}):
        np.testing.assert_array_equal(model.predict(same), expected)


def test_levels_that_differ_after_a_nul_and_text_without_rows():
    frame, y = pd.DataFrame({"code": ["a\0b", "a\0c"] * 50}, dtype=object), np.array(["b", "c"] * 50)
    model = hgb.Booster(n_estimators=5).fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame), y)
    assert not len(model.predict(pa.table({"code": pa.chunked_array([], pa.string())})))
