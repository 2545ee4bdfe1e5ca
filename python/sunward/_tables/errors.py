"""The exceptions and the warning of the table operators."""

import polars as pl

from sunward._errors import InputError


class UnsupportedError(InputError, NotImplementedError):
    """A part of a query has no operator here."""

    __module__ = "sunward.tables"


class BadValueError(InputError, pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
    """A value overflows, or fails a strict cast. It is also both of Polars' errors for those."""

    __module__ = "sunward.tables"


class MemoryLimitError(InputError, MemoryError):
    """A query needs more memory than it may have."""

    __module__ = "sunward.tables"


class InputWarning(UserWarning):
    """A file was read, but perhaps not as its author meant it."""


class FallbackWarning(pl.exceptions.PerformanceWarning):
    """Polars has run a part of a query, or the CPU a part of one for the GPU."""

    __module__ = "sunward.tables"
