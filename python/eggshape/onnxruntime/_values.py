"""`OrtValue` and `IOBinding`. On the CPU they gain nothing over `run`, but programs use them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eggshape._arrays import ALL_DTYPES, Array
from eggshape.errors import InputError, UnsupportedError


def _expect_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"eggshape runs on the CPU, not on `{device_type}`")


class OrtValue:
    """A NumPy array, which it shares."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _expect_cpu(device_type)
        return OrtValue(np.asarray(numpy_obj))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _expect_cpu(device_type)
        return OrtValue(np.zeros(shape, element_type))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        onnx_names = {names.numpy: names.onnx for names in ALL_DTYPES.values()}
        return f"tensor({onnx_names[self._array.dtype.name]})"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        if np_arr.shape != self._array.shape or np_arr.dtype != self._array.dtype:
            held = f"{self._array.dtype}{self.shape()}"
            raise InputError(f"a value of {held} cannot take {np_arr.dtype}{list(np_arr.shape)}")
        self._array[...] = np_arr


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        # Each with the value that it is copied into, if it was given one.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(self, name: str, *args: object, **kwargs: object) -> None:
        raise UnsupportedError(f"`{name}` cannot be bound to an address; use `bind_cpu_input`")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _expect_cpu(device_type)
        if buffer_ptr is not None:
            raise UnsupportedError(f"`{name}` cannot be bound to an address; use `bind_ortvalue_output`")
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """There is no other device to wait for."""

    def synchronize_outputs(self) -> None:
        """There is no other device to wait for."""

    def _store(self, arrays: list[Array]) -> None:
        self._results = []
        for bound, array in zip(self._outputs.values(), arrays, strict=True):
            if bound is not None:
                bound.update_inplace(array)
            self._results.append(bound or OrtValue(array))
