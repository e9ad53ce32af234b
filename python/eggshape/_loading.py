"""From the many ways to give a model, its rules and its sizes to one loaded graph."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from eggshape import _native
from eggshape.errors import ModelError, RulesError, UnsupportedError

if TYPE_CHECKING:
    from onnx import ModelProto

PathLike: TypeAlias = "str | os.PathLike[str]"
ModelLike: TypeAlias = "PathLike | bytes | bytearray | memoryview | ModelProto"
RulesLike: TypeAlias = "PathLike | Iterable[PathLike]"
Names: TypeAlias = str | Iterable[str]
# A size is a number or an expression. None or -1 leaves the axis open.
Shape: TypeAlias = Sequence[int | str | None]
InputShapes: TypeAlias = Mapping[str, Shape] | Shape


def listed(names: Names) -> list[str]:
    """One text counts as a list of one, not as its letters."""
    return [names] if isinstance(names, str) else list(names)


def source_of(model: ModelLike) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        contents: bytes = model.SerializeToString()
    except Exception as error:  # Which class it has depends on the build of protobuf.
        raise UnsupportedError(
            f"the model cannot be serialized ({error}); save one past 2 GB with external data, "
            "and pass its path"
        ) from error
    return contents


@dataclass
class RuleSources:
    files: list[Path]
    texts: list[str]
    skip: list[str]

    @classmethod
    def of(cls, rules: RulesLike, skip: Names = ()) -> RuleSources:
        sources = cls(files=[], texts=[], skip=listed(skip))
        for item in [rules] if isinstance(rules, str | os.PathLike) else rules:
            if isinstance(item, str) and _is_rule_text(item):
                sources.texts.append(item)
            elif Path(item).is_dir():
                sources.files += _rule_files(Path(item))
            else:
                sources.files.append(Path(item))
        return sources

    def load(self, target: PathLike = "cpu") -> _native.Rules:
        return _native.Rules(self.files, self.texts, self.skip, Path(target))


def _is_rule_text(text: str) -> bool:
    start = text.lstrip("\ufeff \t\r\n")[:1]
    return start in ("(", ";", "") and not os.path.exists(text)


def _rule_files(folder: Path) -> list[Path]:
    # A folder without any is left for the loader to refuse.
    return sorted(folder.glob("*.rules")) or [folder]


def load(
    source: Path | bytes,
    rules: _native.Rules,
    *,
    assume: Names = (),
    dim: Mapping[str, int] | None = None,
    input_shapes: InputShapes | None = None,
    value: Mapping[str, Any] | None = None,
    inputs: Names = (),
    outputs: Names = (),
    freeze_initializers: bool = False,
) -> _native.Graph:
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        input_shapes = {_sole_input(source, rules): input_shapes}
    for name, size in (dim or {}).items():
        if size < 0:
            raise RulesError(f"dim: `{name}` cannot be {size}")
    options: _native.LoadOptions = {
        "assume": listed(assume),
        "dims": list((dim or {}).items()),
        "input_shapes": [(name, list(map(_size, shape))) for name, shape in (input_shapes or {}).items()],
        "inputs": listed(inputs),
        "outputs": listed(outputs),
        "freeze_initializers": bool(freeze_initializers),
    }
    return _native.Graph(source, rules, options, dict(value or {}))


def _size(size: int | str | None) -> str | None:
    if size is None or isinstance(size, str):
        return size
    return None if size == -1 else str(operator.index(size))


def _sole_input(source: Path | bytes, rules: _native.Rules) -> str:
    names = [info["name"] for info in load(source, rules, freeze_initializers=True).inputs()]
    if len(names) != 1:
        raise ModelError(f"a shape needs the name of its input, as the model has {len(names)}: {names}")
    return names[0]
