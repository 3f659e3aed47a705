"""Running what TensorFlow saved, in TensorFlow and on every tier."""

import numpy as np
import tensorflow as tf

import flowlane
from tests.kernels.table import assert_close

TIERS = ("reference", "first", "tuned")


def assert_same(got, want, slack=10):
    assert got.keys() == want.keys()
    for key, value in want.items():
        assert_close(got[key], np.asarray(value.numpy(), value.dtype.as_numpy_dtype), slack)


def assert_signatures_agree(folder, calls, tiers=TIERS, slack=10):
    """`calls` are pairs of a signature and its inputs. Each tier starts from the saved state."""
    saved = tf.saved_model.load(str(folder))
    wanted = [
        saved.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
        for name, inputs in calls
    ]
    for tier in tiers:
        model = flowlane.load(folder)
        for (name, inputs), want in zip(calls, wanted):
            assert_same(model.run(inputs, signature=name, tier=tier), want, slack)
