"""The web page, used as a person would, in headless Chromium."""

import itertools
import json
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.support import RUN, echo, eventually, node, ok, serving

KEY = "secret"
TAG = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "keys").write_text(KEY)
    double = [node("x", "Placeholder", dtype="float32", shape=[None]), node("y", "AddV2", "x", "x")]
    for name, text in {"double": json.dumps({"nodes": double}), "broken": "{"}.items():
        (folder / "models" / name / "1").mkdir(parents=True)
        (folder / "models" / name / "1" / "model.json").write_text(text)
    with serving(folder / "data", api_key_file=folder / "keys", models=folder / "models") as http:
        http.headers["Authorization"] = f"Bearer {KEY}"
        eventually(lambda: http.get("/v2/models/double/ready").is_success)
        yield http


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need `chromium` on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser, http):
    """With the key entered. Any script error, dialog or request to elsewhere fails the test."""
    context = browser.new_context(
        viewport={"width": 1366, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("request", lambda sent: sent.url.startswith(http.url) or trouble.append(sent.url))
    page.goto(http.url)
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    page.keyboard.type(f"{KEY}\n")
    expect(drawn(page, "h")).to_be_visible()
    yield page
    assert not page.locator("img").count()
    context.close()
    assert not trouble


def drawn(page, name):
    return page.locator(f'#canvas [role=button][aria-label^="{name}, "]')


def fact(page, term):
    return page.locator(f"#details dt:text-is('{term}') + dd")


def paste(page, value):
    page.get_by_role("textbox", name="Request").fill(
        value if isinstance(value, str) else json.dumps(value)
    )


def run(page):
    page.get_by_role("button", name="Run", exact=True).click()
    return page.locator(".values td")


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload").click()
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": content})


def colour(locator, style):
    return locator.evaluate(f"element => getComputedStyle(element).{style}")


def test_look_at_a_plan_change_it_run_it_and_copy_it(page):
    page.get_by_label("Plan for").select_option("a machine with a GPU")
    expect(page.locator(".copy-label")).to_have_text(["copy 16 B"] * 2)
    expect(page.locator("rect.halo")).to_have_count(2)
    assert len({colour(drawn(page, name).locator("rect"), "fill") for name in "hz"}) == 2

    drawn(page, "h").click()
    facts = {"Shape": "float32 [2, 2]", "Device": "GPU:0", "Cost": "100 µs, from a hint"}
    for term, text in {**facts, "Reason": "annotated"}.items():
        expect(fact(page, term)).to_have_text(text)

    page.get_by_label("Device", exact=True).select_option("CPU")
    expect(fact(page, "Device")).to_have_text("CPU")
    expect(page.locator(".copy-label")).to_have_count(0)
    page.get_by_label("Cost, µs").fill("2500")
    page.keyboard.press("Enter")
    expect(fact(page, "Cost")).to_have_text("2.5 ms, from a hint")

    expect(run(page)).to_have_text(["4.5", "0", "2.5", "4.5"])
    page.locator(".bar[title^='z:']").dispatch_event("click")
    expect(fact(page, "Op")).to_have_text("AddV2")
    page.get_by_role("button", name="Run the tuned tier").click()
    expect(page.get_by_role("heading", name="Timeline")).to_contain_text("tuned tier")

    command, reply = curl(page)
    assert reply["outputs"]["y"]["data"] == [4.5, 0, 2.5, 4.5] and not reply["fallbacks"]
    assert KEY not in command


def curl(page):
    """The copied command, and what it prints."""
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.get_by_role("status")).to_contain_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    environment = {"PATH": os.environ["PATH"], "FLOWLANE_API_KEY": KEY}
    printed = subprocess.run(
        ["sh", "-c", command], env=environment, capture_output=True, check=True
    )
    return command, json.loads(printed.stdout)


def test_every_example_runs(page):
    titles = page.locator("#examples option").all_text_contents()
    assert len(titles) >= 3
    for title in titles:
        page.get_by_label("Example or model").select_option(title)
        expect(run(page).first).to_be_visible()
        expect(page.locator(".bar").first).to_be_attached()


def test_names_values_and_errors_are_text(page):
    quoted = "it's $HOME `here`"
    nodes = [node(quoted, "Const", value=[TAG]), node(TAG, "Identity", quoted)]
    paste(page, {"nodes": nodes})
    drawn(page, TAG).click()
    expect(page.locator("#details h2")).to_have_text(TAG)
    expect(run(page)).to_have_text([TAG])
    assert TAG in curl(page)[1]["outputs"]
    paste(page, {"nodes": [node(TAG, "Relu", f"{TAG}!")]})
    expect(page.get_by_role("alert")).to_contain_text(TAG)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"graph": ', "not JSON"),
        ("[1]", "is an object"),
        ('{"nodes": [null]}', "expected"),
        ('{"model": "trouble"}', "trouble"),
        ('{"nodes": [{"name": "x", "op": "Placeholder", "attrs": {"shape": [9999999]}}]}', "large"),
    ],
)
def test_a_bad_request_is_explained_and_can_be_mended(page, text, words):
    paste(page, text)
    expect(page.get_by_role("alert")).to_contain_text(words)
    paste(page, RUN)
    expect(run(page)).to_have_text(["4", "0"])
    expect(page.get_by_role("alert")).to_be_hidden()


