"""`simplify` and `slim`, with the arguments of onnxsim and onnxslim."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eggshape import _native
from eggshape._loading import InputShapes, ModelLike, PathLike, RuleSources, Shape, listed, load, source_of
from eggshape._optimize import optimize
from eggshape.errors import ModelError, UnsupportedError

if TYPE_CHECKING:
    from onnx import ModelProto

# Arguments of onnxsim that steer only its own machinery.
_ONNXSIM_IGNORED = {"import_custom_schemas", "inline_functions", "providers"}

# Arguments of onnxsim that we can honour only at their defaults.
_ONNXSIM_DEFAULTS = {
    "tensor_size_threshold": "1.5GB",
    "initializers_as_constants": True,
    "input_fill": "random",
    "gemm_fusion_backend": "ort_cpu",
    "external_data_threshold": "100MB",
    "check_rtol": 1e-4,
    "check_atol": 1e-5,
}

# What onnxslim takes after the name of an output, to change its dtype.
_ONNXSLIM_DTYPES = (":fp16", ":fp32", ":int32", ":bool")


def _refuse(function: str, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Raises if any of `arguments` asks for something: it differs from its default, or is not empty."""
    asking = []
    for name, value in arguments.items():
        if value != defaults[name] if name in defaults else value:
            asking.append(f"`{name}`")
    if asking:
        raise UnsupportedError(f"eggshape.{function} cannot honour {', '.join(asking)}")


def simplify(
    model: ModelLike,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Mapping[Any, Shape] | None = None,
    test_input_shapes: Mapping[Any, Shape] | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str = "1.5GB",
    mutable_initializer: bool = False,
    *,
    input_shapes: Mapping[Any, Shape] | None = None,
    target_opset_version: int | None = None,
    **others: Any,
) -> tuple[ModelProto | Any, bool]:
    """onnxsim's `simplify`: the optimized model, and whether it passed the check that `check_n` asks for.

    An argument that cannot be honoured raises an `UnsupportedError` that names it.
    """
    others = {name: value for name, value in others.items() if name not in _ONNXSIM_IGNORED}
    others["skipped_optimizers"] = skipped_optimizers
    others["skip_constant_folding"] = skip_constant_folding
    others["custom_lib"] = custom_lib
    others["tensor_size_threshold"] = tensor_size_threshold
    others["target_opset_version"] = isinstance(target_opset_version, str)
    _refuse("simplify", others, _ONNXSIM_DEFAULTS)

    source = source_of(model)
    rules = RuleSources.of([]).load()
    shapes = _shapes(input_shapes or overwrite_input_shapes)
    kept = _outputs_without(load(source, rules), unused_output) if unused_output else []
    result, _ = optimize(
        source,
        input_shapes=shapes,
        outputs=kept,
        freeze_initializers=not mutable_initializer,
        # These are the rules that fold a normalization into the layer before it.
        skip=["weights"] if skip_fuse_bn else [],
        no_optimize=not perform_optimization,
        opset=target_opset_version,
    )
    if check_n <= 0:
        return result, True

    tested = _shapes(test_input_shapes) or shapes
    if isinstance(shapes, Mapping) and isinstance(tested, Mapping):
        tested = {**shapes, **tested}
    original = load(source, rules, input_shapes=tested, outputs=kept, freeze_initializers=True)
    feed = None if input_data is None else dict(input_data)
    difference = original.compare(load(source_of(result), rules), feed)["difference"]
    if difference is not None:
        warnings.warn(f"the simplified model differs: {difference}", stacklevel=2)
    return result, difference is None


def _shapes(shapes: Mapping[Any, Shape] | None) -> InputShapes | None:
    """To onnxsim, the key None is the sole input."""
    if shapes and None in shapes:
        return shapes[None]
    return shapes


def _outputs_without(graph: _native.Graph, unused: Sequence[str]) -> list[str]:
    names = [info["name"] for info in graph.outputs()]
    for name in listed(unused):
        if name not in names:
            raise ModelError(f"unused_output: `{name}` is not among the outputs {names}")
    kept = [name for name in names if name not in listed(unused)]
    if not kept:
        raise ModelError("unused_output: no output would be left")
    return kept


def slim(
    model: ModelLike,
    output_model: PathLike | None = None,
    *,
    input_shapes: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    model_check: bool = False,
    save_as_external_data: bool = False,
    no_shape_infer: bool = False,
    verbose: bool = False,
    **others: Any,
) -> ModelProto | Any:
    """onnxslim's `slim`: the optimized model; or with `output_model`, a file, a printed report and None.

    An argument that cannot be honoured raises an `UnsupportedError` that names it.
    """
    outputs = listed(outputs or [])
    _refuse("slim", others, {})
    if any(name.endswith(_ONNXSLIM_DTYPES) for name in outputs):
        raise UnsupportedError("eggshape.slim cannot honour a dtype in `outputs`")

    shapes = {}
    for item in listed(input_shapes or []):
        name, colon, sizes = item.rpartition(":")
        if not colon:
            raise ModelError(f"input_shapes: expected NAME:SHAPE, as in x:1,3,224,224, not `{item}`")
        shapes[name] = [None if size.strip() == "-1" else size for size in sizes.split(",")]
    result, report = optimize(
        model,
        Path(output_model) if output_model else None,
        input_shapes=shapes,
        outputs=outputs,
        freeze_initializers=True,
        check=model_check,
        save_as_external_data=save_as_external_data and bool(output_model),
    )
    if output_model or verbose:
        print(report)
    return result
