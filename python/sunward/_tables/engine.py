"""The engine that Polars' `collect` takes."""

import functools
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from sunward import _arguments, _core
from sunward._errors import InputError
from sunward._tables.dtypes import is_coded, is_opaque
from sunward._tables.errors import FallbackWarning, UnsupportedError
from sunward._tables.plans import Translation
from sunward._tables.queries import Query
from sunward._tables.relations import Relation
from sunward._tables.report import Report

#: Polars works slowly on many small chunks.
_LEAST_CHUNK_ROWS = 8192


@functools.cache
def _threads(count: int) -> _core.TableThreads:
    return _core.TableThreads(count)


@functools.cache
def _gpu() -> _core.TableGpu:
    return _core.TableGpu()


def _bytes(size: object) -> int:
    is_number = isinstance(size, int | float) and not isinstance(size, bool)
    text = f"{size}B" if is_number or str(size).isdecimal() else str(size)
    # As in Docker and Java, 2G is 2 GiB. Nobody means bits or millibytes by 2gb or 2mb.
    if found := re.fullmatch(r"(?i)(.*?)([kmgt])(b|i?|ib)\s*", text):
        text = found[1] + found[2].upper() + ("B" if found[3].lower() == "b" else "iB")
    number = _core.parse_quantity(text, "B")
    if number is None or not 1 <= number < 2**62:
        raise InputError(
            f"memory_limit must be a positive number of bytes, or of kB, MB, GB, KiB, MiB or GiB "
            f"as in '2GiB', and not {size!r}"
        )
    return int(number)