def test_numbers_survive_an_edit(page):
    nodes = [node("x", "Placeholder", dtype="int64"), node("one", "Const", value=[1.0, 1e400])]
    nodes += [node("y", "Neg", "x"), node("z", "Sqrt", "one")]
    paste(page, {"graph": {"nodes": nodes}, "inputs": {"x": 2**53 + 1}, "outputs": ["y", "z"]})
    drawn(page, "one").wait_for()
    drawn(page, "y").click()
    page.get_by_label("Device", exact=True).select_option("CPU")
    expect(run(page)).to_have_text([str(-(2**53) - 1), "1", "Infinity"])


def test_a_model_is_chosen_and_its_inputs_are_made_up(page):
    page.get_by_label("Example or model").select_option("double")
    page.get_by_label("Shape of x").fill("3")
    page.keyboard.press("Tab")
    page.get_by_label("Values of x").select_option("ones")
    expect(drawn(page, "y")).to_contain_text("AddV2 [3]")
    expect(run(page)).to_have_text(["2", "2", "2"])


def test_files_are_uploaded(page):
    upload(page, "graph.json", json.dumps(echo("bool")).encode())
    expect(drawn(page, "x")).to_contain_text("[1]")
    graph_def = """
        node { name: "in" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "out" op: "OnesLike" input: "in" }"""
    upload(page, "model.pbtxt", graph_def.encode())
    expect(drawn(page, "out")).to_be_visible()
    expect(run(page)).to_have_text(["1"])
    upload(page, "model.h5", b"\x89HDF\r\n\x1a\n" + bytes(100))
    expect(page.get_by_role("alert")).to_contain_text("Keras")


def test_devices_models_and_jobs_are_listed(page, http):
    job = ok(http.post("/v1/jobs", json=RUN), 202)["id"]
    page.get_by_role("link", name="Server").click()
    for section, name, state in [
        ("Devices", "CPU", "ready"),
        ("Models", "double", "ready"),
        ("Models", "broken", "unavailable"),
        ("Jobs", job, "succeeded"),
    ]:
        rows = page.get_by_role("region", name=section).get_by_role("row")
        expect(rows.filter(has_text=name)).to_contain_text(state)
    page.get_by_role("button", name="double").click()
    expect(drawn(page, "y")).to_contain_text("AddV2")


def test_the_keyboard_is_enough(page):
    page.get_by_role("button", name="Zoom in").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(fact(page, "Op")).to_have_text("MatMul")
    for _ in range(5):
        page.keyboard.press("Tab")
    expect(page.get_by_label("Device", exact=True)).to_be_focused()
    page.keyboard.type("C")
    expect(fact(page, "Reason")).to_contain_text("overridden")
    expect(page.get_by_label("Device", exact=True)).to_be_focused()
    page.keyboard.press("Control+Enter")
    expect(page.locator(".values td")).to_have_count(4)
    page.keyboard.press("Escape")
    expect(page.locator("#details h2")).to_have_text("The plan")


