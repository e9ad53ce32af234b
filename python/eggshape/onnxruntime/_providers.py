"""Execution providers, of which there is one."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def warn_of_others(providers: Providers | None) -> None:
    """The CPU stands in for any other provider, with the warning that onnxruntime gives."""
    for provider in [providers] if isinstance(providers, str) else providers or []:
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU:
            message = f"Specified provider '{name}' is not in available provider names. Available: '{CPU}'"
            warnings.warn(message, stacklevel=3)
