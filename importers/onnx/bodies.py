"""The function bodies by which ONNX defines many of its ops."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, FunctionProto, NodeProto

from ...schemas.errors import InvalidArgument, UnsupportedOp
from ...schemas.shapes import Spec
from .nodes import Schema
from .tensors import write_type


def has_body(schema: Schema) -> bool:
    definition = schema.definition
    return bool(definition.has_function or definition.has_context_dependent_function)


def standard_body(
    schema: Schema,
    opset: int,
    node: NodeProto,
    attrs: Mapping[str, AttributeProto],
    inputs: Sequence[Spec | None],
) -> FunctionProto:
    """Some bodies are written to suit the node's attributes and the types of its inputs."""
    definition = schema.definition
    if definition.has_function:
        version = _nearest(definition.function_opset_versions, opset)
        return FunctionProto.FromString(definition.get_function_with_opset_version(version))
    names = [name if spec else "" for name, spec in zip(node.input, inputs)]
    call = NodeProto(op_type=node.op_type, input=names, output=node.output)
    for name, attribute in attrs.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [write_type(spec).SerializeToString() if spec else b"" for spec in inputs]
    try:
        body = definition.get_context_dependent_function_with_opset_version(
            _nearest(definition.context_dependent_function_opset_versions, opset),
            call.SerializeToString(),
            types,
        )
    # The binding has no one exception for a node that it refuses.
    except Exception as error:
        raise InvalidArgument(f"ONNX refuses its attributes or inputs: {error}") from None
    if not body:
        shown = ", ".join(str(spec) for spec in inputs if spec)
        raise UnsupportedOp(f"these attributes and inputs of {shown}")
    return FunctionProto.FromString(body)


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body says which opset it is written in, so a later one will do."""
    return max((version for version in versions if version <= opset), default=min(versions))
