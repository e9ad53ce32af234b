"""Dtypes, and the inputs that cannot be borrowed as they are."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eggshape.errors import InputError

Array = NDArray[Any]


class DTypeNames(NamedTuple):
    numpy: str
    onnx: str


# By eggshape's own names.
DTYPES = {
    "f16": DTypeNames("float16", "float16"),
    "f32": DTypeNames("float32", "float"),
    "f64": DTypeNames("float64", "double"),
    "c64": DTypeNames("complex64", "complex64"),
    "c128": DTypeNames("complex128", "complex128"),
    "bool": DTypeNames("bool", "bool"),
    **{f"i{bits}": DTypeNames(f"int{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": DTypeNames(f"uint{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
}

# The package `ml_dtypes` adds these to NumPy.
ADDED_DTYPES = {
    "bf16": DTypeNames("bfloat16", "bfloat16"),
    "float4e2m1": DTypeNames("float4_e2m1fn", "float4e2m1"),
    **{
        f"float8{kind}": DTypeNames(f"float8_{kind}", f"float8{kind}")
        for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
    },
    **{name: DTypeNames(name, name) for name in ("int4", "uint4", "int2", "uint2")},
}
ALL_DTYPES = DTYPES | ADDED_DTYPES


def to_dense(name: str, value: Any, dtype: str | None) -> Array:
    """`value` as a row-major array in the machine's byte order.

    Python's own numbers, alone or in lists, have no dtype, and take the one that the input declares.
    """
    try:
        array = np.asarray(value)
        is_untyped = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
        if is_untyped and dtype in DTYPES and array.dtype.kind in "biuf":
            typed = np.asarray(value, DTYPES[dtype].numpy)
            # A fraction is no integer. Left as it is, the model refuses its dtype.
            if typed.dtype.kind in "fc" or np.array_equal(typed, array):
                array = typed
        return np.asarray(array, array.dtype.newbyteorder("="), order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"input `{name}` cannot be read as an array: {error}") from error
