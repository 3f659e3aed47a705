"""A server whose every reply a test decides. Run as a module, it serves the benchmarks."""

import asyncio
import json
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httptools
import uvloop

HANG_UP = b""


class Asked(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def reply(value, status=200, headers=""):
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


class _Caller(asyncio.Protocol):
    def __init__(self, answer, callers):
        self._answer, self._parser = answer, httptools.HttpRequestParser(self)
        self._callers = callers

    def connection_made(self, transport):
        self.transport = transport
        self._callers.append(self)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._headers, self._parts = {}, []

    def on_url(self, url):
        self._path = url.decode()

    def on_header(self, name, value):
        self._headers[name.decode().lower()] = value.decode()

    def on_body(self, part):
        self._parts.append(part)

    def on_message_complete(self):
        method = self._parser.get_method().decode()
        answer = self._answer(Asked(method, self._path, self._headers, b"".join(self._parts)))
        if isinstance(answer, bytes):
            self._write(answer)
        elif answer is not None:
            self._task = asyncio.create_task(answer)
            self._task.add_done_callback(lambda t: t.cancelled() or self._write(t.result()))

    def _write(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)
        if not data.startswith(b"HTTP/1.1"):
            self.transport.close()


class Mock(NamedTuple):
    url: str
    callers: list
    """One for each connection that was made."""


@contextmanager
def mocking(answer, tls=None):
    """`answer` takes an Asked. It gives the bytes to write, a coroutine of them, or None to hang.

    The connection is closed after anything that isn't HTTP/1.1.
    """
    callers = []
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop = runner.get_loop()
        server = runner.run(
            loop.create_server(lambda: _Caller(answer, callers), "127.0.0.1", 0, ssl=tls)
        )
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            port = server.sockets[0].getsockname()[1]
            yield Mock(f"http{'s' * bool(tls)}://127.0.0.1:{port}", callers)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
            for caller in callers:
                caller.transport.abort()
            runner.run(asyncio.sleep(0))


def one_at_a_time(seconds, answered=None):
    """`answered` gets the times at which each request came and was answered."""
    turn = asyncio.Lock()

    async def answer(asked):
        came = time.monotonic()
        async with turn:
            # Unlike the loop's timers, this never wakes early.
            await asyncio.to_thread(time.sleep, seconds)
        if answered is not None:
            answered.append((came, time.monotonic()))
        return reply({"y": 1})

    return answer


@contextmanager
def mock_process(kind):
    """The URL of a mock of one of KINDS, in a process of its own."""
    command, root = [sys.executable, "-m", __spec__.name, kind], Path(__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=root, text=True, **pipes) as process:
        yield process.stdout.readline().strip()


_SMALL = reply({"outputs": {"y": {"dtype": "float32", "shape": [1, 2], "data": [4.0, 0.0]}}})
KINDS = {
    "instant": lambda asked: _SMALL,
    "spread": lambda asked: asyncio.sleep(random.uniform(0.01, 0.03), _SMALL),
    "serial": one_at_a_time(0.1),
}

if __name__ == "__main__":
    with mocking(KINDS[sys.argv[1]]) as mock:
        print(mock.url, flush=True)
        sys.stdin.read()
