"""What tensorproof raises, besides `OSError` for files and `MemoryError`."""


class Error(Exception):
    """A model or an input was refused."""


class InvalidError(Error, ValueError):
    """It breaks its specification, or passes a stated limit."""


class UnsupportedError(Error, NotImplementedError):
    """It may be valid, but needs something that the engine lacks."""
