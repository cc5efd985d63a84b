import pytest

from hgb.cli import main
from tests.reference import mixed_frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds train.csv, and returns what it printed."""

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *more])
        printed = capsys.readouterr()
        assert (end.value.code or 0) == status, printed.err
        return printed

    frame, y = mixed_frame()
    frame = frame.assign(id=[f"{row:06}" for row in frame.index], y=y, late=["no" if v < 1 else "yes" for v in y])
    frame.to_csv(tmp_path / "train.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return run
