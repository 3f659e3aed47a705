"""How soon a server gives its first answer, and how its probes fare beside very large requests.

python benchmarks/responsiveness.py [--megabytes 100] [--only NAME]
"""

import argparse
import base64
import gzip
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import orjson

FIRST_REQUEST = (Path(__file__).parent.parent / "examples" / "request.json").read_bytes()
PROBE_TARGET_MS, START_TARGET_S, START_TARGET_MB = 250, 1.5, 150


@contextmanager
def server(bytecode: str) -> Iterator[tuple[int, int]]:
    """Its port and process id."""
    variables = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "flowlane", "serve", "--host", "127.0.0.1", "--port", "0"]
        command += ["--data-dir", folder, "--log-format", "json"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, env=variables) as process:
            try:
                line = next(line for line in process.stderr if b'"listening"' in line)
                yield int(json.loads(line)["url"].rpartition(":")[2]), process.pid
            finally:
                process.terminate()
                process.communicate()


def ask(port: int, path: str, body: bytes | None = None) -> None:
    headers = {"Content-Encoding": "gzip"} if body and body.startswith(b"\x1f\x8b") else {}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body, headers)
        reply = connection.getresponse()
        if reply.status >= 300:
            sys.exit(f"{path} answered {reply.status}: {reply.read()!r}")
        while reply.read(1 << 20):
            pass


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def node(name: str, op: str, *inputs: str, **attrs: object) -> dict[str, object]:
    return {"name": name, "op": op, "inputs": inputs, "attrs": attrs}


def echo(x: object, dtype: str = "float32", **options: str) -> bytes:
    nodes = [node("x", "Placeholder", dtype=dtype), node("y", "Identity", "x")]
    request = {"graph": {"nodes": nodes}, "inputs": {"x": x}, "options": options}
    return orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)


def large_requests(size: int) -> dict[str, tuple[str, Callable[[], bytes]]]:
    """Bodies of about `size` bytes. Each reply is as large, but for the job's."""

    def floats(count: int = size * 10 // 109) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(count - count % 4, np.float32)

    def in_base64() -> bytes:
        x = floats(size * 3 // 16)
        return echo({"shape": x.shape, "b64": base64.b64encode(x).decode()}, encoding="b64")

    def constant() -> bytes:
        nodes = [node("c", "Const", value=floats())]
        return orjson.dumps({"graph": {"nodes": nodes}}, option=orjson.OPT_SERIALIZE_NUMPY)

    def long_loop() -> bytes:
        """No large body, but a great many short steps."""
        carried = [{"name": "i", "dtype": "int32"}, {"name": "v", "dtype": "float32"}]
        test = [node("n", "Const", value=size // 1000), node("go", "Less", "i", "n")]
        step = [node("one", "Const", value=1), node("j", "AddV2", "i", "one")]
        step += [node("axis", "Const", value=0), node("w", "Cumsum", "v", "axis")]
        functions = {
            "test": {"inputs": carried, "nodes": test, "outputs": ["go"]},
            "step": {"inputs": carried, "nodes": step, "outputs": ["j", "w"]},
        }
        nodes = [node("i", "Const", value=0), node("v", "Const", value=[0.0] * 1000)]
        nodes.append(node("loop", "While", "i", "v", cond="test", body="step"))
        return orjson.dumps({"graph": {"nodes": nodes, "functions": functions}})

    return {
        "loop": ("/v1/run", long_loop),
        "flat": ("/v1/run", lambda: echo(floats())),
        "rows": ("/v1/run", lambda: echo(floats().reshape(-1, 4))),
        "nan": ("/v1/run", lambda: echo(floats()).replace(b",0.123", b",NaN,0.123")),
        "strings": ("/v1/run", lambda: echo(["a short sentence."] * (size // 20), "string")),
        "base64": ("/v1/run", in_base64),
        "gzip": ("/v1/run", lambda: gzip.compress(echo(floats()), 1)),
        "constant": ("/v1/run", constant),
        "job": ("/v1/jobs", lambda: echo(floats())),
    }


def probe_beside(port: int, path: str, body: bytes) -> tuple[float, list[float]]:
    """The large request's seconds, and each probe's milliseconds."""
    waits, began = [], time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(ask, port, path, body)
        while not large.done():
            asked = time.perf_counter()
            ask(port, "/v2/health/ready")
            waits.append((time.perf_counter() - asked) * 1e3)
            time.sleep(0.005)
        large.result()
    return time.perf_counter() - began, waits


def first_answer(bytecode: str) -> tuple[float, float]:
    began = time.perf_counter()
    with server(bytecode) as (port, process):
        ask(port, "/v1/run", FIRST_REQUEST)
        return time.perf_counter() - began, peak_megabytes(process)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--only", action="append", choices=list(large_requests(0)))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as bytecode:
        # The first start compiles the bytecode.
        starts = [first_answer(bytecode) for _ in range(4)][1:]
        seconds, megabytes = map(statistics.median, zip(*starts))
        print(f"from start to first answer: {seconds:.2f} s, {megabytes:.0f} MB\n")
        met = seconds < START_TARGET_S and megabytes < START_TARGET_MB
        print("body        MB  seconds  peak MB  probes  median ms  slowest ms")
        for name, (path, make) in large_requests(arguments.megabytes * 10**6).items():
            if name in (arguments.only or [name]):
                body = make()
                with server(bytecode) as (port, process):
                    seconds, waits = probe_beside(port, path, body)
                    peak = peak_megabytes(process)
                print(
                    f"{name:<9}{len(body) / 1e6:5.0f}{seconds:9.2f}{peak:9.0f}{len(waits):8}"
                    f"{statistics.median(waits):11.1f}{max(waits):12.1f}"
                )
                met &= max(waits) < PROBE_TARGET_MS
    print("\nevery target is met" if met else "\na target is missed")
    return not met


if __name__ == "__main__":
    sys.exit(main())
