"""One spelling for each category level, so that levels match by value whatever type they arrive in."""

import datetime
import re
import unicodedata
import uuid
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.table.raw_columns import Raw, Text
from hgb.table.table import MAX_DIGITS, Categories, ColumnSpec, Vocabulary

MANY_LEVELS = 64  # with more, a search for sets of levels is slow to find each level's own effect

_SPELLINGS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_PADDED = re.compile(r"^-?0[0-9]|\..*0$")  # zeros that a number does not keep
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{2,}(?![^\W_])")  # an id's letters lie among digits
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{3}")  # Thai to Chinese
_SAMPLED_LEVELS, _SAMPLED_CHARACTERS, _FEWEST_WORDS = 300, 200, 6


def level(value: Any) -> str:
    """A value's canonical text, which is empty if it is missing. 1, 1.0, "1" and "1.0" agree; "01" differs."""
    if isinstance(value, str):
        text = value.strip()
        if not text.isascii():
            return unicodedata.normalize("NFC", text).replace("\xa0", " ")
        if "." in text and (whole := _WHOLE_FLOAT.fullmatch(text)):
            return whole[1]
        return _SPELLINGS.get(text, text)
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else repr(float(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return level(_bytes_text(value) if isinstance(value, bytes) else str(value))


def _bytes_text(value: bytes) -> str:
    """Bytes that are not text are spelled in hexadecimal, so no two merge. Old Arrow gives a UUID as its bytes."""
    text = value.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else f"0x{value.hex()}"


def categories(text: Text) -> Categories:
    """Canonical levels, sorted, and only those in use."""
    spelled = [level(value) for value in text.as_list()]
    if len(text.codes) == 1:  # serving one row at a time
        only = spelled[text.codes[0]] if text.codes[0] >= 0 else ""
        return Categories(np.array([0 if only else -1], np.int32), [only] if only else [])
    used = np.flatnonzero(text.counts()).tolist()
    used.sort(key=spelled.__getitem__)
    ordered = np.array(spelled, object)[used]
    first = ordered != np.append(np.array([""], object), ordered[:-1])
    codes = np.full(len(spelled), -1, np.int32)
    codes[used] = np.cumsum(first) - 1  # "" sorts before every level, and so gets -1
    return Categories(text.per_row(codes, -1), Vocabulary(ordered[first].tolist()))


def declared_order(raw: Raw) -> tuple[str, ...]:
    """All the levels of an ordered category, whether rows have them or not. Any other column has none."""
    if not (isinstance(raw, Text) and raw.ordered):
        return ()
    return tuple(dict.fromkeys(filter(None, map(level, raw.as_list()))))


def common_order(orders: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    """The order of a column whose blocks declare these: the longest, if every block has a part of that one."""
    longest = max(orders, key=len, default=())

    def is_part(order: tuple[str, ...]) -> bool:
        own = set(order)
        return bool(order) and order == tuple(name for name in longest if name in own)

    return longest if all(map(is_part, orders)) else ()


def all_numerals(levels: list[str]) -> bool:
    return all(map(_NUMERAL.fullmatch, levels))


def are_phrases(levels: list[str]) -> bool:
    """Whether there are many, and a third of them have several words, which are not the same few in all."""
    if len(levels) <= MANY_LEVELS:
        return False
    sample = [text[:_SAMPLED_CHARACTERS] for text in levels[:: len(levels) // _SAMPLED_LEVELS + 1]]
    words = [_WORD.findall(text) + _UNSPACED.findall(text) for text in sample]
    return 3 * sum(len(own) > 1 for own in words) > len(words) and len(set().union(*words)) > _FEWEST_WORDS


def with_levels(spec: ColumnSpec, levels: list[str]) -> ColumnSpec:
    """The spec, with what it takes to match these levels if they come back as numbers."""
    numerals = list(filter(_NUMERAL.fullmatch, levels[: bisect_left(levels, ":")]))  # ":" sorts after the digits
    if not numerals:
        return replace(spec, words=not set(levels) <= {"True", "False"})
    if not any(map(_PADDED.search, numerals)):
        return spec
    width = len(numerals[0])
    even = width <= MAX_DIGITS and all(len(text) == width and text.isdigit() for text in numerals)
    return replace(spec, digits=width if even else None)
