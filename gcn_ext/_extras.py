"""Imports the libraries of the extras at the point of use."""

import importlib
from typing import Any


def require(module: str, purpose: str, extra: str = "cli") -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {module.partition('.')[0]} ({error}); install the {extra} extra "
            f'with pip install ".[{extra}]" in the gcn-ext checkout',
            name=error.name,
        ) from error
