"""How time and memory grow up to each limit, and what a refusal costs. For Linux.

python -m benchmarks.limits [sizes] [bombs] [shapes]

Every server is new, and may map 3 GB at most. Each part prints a table and yields its misses.
"""

import base64
import json
import os
import resource
import selectors
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.bombs import BOMBS, const, loop
from benchmarks.graph_shapes import SHAPES, Json, chain, node, request
from benchmarks.responsiveness import peak_megabytes
from tests.service.support import RUN, spawned

MIB = 1 << 20
CAP = 3 * 10**9
BUDGET, UPLOAD = 768 * MIB, 256 * MIB
# For ten times the size. Quadratic growth would give a hundred.
MOST_GROWTH = 20
SHAPE_SIZES = 500, 5000


@contextmanager
def capped_server(*flags: str) -> Iterator[Any]:
    flags = (f"--max-memory-bytes={BUDGET}", f"--max-upload-bytes={UPLOAD}", *flags)
    with tempfile.TemporaryDirectory() as folder, spawned(folder, *flags) as http:
        resource.prlimit(http.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        http.timeout, http.headers["Accept-Encoding"] = 120, "identity"
        http.run(**RUN)
        yield http


def cost(http: Any, ask: Callable[[], int]) -> tuple[int, float, float]:
    """The status, the seconds, and the megabytes that the server's peak rose by."""
    Path(f"/proc/{http.process.pid}/clear_refs").write_text("5")
    before, began = peak_megabytes(http.process.pid), time.perf_counter()
    status = ask()
    return status, time.perf_counter() - began, peak_megabytes(http.process.pid) - before


def post(http: Any, path: str, body: Json | bytes) -> tuple[int, float, float]:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Encoding": "gzip"} if data.startswith(b"\x1f\x8b") else {}
    # Given one long piece, httpx copies the rest of it after each write.
    pieces = [data[start : start + MIB] for start in range(0, len(data), MIB)]
    headers["Content-Length"] = str(len(data))
    return cost(http, lambda: http.post(path, content=pieces, headers=headers).status_code)


def floats(nbytes: int) -> bytes:
    summed = request([const("axis", 0), node("y", "Sum", "n0", "axis")], inputs={"n0": "X"})
    return json.dumps(summed).encode().replace(b'"X"', b"[%s0]" % (b"0.1234567," * (nbytes // 10)))


def weights(nbytes: int) -> Json:
    count = nbytes * 3 // 4
    value = {"dtype": "uint8", "shape": [count], "b64": base64.b64encode(bytes(count)).decode()}
    return {"nodes": [const("w", value)]}


def filled(nbytes: int) -> Json:
    nodes = [const("size", [nbytes // 4]), node("x", "RandomUniform", "size", dtype="float32")]
    return request([*nodes, const("axis", 0), node("y", "Sum", "x", "axis")])


def of_rank(rank: int) -> Json:
    return request(chain(1), inputs={"n0": {"shape": [1] * rank, "data": [1]}})


def of_depth(depth: int) -> Json:
    """A thousand nested lists, in an attribute that is ignored."""
    lists = json.loads("[" * (depth - 6) + "]" * (depth - 6))
    return request([node("y", "Neg", "n0", _note=[lists] * 1000)])


def queued(http: Any, count: int) -> tuple[int, float, float]:
    """Until that many endless loops are admitted, which gives 200, or one is refused."""

    def ask() -> int:
        with ExitStack() as stack, selectors.DefaultSelector() as answered:
            for _ in range(count):
                socket = stack.enter_context(http.begin(loop(None)))
                answered.register(socket, selectors.EVENT_READ, socket)
            while not (ready := answered.select(0.05)):
                if f"requests_in_progress {count}.0" in http.get("/metrics").text:
                    return 200
            return int(ready[0][0].data.recv(12)[9:])

    return cost(http, ask)


def typical(measure: Any, size: int) -> tuple[int, float, float]:
    """The highest status and the median costs on three servers: fresh memory's price varies."""
    tries = []
    for _ in range(3):
        with capped_server() as http:
            tries.append(measure(http, size))
    statuses, seconds, megabytes = zip(*tries, strict=True)
    return max(statuses), statistics.median(seconds), statistics.median(megabytes)


def sizes() -> Iterator[str]:
    def to(path: str, make: Callable[[int], Json | bytes]) -> Any:
        return lambda http, size: post(http, path, make(size))

    limits = {
        "body bytes": (to("/v1/run", floats), 256 * MIB - 1000, 256 * MIB, 413),
        "upload bytes": (to("/v1/graphs", weights), UPLOAD - 1000, UPLOAD, 413),
        "JSON depth": (to("/v1/run", of_depth), 100, 101, 413),
        "nodes": (to("/v1/run", lambda n: request(chain(n - 1))), 200_000, 200_001, 413),
        "rank": (to("/v1/run", of_rank), 32, 33, 413),
        "memory bytes": (to("/v1/run", filled), BUDGET - MIB, BUDGET + 4, 413),
        "waiting": (queued, 1024, 1100, 503),
    }
    print(f"{'limit':<14}" + "".join(f"{x:>32}" for x in ("a tenth", "just within", "just past")))
    for name, (measure, within, past, refused) in limits.items():
        row = [typical(measure, size) for size in (within // 10, within, past)]
        cells = (f"{status:>12}{seconds:8.3f} s{mb:7.0f} MB" for status, seconds, mb in row)
        print(f"{name:<14}" + "".join(cells), flush=True)
        (_, seconds, mb), (status, more_seconds, more_mb), (refusal, _, _) = row
        if status not in (200, 201) or refusal != refused:
            yield f"{name} (status)"
        if more_seconds >= MOST_GROWTH * seconds or more_mb >= MOST_GROWTH * max(mb, 1):
            yield f"{name} (growth)"


def bombs() -> Iterator[str]:
    for name, bomb in BOMBS.items():
        with capped_server() as http:
            status, seconds, mb = post(http, bomb.path, bomb.body())
        print(f"{name:<28}{status:>4}{seconds:8.3f} s{mb:7.0f} MB", flush=True)
        if status != bomb.status:
            yield name


def shapes() -> Iterator[str]:
    ways = {
        "first": ("/v1/run", {"tier": "first"}),
        "tuned": ("/v1/run", {"tier": "tuned"}),
        "plan, with a GPU": ("/v1/plan", {"assume_devices": ["cpu", "gpu"]}),
    }
    print(f"{'shape':<24}" + "".join(f"{way:>28}" for way in ways))
    with capped_server("--max-cached-graphs=1") as http:
        for name, make in SHAPES.items():
            print(f"{name:<24}", end="")
            for way, (path, options) in ways.items():
                row = []
                # The first only warms the server up.
                for size in (SHAPE_SIZES[0] // 2, *SHAPE_SIZES):
                    body = make(size)
                    body["options"] = {**body.get("options", {}), **options}
                    row.append(post(http, path, body))
                _, (_, small, _), (status, large, _) = row
                print(f"{small:10.3f} s{large:8.3f} s x{large / small:4.1f}", end="", flush=True)
                if status != 200 or large >= MOST_GROWTH * small:
                    yield f"{name} ({way}: {status})"
            print()


def main() -> int:
    parts = {"sizes": sizes, "bombs": bombs, "shapes": shapes}
    with tempfile.TemporaryDirectory() as kernels:
        os.environ["FLOWLANE_CACHE_DIR"] = kernels
        missed = [miss for name in sys.argv[1:] or parts for miss in parts[name]()]
    print("\nShort of their targets:", ", ".join(missed) or "none")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
