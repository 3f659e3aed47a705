"""The figures, against servers whose behaviour is known."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.loadtest.mock import HANG_UP, mocking, one_at_a_time, reply

OUTCOMES = ("ok", "wrong", "refused", "timeouts", "errors")
RIGHT = reply({"y": 1})


def outcomes(report):
    assert report["sent"] == sum(report[name] for name in OUTCOMES)
    return {name: report[name] for name in OUTCOMES if report[name]}


def test_waiting_for_a_connection_counts_and_is_blamed_on_the_harness(loadtest, body):
    with mocking(one_at_a_time(0.02)) as mock:
        flags = "--rate=1000", "--arrival=constant", "--requests=10", "--connections=1"
        report = loadtest(mock.url, body, "--no-check", *flags)
    assert report["latency_ms"]["max"] >= 190 and report["generator_lag_ms"]["max"] >= 170
    assert "--connections" in report["bottleneck"] and "bottleneck" in report["printed"]


def test_a_rate_beyond_reach_ends_and_says_so(loadtest, body):
    with mocking(lambda asked: RIGHT) as mock:
        flags = "--rate=1000000", "--duration=600", "--timeout=0.1", "--connections=4"
        report = loadtest(mock.url, body, "--no-check", "--processes=1", *flags)
    assert "stopped" in report["bottleneck"] and report["offered_rps"] < 500_000


@pytest.mark.parametrize("processes", [1, 3])
def test_closed_loop_keeps_exactly_so_many_in_flight(loadtest, body, processes):
    everyone = asyncio.Barrier(5)

    async def answer(asked):
        await everyone.wait()
        return RIGHT

    with mocking(answer) as mock:
        flags = "--concurrency=5", "--requests=5", f"--processes={processes}"
        report = loadtest(mock.url, body, "--no-check", *flags)
    assert outcomes(report) == {"ok": 5} and report["processes"] == processes


def test_connections_are_kept(loadtest, body):
    with mocking(lambda asked: RIGHT) as mock:
        report = loadtest(mock.url, body, "--no-check", "--concurrency=3", "--requests=200")
    # One more finds out whether the server is there.
    assert outcomes(report) == {"ok": 200} and len(mock.callers) == 3 + 1
    assert sum(row["ok"] for row in report["timeline"]) == 200


def test_the_warm_up_is_not_counted(loadtest, body):
    asked = []
    with mocking(lambda one: asked.append(one) or RIGHT) as mock:
        flags = "--rate=100", "--arrival=constant", "--warm-up=0.095", "--requests=3"
        report = loadtest(mock.url, body, "--no-check", *flags)
    assert (report["sent"], len(asked)) == (3, 13)


def test_one_corrupt_answer_in_a_hundred_is_caught(loadtest, body):
    # The very first answer, in the quiet run, is one of them.
    numbers = itertools.count()

    def answer(asked):
        number = next(numbers)
        last = 3.01 if number % 100 == 0 else 3 + number % 3 * 1e-6
        return reply({"id": number, "outputs": [{"name": "y", "data": [1, 2, last]}]})

    with mocking(answer) as mock:
        report = loadtest(mock.url, body, "--requests=1000")
        lenient = loadtest(mock.url, body, "--requests=200", "--atol=0.1")
        allowed = loadtest(mock.url, body, "--requests=200", "--require=wrong<=1%")
    assert outcomes(report) == {"ok": 990, "wrong": 10} and report["status"] == 1
    assert "[2] is 3.01, not 3.0" in report["failures"][0]["example"]
    assert "different answers" in report["notes"][0]
    assert (lenient["wrong"], lenient["status"], allowed["wrong"], allowed["status"]) == (
        0,
        0,
        2,
        0,
    )


def test_each_kind_of_failure_is_counted_apart(loadtest, body, tmp_path):
    (expected := tmp_path / "expected.json").write_text('{"y": 1}')
    script = [
        *(RIGHT, reply({"y": 2}), reply(b"{"), reply({"error": "full"}, 503), reply(b"", 429)),
        *(reply(b"", 504), reply(b"", 500), HANG_UP, b"nonsense\r\n", b"HTTP/1.0" + RIGHT[8:-1]),
        reply(b"", 307, "Location: /elsewhere\r\n"),
    ]
    replies = iter(script)
    with mocking(lambda asked: next(replies)) as mock:
        report = loadtest(mock.url, body, f"--expect={expected}", f"--requests={len(script)}")
    assert outcomes(report) == {"ok": 1, "wrong": 2, "refused": 2, "timeouts": 1, "errors": 5}
    assert "HTTP 503: full" in report["printed"]


def test_a_server_that_never_answers(loadtest, body):
    with mocking(lambda asked: None) as mock:
        report = loadtest(mock.url, body, "--timeout=0.1", "--concurrency=2", "--requests=4")
    assert outcomes(report) == {"timeouts": 4} and report["latency_ms"]["p50"] >= 100
    assert report["status"] == 1 and "not checked" in report["notes"][0]


def test_refusals_are_not_in_the_latency(loadtest, body):
    with mocking(lambda asked: reply(b"", 503)) as mock:
        report = loadtest(mock.url, body, "--requests=5", "--require=p99<1s")
    assert outcomes(report) == {"refused": 5} and report["achieved_rps"] == 0
    assert report["latency_ms"]["p99"] is None and not report["thresholds"][0]["met"]


@pytest.mark.parametrize(
    "framed",
    [
        b'HTTP/1.0 200 OK\r\n\r\n{"y": 1}',
        b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{"y\r\n5\r\n": 1}\r\n0\r\n\r\n',
        b"HTTP/1.1 100 Continue\r\n\r\n" + RIGHT,
        reply({"y": 1}, headers="Connection: close\r\n"),
    ],
)
def test_every_framing_of_a_reply_is_read(loadtest, body, framed):
    with mocking(lambda asked: framed) as mock:
        report = loadtest(mock.url, body, "--requests=20")
    assert outcomes(report) == {"ok": 20} and report["checked_against"]


def test_an_idle_connection_that_the_server_drops_is_no_error(loadtest, body):
    replies = iter([RIGHT, HANG_UP, RIGHT])
    with mocking(lambda asked: next(replies)) as mock:
        flags = "--rate=0.7", "--arrival=constant", "--requests=2"
        assert outcomes(loadtest(mock.url, body, "--no-check", *flags)) == {"ok": 2}


def test_thresholds_set_the_exit_status(loadtest, body):
    with mocking(one_at_a_time(0.005)) as mock:
        met = loadtest(mock.url, body, "--requests=3", "--require=p99<100s", "--require=failed<1%")
        missed = loadtest(mock.url, body, "--requests=3", "--require=p50<=2ms")
    assert (met["status"], met["passed"], missed["status"], missed["passed"]) == (0, True, 1, False)
    assert "MISSED      p50 <= 2 ms" in missed["printed"]


def test_ctrl_c_still_reports(body, tmp_path):
    numbers, stuck = itertools.count(), threading.Event()

    def answer(asked):
        return RIGHT if next(numbers) < 50 else stuck.set()

    with mocking(answer) as mock:
        command = [sys.executable, "-m", "flowlane", "loadtest", mock.url, body, "--no-check"]
        command += ["--concurrency=1", "--duration=60", "--json=-", f"--html={tmp_path}/r.html"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, start_new_session=True, **pipes) as process:
            assert stuck.wait(60)
            os.killpg(process.pid, signal.SIGINT)
            printed, complained = process.communicate(timeout=60)
    report = json.loads(printed)
    assert process.returncode == 130 and b"Traceback" not in complained
    assert outcomes(report) == {"ok": 50} and report["interrupted"] and report["unfinished"] == 1
    assert "interrupted" in (tmp_path / "r.html").read_text()
