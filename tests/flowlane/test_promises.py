"""Public names, flags and routes keep working in every release. promised.txt lists them.

Additions pass. `python -m tests.flowlane.test_promises` adds them to the list, before a release.
"""

import inspect
from pathlib import Path

import typer.main

import flowlane
from flowlane.cli import build
from flowlane.service.routes import ROUTES

PROMISED = Path(__file__).with_name("promised.txt")


def parameters(name, function):
    """A line for each thing that a call may rely on, and one for all that it must give."""
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for position, parameter in enumerate(listed):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}({'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'})"
        elif parameter.default is parameter.empty:
            required.append(parameter.name)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}={parameter.default!r})"
        else:
            yield f"{name}({parameter.name}={parameter.default!r}) at {position}"
    waits = " async" if inspect.iscoroutinefunction(function) else ""
    yield f"{name}({', '.join(required)}){waits}"


def python_names():
    for name in flowlane.__all__:
        value, name = getattr(flowlane, name), f"flowlane.{name}"
        if inspect.isfunction(value):
            yield from parameters(name, value)
        elif issubclass(value, flowlane.Error):
            yield f"{name} is {value.status} {value.code}"
        else:
            # Only we make these two.
            if value not in (flowlane.Model, flowlane.Result):
                yield from parameters(name, value)
            for key, member in inspect.getmembers(value):
                if key.startswith("_"):
                    continue
                if inspect.isfunction(member):
                    yield from parameters(f"{name}.{key}", member)
                else:
                    yield f"{name}.{key}"


def flags():
    for name, command in typer.main.get_command(build()).commands.items():
        for parameter in command.params:
            takes = "" if getattr(parameter, "is_flag", False) else " VALUE"
            for flag in parameter.opts:
                yield f"flowlane {name} {flag + takes if flag[0] == '-' else flag.upper()}"


def offered():
    routes = (
        f"{route.method} {route.path}" for route in ROUTES if route.tag or "{" not in route.path
    )
    return {*python_names(), *flags(), *routes}


def test_nothing_that_was_promised_is_gone():
    promised = PROMISED.read_text().splitlines()
    assert {"flowlane.load(outputs=None)", "flowlane serve --port VALUE", "GET /"} < set(promised)
    assert sorted(set(promised) - offered()) == []


def test_what_breaks_a_call_is_noticed():
    def breaks(changed):
        return not set(parameters("f", lambda a, b=1, *, c=2: 0)) <= set(parameters("f", changed))

    assert not breaks(lambda a, b=1, d=0, *, e=0, c=2: 0)
    assert breaks(lambda a, d=0, b=1, *, c=2: 0)
    assert breaks(lambda a, b=1, *, c=2, d: 0)
    assert breaks(lambda a, b=1, *, c=3: 0)
    assert breaks(lambda z, b=1, *, c=2: 0)


if __name__ == "__main__":
    earlier = PROMISED.read_text().splitlines() if PROMISED.exists() else []
    PROMISED.write_text("".join(f"{line}\n" for line in sorted({*earlier, *offered()})))
