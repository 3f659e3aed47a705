"""The load-testing harness's slow tests."""

import os
import shutil
import ssl
import statistics
import subprocess
import sys

import pytest

from tests.loadtest import conftest
from tests.loadtest.mock import mocking, one_at_a_time, reply

body, loadtest = conftest.body, conftest.loadtest


def test_a_queue_in_the_server_shows_in_the_latency(loadtest, body):
    answered = []
    with mocking(one_at_a_time(0.1, answered)) as mock:
        report = loadtest(mock.url, body, "--rate=20", "--arrival=constant", "--requests=100")
    assert report["sent"] == report["ok"] == 100
    # Whatever the machine is doing, the server can be no faster than this.
    latency = report["latency_ms"]
    assert latency["p50"] >= 2540 and latency["max"] >= 5040 and report["achieved_rps"] <= 10
    # How much slower it was is read off its own clock.
    came, left = zip(*answered[-100:])
    start = min(time - number / 20 for number, time in enumerate(came))
    waits = [1e3 * (time - start - number / 20) for number, time in enumerate(left)]
    assert latency["p50"] == pytest.approx(statistics.median(waits), rel=0.1)
    assert latency["max"] == pytest.approx(max(waits), rel=0.1)
    assert report["achieved_rps"] == pytest.approx(100 / (left[-1] - start), rel=0.1)
    assert report["offered_rps"] == pytest.approx(20, rel=0.1)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified(loadtest, body, tmp_path):
    both = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout -"
    both.write_bytes(subprocess.run(command.split(), check=True, capture_output=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both)
    with mocking(lambda asked: reply({}), context) as mock:
        assert "certificate" in loadtest(mock.url, body)["status"]
        command = [sys.executable, "-m", "flowlane", "loadtest", mock.url, body, "--requests=9"]
        trusting = os.environ | {"SSL_CERT_FILE": str(both)}
        printed = subprocess.run(command, env=trusting, check=True, capture_output=True).stdout
    assert b"9 sent: 9 ok" in printed
