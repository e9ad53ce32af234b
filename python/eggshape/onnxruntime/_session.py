"""`InferenceSession`."""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eggshape import _native
from eggshape._arrays import ALL_DTYPES, Array
from eggshape._loading import ModelLike, Names, RulesLike, RuleSources, listed, source_of
from eggshape._optimize import optimize
from eggshape.errors import Error, InputError, RunError
from eggshape.onnxruntime._compiled import Compiled, Settings
from eggshape.onnxruntime._options import RunOptions, SessionOptions
from eggshape.onnxruntime._providers import CPU, Providers, warn_of_others
from eggshape.onnxruntime._values import IOBinding, OrtValue


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size is a number, the name that the file gives it, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is optimized for the CPU and ready to run. Threads may share one, and it can be pickled.

    The named keywords are the options of `eggshape run`. Others concern providers and optimizers that
    only onnxruntime has, and are ignored.
    """

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        rules: RulesLike = (),
        skip: Names = (),
        assume: Names = (),
        value: Mapping[str, Any] | None = None,
        inputs: Names = (),
        outputs: Names = (),
        exact: bool = False,
        ignore_padding: bool = False,
        typical: Mapping[str, int] | None = None,
        precision: str = "f32",
        **kwargs: Any,
    ) -> None:
        if precision not in ("f32", "bf16"):
            raise ValueError(f"`precision` is {precision!r}, but must be 'f32' or 'bf16'")
        if precision == "bf16" and exact:
            raise ValueError("`precision='bf16'` changes rounding, which `exact` forbids")
        warn_of_others(providers)
        options = SessionOptions() if sess_options is None else copy.deepcopy(sess_options)
        if options.enable_profiling:
            warnings.warn("`enable_profiling` has no effect; see `eggshape bench --profile`", stacklevel=2)
        settings = Settings(
            options=options,
            assume=listed(assume),
            value=copy.deepcopy(dict(value or {})),
            inputs=listed(inputs),
            outputs=listed(outputs),
            exact=bool(exact),
            ignore_padding=bool(ignore_padding),
            typical=dict(typical or {}),
            precision=precision,
        )
        model = source_of(path_or_bytes)
        # These are private to onnxruntime, but programs read them.
        self._model_path = str(model) if isinstance(model, Path) else None
        self._providers = self.get_providers()
        self._provider_options = self.get_provider_options()

        rule_sources = RuleSources.of(rules, skip)
        try:
            self._compiled = Compiled(model, rule_sources, settings)
        except Error as error:
            if isinstance(model, Path) and str(model) not in str(error):
                raise type(error)(f"{model}: {error}") from None
            raise
        if options.optimized_model_filepath:
            optimize(
                self._compiled.source.model,
                options.optimized_model_filepath,
                rules=[*rule_sources.files, *rule_sources.texts],
                skip=rule_sources.skip,
                assume=settings.assume,
                value=settings.value,
                inputs=settings.inputs,
                outputs=settings.outputs,
                exact=exact,
            )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The outputs with these names, or all of them. Each is a writable array of its own."""
        if run_options is not None and run_options.terminate:
            raise RunError("the run was cancelled, as `terminate` is set")
        compiled = self._compiled
        for file in compiled.mapped:
            file.check()
        feed = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        return compiled.model.run(output_names, feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error_message)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs = self.run(output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise InputError("no output is bound")
        iobinding._store(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._compiled.inputs if not info["has_default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._compiled.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._compiled.inputs if info["has_default"]]

    def get_modelmeta(self) -> ModelMetadata:
        fields: dict[str, Any] = dict(self._compiled.metadata)
        properties = dict(fields.pop("properties"))
        return ModelMetadata(**fields, custom_metadata_map=properties)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._compiled.settings.options)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers | None = None, provider_options: object = None) -> None:
        warn_of_others(providers)

    def enable_fallback(self) -> None:
        """Does nothing, as there is only one provider."""

    def disable_fallback(self) -> None:
        """Does nothing, as there is only one provider."""

    def end_profiling(self) -> str:
        """No profile is written, so there is no file to name."""
        return ""


def _node_arg(info: _native.TensorInfo) -> NodeArg:
    names = ALL_DTYPES.get(info["dtype"] or "")
    return NodeArg(info["name"], f"tensor({names.onnx if names else 'undefined'})", _shape(info))


def _shape(info: _native.TensorInfo) -> list[int | str | None]:
    """The shape that the file declares, with the numbers that were inferred. Empty if the rank is unknown."""
    declared = info["declared"]
    inferred = info["shape"]
    if inferred is None:
        return list(declared or [])
    if declared is None or len(declared) != len(inferred):
        # A size that only a run can tell has a symbol that starts with `_`.
        return [None if isinstance(size, str) and size.startswith("_") else size for size in inferred]
    return [size if isinstance(size, int) else label for label, size in zip(declared, inferred, strict=True)]
