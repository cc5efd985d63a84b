"""Columns of lists. Lists of one length, such as embeddings, become the number columns name[0], name[1] and so on."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from hgb.errors import InputError

TAG_SEPARATOR = ", "  # lists of strings become text
LONGEST_LIST = 10_000


def element_names(name: str, width: int) -> list[str]:
    return [f"{name}[{place}]" for place in range(width)]


def width_among(name: str, names: Collection[str]) -> int:
    """How many elements of the list column `name` there are among `names`."""
    width = 0
    while f"{name}[{width}]" in names:
        width += 1
    return width


def is_list(found: Any, *of: Callable[[Any], bool]) -> bool:
    """Whether an Arrow type is a list of values that pass one of the tests."""
    from pyarrow import types

    is_any = types.is_list(found) or types.is_large_list(found) or types.is_fixed_size_list(found)
    return is_any and any(test(found.value_type) for test in of)


def is_number_list(found: Any) -> bool:
    from pyarrow import types

    return is_list(found, types.is_integer, types.is_floating, types.is_boolean)


def list_width(array: Any) -> int:
    """The length of an Arrow array's lists of numbers. 0 if they have none, or several."""
    import pyarrow.compute as pc

    lengths = pc.unique(pc.list_value_length(array).drop_null()).to_pylist() if is_number_list(array.type) else []
    return lengths[0] if len(lengths) == 1 and lengths[0] <= LONGEST_LIST else 0


def as_matrix(name: str, array: Any, width: int) -> np.ndarray:
    """(width, rows), with NaN for a missing list."""
    import pyarrow.compute as pc

    present = array.is_valid().to_numpy(zero_copy_only=False)
    if present.any() and list_width(array) != width:
        raise InputError(f"Column {name!r} holds lists that do not all have {width:,} numbers.")
    values = pc.list_flatten(array).to_numpy(zero_copy_only=False) if present.any() else np.zeros(0)
    matrix = np.full((width, len(array)), np.nan, np.float32 if values.dtype == np.float32 else np.float64)
    matrix[:, present] = values.reshape(-1, width).T
    return matrix


def spread_names(names: list[str], widths: Mapping[str, int]) -> list[str]:
    return [own for name in names for own in (element_names(name, widths[name]) if name in widths else [name])]
