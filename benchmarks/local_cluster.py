"""The stock `dask scheduler` and `dask worker`, as processes that listen only on 127.0.0.1."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_PATIENCE = 30
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("it never happened")
        time.sleep(0.01)


class LocalCluster:
    def __init__(self, folder: Path, protocol: str, variables: Mapping[str, str]) -> None:
        self._folder, self._protocol = folder, protocol
        self._variables = {**os.environ, **_ONE_THREAD, **variables}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.address = ""

    def start_scheduler(self) -> None:
        """On the port that it had before, if it has run before."""
        file = self._folder / "scheduler.json"
        file.unlink(missing_ok=True)
        port = self.address.rpartition(":")[2] or "0"
        self._spawn("scheduler", "scheduler", "--port", port, "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start_worker(self, name: str, *flags: str) -> None:
        """With one thread, and no nanny to restart it."""
        flags += ("--name", name, "--nthreads", "1", "--no-nanny")
        self._spawn(name, "worker", self.address, "--local-directory", str(self._folder), *flags)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def _spawn(self, name: str, *arguments: str) -> None:
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--protocol", self._protocol]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (self._folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=ROOT, env=self._variables
            )


@contextmanager
def local_cluster(
    workers: Sequence[str] = ("worker-0", "worker-1"),
    flags: Sequence[str] = (),
    protocol: str = "tcp",
    variables: Mapping[str, str] | None = None,
) -> Iterator[LocalCluster]:
    """The workers may not have registered yet."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = LocalCluster(Path(folder), protocol, variables or {})
        try:
            cluster.start_scheduler()
            for name in workers:
                cluster.start_worker(name, *flags)
            yield cluster
        finally:
            for name in list(cluster.processes):
                cluster.kill(name)
