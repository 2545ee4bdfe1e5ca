"""Columns of types that the operators lack, such as lists, in queries that only pass them on."""

import polars as pl


class Passengers:
    """Each value travels as a number, by which Polars fetches it for the result. The values of one
    type are numbered together, since a union may mix their columns."""

    def __init__(self) -> None:
        self._by_type: dict[pl.DataType, list[pl.Series]] = {}

    def numbers_of(self, series: pl.Series) -> pl.Series:
        earlier = self._by_type.setdefault(series.dtype, [])
        first = sum(map(len, earlier))
        earlier.append(series)
        return pl.int_range(first, first + len(series), dtype=pl.Int64, eager=True)

    def fetch(self, numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
        return pl.concat(self._by_type[dtype], rechunk=False).gather(numbers)
