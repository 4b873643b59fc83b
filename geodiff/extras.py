"""Telling the library's own parts from those of extras and of users."""

import importlib
from typing import Any


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}: install geodiff's extra [{extra}] ({error})"
        ) from error


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("geodiff.")
