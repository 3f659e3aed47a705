"""Time Flowlane beside TensorFlow, XLA and ONNX Runtime on the same graphs, in one run.

    python -m benchmarks.compare [--runs 3] [ROW ...]

Each engine lives in its own process, and they take turns. The ratio is the fastest peer's time
over Flowlane's, so above 1 is ahead. A wrong answer has no ratio.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], np.ndarray]

# row: (graph, input shape, ratio to reach)
ROWS = {
    "chain": ("chain", (16,), 5.0),
    "mlp-1": ("mlp", (1, 784), 0.8),
    "mlp-64": ("mlp", (64, 784), 1.0),
    "elementwise": ("elementwise", (4096, 1024), 2.5),
    "branches": ("branches", (64, 256), 1.1),
    "lstm-grad": ("lstm_grad", (20, 32, 128), 1.5),
    "resnet50-1": ("resnet50", (1, 224, 224, 3), 1.0),
    "resnet50-8": ("resnet50", (8, 224, 224, 3), 1.0),
    "minilm-1x16": ("minilm", (1, 16), 1.0),
    "minilm-1x128": ("minilm", (1, 128), 1.0),
    "minilm-16x128": ("minilm", (16, 128), 1.0),
    "mobilenet": ("MobileNetV2", (1, 224, 224, 3), 1.0),
    "efficientnet": ("EfficientNetB0", (1, 224, 224, 3), 1.0),
    "densenet": ("DenseNet121", (1, 224, 224, 3), 1.0),
    "inception": ("InceptionV3", (1, 299, 299, 3), 1.0),
}
MODELS = Path(__file__).parent.parent / "build" / "workloads"
ROUNDS, SECONDS_A_ROUND = 3, 0.7


def build_models() -> None:
    if not (MODELS / "minilm.onnx").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.workloads", MODELS], check=True)


def make_feeds(graph: str, shape: tuple[int, ...], seed: int) -> Feeds:
    rng = np.random.default_rng(seed)
    if graph != "minilm":
        return {"x:0": rng.standard_normal(shape, np.float32)}
    return {
        "input_ids": rng.integers(1000, 20000, shape),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def open_flowlane(graph: str, feeds: Feeds) -> Runner:
    import flowlane

    if (MODELS / graph).is_dir():
        model = flowlane.load(MODELS / graph)
        (name,) = (row["name"] for row in model.plan()["nodes"] if row["op"] == "Placeholder")
        model.warm_up({name: feeds["x:0"]})
        return lambda feeds: model.run({name: feeds["x:0"]})["output_0"]
    frozen = MODELS / f"{graph}.pb"
    output = "y:0" if frozen.exists() else "last_hidden_state"
    model = flowlane.load(
        frozen if frozen.exists() else frozen.with_suffix(".onnx"), outputs=[output]
    )
    model.warm_up(feeds)
    return lambda feeds: model.run(feeds)[output]


def open_onnxruntime(graph: str, feeds: Feeds) -> Runner | None:
    import onnxruntime

    if not (path := MODELS / f"{graph}.onnx").exists():
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)[0]


def open_tensorflow(graph: str, feeds: Feeds, xla: bool = False) -> Runner | None:
    import tensorflow as tf

    if (MODELS / graph).is_dir():
        saved = tf.saved_model.load(MODELS / graph)
        serve = tf.function(lambda x: saved.serve(x), jit_compile=xla)
        return lambda feeds: serve(feeds["x:0"]).numpy()
    if not (path := MODELS / f"{graph}.pb").exists():
        return None
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    if xla:
        compiled = tf.function(
            lambda feeds: tf.import_graph_def(graph_def, feeds, ["y:0"])[0], jit_compile=True
        )
        return lambda feeds: compiled(feeds).numpy()
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        call = tf.compat.v1.Session().make_callable("y:0", ["x:0"])
    return lambda feeds: call(feeds["x:0"])


ENGINES: dict[str, Callable[[str, Feeds], Runner | None]] = {
    "TensorFlow": open_tensorflow,
    "XLA": lambda graph, feeds: open_tensorflow(graph, feeds, xla=True),
    "ONNX Runtime": open_onnxruntime,
    "Flowlane": open_flowlane,
}


def serve_timings(engine: str, pipe: Connection) -> None:
    """Answer each row with (median seconds, an output), or None if this engine can't run it."""
    opened, run = None, None
    while row := pipe.recv():
        graph, shape, _ = ROWS[row]
        feeds = [make_feeds(graph, shape, seed) for seed in range(4)]
        if row != opened:
            opened, run = row, ENGINES[engine](graph, feeds[0])
        if run is None:
            pipe.send(None)
            continue
        run(feeds[0])
        times, end = [], time.perf_counter() + SECONDS_A_ROUND
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            run(feeds[len(times) % 3])
            times.append(time.perf_counter() - start)
        pipe.send((statistics.median(times), run(feeds[3])))


def measure(row: str, engines: dict[str, Connection]) -> dict[str, float]:
    """Each engine's seconds, and the ratio."""
    times: dict[str, list[float]] = {}
    outputs = {}
    for _ in range(ROUNDS):
        for engine, pipe in engines.items():
            pipe.send(row)
            if reply := pipe.recv():
                times.setdefault(engine, []).append(reply[0])
                outputs[engine] = reply[1]
                time.sleep(0.2)  # let spinning threads fall asleep
    got, want = outputs.pop("Flowlane"), next(iter(outputs.values()))
    if got.shape != want.shape or not np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want):
        sys.exit(f"{row}: Flowlane's answer is wrong")
    medians = {engine: statistics.median(seconds) for engine, seconds in times.items()}
    return {**medians, "ratio": min(medians[peer] for peer in outputs) / medians["Flowlane"]}


def one_run(rows: list[str]) -> dict[str, dict[str, float]]:
    context, engines = multiprocessing.get_context("spawn"), {}
    for engine in ENGINES:
        engines[engine], theirs = context.Pipe()
        context.Process(target=serve_timings, args=(engine, theirs), daemon=True).start()
        theirs.close()
    measured = {row: measure(row, engines) for row in rows}
    for pipe in engines.values():
        pipe.send(None)
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=3, help="each figure is their median")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    build_models()
    runs, short = [one_run(args.rows or list(ROWS)) for _ in range(args.runs)], []
    print("| Row |", *(f"{engine}, µs |" for engine in ENGINES), "Ratio | Target |")
    for row, first in runs[0].items():
        median = {key: statistics.median(run[row][key] for run in runs) for key in first}
        cells = (
            f"{median[engine] * 1e6:,.0f} |" if engine in median else "|" for engine in ENGINES
        )
        print(f"| {row} |", *cells, f"{median['ratio']:.2f} | {ROWS[row][2]} |")
        short += [row] * (median["ratio"] < ROWS[row][2])
    print("Short of their targets:", ", ".join(short) or "none")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
