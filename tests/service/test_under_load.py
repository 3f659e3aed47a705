import flowlane
from tests.service.support import PATIENCE, RUN, eventually, ok, refused, serving


def test_a_heavy_node_hinted_as_cheap_leaves_the_probes_answering(http, gate, background):
    gate.open.set()
    for _ in range(12):  # It has now been measured as short, too.
        ok(http.run(**gate.request()))
        gate.entered()
    gate.open.clear()
    slow = background(http.run, **gate.request())
    gate.entered()
    assert ok(http.get("/v2/health/live")) == {"live": True}
    assert ok(http.get("/v2/health/ready")) == {"ready": True}
    ok(http.run(**RUN))
    assert not slow.done()
    gate.open.set()
    ok(slow.result(PATIENCE))


def test_a_disconnect_stops_the_work(http, gate):
    with http.begin(gate.request()):
        gate.entered()
    assert isinstance(gate.stopped(), flowlane.Cancelled)
    eventually(lambda: 'route="/v1/run",status="499"' in http.get("/metrics").text)


def test_a_deadline_stops_the_work(http, gate):
    gate.open.set()
    ok(http.run(**gate.request()))
    gate.open.clear()
    refused(http.run(**gate.request(options={"timeout_ms": 300})), 504, "deadline_exceeded", "300")
    assert isinstance(gate.stopped(), flowlane.DeadlineExceeded)


def test_abandoned_requests_make_way_for_the_rest(http, gate, background):
    admission, workers = http.service.admission, http.service.engine.workers
    sockets = [http.begin(gate.request(-1)) for _ in range(workers)]
    assert [gate.entered() for _ in sockets] == [-1] * workers
    sockets += [http.begin(gate.request(-1)) for _ in range(19 - workers)]
    kept = [background(http.run, **gate.request(0))]
    eventually(lambda: admission.requests == 20)
    for connection in reversed(sockets):
        connection.close()
    assert all(isinstance(gate.stopped(), flowlane.Cancelled) for _ in range(workers))
    eventually(lambda: admission.requests == 1)
    kept += [background(http.run, **gate.request(x)) for x in range(1, 21)]
    gate.open.set()
    answers = [ok(reply.result(PATIENCE))["outputs"]["y"]["data"][0] for reply in kept]
    assert answers == list(range(21))


def test_more_than_the_queue_holds_is_refused_at_once(tmp_path, gate, background):
    with serving(tmp_path, max_waiting=2) as http:
        places = http.service.engine.workers + 2
        admitted = [background(http.run, **gate.request()) for _ in range(places)]
        eventually(lambda: "flowlane_queue_length 2.0" in http.get("/metrics").text)
        excess = http.run(**gate.request())
        refused(excess, 503, "overloaded", "--max-waiting")
        assert excess.headers["Retry-After"]
        ok(http.get("/v2/health/ready"))
        gate.open.set()
        assert all(ok(reply.result(PATIENCE)) for reply in admitted)
        ok(http.run(**RUN))


def test_draining_gives_up_at_its_limit(tmp_path, gate):
    with serving(tmp_path, max_drain_seconds=0.05) as http:
        connection = http.begin(gate.request())
        gate.entered()
    with connection:
        assert isinstance(gate.stopped(), flowlane.Cancelled)
