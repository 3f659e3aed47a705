"""Element types. A dtype is a NumPy dtype; strings are object arrays of bytes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from .errors import InvalidArgument, brief, suggestion

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")
STRING: DType = np.dtype("object")
# Values of these two never leave the executor: variables and tables, and tensor lists.
RESOURCE: DType = np.dtype([("resource", "O")])
VARIANT: DType = np.dtype([("variant", "O")])

BOOLS = frozenset({BOOL})
STRINGS = frozenset({STRING})
INDICES = frozenset({INT32, INT64})
SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({BFLOAT16, FLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
COMPLEXES = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOATS | COMPLEXES
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEXES
PLAIN = NUMBERS | BOOLS
TENSORS = PLAIN | STRINGS
OPAQUE = frozenset({RESOURCE, VARIANT})

_NAMES = {dtype: dtype.name for dtype in PLAIN}
_NAMES |= {STRING: "string", RESOURCE: "resource", VARIANT: "variant"}

_SPELLINGS = {name: dtype for dtype, name in _NAMES.items()}
_SPELLINGS |= {"half": FLOAT16, "float": FLOAT32, "double": FLOAT64}
_SPELLINGS |= {"fp16": FLOAT16, "fp32": FLOAT32, "fp64": FLOAT64, "bf16": BFLOAT16, "bytes": STRING}


def dtype_name(dtype: DType) -> str:
    return _NAMES.get(dtype) or str(dtype)


def parse_dtype(spelling: object) -> DType:
    """Read NumPy's, TensorFlow's (`DT_FLOAT`) or Triton's (`FP32`) name, or a NumPy type."""
    if isinstance(spelling, str):
        name = spelling.lower().removeprefix("dt_")
        if name not in _SPELLINGS:
            raise InvalidArgument(
                f"unknown dtype {brief(spelling)}{suggestion(name, _NAMES.values())}"
            )
        return _SPELLINGS[name]
    if isinstance(spelling, np.dtype | type):
        dtype = np.dtype(spelling)
        if dtype.kind in "SUT":
            return STRING
        if dtype in _NAMES:
            return dtype
    raise InvalidArgument(f"expected a dtype such as 'float32', got {brief(spelling)}")


def describe_dtypes(dtypes: frozenset[DType]) -> str:
    """A set of dtypes in few words: 'an integer or float type'."""
    families = {"integer": INTEGERS, "float": FLOATS, "complex": COMPLEXES}
    words, rest = [], set(dtypes)
    for word, family in families.items():
        if family <= rest:
            words.append(f"any {word} type")
            rest -= family
    return " or ".join(words + sorted(map(dtype_name, rest)))


def real_dtype(dtype: DType) -> DType:
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def lowest(dtype: DType) -> float:
    return -np.inf if dtype in FLOATS else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    return np.inf if dtype in FLOATS else int(np.iinfo(dtype).max)
