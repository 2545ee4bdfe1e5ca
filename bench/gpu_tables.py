"""Races the CUDA table operators against PyTorch's nearest equivalents, on data made on the GPU.

Except in the last race, inputs and results stay there. Each answer is checked against PyTorch's,
and then both are timed from the host, with a wait for the GPU, in interleaved rounds. A line of
JSON is printed for each race. `copy_share` is the time that a copy of the input and the result
would take, over ours. The exit status is 1 if a race failed or had no time. It needs no Polars.
"""

import argparse
import ctypes
import dataclasses
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import torch

from sunward import _core

Columns = Sequence[torch.Tensor]
Plan = _core.TablePlan
Expression = _core.TableExpression

FORMATS = {torch.int8: "c", torch.int32: "i", torch.int64: "l", torch.float64: "g"}
INNER, SEMI = 0, 3
GROUPINGS = "direct", "partitioned"
ALL_ROWS = 2**63 - 1
#: Multiplying by it spreads keys over all of 64 bits, and keeps them distinct.
SPREAD = 0x2545F4914F6CDD1D


class Table:
    def __init__(self, *columns: torch.Tensor) -> None:
        self.columns = columns
        self.plan = Plan.empty([FORMATS[column.dtype] for column in columns])

    def __getitem__(self, index: int) -> Expression:
        return Expression.column(index, FORMATS[self.columns[index].dtype])

    def as_input(self) -> tuple[Plan, int, list[tuple[int, int]]]:
        return self.plan, len(self.columns[0]), [(one.data_ptr(), 0) for one in self.columns]


@dataclasses.dataclass
class Race:
    tables: list[Table]
    plan: Plan
    #: Ways to get the same columns from PyTorch. The quickest is the peer.
    peers: dict[str, Callable[[], Columns]]
    #: If not, rows are compared in the order of their columns.
    is_ordered: bool = True
    #: Of the group-by, to check and time beside the one that is chosen.
    variants: Sequence[str] = ()


def less(value: Expression, bound: int, form: str = "l") -> Expression:
    return Expression.call("less", "b", [value, Expression.literal(bound, form)], ())


