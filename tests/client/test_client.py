import asyncio
import inspect
import socket
import zipfile

import httpx
import ml_dtypes
import numpy as np
import pytest

import flowlane
from flowlane.client.api import Api
from flowlane.client.uploads import packed
from tests.importers.samples import affine, tf1_model
from tests.service.support import PATIENCE, RUN, counter, echo, node, serving

LAYER, X = RUN["graph"], RUN["inputs"]


@pytest.fixture
def client(http):
    with flowlane.Client(http.url, timeout=PATIENCE, verify=False) as client:
        client.sent = []
        client._http.event_hooks = {"request": [lambda sent: client.sent.append(sent.url.path)]}
        yield client


def test_both_clients_have_every_method():
    methods = {name for name in vars(Api) if not name.startswith("_")}
    assert methods <= vars(flowlane.Client).keys()
    assert all(inspect.iscoroutinefunction(getattr(flowlane.AsyncClient, n)) for n in methods)


def test_a_graph_is_uploaded_once_and_again_if_it_changes_or_is_lost(client):
    g = flowlane.Graph()
    x = g.placeholder("x", "float32", [None, 2])
    y = g.op("Relu", x @ np.eye(2, dtype=np.float32) + 1, name="y", device="tpu")
    for _ in range(2):
        result = client.run(g, {x: np.array([[1.0, -3.0]])}, gradients={"of": y, "wrt": [x]})
    assert client.sent == ["/v1/graphs", "/v1/run", "/v1/run"]
    assert (result[y].tolist(), result[y].dtype) == ([[2, 0]], np.float32)
    assert result.gradients["x"].tolist() == [[1, 0]] and result.fallbacks[0]["nodes"] == ["y"]

    z = g.op("Neg", y, name="z")
    assert client.run(g, {"x": [[1, 1]]})[z].tolist() == [[-2, -2]]
    client.delete_graph(client.graphs()[-1]["id"])
    assert client.run(g, {"x": [[1, 1]]})[z].tolist() == [[-2, -2]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.arange(6.0).reshape(2, 3).T),
        ("float32", [np.nan, np.inf]),
        ("float32", np.zeros((0, 3), ">f4")),
        ("float32", np.array([[1, 2.5]], object)),
        ("int32", [range(2)]),
        ("float16", np.float16(0.5)),
        ("bfloat16", np.ones(3, ml_dtypes.bfloat16)),
        ("uint64", 2**64 - 1),
        ("bool", np.array([True, False])),
        ("complex64", [1 + 2j]),
        ("string", [b"\xff\0", "é"]),
        ("string", np.array([["a", ""]])),
        ("int32", [np.arange(2), np.arange(2)]),
        ("uint8", np.array([300])),
        ("int32", np.array([1.5])),
    ],
)
def test_inputs_are_read_as_they_are_in_this_process(client, dtype, value):
    try:
        expected = flowlane.load(echo(dtype)).run({"x": value})["y"]
    except flowlane.InvalidArgument as error:
        with pytest.raises(flowlane.InvalidArgument) as remote:
            client.run(echo(dtype), {"x": value})
        assert (remote.value.message, remote.value.node) == (error.message, error.node)
    else:
        y = client.run(echo(dtype), {"x": value})["y"]
        assert repr(y) == repr(expected) and y.flags.writeable


def test_files_folders_and_ids(client, tmp_path):
    (tmp_path / "affine.pb").write_bytes(affine().SerializeToString())
    assert client.run(tmp_path / "affine.pb", {"x": [1, 1]})["y"].tolist() == [3, 4]
    graph_id = client.register(str(tmp_path / "affine.pb"), outputs=["h"])["id"]
    assert client.run(graph_id, {"x": [1, 1]}, encoding="json")["h"].tolist() == [2, 3]
    assert [row["name"] for row in client.plan(graph_id)["nodes"]] == ["x", "w", "h"]
    tf1_model(tmp_path / "saved")
    assert "serving_default" in client.register(tmp_path / "saved")["signatures"]
    with pytest.raises(flowlane.NotFound, match="model="):
        client.run("resnet", X)
    with pytest.raises(flowlane.NotFound, match="no model 'resnet'"):
        client.run(model="resnet", inputs=X)


def test_a_dict_may_hold_arrays(client):
    graph = {"nodes": [node("c", "Const", value=np.array([1, 2], np.uint8))]}
    assert repr(client.run(graph)["c"]) == repr(np.array([1, 2], np.uint8))


def test_jobs(client, gate):
    job_id = client.submit(LAYER, X)
    assert client.result(job_id)["y"].tolist() == [[4, 0]]
    assert job_id in [job["id"] for job in client.jobs("succeeded")]
    client.delete_job(job_id)
    with pytest.raises(flowlane.InvalidArgument, match="missing input"):
        client.result(client.submit(LAYER))

    job_id = client.submit(gate.request()["graph"], {"x": 1})
    with pytest.raises(flowlane.DeadlineExceeded, match="still"):
        client.result(job_id, timeout=0.01)
    client.cancel_job(job_id)
    with pytest.raises(flowlane.Cancelled):
        client.result(job_id)