def test_light_and_dark(page):
    body = page.locator("body")
    light = colour(body, "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert colour(body, "backgroundColor") != light
    page.get_by_label("Theme").select_option("Light")
    page.reload()
    expect(drawn(page, "h")).to_be_visible()
    assert colour(body, "backgroundColor") == light


def resnet50(separator):
    """Its structure, with one channel."""
    nodes = [node("x", "Placeholder", dtype="float32", shape=[1, 4, 4, 1])]

    def add(path, op, *inputs, **attrs):
        nodes.append(node(separator.join(path), op, *inputs, **attrs))
        return nodes[-1]["name"]

    def conv(x, *path):
        kernel = add((*path, "kernel"), "Const", value=[[[[0.5]]]])
        y = add((*path, "conv"), "Conv2D", x, kernel, strides=[1] * 4, padding="SAME")
        return add((*path, "shift"), "BiasAdd", y, add((*path, "bias"), "Const", value=[0.1]))

    h = conv("x", "stem")
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            path = f"stage{stage}", f"block{block}"
            skip = h if block else conv(h, *path, "skip")
            for part in "ab":
                h = add((*path, part, "relu"), "Relu", conv(h, *path, part))
            h = add((*path, "out"), "Relu", add((*path, "add"), "AddV2", conv(h, *path, "c"), skip))
    return {"nodes": nodes}


def assert_legible(page):
    boxes = page.locator(".node, .group").evaluate_all(
        "items => items.map(item => item.getBoundingClientRect().toJSON())"
    )
    assert 5 <= len(boxes) <= 48 and min(box["height"] for box in boxes) >= 35
    for a, b in itertools.permutations(boxes, 2):
        assert any(x["right"] <= y["left"] or x["bottom"] <= y["top"] for x, y in [(a, b), (b, a)])


@pytest.mark.parametrize("separator", ["/", "_"])
def test_resnet50_is_legible_with_or_without_scopes(page, separator):
    paste(page, resnet50(separator))
    expect(fact(page, "Constants")).to_contain_text("106")
    assert_legible(page)
    page.locator(".group").nth(1).click()
    expect(page.locator(".item[aria-expanded=true]")).to_have_count(1)
    assert_legible(page)
    name = separator.join(["stage3", "block4", "b", "conv"])
    page.get_by_label("Find a node").fill(name)
    page.keyboard.press("Enter")
    expect(drawn(page, name)).to_be_in_viewport()
    expect(fact(page, "Op")).to_have_text("Conv2D")


def test_a_scope_is_moved_as_one(page):
    paste(page, resnet50("/"))
    page.get_by_label("Plan for").select_option("a machine with a GPU")
    drawn(page, "stage2").click()
    page.get_by_label("Device", exact=True).select_option("GPU:0")
    expect(drawn(page, "block0")).to_have_accessible_name(re.compile("on GPU:0$"))
    # Into the GPU, and out of it, whether along an edge or as the output.
    expect(page.locator(".copy-label")).to_have_count(2)


def test_thousands_of_nodes_in_scopes_that_read_each_other(page):
    names = [f"{'ab'[number % 2]}/n{number}" for number in range(3000)]
    nodes = [node(name, "Tanh", before) for before, name in zip(["x", *names], names)]
    graph = {"nodes": [node("x", "Placeholder", dtype="float32"), *nodes]}
    upload(page, "graph.json", json.dumps(graph).encode())
    expect(fact(page, "Nodes")).to_have_text("3,001")
    expect(page.locator(".edge")).to_have_count(3)
    drawn(page, "a").click()
    assert_legible(page)


def test_the_reference_sends_an_example(page, http):
    page.goto(f"{http.url}/docs")
    live = page.locator(".opblock", has_text="/v2/health/live")
    live.locator(".opblock-summary-control").click()
    live.get_by_role("button", name="Try it out").click()
    live.get_by_role("button", name="Execute").click()
    expect(live.locator(".live-responses-table")).to_contain_text('"live": true')
