"""The machine operations that kernels use beyond plain Python. They have no body: the compiler emits them.

In a kernel an array is a bare view. It has `a[i]`, `a[i, j]`, `a[i:j]`, `len(a)` and `a.shape`; indices are never
negative, and every whole number is read as an int64. A vector holds several lanes of one type. It has `v[i]` and
Python's arithmetic, bitwise and comparison operators, and a plain number beside it stands in every lane.
"""

from typing import Any

Vector = Any


def load(array: Any, at: int, lanes: int) -> Vector:
    """`array[at : at + lanes]`; `lanes` is a constant."""


def store(array: Any, at: int, vector: Vector) -> None: ...


def splat(value: Any, dtype: Any, lanes: int) -> Vector:
    """`value` in every lane."""


def lane_numbers(dtype: Any, lanes: int) -> Vector:
    """0, 1, 2, ..."""


def convert(value: Vector, dtype: Any) -> Vector:
    """The same numbers in another type."""


def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another type, of a number, a vector or a 1-D array."""


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A choice without a branch, of numbers or lane by lane."""


def minimum(a: Any, b: Any) -> Any:
    """`a` if it is smaller, else `b`."""


def maximum(a: Any, b: Any) -> Any:
    """`a` if it is larger, else `b`."""


def sqrt(vector: Vector) -> Vector: ...


def evens(a: Vector, b: Vector) -> Vector:
    """Lanes 0, 2, 4, ... of `a` followed by `b`."""


def odds(a: Vector, b: Vector) -> Vector:
    """Lanes 1, 3, 5, ... of `a` followed by `b`."""


def interleave(a: Vector, b: Vector) -> Vector:
    """a[0], b[0], a[1], b[1], ..."""


def bits(condition: Vector) -> Any:
    """A vector of up to 64 truth values as the bits of an integer."""


def truths(mask: int, lanes: int) -> Vector:
    """The inverse of `bits`."""


def lookup(table: Vector, indices: Vector) -> Vector:
    """`table[i]` for each byte i below 16, in a table of 16 bytes."""


def write_set_bits(array: Any, at: int, mask: int, first: int) -> None:
    """Write `first + i` for each set bit i, in order, to an int32 array with 64 places to spare."""


def count_bits(mask: int) -> Any: ...


def shift_right(value: Any, places: int) -> Any:
    """A shift that fills with zeros."""


def prefetch(array: Any, at: int) -> None:
    """Start loading an element that will be needed soon. Any index is safe."""


def peek(address: int, dtype: Any) -> Any:
    """The number stored at an address."""


def atomic_load(array: Any, at: int) -> Any: ...


def atomic_store(array: Any, at: int, value: int) -> None: ...


def atomic_add(array: Any, at: int, value: int) -> Any:
    """Returns what was there before."""


def compare_and_swap(array: Any, at: int, old: int, new: int) -> Any:
    """Replace `old` by `new` in one step, and say whether `old` was still there."""


def pause() -> None:
    """Tell the processor that this thread is only waiting."""


def call(address: Any, job: Any, chunk: int, thread: int) -> Any:
    """Call a compiled task, or a C function of up to three whole numbers."""
