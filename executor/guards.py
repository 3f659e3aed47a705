"""Steps whose shapes a plan couldn't foresee check them, and their memory, as they run."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..kernels.binding import Call
from ..kernels.builder import infer_outputs
from ..kernels.definition import Array
from ..kernels.registry import OPS
from ..schemas.dtypes import OPAQUE, STRING
from ..schemas.errors import InvalidArgument
from ..schemas.graph import Node
from ..schemas.shapes import Spec, compatible
from ..schemas.tensor_values import text_bytes
from .run import current_run

_MOST_REMEMBERED, _REMEMBERED_BYTES = 64, 256


def is_foreseen(node: Node, inputs: Sequence[Spec]) -> bool:
    """Whether the shape rule has already seen all that it would see at run time."""
    on_host = OPS[node.op].host_positions(len(inputs))
    return all(spec.static for spec in (*inputs, *node.outputs)) and all(
        inputs[position].value is not None for position in on_host
    )


class Guarded:
    def __init__(self, call: Call, node: Node, inputs: Sequence[Spec]) -> None:
        definition = OPS[node.op]
        self._call, self._node, self._inputs = call, node, inputs
        self._on_host = set(definition.host_positions(len(inputs)))
        # A function checks its own body, and a view that is too large is refused all the same.
        self._has_rule = not definition.function_attributes
        self._varying = [
            i for i, spec in enumerate(inputs) if not spec.static and i not in self._on_host
        ]
        self._told = [i for i in self._on_host if inputs[i].value is None]
        self._passed: dict[Hashable, int] = {}
        self._unforeseen = [
            port
            for port, spec in enumerate(node.outputs)
            if not (spec.static or definition.view or spec.dtype in OPAQUE)
        ]

    def __call__(self, *arrays: Array) -> Any:
        run, outputs = current_run(), self._node.outputs
        if self._has_rule:
            run.check_memory(self._needed_bytes(arrays))
        result = self._call(*arrays)
        for port in self._unforeseen:
            run.claim_while_alive(result if len(outputs) == 1 else result[port])
        return result

    def _needed_bytes(self, arrays: Sequence[Array]) -> int:
        """The rule takes longer than a small kernel, so what it has let pass is remembered."""
        key: list[Any] | None = [arrays[position].shape for position in self._varying]
        for position in self._told:
            value = arrays[position]
            if key is not None and value.nbytes <= _REMEMBERED_BYTES and not value.dtype.hasobject:
                key += value.shape, value.tobytes()
            else:
                key = None
        if key is not None and (nbytes := self._passed.get(tuple(key))) is not None:
            return nbytes
        specs = infer_outputs(self._node, list(map(self._spec, range(len(arrays)), arrays)))
        nbytes = sum(
            now.least_bytes for now, old in zip(specs, self._node.outputs) if not old.static
        )
        if key is not None and len(self._passed) < _MOST_REMEMBERED:
            self._passed[tuple(key)] = nbytes
        return nbytes

    def _spec(self, position: int, array: Array) -> Spec:
        planned = self._inputs[position]
        if planned.value is not None or planned.dtype in OPAQUE:
            return planned
        if position in self._on_host:
            return Spec.of(np.asarray(array))
        return planned if planned.static else Spec(planned.dtype, array.shape)


def makes_text(node: Node) -> bool:
    """Whether its strings are new ones. Other ops only pass their inputs' strings on."""
    definition = OPS[node.op]
    has_text = any(spec.dtype == STRING for spec in node.outputs)
    return has_text and definition.variable_time and not definition.function_attributes


def counting_text(call: Call, *arrays: Array) -> Any:
    """No shape tells how long strings are."""
    result = call(*arrays)
    for output in result if isinstance(result, list | tuple) else (result,):
        if isinstance(output, np.ndarray):
            current_run().claim_while_alive(output, text_bytes(output))
    return result


def needs_verifying(node: Node, inputs: Sequence[Spec]) -> bool:
    """Whether its outputs' shapes were worked out from what other nodes did before."""
    opaque = any(spec.dtype in OPAQUE for spec in inputs)
    has_tensors = any(spec.dtype not in OPAQUE for spec in node.outputs)
    return has_tensors and (opaque or bool(OPS[node.op].function_attributes))


class Verified:
    """Later steps, generated code among them, trust the planned shapes."""

    def __init__(self, call: Call, node: Node) -> None:
        self._call, self._outputs = call, node.outputs

    def __call__(self, *arrays: Array) -> Any:
        result = self._call(*arrays)
        for spec, y in zip(self._outputs, (result,) if len(self._outputs) == 1 else result):
            if y.shape != spec.shape and not compatible(spec.shape, y.shape):
                raise InvalidArgument(
                    f"expected a result of {spec} from the declared shapes, "
                    f"got {Spec(y.dtype, y.shape)}"
                )
        return result
