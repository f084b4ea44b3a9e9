import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, final

from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self, disjoint_base

VERSION: str

_Function: TypeAlias = Callable[[list[NDArray[Any]]], list[NDArray[Any]] | None]

def main(args: Sequence[str]) -> int: ...
def write_tensors(path: str | os.PathLike[str], names: Sequence[str], values: Sequence[NDArray[Any]]) -> None: ...

@final
class Reference:
    @property
    def names(self) -> list[str]: ...
    @staticmethod
    def lowers(op: str) -> bool: ...
    @staticmethod
    def from_trace(trace: str, constants: Sequence[NDArray[Any]]) -> Reference: ...
    @staticmethod
    def from_model(model: str | os.PathLike[str] | bytes, example: Sequence[NDArray[Any]]) -> Reference: ...
    def check(
        self,
        run: Callable[[list[NDArray[Any]]], list[NDArray[Any]] | str],
        function: tuple[_Function, _Function] | None,
        example: Sequence[NDArray[Any]],
        profile: str,
        time: float | None,
        spent: float,
        seed: int,
        keep: Sequence[int],
        names: Sequence[str],
    ) -> dict[str, Any]: ...
    def assert_allowed(
        self,
        results: Sequence[NDArray[Any]],
        function: tuple[_Function, _Function] | None,
        inputs: Sequence[NDArray[Any]],
        profile: str,
    ) -> dict[str, Any]: ...

@final
class ValueInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def type(self) -> str | None: ...
    @property
    def shape(self) -> list[int | str | None] | None: ...

@final
class ModelMetadata:
    @property
    def producer_name(self) -> str: ...
    @property
    def domain(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def description(self) -> str: ...
    @property
    def graph_name(self) -> str: ...
    @property
    def graph_description(self) -> str: ...
    @property
    def custom_metadata_map(self) -> dict[str, str]: ...

@disjoint_base
class Session:
    def __new__(
        cls,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray,
        threads: int | None = None,
        *,
        isa: str | None = None,
        enable: Sequence[str] = (),
        disable: Sequence[str] = (),
    ) -> Self: ...
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: object = None
    ) -> list[NDArray[Any]]: ...
    def get_inputs(self) -> list[ValueInfo]: ...
    def get_overridable_initializers(self) -> list[ValueInfo]: ...
    def get_outputs(self) -> list[ValueInfo]: ...
    def get_modelmeta(self) -> ModelMetadata: ...
    def _can_plan(self) -> bool: ...
