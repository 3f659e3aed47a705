"""Train a small network on a server, which keeps the weights between steps.

python examples/train_remotely.py [URL]

Each request carries one batch, and each reply one loss. Without a URL, a server is started here.
"""

import sys
from contextlib import nullcontext

import numpy as np
from demo import service

import flowlane

STEPS, BATCH, RATE, MOMENTUM = 300, 64, 0.1, 0.9
rng = np.random.default_rng(0)


def points(count: int) -> dict[str, np.ndarray]:
    """Points in a square, labelled by whether they lie in a disc."""
    x = rng.uniform(-1, 1, (count, 2)).astype(np.float32)
    return {"x": x, "labels": (np.hypot(*x.T) < 0.8).astype(np.int32)}


def network() -> flowlane.Graph:
    """Its targets are `init` and `train`; its outputs, `loss` and `classes`."""
    g, assignments = flowlane.Graph(), []

    def variable(name: str, value: np.ndarray):
        v = g.op("VariableV2", name=name, dtype="float32", shape=value.shape)
        assignments.append(g.op("Assign", v, value.astype(np.float32)))
        return v

    shapes = {"w1": (2, 16), "b1": (16,), "w2": (16, 2), "b2": (2,)}
    weights = [variable(name, rng.normal(0, 0.5, shape)) for name, shape in shapes.items()]
    velocities = [variable(f"{name}/velocity", np.zeros(shape)) for name, shape in shapes.items()]
    g.op("NoOp", name="init", after=assignments)

    w1, b1, w2, b2 = weights
    x, labels = g.placeholder("x", "float32", [None, 2]), g.placeholder("labels", "int32", [None])
    logits = g.op("Tanh", x @ w1 + b1) @ w2 + b2
    g.op("ArgMax", logits, 1, name="classes")
    losses = g.op("SparseSoftmaxCrossEntropyWithLogits", logits, labels)
    loss = g.op("Mean", losses, 0, name="loss")

    steps = [
        g.op("ApplyMomentum", weight, velocity, RATE, gradient, MOMENTUM)
        for weight, velocity, gradient in zip(weights, velocities, g.gradients(loss, weights))
    ]
    g.op("NoOp", name="train", after=steps)
    return g


def train(client: flowlane.Client) -> None:
    context = client.create_context(network())
    try:
        client.run(context=context, outputs=[], targets=["init"])
        for step in range(STEPS + 1):
            result = client.run(
                context=context, inputs=points(BATCH), outputs=["loss"], targets=["train"]
            )
            if step % 50 == 0:
                print(f"step {step:3}: loss {result['loss']:.3f}")
        unseen = points(1000)
        result = client.run(context=context, inputs={"x": unseen["x"]}, outputs=["classes"])
        print(f"accuracy on new points: {np.mean(result['classes'] == unseen['labels']):.3f}")
    finally:
        client.delete_context(context)


if __name__ == "__main__":
    server = nullcontext(sys.argv[1]) if sys.argv[1:] else service()
    with server as url, flowlane.Client(url) as client:
        train(client)
