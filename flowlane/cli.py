"""The `flowlane` command."""

import importlib
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from .commands.printing import printable
from .schemas.errors import Error

COMMANDS = ("serve", "run", "plan", "inspect", "check", "loadtest")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"flowlane {version('flowlane')}")
        raise typer.Exit


def _flowlane(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Run tensor dataflow graphs, here or as a service."""


def build(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_flowlane)
    for name in names:
        module = importlib.import_module(f".commands.{name}", __package__)
        app.command(name)(getattr(module, name))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # A command doesn't pay for the others' imports.
    chosen = [name for name in arguments[:1] if name in COMMANDS] or COMMANDS
    try:
        build(chosen)(list(arguments), prog_name="flowlane")
    except Error as error:
        sys.exit(f"error: {printable(error.message)}")
    except OSError as error:
        sys.exit(
            f"error: {error.strerror or error}" + f": '{error.filename}'" * bool(error.filename)
        )
