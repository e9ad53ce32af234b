"""`eggshape shapes`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eggshape._loading import InputShapes, ModelLike, Names, RulesLike, RuleSources, load, source_of


@dataclass(frozen=True)
class TensorType:
    """A dtype such as `f32`, and sizes as numbers or Python expressions. What is unknown is None."""

    dtype: str | None
    shape: list[int | str] | None


@dataclass(frozen=True)
class Constraint:
    """A condition on sizes in Python's syntax, and the op or the assumption that sets it."""

    check: str
    source: str


@dataclass(frozen=True)
class Shapes:
    tensors: dict[str, TensorType]
    constraints: list[Constraint]


def shapes(
    model: ModelLike,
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
) -> Shapes:
    """The symbolic shape of every tensor, and the constraints on sizes. The options are `optimize`'s."""
    graph = load(
        source_of(model),
        RuleSources.of(rules, skip).load(),
        assume=assume,
        dim=dim,
        input_shapes=input_shapes,
        value=value,
        inputs=inputs,
        outputs=outputs,
        freeze_initializers=freeze_initializers,
    )
    tensors: dict[str, TensorType] = {}
    # Inputs keep the symbols that they declare, even those that are known to equal others.
    for info in graph.inputs() + graph.tensors():
        tensors.setdefault(info["name"], TensorType(info["dtype"], info["shape"]))
    return Shapes(tensors, [Constraint(*constraint) for constraint in graph.constraints()])
