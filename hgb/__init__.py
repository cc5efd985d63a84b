"""Fast, accurate histogram gradient boosting."""

from hgb.booster import Booster, load
from hgb.data.dataset import Dataset
from hgb.data.sources import read_table
from hgb.errors import InputError, ModelFileError

__version__ = "0.1.0"
__all__ = ["Booster", "Dataset", "InputError", "ModelFileError", "load", "read_table"]