class Races:
    """Sums are of whole numbers, so that every order of adding gives the same."""

    def __init__(self, rows: int, device: str) -> None:
        self.rows, self.device = rows, device

    def integers(self, end: int, rows: int = 0, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.randint(end, (rows or self.rows,), dtype=dtype, device=self.device)

    def reals(self) -> torch.Tensor:
        return self.integers(1 << 20).double()

    def filter(self, percent: int) -> Race:
        table = Table(self.integers(100), self.reals())

        def indexed() -> Columns:
            rows = (table.columns[0] < percent).nonzero().squeeze(1)
            return [column.index_select(0, rows) for column in table.columns]

        def masked() -> Columns:
            mask = table.columns[0] < percent
            return [column[mask] for column in table.columns]

        plan = table.plan.filter(less(table[0], percent), "")
        return Race([table], plan, {"nonzero": indexed, "boolean indexing": masked})

    def expression(self) -> Race:
        table = Table(self.reals(), self.reals(), self.reals())
        a, b, c = table.columns
        product = Expression.call("multiply", "g", [table[1], table[2]], ())
        plan = table.plan.project([Expression.call("add", "g", [table[0], product], ())], "")
        return Race([table], plan, {"addcmul": lambda: [torch.addcmul(a, b, c)]})

    def filtered_sum(self) -> Race:
        table = Table(self.integers(100), self.reals())
        keys, values = table.columns
        plan = table.plan.filter(less(table[0], 20), "").group_by(
            [], [("sum", table[1], 0)], False, ""
        )
        return Race(
            [table], plan, {"where": lambda: [torch.where(keys < 20, values, 0).sum()[None]]}
        )

    def group_by(self, groups: int, spread: int = 1, is_skewed: bool = False) -> Race:
        keys = self.integers(groups)
        if is_skewed:  # Zipf's law.
            keys = (groups ** torch.rand(self.rows, device=self.device)).long()
        table = Table(keys * spread, self.reals())
        keys, values = table.columns

        def counted() -> Columns:
            counts = torch.bincount(keys)
            present = counts.nonzero().squeeze(1)
            return present, counts[present], torch.bincount(keys, values)[present]

        def added() -> Columns:
            counts = torch.bincount(keys)
            present = counts.nonzero().squeeze(1)
            sums = values.new_zeros(len(counts)).index_add_(0, keys, values)
            return present, counts[present], sums[present]

        def by_sorting() -> Columns:
            distinct, group, counts = torch.unique(keys, return_inverse=True, return_counts=True)
            return distinct, counts, torch.bincount(group, values)

        plan = table.plan.group_by([table[0]], [("len", None, 0), ("sum", table[1], 0)], False, "")
        dense = {"bincount": counted, "index_add": added}
        return Race(
            [table],
            plan,
            dense if spread == 1 else {"unique": by_sorting},
            False,
            GROUPINGS if groups > 1000 else (),
        )

    def distinct(self) -> Race:
        table = Table(self.integers(self.rows // 100) * SPREAD)
        plan = table.plan.group_by([table[0]], [], False, "")
        return Race(
            [table], plan, {"unique": lambda: [torch.unique(table.columns[0])]}, False, GROUPINGS
        )

    def sort(self, end: int, dtype: torch.dtype = torch.int64) -> Race:
        """With a column that follows the key."""
        table = Table(self.integers(end, dtype=dtype), self.reals())

        def peer() -> Columns:
            keys, order = torch.sort(table.columns[0], stable=True)
            return keys, table.columns[1].index_select(0, order)

        return Race([table], table.plan.sort([(0, False, False)], ALL_ROWS, ""), {"sort": peer})

    def sort_by_two(self) -> Race:
        table = Table(self.integers(1000), self.integers(1 << 20), self.reals())
        first, second, values = table.columns

        def packed() -> Columns:  # It is told the ranges, which we measure.
            keys, order = torch.sort((first << 20 | second).int(), stable=True)
            return (keys >> 20).long(), (keys & (1 << 20) - 1).long(), values.index_select(0, order)

        plan = table.plan.sort([(0, False, False), (1, False, False)], ALL_ROWS, "")
        return Race([table], plan, {"packed sort": packed})

    def top(self) -> Race:
        table = Table(torch.rand(self.rows, dtype=torch.float64, device=self.device))
        plan = table.plan.sort([(0, True, False)], 100, "")
        return Race([table], plan, {"topk": lambda: [torch.topk(table.columns[0], 100).values]})

    def join(self, how: int, spread: int = 1) -> Race:
        """The smaller side has a tenth of the rows, and half of the other's keys, once each."""
        size = self.rows // 10
        own = torch.randperm(2 * size, device=self.device)[:size] * spread
        left, right = Table(self.integers(2 * size) * spread), Table(own, self.integers(99, size))
        keys = left.columns[0]

        def joined(found: torch.Tensor, rows: torch.Tensor) -> Columns:
            kept = found.nonzero().squeeze(1)
            return [keys[kept]] if how == SEMI else [keys[kept], right.columns[1][rows[kept]]]

        def looked_up() -> Columns:  # It is told that the keys are dense and unique.
            index = torch.full((2 * size,), -1, dtype=torch.int32, device=self.device)
            index[own] = torch.arange(size, dtype=torch.int32, device=self.device)
            rows = index[keys]
            return joined(rows >= 0, rows)

        def searched() -> Columns:
            ordered, order = torch.sort(own)
            places = torch.searchsorted(ordered, keys).clamp_(max=size - 1)
            return joined(ordered[places] == keys, places if how == SEMI else order[places])

        plan = left.plan.join(right.plan, how, [0], [0], None, False, True, "")
        if how != SEMI:
            plan = plan.project([left[0], Expression.column(2, "l")], "")
        return Race(
            [left, right],
            plan,
            {"lookup": looked_up} if spread == 1 else {"searchsorted": searched},
        )

    def join_with_repeats(self) -> Race:
        """Each key has about four matches, and one has a twentieth of the smaller side."""
        size = self.rows // 10
        own = self.integers(size // 4, size)
        own[: size // 20] = 0
        left, right = Table(self.integers(size // 4, 2 * size)), Table(own, self.integers(99, size))
        keys = left.columns[0]

        def searched() -> Columns:
            ordered, order = torch.sort(own, stable=True)
            first = torch.searchsorted(ordered, keys)
            counts = torch.searchsorted(ordered, keys, right=True) - first
            rows = torch.repeat_interleave(counts)
            places = (
                torch.arange(len(rows), device=self.device)
                + (first + counts - counts.cumsum(0))[rows]
            )
            return keys[rows], right.columns[1][order[places]]

        plan = left.plan.join(right.plan, INNER, [0], [0], None, False, True, "")
        plan = plan.project([left[0], Expression.column(2, "l")], "")
        return Race([left, right], plan, {"searchsorted": searched})

    def many_rows(self) -> Race:
        """At the default size it has over 2^32 rows."""
        rows = 44 * self.rows
        table = Table(torch.zeros(rows, dtype=torch.int8, device=self.device))
        column = table.columns[0]
        column[rows % 1000 + 999 :: 1000] = -1
        plan = table.plan.with_row_index().filter(less(table[0], 0, "c"), "")
        plan = plan.project([Expression.column(1, "l")], "")

        def peer() -> Columns:
            step = 1 << 30
            return [
                torch.cat(
                    [
                        (column[at : at + step] < 0).nonzero().squeeze(1) + at
                        for at in range(0, rows, step)
                    ]
                )
            ]

        return Race([table], plan, {"nonzero": peer})

    def all(self) -> dict[str, Callable[[], Race]]:
        rows = self.rows
        return {
            "filter, half": partial(self.filter, 50),
            "sort, 64 bits": partial(self.sort, 2**63 - 1),
            "group by, 16 groups": partial(self.group_by, 16),
            "join, dense": partial(self.join, INNER),
            "join, sparse": partial(self.join, INNER, SPREAD),
            "group by, sparse": partial(self.group_by, rows // 100, SPREAD),
            "top 100": self.top,
            "filter, one in 100": partial(self.filter, 1),
            "expression": self.expression,
            "filtered sum": self.filtered_sum,
            "group by, 1000 groups": partial(self.group_by, 1000),
            "group by, many groups": partial(self.group_by, rows // 100),
            "group by, more groups": partial(self.group_by, rows // 20),
            "group by, skewed and sparse": partial(self.group_by, rows // 100, SPREAD, True),
            "group by, skewed": partial(self.group_by, rows // 100, is_skewed=True),
            "distinct": self.distinct,
            "sort, 31 bits": partial(self.sort, 2**31 - 1, torch.int32),
            "sort, two keys": self.sort_by_two,
            "semi join, sparse": partial(self.join, SEMI, SPREAD),
            "join, repeats": self.join_with_repeats,
            "filter, 44 times the rows": self.many_rows,
        }


def view(address: int, rows: int, like: torch.Tensor) -> torch.Tensor:
    size = rows * like.element_size()
    if not like.is_cuda:
        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=like.dtype)
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=like.device)
    return raw.view(like.dtype)


def check(result: _core.TableOnGpu, expected: Columns, is_ordered: bool) -> None:
    if result.rows() != len(expected[0]):
        raise AssertionError(f"{result.rows()} rows, and PyTorch has {len(expected[0])}")
    pairs = zip(result.columns(), expected, strict=True)
    ours = [view(address, result.rows(), like) for (address, _), like in pairs]
    if not is_ordered:
        order = ours[0].argsort()
        ours = [column[order] for column in ours]
    for number, (mine, theirs) in enumerate(zip(ours, expected, strict=True)):
        if len(wrong := (mine != theirs).nonzero()):
            row = int(wrong[0])
            raise AssertionError(
                f"column {number} differs in {len(wrong)} of {len(mine)} rows; "
                f"row {row} is {mine[row].item()}, and PyTorch has {theirs[row].item()}"
            )


class Racer:
    def __init__(self, device: str, rounds: int) -> None:
        self.gpu, self.device, self.rounds = _core.TableGpu(), device, rounds

    def seconds(self, work: Callable[[], object]) -> float:
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        wait()
        start = time.perf_counter()
        work()
        wait()
        return time.perf_counter() - start

    def copy_bytes_per_second(self, rows: int) -> float:
        source = torch.zeros(rows, dtype=torch.int64, device=self.device)
        copy = partial(torch.empty_like(source).copy_, source)
        return 16 * rows / min(self.seconds(copy) for _ in range(5))

    def compare(
        self, ours: Callable[[], object], peers: Mapping[str, Callable[[], object]]
    ) -> dict[str, Any]:
        runs = {"ours": ours, **peers}
        rounds = [
            {name: self.seconds(run) for name, run in runs.items()} for _ in range(self.rounds)
        ]
        times = {name: statistics.median(one[name] for one in rounds) for name in runs}
        best = min(peers, key=times.__getitem__)
        return {
            "status": "passed",
            "ms": round(1e3 * times["ours"], 3),
            "peer": best,
            "peer_ms": round(1e3 * times[best], 3),
            "speedup": round(statistics.median(one[best] / one["ours"] for one in rounds), 2),
        }

    def run(self, make: Callable[[], Race], bytes_per_second: float) -> dict[str, Any]:
        race = make()
        inputs = [table.as_input() for table in race.tables]
        ours = partial(self.gpu.compute, race.plan, inputs, "", "")
        result = ours()
        compiling = sum(one[8] for one in result.operators() if one[0] == "compile")
        for peer in race.peers.values():
            check(result, expected := peer(), race.is_ordered)
        forced = {
            name: partial(self.gpu.compute, race.plan, inputs, "", name) for name in race.variants
        }
        for run in forced.values():
            check(run(), expected, race.is_ordered)
        columns = [*expected, *(column for table in race.tables for column in table.columns)]
        least = sum(column.nbytes for column in columns) / bytes_per_second
        del result, expected, columns
        times = self.compare(ours, race.peers)
        return times | {
            "rows": inputs[0][1],
            "copy_share": round(1e3 * least / times["ms"], 2),
            "forced_ms": {
                name: round(1e3 * min(self.seconds(run) for _ in range(3)), 3)
                for name, run in forced.items()
            },
            "compile_s": round(compiling, 2),
            "operators_ms": {
                f"{one[0]} {one[2]}".strip(): round(1e3 * one[8], 3)
                for one in ours().operators()
                if one[0] != "select"
            },
        }

    def from_the_host(self, rows: int) -> dict[str, Any]:
        """A whole query as the engine runs it, with its copies, against Sunward on all cores."""
        keys, values = (torch.randint(end, (rows,), device=self.device).cpu() for end in (1000, 99))
        plan = Plan.scan([pa.chunked_array([one.numpy()]) for one in (keys, values)], rows, "")
        plan = plan.group_by(
            [Expression.column(0, "l")], [("sum", Expression.column(1, "l"), 0)], False, ""
        ).sort([(0, False, False)], ALL_ROWS, "")
        threads = _core.thread_count(None)
        on_cpu = partial(plan.execute, ["key", "sum"], _core.TableThreads(threads), 0, "", "", "")
        on_gpu = partial(on_cpu, self.gpu, False)
        if not pa.table(on_gpu()).equals(pa.table(on_cpu())):
            raise AssertionError("the GPU's sums are not the CPU's")
        return {"rows": rows} | self.compare(on_gpu, {f"Sunward on {threads} threads": on_cpu})


def results(options: argparse.Namespace, deadline: float) -> Iterator[dict[str, Any]]:
    torch.manual_seed(0)
    torch.zeros(1, device=options.device)  # Sunward then works in PyTorch's context.
    racer = Racer(options.device, options.rounds)
    bandwidth = racer.copy_bytes_per_second(options.rows)
    timing = "measured" if options.device == "cuda" else "emulated"
    yield {
        "race": "copy",
        "status": "passed",
        "gpu": racer.gpu.name(),
        "timing": timing,
        "gb_per_second": round(bandwidth / 1e9),
    }
    races = Races(options.rows, options.device).all()
    runs = {name: partial(racer.run, make, bandwidth) for name, make in races.items()}
    runs["group by, from the host"] = partial(racer.from_the_host, options.rows // 4)
    for name, run in runs.items():
        if not re.search(options.only, name):
            continue
        if time.monotonic() > deadline:
            yield {"race": name, "status": "out of time"}
            continue
        try:
            yield {"race": name} | run()
        except Exception as error:
            yield {"race": name, "status": "failed", "message": f"{error!r}"[:1500]}
        racer.gpu.keep_at_most(0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**8)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=21, help="after which no race starts")
    parser.add_argument("--only", default="", help="a regular expression for the races' names")
    parser.add_argument("--device", default="cuda", help="cpu rehearses on the driver's imitation")
    options = parser.parse_args()
    statuses = set()
    for result in results(options, time.monotonic() + options.seconds):
        print(json.dumps(result), flush=True)
        statuses.add(result["status"])
    return statuses != {"passed"}


if __name__ == "__main__":
    sys.exit(main())
