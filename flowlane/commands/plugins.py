"""Importing the modules that register users' ops."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from ..schemas.errors import InvalidArgument


def load_plugins(names: Iterable[str]) -> None:
    """Each is a .py file, or a module that is installed or is in the current folder."""
    for name in names:
        file = Path(name) if name.endswith(".py") else None
        if file and not file.is_file():
            raise InvalidArgument(f"cannot load the plugin '{name}': there is no such file")
        folder = str(file.parent.resolve() if file else Path.cwd())
        if folder not in sys.path:
            sys.path.append(folder)
        try:
            module = importlib.import_module(file.stem if file else name)
        except Exception as error:
            raise InvalidArgument(
                f"cannot load the plugin '{name}': {type(error).__name__}: {error}"
            ) from None
        if file and Path(module.__file__ or "").resolve() != file.resolve():
            raise InvalidArgument(f"the plugin '{name}' has another module's name; rename it")
