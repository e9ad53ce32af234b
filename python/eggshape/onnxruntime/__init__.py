"""What programs use of onnxruntime on the CPU: `from eggshape import onnxruntime as ort`.

Imports within this package are absolute, so that it also works as `sys.modules["onnxruntime"]`.
"""

from eggshape.onnxruntime import capi
from eggshape.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from eggshape.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from eggshape.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from eggshape.onnxruntime._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# Programs compare this with the releases of onnxruntime, so it is the one whose interface we follow.
__version__ = "1.32.0"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Does nothing: eggshape does not log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing: eggshape does not log."""


def enable_telemetry_events() -> None:
    """Does nothing: eggshape reports to no one."""


def disable_telemetry_events() -> None:
    """Does nothing: eggshape reports to no one."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Does nothing: eggshape needs no other library."""
