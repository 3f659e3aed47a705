"""Measures the load-testing harness itself. Linux only; `wrk` and `mlserver` need those programs.

    python -m benchmarks.load_harness [queue] [rate] [memory] [wrk] [mlserver]

It exits with 1 if a figure misses its target.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np

from tests.loadtest.mock import mock_process
from tests.service.support import RUN, spawned

PERCENTILES = ("p50", "p90", "p99")
WRK_SCRIPT = """
wrk.method, wrk.body = "POST", io.open("body.json"):read("*a")
function done(summary, latency)
  local at = function(p) return latency:percentile(p) / 1000 end
  print(summary.requests / summary.duration * 1e6, at(50), at(90), at(99))
end
"""
MLSERVER_MODEL = """
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Double(MLModel):
    async def predict(self, request):
        y = NumpyCodec.encode_output("y", NumpyCodec.decode_input(request.inputs[0]) * 2)
        return InferenceResponse(model_name=self.name, outputs=[y])
"""


def start(url, *flags):
    command = [sys.executable, "-m", "flowlane", "loadtest", url, "--json=report.json", *flags]
    return subprocess.Popen(command, cwd=FOLDER, stdout=subprocess.DEVNULL)


def report_of(process):
    process.wait(300)
    file = FOLDER / "report.json"
    report = json.loads(file.read_text())
    file.unlink()
    return report


def loadtest(url, *flags):
    return report_of(start(url, *flags))


def queue():
    """100 requests at 20 a second, to a server that takes 100 ms for each, one at a time."""
    with mock_process("serial") as url:
        flags = "--rate=20", "--arrival=constant", "--requests=100"
        report = loadtest(url, "--body=body.json", *flags)
    got = report["achieved_rps"], report["latency_ms"]["p50"], report["latency_ms"]["max"]
    print("{:.2f}/s achieved, median {:.0f} ms, maximum {:.0f} ms".format(*got))
    return all(abs(value / right - 1) < 0.05 for value, right in zip(got, (10, 2600, 5000)))


def rate():
    """What one process can offer in open loop, checking every answer."""
    reports = []
    with mock_process("instant") as url:
        for asked in (5_000, 20_000, 50_000):
            flags = f"--rate={asked}", "--duration=3", "--warm-up=0.5", "--processes=1"
            reports.append(report := loadtest(url, "--body=body.json", *flags))
            lag = report["generator_lag_ms"]
            print(
                f"{report['offered_rps']:,.0f}/s offered, "
                f"{report['achieved_rps']:,.0f}/s achieved, "
                f"lag p50 {lag['p50']} ms, p99 {lag['p99']} ms, "
                f"{report['generator_cpu']:.0%} of a core; bottleneck: {report['bottleneck']}"
            )
    return any(r["achieved_rps"] >= 5000 and not r["bottleneck"] for r in reports)


def resident_mib(pid):
    """Of a process and all below it."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    below = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout
    return pages / 256 + sum(resident_mib(int(child)) for child in below.split())


def memory():
    """Over a million requests."""
    sizes = []
    with mock_process("instant") as url:
        flags = "--requests=1000000", "--concurrency=32", "--processes=1", "--duration=240"
        process = start(url, "--body=body.json", *flags)
        while process.poll() is None:
            with suppress(OSError):
                sizes.append(resident_mib(process.pid))
            time.sleep(0.25)
        report = report_of(process)
    tenths = [sizes[len(sizes) * tenth // 10] for tenth in range(2, 10)]
    print(f"{report['ok']:,} right answers at {report['achieved_rps']:,.0f}/s")
    print("MiB in all processes, at each tenth from the second:", *(f"{x:.1f}" for x in tenths))
    return report["ok"] == 1_000_000 and max(tenths) < 1.03 * tenths[0]


def wrk():
    """Closed loop at 16 connections, beside wrk: the medians of runs taken in turn."""
    (FOLDER / "post.lua").write_text(WRK_SCRIPT)

    def both(url):
        report = loadtest(url, "--body=body.json", "--concurrency=16", "--duration=2")
        command = ["wrk", "-t1", "-c16", "-d2s", "-s", "post.lua", url]
        printed = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, check=True)
        ours = [report["achieved_rps"], *map(report["latency_ms"].get, PERCENTILES)]
        return ours, list(map(float, printed.stdout.splitlines()[-1].split()))

    def compare(name, url, rounds):
        ours, theirs = np.median([both(url) for _ in range(rounds)], axis=0)
        for label, a, b in zip(("rate", *PERCENTILES), ours, theirs):
            print(f"{name:<10}{label:<6}{a:>10.2f} here{b:>10.2f} in wrk{a / b - 1:>+8.1%}")
        return all(abs(a / b - 1) <= 0.15 for a, b in zip(ours, theirs))

    with mock_process("spread") as url:
        agrees = compare("mock", url, 1)
    with spawned(FOLDER / "data") as http:
        return compare("Flowlane", f"{http.url}/v1/run", 5) and agrees


@contextmanager
def serving_mlserver():
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    settings = {"host": "127.0.0.1", "http_port": free_port(), "grpc_port": free_port()}
    settings |= {"parallel_workers": 0, "metrics_endpoint": None, "debug": False}
    model = {"name": "double", "implementation": "double.Double"}
    model["inputs"] = [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    (folder := FOLDER / "mlserver").mkdir()
    (folder / "double.py").write_text(MLSERVER_MODEL)
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    url = f"http://127.0.0.1:{settings['http_port']}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["mlserver", "start", "."], cwd=folder, **quiet) as server:
        try:
            for _ in range(300):
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/v2/models/double/ready", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def mlserver():
    """A model on MLServer, with inputs made up from its metadata."""
    with serving_mlserver() as url:
        report = loadtest(url, "--model=double", "--shape=x=1,4", "--shape=x=8,4", "--duration=3")
    print(
        f"{report['target']}: {report['ok']:,} of {report['sent']:,} right against "
        f"{report['checked_against']}, {report['achieved_rps']:,.0f}/s"
    )
    return report["checked_against"] and report["ok"] == report["sent"] > 0


if __name__ == "__main__":
    every = {each.__name__: each for each in (queue, rate, memory, wrk, mlserver)}
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        FOLDER = Path(scratch)
        (FOLDER / "body.json").write_text(json.dumps(RUN))
        for name in sys.argv[1:] or every:
            print(f"{name}: {every[name].__doc__}", flush=True)
            missed += [name] * (not every[name]())
    sys.exit(f"missed: {', '.join(missed)}" if missed else None)