class Engine(pl.Engine):
    """Runs a LazyFrame with Sunward's operators: `query.collect(engine=Engine())`.

    What they lack runs in Polars, with one FallbackWarning that lists all of it, or raises
    UnsupportedError under `raise_on_fail`. With `target="cuda"` they run on an NVIDIA GPU, and the
    same goes for what has to run on the CPU. Past `memory_limit`, which is in bytes or text such as
    "2GiB", a query spills to `spill_folder` or raises MemoryLimitError. `join`, `payloads`,
    `group_by`, `sort` and `expressions` fix those variants. `report` describes the last query.
    """

    def __init__(
        self,
        raise_on_fail: bool = False,
        *,
        target: str = "cpu",
        threads: int | None = None,
        memory_limit: int | str | None = None,
        spill_folder: str | os.PathLike[str] | None = None,
        join: str | None = None,
        payloads: str | None = None,
        group_by: str | None = None,
        sort: str | None = None,
        expressions: str | None = None,
    ) -> None:
        self.raise_on_fail = raise_on_fail
        self.target = str(target).lower()
        if self.target not in ("cpu", "cuda"):
            raise InputError(f"tables have no target {target!r}; choose from cpu, cuda")
        if self.target == "cuda":
            _gpu()  # It says now if there is none.
        self.threads = _core.thread_count(_arguments.thread_count(threads))
        self.report: Report | None = None
        limit = 0 if memory_limit is None else _bytes(memory_limit)
        folder = (
            ""
            if spill_folder is None
            else os.fsdecode(_arguments.path("spill_folder", spill_folder))
        )
        if folder and not os.path.isdir(folder):  # noqa: PTH112
            raise InputError(f"spill_folder {folder!r} is not a folder")
        self._options = (
            limit,
            folder,
            _arguments.optional_text("join", join),
            _arguments.optional_text("group_by", group_by),
        )
        self._cpu_variants = (
            _arguments.optional_text("payloads", payloads),
            _arguments.optional_text("sort", sort),
            _arguments.optional_text("expressions", expressions),
        )

    @property
    def name(self) -> str:
        return "sunward"

    @property
    def plan_engine(self) -> str:
        return "in-memory"

    def collect(
        self,
        lf: pl.LazyFrame,
        *,
        optimizations: pl.QueryOptFlags,
        background: bool = False,
        post_opt_callback: Any = None,
    ) -> Any:
        if background or post_opt_callback:
            lacks = ["collecting in the background, or with a callback"]
            self._check_fallback(lacks)
            _warn(lacks, [])
            return pl.InMemoryEngine().collect(
                lf,
                optimizations=optimizations,
                background=background,
                post_opt_callback=post_opt_callback,
            )
        start, report = time.perf_counter(), Report(self.threads)
        if self.target == "cuda":
            report.gpu, report.gpu_bytes_per_second = _gpu().name(), _gpu().bytes_per_second()
        try:
            frame = self._run(Query(lf, optimizations), report)
        finally:
            if not self.raise_on_fail:  # Only running shows all that the GPU leaves to the CPU.
                _warn(report.lacks, report.on_cpu)
        report.seconds, report.rows = time.perf_counter() - start, frame.height
        self.report = report
        return frame

    def _run(self, query: Query, report: Report) -> pl.DataFrame:
        traverser = query.visit()
        root = traverser.get_node()
        translation = Translation(query, traverser, reads_files=False)
        relation = translation(root)
        if not translation.lacks:
            if translation.has_files:  # They are read only now that the whole plan is ours.
                relation = _with_files(query, traverser, root)
            return self._compute(query, relation, report)
        report.lacks = list(dict.fromkeys(translation.lacks))
        self._check_fallback(report.lacks)
        return self._share_with_polars(query, report)

    def _check_fallback(self, lacks: list[str]) -> None:
        if self.raise_on_fail:
            raise UnsupportedError(f"Sunward's table operators lack: {'; '.join(lacks)}")

    def _compute(self, query: Query, relation: Relation, report: Report) -> pl.DataFrame:
        wanted = relation.select(
            relation.columns(name for name in relation.schema if name not in relation.untouched)
        )
        # Arrow's names end at a zero byte, which Polars' may hold, so the columns cross by number.
        names = {str(number): name for number, name in enumerate(wanted.schema)}
        gpu = _gpu() if self.target == "cuda" else None
        result = wanted.packed().execute(
            list(names),
            _threads(self.threads),
            *self._options,
            gpu,
            not self.raise_on_fail,
            *self._cpu_variants,
        )
        report.add(result)
        if not relation.schema:
            return pl.DataFrame(height=result.rows())
        columns = dict(relation.untouched)
        for series in pl.DataFrame(result) if wanted.schema else []:
            dtype = relation.schema[names[series.name]]
            is_scattered = series.n_chunks() > max(len(series) // _LEAST_CHUNK_ROWS, 1)
            whole = series.rechunk() if is_scattered else series
            if is_opaque(dtype):
                whole = query.passengers.fetch(whole, dtype)
            columns[names[series.name]] = whole.cat.to(dtype) if is_coded(dtype) else whole
        return pl.DataFrame({name: columns[name] for name in relation.schema})

    def _share_with_polars(self, query: Query, report: Report) -> pl.DataFrame:
        failures: list[BaseException] = []

        def replace_parts(traverser: Any, *_: Any) -> None:
            try:
                root = traverser.get_node()
                translation = Translation(query, traverser, reads_files=False)
                translation(root)
                for index in (
                    _parts(traverser, root, translation.whole)[0] if translation.whole else []
                ):
                    frame = self._compute(query, _with_files(query, traverser, index), report)
                    traverser.set_node(index)
                    traverser.set_udf(lambda *_, frame=frame: frame)
            except BaseException as error:  # Polars would turn it into one of its own.
                failures.append(error)
                raise

        try:
            return pl.DataFrame._from_pydf(query.frame.collect("auto", replace_parts))
        except pl.exceptions.ComputeError:
            if failures:
                raise failures[0] from None
            raise

    def execute(self, lf: pl.LazyFrame, *, optimizations: pl.QueryOptFlags) -> Any:
        return pl.InMemoryEngine().execute(
            self.collect(lf, optimizations=optimizations).lazy(), optimizations=optimizations
        )

    def collect_all(
        self, lfs: Iterable[pl.LazyFrame], *, optimizations: pl.QueryOptFlags
    ) -> list[pl.DataFrame]:
        return [self.collect(lf, optimizations=optimizations) for lf in lfs]

    def _then_in_polars(
        self, method: str, lf: pl.LazyFrame, *arguments: Any, **options: Any
    ) -> Any:
        result = self.collect(lf, optimizations=options["optimizations"])
        return getattr(pl.StreamingEngine(), method)(result.lazy(), *arguments, **options)

    collect_batches: Any = functools.partialmethod(_then_in_polars, "collect_batches")
    sink_batches: Any = functools.partialmethod(_then_in_polars, "sink_batches")
    sink_csv: Any = functools.partialmethod(_then_in_polars, "sink_csv")
    sink_ipc: Any = functools.partialmethod(_then_in_polars, "sink_ipc")
    sink_ndjson: Any = functools.partialmethod(_then_in_polars, "sink_ndjson")
    sink_parquet: Any = functools.partialmethod(_then_in_polars, "sink_parquet")


def _warn(in_polars: list[str], on_cpu: list[str]) -> None:
    reasons = [
        f"{who} runs part of this query, since {whose}: {'; '.join(lacks)}"
        for who, whose, lacks in (
            ("Polars", "Sunward lacks", in_polars),
            ("The CPU", "Sunward's CUDA operators lack", on_cpu),
        )
        if lacks
    ]
    if reasons:
        warnings.warn(". ".join(reasons), FallbackWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Counts the frames from a warning up to the user's own code."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"].startswith(("polars.", "sunward.")):
        level, frame = level + 1, frame.f_back
    return level


def _with_files(query: Query, traverser: Any, index: int) -> Relation:
    translation = Translation(query, traverser, reads_files=True)
    relation = translation(index)
    if translation.lacks:
        raise UnsupportedError(
            f"once its files were read, this query needed {translation.lacks[0]}"
        )
    return relation


def _parts(traverser: Any, index: int, whole: set[int]) -> tuple[list[int], bool]:
    """The largest subplans that we can run and that join, group or sort, and whether this one has a
    cache. Its readers must all see one order of rows, so no part may hold only some of them."""
    traverser.set_node(index)
    below = traverser.get_inputs()
    try:
        node = traverser.view_current_node()
    except NotImplementedError:
        node = None
    kind = type(node).__name__
    if kind == "Cache":
        return [], True
    found = [_parts(traverser, one, whole) for one in below]
    parts = [part for own, _ in found for part in own]
    has_cache = any(flag for _, flag in found)
    if (
        index in whole
        and not has_cache
        and (parts or kind in ("Join", "GroupBy", "Sort", "Distinct"))
    ):
        return [index], False
    return parts, has_cache
