"""Optimizes tensor graphs with dynamic shapes, and runs them on the CPU.

`optimize`, `shapes` and `check` are the commands of those names. `simplify` and `slim` stand in for
onnxsim and onnxslim, `eggshape.onnxruntime` for onnxruntime, and `eggshape.backend` is an ONNX backend.
"""

import importlib
from typing import TYPE_CHECKING

from eggshape._check import Finding, check
from eggshape._native import VERSION as __version__
from eggshape._optimize import Report, optimize
from eggshape._peers import simplify, slim
from eggshape._shapes import Constraint, Shapes, TensorType, shapes
from eggshape.errors import (
    CheckError,
    Error,
    FileError,
    InputError,
    ModelError,
    RulesError,
    RunError,
    UnsupportedError,
)

__all__ = [
    "CheckError",
    "Constraint",
    "Error",
    "FileError",
    "Finding",
    "InputError",
    "ModelError",
    "Report",
    "RulesError",
    "RunError",
    "Shapes",
    "TensorType",
    "UnsupportedError",
    "__version__",
    "check",
    "optimize",
    "shapes",
    "simplify",
    "slim",
]

if TYPE_CHECKING:
    from eggshape import backend as backend
    from eggshape import onnxruntime as onnxruntime
else:

    def __getattr__(name: str) -> object:
        # These import NumPy and onnx, which the command must not wait for.
        if name in ("backend", "onnxruntime"):
            return importlib.import_module(f"eggshape.{name}")
        raise AttributeError(f"module 'eggshape' has no attribute {name!r}")
