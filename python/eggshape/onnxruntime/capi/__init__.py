"""The place from which programs import onnxruntime's exceptions."""

from eggshape.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
