"""Reads the files that fill lookup tables, so that no file is touched at run time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...schemas.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, DType, dtype_name
from ...schemas.errors import InvalidArgument, brief
from ...schemas.graph import Graph, Node, Ref
from ...schemas.shapes import NDArray
from ..budget import Budget
from ..folders import file_inside, path_inside
from ..formats import refuse_pointer
from .nodes import constant
from .tensors import read_only, string_array
from .tracing import Step

_FROM_TEXT_FILE = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_WHOLE_LINE, _LINE_NUMBER = -2, -1
_PARSERS = {INT32: int, INT64: int, FLOAT32: float, FLOAT64: float}
_LINE_OVERHEAD_BYTES = 100
_DEFAULTS = {"key_index": 0, "value_index": 0, "vocab_size": -1, "offset": 0, "delimiter": b"\t"}


def with_asset_paths(graph: Graph, assets: Mapping[str, str], folder: Path) -> Graph:
    """Feed each asset's node its path, within the folder: where that is, is no caller's affair."""
    nodes = dict(graph.nodes)
    for name, filename in assets.items():
        path = str(Path("assets", filename))
        path_inside(folder, path)
        nodes[name] = constant(name, np.array(path.encode(), STRING))
    return replace(graph, nodes=nodes)


def with_tables_read(graph: Graph, steps: Iterable[Step], folder: Path, budget: Budget) -> Graph:
    """Replace each step that fills a table from a file by one that fills it from constants."""
    nodes, functions = dict(graph.nodes), dict(graph.functions)
    own_copies: dict[tuple[str, ...], dict[str, Node]] = {(): nodes}
    for step in steps:
        table, filename = step.source(0), step.constant(1)
        if step.node.op not in _FROM_TEXT_FILE or table is None or filename is None:
            continue
        if filename.dtype != STRING or filename.size != 1:
            continue
        name = filename.item().decode(errors="replace")
        keys, values = _read_columns(folder, name, step.node, table.node, budget)
        # One function may fill different tables from different files, so each call gets a copy.
        for depth, call in enumerate(step.calls):
            caller, path = own_copies[step.calls[:depth]], step.calls[: depth + 1]
            if path not in own_copies:
                called = caller[call].attrs["f"]
                copy = f"{called}#assets{len(own_copies)}"
                own_copies[path] = dict(functions[called].nodes)
                functions[copy] = replace(functions[called], nodes=own_copies[path])
                caller[call] = caller[call]._replace(attrs={**caller[call].attrs, "f": copy})
        node = step.node
        columns = [constant(f"{node.name}#keys", keys), constant(f"{node.name}#values", values)]
        inputs = (node.inputs[0], *(Ref(column.name) for column in columns))
        filled = node._replace(op="InitializeTableV2", inputs=inputs, attrs={})
        own_copies[step.calls].update((part.name, part) for part in (*columns, filled))
    return replace(graph, nodes=nodes, functions=functions)


def _read_columns(
    folder: Path, name: str, node: Node, table: Node, budget: Budget
) -> tuple[NDArray, NDArray]:
    attrs = {**_DEFAULTS, **node.attrs}
    dtypes: list[Any] = [table.attrs.get("key_dtype"), table.attrs.get("value_dtype")]
    well_formed = all(type(attrs[key]) is type(default) for key, default in _DEFAULTS.items())
    if not well_formed or not attrs["delimiter"]:
        raise InvalidArgument(f"'{node.name}' does not say how to read {brief(name)}", node.name)
    if not all(isinstance(dtype, np.dtype) and dtype in (STRING, *_PARSERS) for dtype in dtypes):
        raise InvalidArgument(f"'{table.name}' is not a table of strings or numbers", node.name)
    lines = _read_lines(folder, name, attrs["vocab_size"], budget)
    keys, values = (
        _column(name, lines, attrs[index], dtype, attrs["delimiter"][:1], attrs["offset"])
        for index, dtype in zip(("key_index", "value_index"), dtypes)
    )
    return read_only(keys), read_only(values)


def _read_lines(folder: Path, name: str, count: int, budget: Budget) -> list[bytes]:
    path = file_inside(folder, name)
    refuse_pointer(path)
    budget.spend_bytes(path.stat().st_size)
    data = path.read_bytes().replace(b"\r", b"")
    budget.spend_bytes(data.count(b"\n") * _LINE_OVERHEAD_BYTES)
    lines = data.removesuffix(b"\n").split(b"\n") if data else []
    if len(lines) < count:
        raise InvalidArgument(f"expected {count:,} lines in {brief(name)}, got {len(lines):,}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise InvalidArgument(f"line {lines.index(b'') + 1} of {brief(name)} is empty")
    return lines


def _column(
    name: str, lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int
) -> NDArray:
    try:
        if index == _LINE_NUMBER and dtype != STRING:
            return np.fromiter(range(offset, offset + len(lines)), dtype, len(lines))
        cells = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        if dtype == STRING:
            return string_array(cells)
        with np.errstate(over="ignore"):
            return np.fromiter(map(_PARSERS[dtype], cells), dtype, len(cells))
    except (IndexError, ValueError, OverflowError) as error:
        raise InvalidArgument(
            f"expected {dtype_name(dtype)} values in column {index} of {brief(name)}: {error}"
        ) from None
