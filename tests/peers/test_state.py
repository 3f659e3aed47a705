"""Variables and optimisers, in graphs made by TensorFlow and run by both."""

import numpy as np
import pytest
import tensorflow as tf

import flowlane
from tests.kernels.table import assert_close, sample
from tests.peers.exports import TIERS, assert_signatures_agree

pytestmark = pytest.mark.filterwarnings("ignore")

v1 = tf.compat.v1
X, Y = sample(8, 3), sample(8, 2, seed=1)

OPTIMIZERS = {
    "descent": lambda: v1.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: v1.train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adam": lambda: v1.train.AdamOptimizer(0.1),
    "adagrad": lambda: v1.train.AdagradOptimizer(0.1),
    "rmsprop": lambda: v1.train.RMSPropOptimizer(0.1, momentum=0.5),
}


def assert_sessions_agree(graph, folder, steps):
    """Each step is the keywords of a run, with its inputs."""
    path = tf.io.write_graph(graph, str(folder), "graph.pb", as_text=False)
    for tier in TIERS:
        model = flowlane.load(path)
        with v1.Session(graph=graph) as session:
            for inputs, outputs, targets in steps:
                got = model.run(inputs, outputs=outputs, targets=targets, tier=tier)
                for name, want in zip(outputs, session.run([outputs, targets], inputs)[0]):
                    assert_close(got[name], want, slack=10)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_steps(name, resource, tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        first, second = (
            v1.Variable(sample(*shape), use_resource=resource) for shape in [(3, 4), (4, 2)]
        )
        loss = tf.reduce_mean((tf.tanh(x @ first) @ second - Y) ** 2)
        train = OPTIMIZERS[name]().minimize(loss, v1.train.get_or_create_global_step())
        init = v1.global_variables_initializer()
        state = [tf.identity(variable).name for variable in v1.global_variables()]
    step = [({"x:0": X}, [loss.name], [train.name]), ({}, state, [])]
    assert_sessions_agree(graph, tmp_path, [({}, [], [init.name]), *step * 4])


@pytest.mark.parametrize("resource", [False, True])
def test_assignments_and_scatters(resource, tmp_path, request):
    # With a functional If, TensorFlow's own `initialized_value` races with the initialiser.
    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    with tf.Graph().as_default() as graph:
        table = v1.Variable(sample(4, 2), use_resource=resource)
        start = table.initial_value if resource else table.initialized_value()
        derived = v1.Variable(start * 2, use_resource=resource)
        ready = v1.is_variable_initialized(derived).name
        init = v1.global_variables_initializer()
        rows = tf.IndexedSlices(sample(3, 2), [3, 0, 3])
        writes = [
            table.assign_add(derived),
            table.assign_sub(tf.ones([4, 2])),
            table.scatter_add(rows),
            table.scatter_sub(rows),
            table.scatter_update(tf.IndexedSlices(sample(1, 2), [1])),
            table.assign(tf.gather(derived, [3, 2, 1, 1])),
        ]
        with tf.control_dependencies([derived.assign_add(derived)]):
            doubled = derived.read_value()
        results = [tf.identity(write).name for write in (*writes, doubled)]
    steps = [({}, [ready], []), ({}, [], [init.name]), ({}, [ready], [])]
    assert_sessions_agree(graph, tmp_path, steps + [({}, [name], []) for name in results])


def test_a_ref_variable_may_change_its_shape(tmp_path):
    with tf.Graph().as_default() as graph:
        log = v1.Variable([1.0], use_resource=False)
        grow = v1.assign(log, tf.concat([log, [2.0]], 0), validate_shape=False)
    grown = ({}, [grow.name], [])
    assert_sessions_agree(graph, tmp_path, [({}, [], [log.initializer.name]), grown, grown])


class Regression(tf.Module):
    def __init__(self, apply):
        self.w, self.b = tf.Variable(sample(3, 2)), tf.Variable(tf.zeros(2))
        self.slots = [[tf.Variable(tf.zeros_like(v)) for _ in "mv"] for v in (self.w, self.b)]
        self.steps = tf.Variable(0)
        self._apply = apply

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([None, 2])])
    def train(self, x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ self.w + self.b - y) ** 2)
        weights = [self.w, self.b]
        for v, slots, grad in zip(weights, self.slots, tape.gradient(loss, weights)):
            self._apply(v.handle, *(slot.handle for slot in slots), grad)
        return {"loss": loss, "steps": self.steps.assign_add(1)}

    @tf.function(input_signature=[])
    def weights(self):
        return {"w": self.w, "b": self.b}


def raw(op, **fixed):
    def apply(var, m, v, grad):
        slots = {"m": m, "v": v} if "Adam" in op else {"accum": m} if "Momentum" in op else {}
        gradient = {"grad": grad} if slots else {"delta": grad}
        getattr(tf.raw_ops, op)(var=var, **slots, **gradient, **fixed)

    return apply


ADAM = {"beta1_power": 0.9, "beta2_power": 0.99, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-7}


@pytest.mark.parametrize(
    "apply",
    [
        raw("ResourceApplyGradientDescent", alpha=0.1),
        raw("ResourceApplyKerasMomentum", lr=0.1, momentum=0.9),
        raw("ResourceApplyKerasMomentum", lr=0.1, momentum=0.9, use_nesterov=True),
        raw("ResourceApplyAdam", lr=0.1, use_nesterov=True, **ADAM),
    ],
)
def test_a_train_signature_moves_the_weights(apply, tmp_path):
    module = Regression(apply)
    tf.saved_model.save(module, str(tmp_path), {"train": module.train, "weights": module.weights})
    step = [("weights", {}), ("train", {"x": X, "y": Y})]
    assert_signatures_agree(tmp_path, step * 5)


def test_a_saved_tf1_model_can_be_trained_by_name(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3], "x"), v1.Variable(Y[:3], use_resource=False)
        y = x @ w
        train = v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_mean((y - Y) ** 2))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
        model, results = flowlane.load(tmp_path / "model"), []
        for _ in range(3):
            results.append(model.run({"x": X}, tier="tuned")["y"])
            assert_close(results[-1], session.run(y, {x: X}), slack=10)
            model.run({"x": X}, outputs=[], targets=[train.name])
            session.run(train, {x: X})
    assert not np.allclose(results[0], results[-1])
