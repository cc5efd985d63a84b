"""Decides what kind each column is, from counts that add up over blocks in any order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from hgb.errors import InputError
from hgb.io.read_options import ReadOptions
from hgb.io.source import ParseHint
from hgb.table.levels import MANY_LEVELS
from hgb.table.raw_columns import Decimals, Raw, Text
from hgb.table.table import ColumnSpec, Dates, Kind, is_missing

# Words among numbers are taken for mistakes, and reported, if they are this few.
FEW_ROWS = 3
FEW_FRACTION = 0.01
FEW_WORDS = 5
LARGE = 20  # whole numbers below this may well be labels, as in 1, 2, 3, 4+


@dataclass
class TypeCounts:
    """How many of a column's rows have each form; `parsing.count_forms` defines the forms."""

    forms: Counter[str] = field(default_factory=Counter)
    words: set[str] = field(default_factory=set)  # enough of them to tell whether they are few, or many
    origins: set[str] = field(default_factory=set)

    def add(self, raw: Raw) -> None:
        if isinstance(raw, Text):
            self.origins.add("quoted" if raw.quoted else raw.origin)
            if raw.origin != "category":
                from hgb.io.types.text_parsing import count_forms

                forms, words = count_forms(raw, MANY_LEVELS + 1)
                self.merge(TypeCounts(forms, set(words)))
            return
        present = len(raw.values) - int(np.count_nonzero(is_missing(raw)))
        self.forms["date" if isinstance(raw, Dates) else "number"] += present
        if isinstance(raw, Decimals):
            self.forms.update({"fraction": present, "point" if raw.mark == "." else "comma": present})
        elif raw.values.dtype.kind in "iu" and present and not self.forms["large"]:
            self.forms["large"] += bool(raw.values.max() >= LARGE or raw.values.min() <= -LARGE)

    def merge(self, other: TypeCounts) -> None:
        self.forms.update(other.forms)
        self.words = set(sorted(self.words | other.words)[: MANY_LEVELS + 1])
        self.origins |= other.origins

    @property
    def present(self) -> int:
        return sum(self.forms[form] for form in ("number", "date", "boolean", "word"))

    @property
    def mark(self) -> str | None:
        """The decimal mark, if some value proves it."""
        point, comma = self.forms["point"], self.forms["comma"]
        return "," if comma > point else "." if point else None

    @property
    def dayfirst(self) -> bool | None:
        day, month = self.forms["day first"], self.forms["month first"]
        return day >= month if day or month else None

    def kind(self) -> Kind:
        """A column with a few stray words still gets its kind, so that converting it reports the first of them."""
        forms, present = self.forms, self.present
        if "category" in self.origins or (forms["season"] and forms["season"] == present):
            return "category"
        if 2 * forms["prose"] > present and len(self.words) > MANY_LEVELS:
            return "text"
        if self._are_measurements():
            return "number"
        if "string" in self.origins:
            return self._kind_of_strings()
        if forms["boolean"] == present:
            return "number"
        if self._dominates("date", measured=True):
            return "date"
        if (forms["padded"] or (forms["word"] and "quoted" in self.origins)) and not forms["fraction"]:
            return "category"
        return "number" if self._dominates("number", bool(forms["fraction"] or forms["large"])) else "category"

    def _are_measurements(self) -> bool:
        """Numbers among words that cannot make them labels, in however many spellings: 0.7, 1.3, <0.5, trace."""
        forms = self.forms
        if not (forms["fraction"] or (forms["large"] and 2 * forms["bound"] > forms["word"] and not forms["padded"])):
            return False
        return 2 * (forms["number"] + forms["bound"]) > self.present and 2 * forms["code"] < forms["word"]

    def _dominates(self, form: str, measured: bool) -> bool:
        rows = self.forms[form]
        others = self.present - rows
        few_words = measured and len(self.words) <= FEW_WORDS
        return rows > others and (others <= max(FEW_ROWS, FEW_FRACTION * rows) or few_words)

    def _kind_of_strings(self) -> Kind:
        """A frame's strings may be strings on purpose, so they are categories unless they plainly are not."""
        forms, present = self.forms, self.present
        if present and forms["date"] == present:
            return "date"
        measured = forms["fraction"] or (forms["marker"] and forms["large"] and not forms["padded"])
        return "number" if measured and forms["number"] == present else "category"

    def hint(self) -> ParseHint:
        """How to parse the next block. Floats lose their spelling, so they wait until that cannot matter."""
        forms, present = self.forms, self.present
        if forms["number"] == present and self.mark:
            return "." if self.mark == "." else ","
        if forms["number"] == present and not (forms["padded"] or forms["fraction"]):
            return "auto"
        return "date" if forms["date"] == present else "text"


def decide(
    type_counts: Mapping[str, TypeCounts], kinds: Mapping[str, Kind], options: ReadOptions
) -> dict[str, ColumnSpec]:
    """Each column's spec. `kinds` holds those that the user has chosen."""
    chosen = {name: kinds.get(name) or seen.kind() for name, seen in type_counts.items()}
    common = common_mark(type_counts[name] for name, kind in chosen.items() if kind == "number")
    specs = {}
    for name, seen in type_counts.items():
        if chosen[name] == "number":
            mark = options.decimal or decimal_mark(name, seen, common)
            specs[name] = ColumnSpec(name, "number", decimal=mark, empty=not (seen.present or name in kinds))
        elif chosen[name] == "date":
            specs[name] = ColumnSpec(name, "date", dayfirst=first_given(options.dayfirst, seen.dayfirst))
        else:
            specs[name] = ColumnSpec(name, chosen[name])
    return specs


def first_given(*choices: bool | None) -> bool | None:
    return next((choice for choice in choices if choice is not None), None)


def common_mark(numbers: Iterable[TypeCounts]) -> str | None:
    """The decimal mark of the columns that prove one, if they agree."""
    marks = {seen.mark for seen in numbers} - {None}
    return marks.pop() if len(marks) == 1 else None


def decimal_mark(name: str, seen: TypeCounts, elsewhere: str | None, trained: str | None = None) -> str | None:
    """A column's own proof comes first, then the mark it was trained with, unless its neighbours contradict that."""
    if seen.mark:
        return seen.mark
    if elsewhere in (None, trained):
        return trained
    if elsewhere == ".":  # programs write points in any locale, so they say nothing about a typed 1,234
        return None
    if seen.forms["1.234"]:
        raise InputError(
            f"Column {name!r} has values like 1.234, while other columns have decimal commas. "
            "Pass decimal=',' if those points separate thousands."
        )
    return ","
