"""Model files that the tests make, and a server on a folder of them."""

import json
from contextlib import contextmanager

import numpy as np

from flowlane.importers.tensorflow.protos import new
from tests.importers import writing as tf
from tests.service.support import eventually, node, serving

FLOAT, STRING = 1, 7


def put(path, content):
    """Whole or not at all. A dict is a JSON graph."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(content.encode() if isinstance(content, str) else content)
    hidden.replace(path)
    return path


def adding(amount, shape=(None,)):
    """y = x + amount"""
    x = node("x", "Placeholder", dtype="float32", shape=shape)
    return {"nodes": [x, node("c", "Const", value=float(amount)), node("y", "AddV2", "x", "c")]}


def echoing(**dtypes):
    """For each input NAME, an output NAME_out; or as_bytes for the input `raw`."""
    nodes = [node(name, "Placeholder", dtype=dtype) for name, dtype in dtypes.items()]
    ends = [node("as_bytes" if n == "raw" else f"{n}_out", "Identity", n) for n in dtypes]
    return {"nodes": nodes + ends}


def half_plus(folder, offset):
    """A SavedModel of y = x / 2 + offset, with the signatures of TensorFlow Serving's examples."""
    one_float = new("AttrValue", list={"shape": [tf.shape_proto([1])]})
    parsing = ["examples", "names", "key", "default"]
    nodes = [
        tf.placeholder("examples", STRING),
        tf.const("names", np.array([], object)),
        tf.const("key", np.array(b"x", object)),
        tf.const("default", np.array([], np.float32)),
        tf.node("parsed", "ParseExample", *parsing, Ndense=1, Nsparse=0),
        tf.node("x", "Identity", "parsed"),
        *[tf.const("half", 0.5), tf.const("offset", float(offset))],
        tf.node("scaled", "Mul", "x", "half"),
        tf.node("y", "AddV2", "scaled", "offset"),
        tf.node("classes", "AsString", "x", precision=0),
    ]
    nodes[4].attr["dense_shapes"].CopyFrom(one_float)
    examples, y = {"inputs": ("examples:0", STRING)}, ("y:0", FLOAT)
    signatures = {
        "serving_default": tf.signature({"x": ("x:0", FLOAT)}, {"y": y}),
        # As in the guide's own model, this one calls its strings floats.
        "tensorflow/serving/regress": tf.signature(
            {"inputs": ("examples:0", FLOAT)}, {"outputs": y}
        ),
        "scores": tf.signature(examples, {"scores": y}),
        "classes": tf.signature(examples, {"scores": y, "classes": ("classes:0", STRING)}),
    }
    return tf.write_saved_model(
        folder, tf.meta_graph(tf.graph_def(nodes), signature_def=signatures)
    )


@contextmanager
def serving_models(folder, models=None, **settings):
    """The repository is `folder`/models, unless it is given. Yields once it has been loaded."""
    settings = {"models": models or folder / "models", "poll_seconds": 0.01, **settings}
    with serving(folder / "data", **settings) as http:
        eventually(http.service.models.started.is_set)
        yield http


def predict(http, model, **fields):
    return http.post(f"/v1/models/{model}:predict", json=fields)
