"""Libraries that are installed only with one of hgb's extras."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}. Run: pip install 'hgb[{extra}]'", name=error.name
        ) from None
