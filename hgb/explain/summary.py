"""A model in a few lines, for a terminal or a notebook."""

import html
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hgb.binning.text_features import TextScore
from hgb.explain.input_columns import output_names, used_columns
from hgb.model.model import Model
from hgb.model.tree_importance import tree_importance
from hgb.training import metadata
from hgb.training.loop import HELD_OUT
from hgb.utils.printable import printable

_SHOWN = 10
_BAR = 30
_NAME = 40  # characters


def bars(values: dict[str, float], form: str) -> list[str]:
    """A line for each name, with its value and a bar."""
    from rich.cells import cell_len

    names, figures = [printable(name, _NAME) for name in values], [format(value, form) for value in values.values()]
    widest, longest = max(map(cell_len, names), default=0), max(map(len, figures), default=0)
    lengths = [value if 0 < value < np.inf else 0.0 for value in values.values()]
    scale = _BAR / max([*lengths, 1e-300])
    return [
        f"{name}{' ' * (widest - cell_len(name))}  {figure:>{longest}}  {'#' * round(length * scale)}".rstrip()
        for name, figure, length in zip(names, figures, lengths, strict=True)
    ]


@dataclass(frozen=True, repr=False)
class Summary:
    facts: dict[str, str]
    gain_shares: dict[str, float]  # of the columns with the most

    def __repr__(self) -> str:
        lines = [f"{title:<10} {printable(text, 200)}" for title, text in self.facts.items()]
        return "\n".join(
            [*lines, "", "Share of the gain", *bars(self.gain_shares, ".1%")] if self.gain_shares else lines
        )

    def _repr_html_(self) -> str:
        def row(title: str, cell: str) -> str:
            return f'<tr><th>{_escaped(title)}</th><td style="text-align:left">{cell}</td></tr>'

        bar = '<span style="display:inline-block;background:#2a78b5;height:0.8em;width:{:.1f}em"></span> {:.1%}'
        facts = "".join(row(title, _escaped(text)) for title, text in self.facts.items())
        fractions = "".join(
            row(name, bar.format(20 * fraction, fraction)) for name, fraction in self.gain_shares.items()
        )
        tables = f"<table>{facts}</table>" + f"<table><caption>Share of the gain</caption>{fractions}</table>" * bool(
            fractions
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'  # or $ in a name would start a formula


def _escaped(text: str) -> str:
    return html.escape(printable(text, 200))


def _several(names: list[str]) -> str:
    shown = ", ".join(printable(name, _NAME) for name in names[:5])
    return shown + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _trends(model: Model) -> dict[str, str]:
    names = model.schema.names
    described = (" for each ".join(repr(names[column]) for column in trend.inputs) for trend in model.trends)
    return {"Trend": _several([f"in {text}" for text in dict.fromkeys(described)])}


def _strongest_words(model: Model) -> dict[str, str]:
    """A line for each text column, or for each of its first few classes."""
    outputs = output_names(model)
    found: dict[str, str] = {}
    for feature in sorted((own for own in model.features if isinstance(own, TextScore)), key=lambda own: own.output):
        of = f" for {outputs[feature.output]}" if 1 < len(outputs) > feature.output else ""
        words = {"raise": feature.raising, "lower": feature.lowering}
        text = "; ".join(f"{effect}: {', '.join(own)}" for effect, own in words.items() if own)
        found.setdefault(printable(f"Words in {model.schema.names[feature.column]}{of}", 2 * _NAME), text)
    return dict(islice(found.items(), _SHOWN))


def summarise(model: Model) -> Summary:
    trees, columns = model.trees, model.schema.columns
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(spec.shown_kind for spec in columns).items())
    leaves = len(trees.leaves) / max(len(trees), 1)
    facts = {
        "Objective": model.loss.name,
        "Target": _several(model.target_names or []),
        "Classes": _several([] if model.classes is None else [str(label) for label in model.classes.tolist()]),
        "Columns": f"{len(columns):,} ({kinds}), of which the trees use {len(used_columns(model)):,}",
        "Trees": f"{len(trees):,} in {model.rounds:,} rounds, with {leaves:.0f} leaves on average",
        "Imported": str(model.metadata.get("imported_from", "")),
        "Stopped by": str(model.metadata.get("stopped") or ""),
    }
    facts |= {f"Notice {number}": notice for number, notice in enumerate(metadata.notices(model), 1)}
    held_out = model.metadata.get("held_out")
    held_out = held_out if isinstance(held_out, dict) and type(held_out.get("round")) is int else {}
    for name, curves in metadata.history(model).items():
        # The trials that chose the rounds had a higher rate, so their best round is not the model's last.
        own = held_out if name == HELD_OUT else {}
        best = max(own.get("round", model.rounds), 1)
        reached = [f"{metric} {curve[min(best, len(curve)) - 1]:.5g}" for metric, curve in curves.items() if curve]
        facts[printable(name, _NAME)] = ", ".join(reached) + (f" on {own.get('rows')}" if own else "")
    facts |= _trends(model) | _strongest_words(model)
    gains = tree_importance(model, "gain")
    top = [index for index in np.argsort(-gains, kind="stable")[:_SHOWN].tolist() if gains[index] > 0]
    fractions = {columns[index].name: float(gains[index] / gains.sum()) for index in top}
    return Summary({title: text for title, text in facts.items() if text}, fractions)