def test_contexts_and_handles(client):
    context = client.create_context(counter())
    for target in ("start", "step"):
        client.run(context=context, targets=[target], outputs=[])
    assert client.run(context=context, outputs="value")["value"] == 1
    client.delete_context(context)

    kept = client.put_tensor(np.ones((1, 2), np.float32))
    y = client.run(LAYER, {"x": kept}, keep=["y"])["y"]
    assert client.get_tensor(y).tolist() == [[4, 0]]
    client.delete_tensor(y["handle"])
    with pytest.raises(flowlane.NotFound):
        client.get_tensor(y)


def test_the_async_client(http, gate, tmp_path):
    (tmp_path / "affine.pb").write_bytes(affine().SerializeToString())

    async def use():
        async with flowlane.AsyncClient(http.url, compress=True, verify=False) as client:
            runs = [client.run(tmp_path / "affine.pb", {"x": np.full((500, 2), n)}) for n in (0, 1)]
            assert [result["y"][-1, 1] for result in await asyncio.gather(*runs)] == [1, 4]
            assert (await client.result(await client.submit(LAYER, X)))["y"].tolist() == [[4, 0]]
            slow = asyncio.create_task(client.run(gate.request()["graph"], {"x": 1}))
            await asyncio.to_thread(gate.entered)
            slow.cancel()
            assert isinstance(await asyncio.to_thread(gate.stopped), flowlane.Cancelled)

    asyncio.run(use())


def test_a_key(tmp_path):
    (tmp_path / "keys").write_text("secret")
    with serving(tmp_path, api_key_file=tmp_path / "keys") as http:
        with flowlane.Client(http.url, api_key="secret\n", verify=False) as client:
            assert client.ready() and client.devices()
        with flowlane.Client(http.url) as client, pytest.raises(flowlane.Unauthenticated):
            client.devices()


def test_no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with flowlane.Client(address, retries=0, verify=False) as client:
            assert not client.ready()
            with pytest.raises(flowlane.Unavailable, match=address):
                client.run(LAYER, X)


def refusal(code, status=503):
    return httpx.Response(status, json={"error": "no", "code": code}, headers={"Retry-After": "0"})


@pytest.mark.parametrize(
    ("outcome", "stateless_tries", "stateful_tries", "raised"),
    [
        (refusal("overloaded"), 3, 3, flowlane.Overloaded),
        (httpx.ConnectError("refused"), 3, 3, flowlane.Unavailable),
        (refusal("resource_exhausted"), 3, 1, flowlane.ResourceExhausted),
        (httpx.ReadError("reset"), 3, 1, flowlane.Unavailable),
        (httpx.Response(502, text="<html>"), 3, 1, flowlane.Unavailable),
        (httpx.ReadTimeout("slow"), 1, 1, flowlane.DeadlineExceeded),
        (refusal("of_the_future", 418), 1, 1, flowlane.Error),
    ],
)
def test_retries_only_where_safe(outcome, stateless_tries, stateful_tries, raised, monkeypatch):
    monkeypatch.setattr("flowlane.client.steps._LONGEST_PAUSE", 0)
    sent = []

    def answer(request):
        sent.append(request)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def tries(method, **source):
        sent.clear()
        with pytest.raises(raised):
            method(**source)
        return len(sent)

    with flowlane.Client(verify=False) as client:
        client._http = httpx.Client(
            base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)
        )
        assert tries(client.run, graph_id="a") == stateless_tries
        assert tries(client.run, context="a") == stateful_tries
        assert tries(client.submit, context="a") == stateless_tries
        assert len({request.headers["Idempotency-Key"] for request in sent}) == 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda c: c.run("0" * 64, X, options={"placement": "strict"}), "as a keyword"),
        (lambda c: c.submit(LAYER, X, idempotency_key="é"), "'idempotency_key'"),
        (lambda c: c.job(None), "the server's jobs"),
        (lambda c: c.delete_graph({"id": "a"}), "the server's graphs"),
        (lambda c: c.delete_context(".."), "the server's contexts"),
        (lambda c: c.get_tensor({}), "the server's tensors"),
    ],
)
def test_a_mistaken_argument_is_refused_before_anything_is_sent(client, mistake, words):
    with pytest.raises(flowlane.InvalidArgument, match=words):
        mistake(client)
    assert client.sent == []


def test_a_mistaken_setting_is_refused_and_a_key_is_not_shown(http, tmp_path):
    for key in ("secret\nmore", "secreté"):
        with pytest.raises(flowlane.InvalidArgument, match="'api_key'") as refusal:
            flowlane.Client(http.url, api_key=key)
        assert "secret" not in str(refusal.value)
    with pytest.raises(flowlane.InvalidArgument, match=r"absent\.pem"):
        flowlane.Client(http.url, verify=tmp_path / "absent.pem")
    with pytest.raises(flowlane.InvalidArgument, match="expected a URL"):
        flowlane.Client("http://127.0.0.1:99999")


def test_a_folder_is_packed_without_hidden_files_and_only_if_it_holds_a_model(tmp_path):
    (tmp_path / "1").mkdir()
    for name in ("model.data", ".env"):
        (tmp_path / "1" / name).write_text("")
    with pytest.raises(flowlane.InvalidArgument, match="expected a saved_model"), packed(tmp_path):
        pass
    (tmp_path / "1" / "model.onnx").write_text("")
    with packed(tmp_path) as file, zipfile.ZipFile(file) as archive:
        assert archive.namelist() == ["model.data", "model.onnx"]
