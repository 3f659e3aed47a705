"""`flowlane serve --cluster`, and jobs spread over the workers."""

import os

import pytest

from benchmarks.local_cluster import wait_until
from tests.executor.writing import counted_loop, fed, node
from tests.peers.cluster.support import W0, W1, on
from tests.service.support import counter, ok, refused, serving

WHERE = {"nodes": [fed("x"), node("y", "ProcessId", "x")]}


@pytest.fixture
def http(rig, tmp_path):
    with serving(tmp_path / "data", cluster=rig.processes.address, spread_jobs=True) as client:
        yield client


def submit(http, **request):
    return ok(http.post("/v1/jobs", json=request), 202)["id"]


def ended(http, job):
    return ok(http.get(f"/v1/jobs/{job}", params={"wait": 25}))


def output(http, job, name="y"):
    job = ended(http, job)
    assert job["state"] == "succeeded", job
    return job["result"]["outputs"][name]["data"]


def held(hold):
    return {"nodes": [fed("x"), hold.node(None, "a", "x"), node("y", "ProcessId", "a")]}


def test_devices_runs_and_refusals(rig, http):
    devices = {row["name"]: row for row in ok(http.get("/v1/devices"))["items"]}
    assert list(devices) == [f"{site}/device:CPU:0" for site in ("", W0, W1)]
    assert devices[f"{W1}/device:CPU:0"].items() >= {"worker": "worker-1", "threads": 1}.items()

    def run(device):
        options = {"placement": "strict", "overrides": [{"nodes": "y", "device": device}]}
        return http.run(graph=WHERE, inputs={"x": 1}, options=options)

    assert ok(run(W1))["outputs"]["y"]["data"] == [rig.pid("worker-1")]
    refused(run("/job:ps/task:0"), 400, "unavailable_device", "it has worker-0, worker-1")
    refused(run(f"{W0}/gpu:0"), 400, "unavailable_device", "worker-0 lacks that device")


def test_jobs_go_to_different_workers(rig, http, hold):
    jobs = [submit(http, graph=held(hold), inputs={"x": n}) for n in range(2)]
    pids = hold.entered(2)
    hold.open()
    assert (
        {output(http, job)[0] for job in jobs} == pids == {rig.pid(f"worker-{n}") for n in (0, 1)}
    )


def test_a_spread_job_takes_its_loops_and_variables_along(http):
    total = node("total", "Const", value=0)
    graph = counted_loop([total], {"total": "int32"}, [node("sum", "AddV2", "total", "i")], ["sum"])
    graph["nodes"][0] = node("zero", "Const", value=0)
    graph["functions"]["step"]["nodes"][0] = node("one", "Const", value=1)
    options = {"trace": True}
    job = submit(http, graph=graph, inputs={"n": 5}, outputs=["loop:2"], options=options)
    assert output(http, job, "loop:2") == [10]
    assert {e["args"]["device"] for e in ended(http, job)["result"]["trace"]} == {
        f"{W0}/device:CPU:0"
    }
    read = node("y", "ReadVariableOp", "v", "^start", dtype="float32")
    assert output(http, submit(http, graph=counter(read), outputs=["y"])) == [0]


def test_jobs_that_belong_to_the_server_stay(rig, http):
    context = ok(http.post("/v1/contexts", json={"graph": WHERE}))["id"]
    assert output(http, submit(http, context=context, inputs={"x": 1})) == [os.getpid()]
    named = {"nodes": [fed("x"), on(W1, "y", "ProcessId", "x")]}
    assert output(http, submit(http, graph=named, inputs={"x": 1})) == [rig.pid("worker-1")]


def test_a_spread_job_fails_or_is_cancelled_like_any_other(http, hold):
    graph = {"nodes": [fed("x"), node("y", "MatMul", "x", "x")]}
    error = ended(http, submit(http, graph=graph, inputs={"x": [[1, 2]]}))["error"]
    assert (error["code"], error["node"]) == ("invalid_argument", "y")
    job = submit(http, graph=held(hold), inputs={"x": 1})
    hold.entered()
    ok(http.post(f"/v1/jobs/{job}/cancel"))
    hold.stopped()
    assert ended(http, job)["state"] == "cancelled"


def test_a_spread_job_outlives_its_workers(rig, http, hold):
    job = submit(http, graph=held(hold), inputs={"x": 1})
    for count in (1, 2):
        assert rig.pid(f"worker-{count - 1}") in hold.entered(count)
        rig.processes.kill(f"worker-{count - 1}")
    assert output(http, job) == [os.getpid()]
    wait_until(lambda: len(ok(http.get("/v1/devices"))["items"]) == 1)
