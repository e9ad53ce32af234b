"""The state of a session. It is pickled as its source, and compiled again for the CPU where it arrives."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from eggshape import _native
from eggshape._loading import RuleSources, load
from eggshape.onnxruntime._options import GraphOptimizationLevel, SessionOptions
from eggshape.onnxruntime._source import Parcel, Source

MAX_THREADS = 1024


@dataclass
class Settings:
    options: SessionOptions
    assume: list[str]
    value: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    exact: bool
    ignore_padding: bool
    typical: dict[str, int]
    precision: str


class Compiled:
    def __init__(self, model: Path | bytes, rule_sources: RuleSources, settings: Settings) -> None:
        options = settings.options
        rules = rule_sources.load()
        self.settings = settings
        self.source = Source(model, rule_sources)
        self.mapped = list(self.source.mapped.values())

        read = partial(
            load,
            self.source.model,
            rules,
            assume=settings.assume,
            value=settings.value,
            inputs=settings.inputs,
            outputs=settings.outputs,
        )
        graph = read()
        # onnxruntime passes over the override of a size that the model does not have.
        names = {size for info in graph.inputs() for size in info["declared"] or info["shape"] or []}
        if dims := {name: size for name, size in options._dims.items() if name in names}:
            graph = read(dim=dims)
        if settings.precision == "bf16" and not _native.has_bf16():
            warnings.warn("this CPU has no bf16 instructions, so the model runs in f32", stacklevel=3)
        self.model = graph.compile(
            {
                "threads": min(max(options.intra_op_num_threads, 0), MAX_THREADS),
                "exact": settings.exact,
                "optimize": options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                "ignore_padding": settings.ignore_padding,
                "typical": list(settings.typical.items()),
                "bf16": settings.precision == "bf16",
            }
        )
        self.inputs = _with_fixed_sizes(graph)
        self.outputs = graph.outputs()
        self.metadata = graph.metadata()

    def __reduce__(self) -> tuple[Callable[[Parcel, Settings], Compiled], tuple[Parcel, Settings]]:
        return _restore, (self.source.parcel(), self.settings)


def _restore(parcel: Parcel, settings: Settings) -> Compiled:
    with parcel.unpacked() as (model, rule_sources):
        return Compiled(model, rule_sources, settings)


def _with_fixed_sizes(graph: _native.Graph) -> list[_native.TensorInfo]:
    """The inputs, with the shapes that they have under the constraints."""
    inputs = graph.inputs()
    by_name = {info["name"]: info for info in inputs}
    for tensor in graph.tensors():
        if tensor["name"] in by_name and tensor["shape"] is not None:
            by_name[tensor["name"]]["shape"] = tensor["shape"]
    return inputs
