"""Every row of the op table, against TensorFlow itself."""

import inspect

import numpy as np
import pytest

from flowlane.schemas.dtypes import STRING
from tests.kernels.cases import over_cases
from tests.kernels.table import assert_all_close


def ask_tensorflow(tf, case):
    def tensor(x):
        return tf.constant(x, tf.string if x.dtype == STRING else x.dtype)

    inputs = tf.nest.map_structure(tensor, case.grouped)
    if case.peer:
        outputs = case.peer(tf, *inputs, **case.attrs)
    else:
        raw_op = getattr(tf.raw_ops, case.op)
        outputs = raw_op(**dict(zip(inspect.signature(raw_op).parameters, inputs)), **case.attrs)
    tensors = [tf.convert_to_tensor(y) for y in tf.nest.flatten(outputs) if y is not None]
    return [np.asarray(y.numpy(), STRING if y.dtype == tf.string else None) for y in tensors]


@over_cases(lambda case: not isinstance(case.peer, str))
def test_agrees_with_tensorflow(tf, case):
    if case.error is None:
        assert_all_close(case.run(case.data_positions()), ask_tensorflow(tf, case))
        return
    with pytest.raises((tf.errors.OpError, ValueError, TypeError)):
        ask_tensorflow(tf, case)
