"""What tensorproof raises, besides `OSError` for files and `MemoryError`."""

from pathlib import Path
from typing import Any


class Error(Exception):
    """A model or an input was refused."""


class InvalidError(Error, ValueError):
    """It breaks its specification, or passes a stated limit."""


class UnsupportedError(Error, NotImplementedError):
    """It may be valid, but needs something that the engine lacks."""


class WrongResult(AssertionError):
    """A kernel gave a result that its reference does not allow."""

    def __init__(
        self, text: str, *, probe: str = "", liberty: str | None = None, inputs: Any = (), path: Path | None = None
    ) -> None:
        super().__init__(text)
        self.probe = probe
        """The kind of input that shows it."""
        self.liberty = liberty
        """A profile that would allow the result, if there is one."""
        self.inputs = inputs
        """The arguments that show it."""
        self.path = path
        """The file that holds them."""
