"""`eggshape optimize`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eggshape import _native
from eggshape._loading import (
    InputShapes,
    ModelLike,
    Names,
    PathLike,
    RulesLike,
    RuleSources,
    listed,
    load,
    source_of,
)
from eggshape.errors import CheckError, FileError, UnsupportedError

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass
class Report:
    """What `optimize` did. It prints as the command does."""

    before: dict[str, int]
    """How many nodes applied each op."""
    after: dict[str, int]
    rules: dict[str, int]
    """The rules that shaped the result, each with the number of its uses."""
    approximations: dict[str, float]
    """Those of them that approximate on purpose, each with its bound."""
    opset: int | None
    """The opset of the result, if it is ONNX."""
    saturated: bool
    """Whether the search ran out of rewrites. If not, the result is right but may not be the cheapest."""
    iterations: int
    enodes: int
    cost_before: float
    cost_after: float
    explanation: str | None
    why_not: str | None
    checked: int | None
    """At how many sizes both models were run, if `check` was asked for."""
    notes: list[str]
    """What the command would say on standard error."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def optimize(
    model: ModelLike,
    output: PathLike | None = None,
    *,
    assume: Names = (),
    dim: Mapping[str, int] | None = None,
    input_shapes: InputShapes | None = None,
    value: Mapping[str, Any] | None = None,
    inputs: Names = (),
    outputs: Names = (),
    freeze_initializers: bool = False,
    rules: RulesLike = (),
    skip: Names = (),
    exact: bool = False,
    no_optimize: bool = False,
    typical: Mapping[str, int] | None = None,
    precision: str = "f32",
    target: PathLike | None = None,
    opset: int | None = None,
    without: Names = (),
    only: Names | None = None,
    no_scalars: bool = False,
    save_as_external_data: bool = False,
    check: bool | Mapping[str, Any] = False,
    explain: bool = False,
    why_not: str | None = None,
) -> tuple[ModelProto | Any, Report]:
    """The cheapest equivalent of `model`, and a report. Each keyword is an option of the command.

    The result is an `onnx.ModelProto`, or its bytes if `onnx` is not installed. With an `output`, an
    `.onnx`, `.graph` or `.dot` file is written instead, and the result is None. `check` may be a
    dict of inputs, which are then tried besides those that are made up.
    """
    if save_as_external_data and output is None:
        raise ValueError("`save_as_external_data` needs an `output`")
    if precision not in ("f32", "f16"):
        raise ValueError(f"`precision` is {precision!r}, but must be 'f32' or 'f16'")
    if precision == "f16" and exact:
        raise ValueError("`precision='f16'` changes rounding, which `exact` forbids")
    source = source_of(model)
    rule_sources = RuleSources.of(rules, skip)
    writes_onnx = output is None or Path(output).suffix.lower() == ".onnx"
    if target is None:
        target = "onnx" if writes_onnx or opset is not None else "cpu"
    loaded_rules = rule_sources.load(target)
    is_onnx = loaded_rules.target_is_onnx()
    if writes_onnx and not is_onnx:
        raise UnsupportedError(f"`{target}` is not written as ONNX: its output is a `.graph` or `.dot` file")
    graph = load(
        source,
        loaded_rules,
        assume=assume,
        dim=dim,
        input_shapes=input_shapes,
        value=value,
        inputs=inputs,
        outputs=outputs,
        freeze_initializers=freeze_initializers,
    )
    if output is not None:
        target_files = [Path(target)] if Path(target).is_file() else []
        _protect(source, rule_sources.files + target_files, Path(output))
    options: _native.OptimizeOptions = {
        "opset": opset,
        "without": listed(without),
        "only": None if only is None else listed(only),
        "no_scalars": bool(no_scalars),
        "exact": bool(exact),
        "no_optimize": bool(no_optimize),
        "typical": list((typical or {}).items()),
        "explain": bool(explain),
        "why_not": why_not,
    }
    optimized = graph.optimize(loaded_rules, options)
    comparison = None
    if isinstance(check, Mapping) or check:
        comparison = graph.compare(optimized["written"], dict(check) if isinstance(check, Mapping) else None)
        if comparison["difference"] is not None:
            raise CheckError(f"the models differ: {comparison['difference']}")
    report = _report(graph, optimized, comparison, opset, is_onnx=is_onnx)
    if precision == "f16":
        halved, notes = optimized["written"].to_f16(dict(check) if isinstance(check, Mapping) else {})
        optimized["result"] = optimized["written"] = halved
        report.after = dict(halved.op_counts())
        report.notes += notes
    if output is None:
        return _as_proto(optimized["result"].to_onnx()), report
    result = optimized["result"] if writes_onnx else optimized["written"]
    report.notes += result.save(Path(output), bool(save_as_external_data))
    return None, report


def _protect(source: Path | bytes, rule_files: list[Path], output: Path) -> None:
    """A model may be optimized onto itself, but not onto another file that was read."""
    if not output.is_file() or (isinstance(source, Path) and output.samefile(source)):
        return
    model_files = _native.model_files(source) if isinstance(source, Path) else []
    for file in [*model_files, *rule_files]:
        if output.samefile(file):
            raise FileError(f"{output}: the output would replace `{file}`, which it is made from")


def _as_proto(contents: bytes) -> ModelProto | Any:
    try:
        import onnx
    except ModuleNotFoundError:
        return contents
    return onnx.load_model_from_string(contents)


def _op_counts(graph: _native.Graph) -> dict[str, int]:
    return {op.removeprefix("onnx."): count for op, count in graph.op_counts()}


def _report(
    graph: _native.Graph,
    optimized: _native.Optimized,
    comparison: _native.Comparison | None,
    asked_opset: int | None,
    *,
    is_onnx: bool,
) -> Report:
    text = optimized["summary"]
    notes = []
    if comparison is not None:
        text += f"checked: {comparison['verdict']}\n"
        notes += comparison["notes"]
    for answer in (optimized["explanation"], optimized["why_not"]):
        if answer is not None:
            text += f"\n{answer}\n"

    if not optimized["saturated"]:
        notes.append(f"the search {optimized['stop']}; the result is right, but may not be the cheapest")
    opset = optimized["result"].opset() if is_onnx else None
    if asked_opset not in (None, opset):
        notes.append(f"written at opset {opset}, the last at which onnxruntime runs random ops")
    if overridable := sum(info["has_default"] for info in graph.inputs()):
        notes.append(
            f"initializers that are also inputs ({overridable}) can be overridden, so they were not "
            "folded; `freeze_initializers` makes them constants"
        )
    return Report(
        before=_op_counts(graph),
        after=_op_counts(optimized["written"]),
        rules=dict(optimized["rules"]),
        approximations=dict(optimized["approximations"]),
        opset=opset,
        saturated=optimized["saturated"],
        iterations=optimized["iterations"],
        enodes=optimized["enodes"],
        cost_before=optimized["cost_before"],
        cost_after=optimized["cost_after"],
        explanation=optimized["explanation"],
        why_not=optimized["why_not"],
        checked=None if comparison is None else comparison["runs"],
        notes=notes,
        text=text.removesuffix("\n"),
    )
