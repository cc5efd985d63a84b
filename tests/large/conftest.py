import pytest

from tests.large import cases


@pytest.fixture(scope="session")
def frame():
    return cases.table()


@pytest.fixture(scope="session")
def csv(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "train.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def as_if_large():
    cases.shrink()
    yield
    cases.restore()
