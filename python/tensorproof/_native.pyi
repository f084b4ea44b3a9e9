import os
from collections.abc import Mapping, Sequence
from typing import Any, final

from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self, disjoint_base

VERSION: str

def main(args: Sequence[str]) -> int: ...

@final
class ValueInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def shape(self) -> list[int | str | None] | None: ...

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
    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]: ...
    def get_inputs(self) -> list[ValueInfo]: ...
    def get_overridable_initializers(self) -> list[ValueInfo]: ...
    def get_outputs(self) -> list[ValueInfo]: ...
