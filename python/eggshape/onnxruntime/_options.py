"""The options of sessions and runs. Those without a comment are taken, and have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from eggshape.errors import RunError, UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(method: str) -> NoReturn:
    raise UnsupportedError(f"eggshape cannot honour `SessionOptions.{method}`")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RunError(f"there is no config entry `{key}`")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """The threads of one run. With 0, the cores that the process may use."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """`ORT_DISABLE_ALL` rewrites only what has no kernel. All other levels are the same."""
    optimized_model_filepath: str = ""
    """Where to write what `eggshape.optimize` makes of the model."""
    enable_profiling: bool = False
    """Only warns: `eggshape bench --profile` has the profile."""
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    profile_file_prefix: str = "onnxruntime_profile_"
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dims: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a named size of the inputs, if the model has it."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        _refuse("add_free_dimension_override_by_denotation")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        _refuse("add_initializer")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        _refuse("add_external_initializers")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse("register_custom_ops_library")


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """Any thread may set this, to end the runs that were given these options with a `RunError`."""
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
