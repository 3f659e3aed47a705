"""Lookup tables against TensorFlow's."""

import pytest

from tests.kernels.table import array, sample
from tests.kernels.test_tables import find, table_model, write


def column(dtype, numbers):
    return array([f"é{n}" for n in numbers], dtype) if dtype == "string" else array(numbers, dtype)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("HashTableV2", "string", "int64"),
        ("HashTableV2", "string", "float32"),
        ("HashTableV2", "int64", "string"),
        ("HashTableV2", "int32", "int32"),
        ("MutableHashTableV2", "int64", "float64"),
    ],
)
def test_same_lookups(tf, kind, key, value):
    numbers = sample(50, dtype="int64", low=-40, high=40)
    keys, values = column(key, numbers), column(value, 3 * numbers)
    wanted, default = column(key, range(-45, 45)).reshape(9, 10), column(value, [1]).reshape(())
    ops = tf.raw_ops
    table = getattr(ops, kind)(key_dtype=key, value_dtype=value, shared_name=f"{kind}{key}{value}")
    ops.LookupTableImportV2(table_handle=table, keys=keys, values=tf.constant(values))
    want = ops.LookupTableFindV2(
        table_handle=table, keys=wanted, default_value=tf.constant(default)
    )

    model = table_model(kind, key, value)
    write(model, keys, values)
    assert find(model, wanted, default) == want.numpy().tolist()
    size = model.run(outputs=["table_size"])["table_size"]
    assert size == ops.LookupTableSizeV2(table_handle=table).numpy()
