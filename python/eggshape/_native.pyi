import os
from collections.abc import Sequence
from typing import Any, TypedDict, final, type_check_only

from numpy.typing import NDArray

__all__ = ["VERSION", "Graph", "Model", "Rules", "main", "has_bf16", "model_files"]

VERSION: str

@type_check_only
class LoadOptions(TypedDict):
    assume: list[str]
    dims: list[tuple[str, int]]
    input_shapes: list[tuple[str, list[str | None]]]
    inputs: list[str]
    outputs: list[str]
    freeze_initializers: bool

@type_check_only
class OptimizeOptions(TypedDict):
    opset: int | None
    without: list[str]
    only: list[str] | None
    no_scalars: bool
    exact: bool
    no_optimize: bool
    typical: list[tuple[str, int]]
    explain: bool
    why_not: str | None

@type_check_only
class CompileOptions(TypedDict):
    threads: int
    exact: bool
    optimize: bool
    ignore_padding: bool
    typical: list[tuple[str, int]]
    bf16: bool

@type_check_only
class Optimized(TypedDict):
    result: Graph
    written: Graph
    summary: str
    saturated: bool
    stop: str
    iterations: int
    enodes: int
    cost_before: float
    cost_after: float
    rules: list[tuple[str, int]]
    approximations: list[tuple[str, float]]
    explanation: str | None
    why_not: str | None

@type_check_only
class Comparison(TypedDict):
    runs: int
    difference: str | None
    verdict: str
    notes: list[str]

@type_check_only
class Metadata(TypedDict):
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    properties: list[tuple[str, str]]

@type_check_only
class TensorInfo(TypedDict):
    name: str
    dtype: str | None
    shape: list[int | str] | None
    declared: list[int | str | None] | None
    has_default: bool

@type_check_only
class Finding(TypedDict):
    name: str
    place: str
    passed: bool
    failed: bool
    instances: int
    failures: list[str]
    counterexample: str | None
    proved: bool
    proved_over_reals: bool
    tested_only: str | None
    unreached: list[str]
    text: str

@final
class Rules:
    def __new__(
        cls,
        files: Sequence[os.PathLike[str]],
        texts: Sequence[str],
        skip: Sequence[str],
        target: os.PathLike[str],
    ) -> Rules: ...
    def target_is_onnx(self) -> bool: ...
    def __len__(self) -> int: ...
    def check(self, only: str) -> list[Finding]: ...
    def prove(self, only: str) -> list[Finding]: ...

@final
class Graph:
    def __new__(
        cls, source: bytes | os.PathLike[str], rules: Rules, options: LoadOptions, values: dict[str, Any]
    ) -> Graph: ...
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def tensors(self) -> list[TensorInfo]: ...
    def constraints(self) -> list[tuple[str, str]]: ...
    def op_counts(self) -> list[tuple[str, int]]: ...
    def opset(self) -> int: ...
    def metadata(self) -> Metadata: ...
    def optimize(self, rules: Rules, options: OptimizeOptions) -> Optimized: ...
    def compare(self, other: Graph, feed: dict[str, Any] | None) -> Comparison: ...
    def to_onnx(self) -> bytes: ...
    def save(self, path: os.PathLike[str], external_data: bool) -> list[str]: ...
    def to_f16(self, feed: dict[str, Any]) -> tuple[Graph, list[str]]: ...
    def compile(self, options: CompileOptions) -> Model: ...

@final
class Model:
    def run(
        self, names: Sequence[str] | None, feed: dict[str, Any], run_options: object
    ) -> list[NDArray[Any]]: ...

def main(arguments: Sequence[str]) -> int: ...
def has_bf16() -> bool: ...
def model_files(path: os.PathLike[str]) -> list[os.PathLike[str]]: ...
