"""Lookup tables, which an instance keeps between runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowlane
from tests.kernels.table import array


def table_model(kind="HashTableV2", key="string", value="int64", fill="LookupTableImportV2"):
    fed = {"keys": key, "values": value, "wanted": key, "default": value}
    dtypes = {"key_dtype": key, "value_dtype": value}
    nodes = [
        *[{"name": name, "op": "Placeholder", "attrs": {"dtype": fed[name]}} for name in fed],
        {"name": "table", "op": kind, "attrs": dtypes},
        {"name": "other", "op": kind, "attrs": dtypes},
        {"name": "alias", "op": kind, "attrs": {**dtypes, "shared_name": "table"}},
        {"name": "fill", "op": fill, "inputs": ["table", "keys", "values"]},
        {"name": "insert", "op": "LookupTableInsertV2", "inputs": ["table", "keys", "values"]},
        {"name": "found", "op": "LookupTableFindV2", "inputs": ["table", "wanted", "default"]},
        *[
            {"name": f"{name}_size", "op": "LookupTableSizeV2", "inputs": [name]}
            for name in ("table", "other", "alias")
        ],
    ]
    return flowlane.load({"nodes": nodes})


def write(model, keys, values, target="fill"):
    model.run({"keys": keys, "values": values}, outputs=[], targets=[target])


def find(model, wanted, default=-1, **options):
    feeds = {"wanted": wanted, "default": default}
    return model.run(feeds, outputs=["found"], **options)["found"].tolist()


@pytest.mark.parametrize("tier", ["reference", "first", "tuned"])
@pytest.mark.parametrize("fill", ["LookupTableImportV2", "InitializeTableV2"])
def test_finds_what_an_earlier_run_put_there(fill, tier):
    model = table_model(fill=fill)
    write(model, ["a", "a\0", "", "a"], [1, 2, 2**40, 1])
    assert find(model, [["a\0", "b"], ["", "a"]], tier=tier) == [[2, -1], [2**40, 1]]
    assert find(model, "a", tier=tier) == 1
    assert find(model, array([], "string"), tier=tier) == []


def test_integer_keys_and_string_values():
    model = table_model(key="int64", value="string")
    write(model, [5, -1], ["five", b"\xff\0"])
    assert find(model, [-1, 5, 6], "?") == [b"\xff\0", b"five", b"?"]
    assert find(model, -1, "?") == b"\xff\0"


def test_nodes_share_a_table_only_by_name_and_instances_never_do():
    model, sizes = table_model(), ["table_size", "alias_size", "other_size"]
    write(model, ["a", "b"], [1, 2])
    assert list(model.run(outputs=sizes).values()) == [2, 2, 0]
    with pytest.raises(flowlane.Error, match="'table' has not been initialised"):
        find(table_model(), "a")


def test_a_static_table_never_changes():
    model = table_model(value="float32")
    with pytest.raises(flowlane.Error, match="the key b'a' has two values"):
        write(model, ["a", "a"], [1, 2])
    for _ in range(2):
        write(model, ["a", "b"], [1, np.nan])
    with pytest.raises(flowlane.Error, match="initialised already"):
        write(model, ["a", "b"], [3, 4])
    with pytest.raises(flowlane.Error, match="not mutable"):
        write(model, ["c"], [3], "insert")
    assert find(model, ["a", "c"]) == [1, -1]


def test_a_mutable_table_keeps_every_concurrent_insert():
    model = table_model("MutableHashTableV2", key="int32")
    assert find(model, [1, 2], [7, 8]) == [7, 8]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: write(model, [i], [i * i], "insert"), range(40)))
    assert find(model, list(range(40))) == [i * i for i in range(40)]
    write(model, [1], [9])
    assert find(model, [1, 2]) == [9, -1]


def test_keys_and_values_must_pair_up():
    with pytest.raises(flowlane.Error, match="keys and values must agree"):
        write(table_model(), ["a", "b"], [1])


def use_of_table(op, *constants):
    names = [f"x{i}" for i in range(len(constants))]
    dtypes = {"key_dtype": "string", "value_dtype": "int64"}
    nodes = [{"name": n, "op": "Const", "attrs": {"value": x}} for n, x in zip(names, constants)]
    nodes.append({"name": "table", "op": "HashTableV2", "attrs": dtypes})
    nodes.append({"name": "y", "op": op, "inputs": ["table", *names]})
    flowlane.load({"nodes": nodes}).run(outputs=[], targets=["y"])


def test_a_lookup_of_other_dtypes_is_refused():
    with pytest.raises(flowlane.Error, match="maps string to int64, not int32 to float32"):
        use_of_table("LookupTableFindV2", array([1], "int32"), array(0))


@pytest.mark.parametrize("op", ["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"])
def test_a_submitted_graph_cannot_fill_a_table_from_a_file(op, tmp_path):
    (vocabulary := tmp_path / "vocabulary.txt").write_text("a\n")
    with pytest.raises(flowlane.Error, match=rf"unsupported op: {op} \(node 'y'") as caught:
        use_of_table(op, array(str(vocabulary), "string"))
    assert caught.value.code == "unsupported_op"
