"""Servers of their own, which the system holds to a little memory, few files or a small disk."""

import resource
import socket
import sys
from contextlib import ExitStack, suppress

import pytest

from benchmarks.bombs import BOMBS, const
from benchmarks.graph_shapes import chain, request
from tests.service.support import RUN, eventually, node, ok, refused, serving, spawned

HEAD = b"GET /v2/health/live HTTP/1.1\r\nHost: 127.0.0.1\r\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


def cap(http, kind, amount):
    resource.prlimit(http.process.pid, kind, (amount, resource.getrlimit(kind)[1]))


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass
    return True


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    flags = ["--threads=2", "--max-nodes=2000", "--max-memory-bytes=64MiB"]
    flags += ["--max-body-bytes=16MiB", "--max-upload-bytes=16MiB"]
    with spawned(tmp_path_factory.mktemp("data"), *flags) as http:
        ok(http.run(**RUN))
        with open(f"/proc/{http.process.pid}/status") as status:  # noqa: PTH123
            mapped = int(status.read().partition("VmData:")[2].split()[0]) << 10
        cap(http, resource.RLIMIT_DATA, mapped + (400 << 20))
        yield http


@on_linux
@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_within_a_memory_cap(capped, name):
    bomb = BOMBS[name]
    headers = {"Content-Encoding": "gzip"} if name == "gzip" else {}
    reply = capped.post(bomb.path, content=bomb.body(), headers=headers)
    assert bomb.words in ok(reply, bomb.status)["error"]
    ok(capped.run(**RUN))


@on_linux
def test_just_within_the_limits(capped):
    ok(capped.run(**request(chain(1999))))
    text = [const("text", "a" * 100_000 + "!")]
    backtracking = node("y", "StaticRegexFullMatch", "text", pattern="(a+)+$")
    assert ok(capped.run(**request([*text, backtracking])))["outputs"]["y"]["data"] == [False]


@on_linux
def test_a_full_disk_refuses_writes_and_nothing_else(tmp_path):
    large = request([const("text", "a" * (3 << 20))])
    with spawned(tmp_path) as http:
        kept = ok(http.post("/v1/jobs", json=RUN), 202)["id"]
        cap(http, resource.RLIMIT_FSIZE, 1 << 20)
        refused(http.post("/v1/graphs", json=large["graph"]), 503, "resource_exhausted", "write")
        refused(http.post("/v1/jobs", json=large), 503, "unavailable", "data folder")
        ok(http.run(**RUN))
        assert not list(tmp_path.glob("processes/*/*/upload"))
        cap(http, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE)[0])
        later = ok(http.post("/v1/jobs", json=large), 202)["id"]
        for job in (kept, later):
            assert ok(http.get(f"/v1/jobs/{job}?wait=30"))["state"] == "succeeded"
        assert len(ok(http.get("/v1/jobs"))["items"]) == 2


@on_linux
def test_connections_leave_files_for_other_uses(tmp_path):
    with spawned(tmp_path) as http, ExitStack() as stack:
        resource.prlimit(http.process.pid, resource.RLIMIT_NOFILE, (200, 200))
        held = [stack.enter_context(http.raw(HEAD + b"\r\n")) for _ in range(150)]
        assert all(connection.recv(1000).startswith(b"HTTP/1.1 200") for connection in held)
        with http.raw(b"") as surplus:
            assert b"150 connections are open already" in surplus.recv(1000)
        held[0].shutdown(socket.SHUT_WR)
        assert is_closed(held[0])
        ok(http.post("/v1/jobs", json=RUN), 202)


def test_headers_are_bounded(http):
    ok(http.get("/v2/health/live", headers={"Cookie": "a" * 60_000}))
    with http.raw(HEAD + b"Cookie: " + b"a" * 66_000) as connection:
        assert b"headers may have 65,536 bytes" in connection.recv(1000)


def test_a_stalled_connection_is_dropped_but_an_idle_one_is_kept(tmp_path):
    unread = b"GET /docs/swagger-ui.css HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 200
    with serving(tmp_path, max_stall_seconds=0.3) as http, ExitStack() as stack:
        idle, reused = (stack.enter_context(http.raw(HEAD + b"\r\n")) for _ in range(2))
        assert idle.recv(1000) and reused.recv(1000)
        reused.sendall(HEAD)
        silent, slow, _ = (stack.enter_context(http.raw(sent)) for sent in (b"", HEAD, unread))
        assert is_closed(silent) and is_closed(slow) and is_closed(reused)
        eventually(lambda: len(http.server.server_state.connections) == 1)
        idle.sendall(HEAD + b"\r\n")
        eventually(lambda: b"HTTP/1.1 200" in idle.recv(1000))


def test_the_cache_counts_what_planning_made(tmp_path):
    def folded(seed):
        """4 MB of constants, from a few hundred bytes."""
        steps = [node(f"c{i + 1}", "ConcatV2", f"c{i}", f"c{i}", "axis") for i in range(20)]
        nodes = [const("axis", 0), const("c0", [seed]), *steps, node("x", "Mul", "c20", "n0")]
        return request([*nodes, node("y", "Sum", "x", "axis")], inputs={"n0": 1})

    with serving(tmp_path, max_cached_bytes="10MB") as http:
        for seed in (1.0, 2.0, 3.0, 4.0):
            assert ok(http.run(**folded(seed)))["outputs"]["y"]["data"] == [seed * 2**20]
        eventually(lambda: len(http.service.planners) == 2)
