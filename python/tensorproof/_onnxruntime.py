"""onnxruntime's names for the engine, so that a script for it runs after changing its import."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NoReturn

from tensorproof._native import Session
from tensorproof.errors import UnsupportedError

if TYPE_CHECKING:
    from typing_extensions import Self

CPU = "CPUExecutionProvider"
OPTIMISATIONS = ["fold", "remove-copies", "fuse-maps", "fuse-epilogues", "fuse-layers"]
# These tune onnxruntime's threads and memory, and change no result.
HINTS = {
    "session.intra_op.allow_spinning",
    "session.inter_op.allow_spinning",
    "session.dynamic_block_base",
    "session.disable_prepacking",
    "session.use_env_allocators",
    "memory.enable_memory_arena_shrinkage",
    "arena_extend_strategy",
    "enable_cpu_mem_arena",
    "use_arena",
}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class MissingError(UnsupportedError, AttributeError):
    """A part of onnxruntime that the engine lacks. `hasattr` says no to it."""


def refuse(owner: str, name: str) -> NoReturn:
    raise MissingError(f"tensorproof does not support {owner}.{name}")


def accept_hint(key: str) -> None:
    if key not in HINTS:
        raise UnsupportedError(f"tensorproof does not support the option {key!r}")


@dataclass
class Options:
    """Refuses to be given any setting that it does not list, unless that is switched off."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def __setattr__(self, name: str, value: Any) -> None:
        if value and name not in {known.name for known in fields(self)}:
            refuse(type(self).__name__, name)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> NoReturn:
        refuse(type(self).__name__, name)


@dataclass
class SessionOptions(Options):
    """Only the first two settings have any effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        accept_hint(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions(Options):
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        accept_hint(key)


def check_providers(providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None) -> None:
    """As onnxruntime does, this passes over the providers that it lacks if the CPU's is listed too."""
    listed = list(providers or [CPU])
    pairs = zip(listed, options or [{}] * len(listed), strict=True)
    chosen = dict((provider, given) if isinstance(provider, str) else provider for provider, given in pairs)
    message = f"tensorproof runs on the CPU, not on {', '.join(name for name in chosen if name != CPU)}"
    if CPU not in chosen:
        raise UnsupportedError(message)
    if len(chosen) > 1:
        warnings.warn(message, stacklevel=3)
    for key in chosen[CPU]:
        accept_hint(key)


class InferenceSession(Session):
    """A `Session` that is made as onnxruntime's is."""

    _options: SessionOptions

    def __new__(
        cls,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **others: Any,
    ) -> "Self":
        for name in others:
            accept_hint(name)
        check_providers(providers, provider_options)
        options = sess_options or SessionOptions()
        is_plain = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        disable = OPTIMISATIONS if is_plain else []
        session = super().__new__(cls, path_or_bytes, options.intra_op_num_threads, disable=disable)
        session._options = options
        return session

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def __getattr__(self, name: str) -> NoReturn:
        refuse("InferenceSession", name)


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """The engine logs nothing."""


def disable_telemetry_events() -> None:
    """The engine reports nothing."""
