import errno
import os
import pickle
import random

import numpy as np
import pytest

import hgb
from hgb.model import serialization
from hgb.utils import array_container
from tests.reference import mixed_frame, plain

FRAME, Y = mixed_frame(rows=300)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [0.5, 1.5])]


@pytest.fixture(scope="module")
def model():
    return plain(n_estimators=2, max_leaves=8, min_samples_leaf=5).fit(FRAME, LABELS, eval_set=(FRAME, LABELS))


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.hgb")
    return tmp_path / "model.hgb"


def test_a_saved_or_pickled_model_is_the_same(model, path):
    for copy in hgb.load(path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_proba(FRAME), model.predict_proba(FRAME))
        assert copy.predict(FRAME).tolist() == model.predict(FRAME).tolist()
        assert copy.trees_to_frame().equals(model.trees_to_frame())
        assert (copy.history_, copy.params_, copy.get_params()) == (model.history_, model.params_, model.get_params())
        assert serialization.to_bytes(copy.model_) == path.read_bytes()


def test_any_cut_or_changed_byte_is_refused(path):
    content = path.read_bytes()
    for at in [*range(40), *range(40, len(content), 37), len(content) - 1]:
        for damaged in content[:at], content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]:
            with pytest.raises(hgb.ModelFileError):
                serialization.from_bytes(damaged)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (pickle.dumps([1]), "not an hgb model"),
        (b'{"learner": {}}', "not an hgb model"),
        (array_container.pack(serialization.FORMAT._replace(version=99), {}), "version 99.*Upgrade"),
    ],
)
def test_other_files_are_refused_by_name(path, content, message):
    path.write_bytes(content)
    with pytest.raises(hgb.ModelFileError, match=rf"model\.hgb.*{message}"):
        hgb.load(path)


@pytest.mark.parametrize(
    ("array", "column", "value", "message"),
    [
        ("splits", 0, 5, "child index"),
        ("splits", 0, -1, "child index"),
        ("splits", 1, 999, "feature index"),
        ("splits", 1, -1, "feature index"),
        ("splits", 2, 256, "cut"),
        ("splits", 4, 99, "category set"),
        ("headers", 0, 2**62, "size"),
        ("headers", 2, 3, "output"),
        ("leaves", 0, np.nan, "not finite"),
    ],
)
def test_a_sound_checksum_does_not_excuse_a_bad_index(path, array, column, value, message):
    document = array_container.unpack(serialization.FORMAT, path.read_bytes())
    document["trees"][array][0, column] = value
    with pytest.raises(hgb.ModelFileError, match=message):
        serialization.from_bytes(array_container.pack(serialization.FORMAT, document))


ODD_VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, float("nan"), "", "x", "number", "category", [], {}, [[]]]
ODD_VALUES += [["a"], [1], np.zeros(0), np.zeros(()), np.zeros((2, 2)), np.arange(3), np.arange(300.0)]


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node[:6]):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutate(document, rng):
    holder, key = rng.choice(list(places(document["trees"] if rng.random() < 0.4 else document)))
    value = holder[key]
    if not isinstance(value, np.ndarray) or not value.size or rng.random() < 0.1:
        holder[key] = rng.choice(ODD_VALUES)
    elif rng.random() < 0.8:
        value.flat[rng.randrange(value.size)] = np.int64(rng.choice([-2, -1, 0, 1, 2, 3, 7, 255, 256, 2**31 - 1]))
    else:
        holder[key] = rng.choice([value[1:], value[::-1], value.T, value.ravel(), value.astype(np.float32)])


@pytest.mark.parametrize("seed", range(int(os.environ.get("HGB_FUZZ_SEEDS", 2))))
def test_fuzzed_files_with_sound_checksums_are_refused_or_usable(path, seed):
    if seed % 2:
        joint = {name: ["size", "town"] for name in ("projections", "neighbours", "kernel_scores")}
        plain(n_estimators=2, min_samples_leaf=5, **joint).fit(FRAME[:60], Y[:60]).save(path)
    content, rng, used = path.read_bytes(), random.Random(seed), 0
    for _ in range(300):
        document = array_container.unpack(serialization.FORMAT, content)
        mutate(document, rng)
        path.write_bytes(array_container.pack(serialization.FORMAT, document))
        try:
            loaded = hgb.load(path)
            _ = loaded.history_, loaded.params_, loaded.stopped_by_, loaded.trees_to_frame()
            used += len(loaded.predict(FRAME[:40])) == 40
        except hgb.ModelFileError, hgb.InputError:
            pass
    assert 10 < used < 200


def test_a_full_disk_leaves_the_earlier_file_intact(path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        plain(n_estimators=1).fit(FRAME, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_tilde_is_the_home_folder_as_it_is_for_data(model, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    model.save("~/model.hgb")
    assert os.listdir(tmp_path) == ["model.hgb"]
    assert hgb.load("~/model.hgb").best_iteration_ == 2
