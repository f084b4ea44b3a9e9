"""What the race hands to each runtime's process, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]


@dataclass(frozen=True)
class Problem:
    """An ONNX model, as bytes or a path, and its inputs."""

    model: bytes | str
    feeds: Feeds
    # The target's name in NumPy if the model is a lone Cast, the one thing that PyTorch is raced on.
    cast_to: str | None = None
    # Whether onnxruntime is to run the graph as it is written.
    unoptimised: bool = False
    # Inputs of other shapes, each of which is run once after `feeds` has warmed the runtime.
    series: list[Feeds] = field(default_factory=list)
    # Tokens that a decoder is then given one by one, with the cache that it returned. Its prompt is not timed.
    continuation: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class FirstRun:
    """The results of a first run, and what it cost to get from the model to them."""

    outputs: list[Array]
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Series:
    """What a problem's series cost, and the most memory that its process has had."""

    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Failure:
    """Why a runtime gave no answer."""

    reason: str
