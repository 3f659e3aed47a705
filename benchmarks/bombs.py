"""Small requests that ask for far more than any limit allows, and how each is refused."""

import base64
import gzip
import io
import json
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.graph_shapes import Json, chain, condition, either, function, node, request
from tests.kernels.cases.image_files import rgb
from tests.kernels.files import png_file

_MEMORY, _NODES = "--max-memory-bytes", "--max-nodes"


class Bomb(NamedTuple):
    make: Callable[[], Json | bytes]
    status: int
    words: str
    path: str = "/v1/run"

    def body(self) -> bytes:
        made = self.make()
        return made if isinstance(made, bytes) else json.dumps(made).encode()


def const(name: str, value: Any) -> Json:
    return node(name, "Const", value=value)


def loop(turns: int | None) -> Json:
    """None never ends."""
    test = [const("last", float(turns or -1)), node("go", "NotEqual", "n0", "last")]
    step = [const("one", 1.0), node("next", "AddV2", "n0", "one")]
    functions = {"test": function(test, "go"), "step": function(step, "next")}
    nodes = [node("y", "While", "n0", cond="test", body="step")]
    return request(nodes, functions, inputs={"n0": 0})


def nested(levels: int, twice: Callable[[str], list[Json]]) -> Json:
    """Each function uses the next one twice, to give `y`."""
    functions = {f"f{i}": function(twice(f"f{i + 1}"), "y") for i in range(levels)}
    return request([node("y", "f0", "n0")], {**functions, f"f{levels}": function(chain(1), "n1")})


def _doubled(first: Any, op: str, *more: str) -> Json:
    steps = [node(f"c{i + 1}", op, f"c{i}", f"c{i}", *more) for i in range(45)]
    return request([const("axis", 0), const("c0", first), *steps], outputs=["c45"])


def _many_strings() -> Json:
    """Each has 8 MB, and outlives the tensor that it was made in."""
    long = [node(f"c{i + 1}", "StringJoin", f"c{i}", f"c{i}") for i in range(20)]
    copies = [node(f"j{i}", "StringJoin", "c20", "c0", separator=str(i)) for i in range(500)]
    packed = [node(f"p{i}", "Pack", f"j{i}") for i in range(500)]
    return request([const("c0", "8 bytes."), *long, *copies, *packed])


def _splits(name: str, count: int) -> Json:
    nodes = [const("axis", 0), const("none", {"dtype": "float32", "shape": [0], "data": []})]
    nodes += [node(f"{name}{i}", "Split", "axis", "none", num_split=65_536) for i in range(count)]
    return request(nodes)


def _gradients() -> Json:
    steps = [node(f"n{i + 2}", "Gradients", f"n{i + 1}", "n0", ys=1) for i in range(40)]
    return request([*chain(1), *steps])


def _match(text: str, pattern: str) -> Json:
    return request(
        [const("text", text), node("y", "StaticRegexFullMatch", "text", pattern=pattern)]
    )


def _glob(glob: str, name: str = "y") -> Json:
    return request([node(name, "Neg", "n0")], options={"overrides": [{"nodes": glob, "cost": 1}]})


def _zip() -> bytes:
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("saved_model.pb", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(1 << 20))
    return file.getvalue()


def _image() -> Json:
    data = base64.b64encode(png_file(rgb, claimed_size=(18_000, 18_000))).decode()
    file = {"dtype": "string", "shape": [], "data": [{"b64": data}]}
    return request([const("file", file), node("y", "DecodePng", "file")])


BOMBS = {
    "gzip": Bomb(lambda: gzip.compress(bytes(300 << 20), 1), 413, "--max-body-bytes"),
    "zip": Bomb(_zip, 413, "--max-upload-bytes", "/v1/graphs"),
    "image": Bomb(_image, 413, _MEMORY),
    "brackets": Bomb(lambda: b"[" * 10**7, 413, "--max-json-depth"),
    "endless loop": Bomb(lambda: {**loop(None), "options": {"timeout_ms": 100}}, 504, "100 ms"),
    "recursive call": Bomb(lambda: nested(1, lambda _: [node("y", "f0", "n0")]), 400, "recursive"),
    "recursive branch": Bomb(
        lambda: nested(1, lambda _: [*condition(), either("y", "n0", "f0", "f0")]), 400, "recursive"
    ),
    "doubling calls": Bomb(
        lambda: nested(40, lambda f: [node("a", f, "n0"), node("y", f, "a")]), 413, _NODES
    ),
    "wide calls": Bomb(
        lambda: request(
            chain(900, "f"), {"f": function([node("y", "AddN", *["n0"] * 10**4)], "y")}
        ),
        413,
        _NODES,
    ),
    "long name of a call": Bomb(
        lambda: request([node("y" * 10**7, "f", "n0")], {"f": function(chain(900), "n900")}),
        413,
        _NODES,
    ),
    "many outputs": Bomb(lambda: _splits("y", 900), 413, _NODES),
    "long name of many outputs": Bomb(lambda: _splits("y" * 10**6, 1), 413, _NODES),
    "gradients of gradients": Bomb(_gradients, 413, _NODES),
    "doubling constant": Bomb(lambda: _doubled([1.0], "ConcatV2", "axis"), 413, _MEMORY),
    "doubling string": Bomb(lambda: _doubled("a", "StringJoin"), 413, _MEMORY),
    "many long strings": Bomb(_many_strings, 413, _MEMORY),
    "nested repeats": Bomb(lambda: _match("a", "((a{999}){999}){999}"), 400, "regular expression"),
    "long pattern": Bomb(lambda: _match("a", "(a|b)" * 10**6), 413, "a pattern may have"),
    "long search": Bomb(
        lambda: _match("ab" * 10**6, "[ab]*a" + "[ab]{1000}" * 20), 413, "can search strings"
    ),
    "long glob": Bomb(lambda: _glob("[" * 10**5), 400, "too many to match"),
    "glob on a long name": Bomb(
        lambda: _glob("*" + "?" * 900 + "b*", "a" * 10**6), 400, "too many to match"
    ),
}
