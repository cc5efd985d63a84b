"""Command-line options for the Booster's parameters, made from their one table."""

import contextlib
import functools
import inspect
import json
import re
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from hgb.errors import InputError
from hgb.params import PARAMETERS, SWITCH
from hgb.utils.printable import printable

Data = Annotated[
    list[str], typer.Argument(help="Data files, compressed or not, or folders of them.", show_default=False)
]

_ARGUMENTS = "target ignore categorical sample_weight group offset eval_set init_model rounds verbatim"
_MENTION = re.compile(r"`(\w+)`|\b(\w+)=(True\b|False\b|None\b|'[\w.,\"\\]+')")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def in_option_terms(message: str) -> str:
    """A message that says `dayfirst=True` to Python users says `--dayfirst` here."""

    def translate(mention: re.Match[str]) -> str:
        name, value = mention[1] or mention[2], mention[3]
        if name not in PARAMETERS and name not in _ARGUMENTS.split():
            return mention[0]
        if value in (None, "True", "False"):
            return flag(f"no_{name}" if value == "False" else name)
        return f"{flag(name)} " + {"None": "none", "'\\\\'": "'\\'"}.get(value, value)

    return _MENTION.sub(translate, message)


class Command(TyperCommand):
    """Answers another library's spelling of an option with ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {option for parameter in self.params for option in parameter.opts}
        ours = {flag(peer): flag(name) for name, item in PARAMETERS.items() for peer in item.metadata["peers"]}
        for given in (argument.partition("=")[0] for argument in args if argument.startswith("--")):
            dashed = given.replace("_", "-")
            meant = dashed if dashed in own else ours.get(dashed)
            if given not in own and meant in own:
                raise InputError(f"There is no option {given}. Did you mean {meant}?")
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error, which may quote an argument as it is
                error.message = printable(error.message)
            raise


def _option(name: str) -> inspect.Parameter:
    details = PARAMETERS[name].metadata
    if details["values"] is SWITCH:
        kind: Any = Annotated[bool | None, typer.Option(help=details["meaning"])]
    else:
        takes = details["values"].words.replace(" or a function", "").replace("a dict", "a JSON object")
        takes += ", or none" * details["none"]
        metavar = {int: "N", float: "X", str: "TEXT"}.get(details["values"].text, "VALUE")
        text = list[str] if details["values"].text is list else str
        kind = Annotated[text | None, typer.Option(metavar=metavar, help=f"{details['meaning']} Takes {takes}.")]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def _value(name: str, text: str | bool | list[str]) -> Any:
    """Text that cannot be read stays text, which the parameter's own check then refuses in its own words."""
    details = PARAMETERS[name].metadata
    if isinstance(text, bool):
        return text
    if not isinstance(text, str):  # an option that can be repeated
        if len(text) == 1 and text[0].lstrip().startswith(("[", "{")):
            return _value(name, text[0])
        if text == ["none"] and details["none"]:
            return None
        return [item for own in text for item in own.split(",")]
    if details["none"] and text.lower() == "none":
        return None
    if details["values"].text is str:
        return text
    if details["values"].text is object and "," in text and not text.lstrip().startswith(("[", "{")):
        return [_value(name, item.strip()) for item in text.split(",")]
    for read in int, float, json.loads:
        with contextlib.suppress(ValueError, RecursionError):
            value = read(text)
            return text if value is None else value
    return text


def with_parameters(names: Collection[str] = PARAMETERS) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each of these parameters. Its `**params` gets those that the user set."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            texts = {name: given.pop(name) for name in names}
            command(**given, **{name: _value(name, text) for name, text in texts.items() if text not in (None, [])})

        options = [*list(inspect.signature(command).parameters.values())[:-1], *map(_option, names)]
        run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        run.__annotations__ = {option.name: option.annotation for option in options}
        return run

    return decorate


def columns(names: list[str] | None, files: list[str], params: dict[str, Any]) -> list[str] | None:
    """An option that names columns may be repeated, or hold a list with commas unless that is itself a name.

    In a file without a header, a number is a column's position.
    """
    numbered = params.get("header") is False
    if not names or not (numbered or any("," in name for name in names)):
        return names or None
    from hgb.io.open_source import open_source
    from hgb.io.read_options import read_options

    known = open_source(files, read_options(params)).finder()
    parts = [part for name in names for part in ([name] if name in known.positions else name.split(","))]
    positions = {str(at): known.placed[at] for at in range(-len(known.placed), len(known.placed))} if numbered else {}
    return [positions.get(part, part) for part in parts]
