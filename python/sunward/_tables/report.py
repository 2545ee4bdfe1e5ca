"""What a query's operators did."""

import dataclasses
from typing import NamedTuple

from sunward import _core


class Operator(NamedTuple):
    name: str
    label: str
    variant: str
    #: What the variant was chosen from.
    statistics: str
    rows_in: int
    rows_out: int
    #: Read from tables and written to them.
    bytes: int
    #: Of what it looks up at random.
    table_bytes: int
    #: Summed over the threads.
    seconds: float
    is_on_gpu: bool


@dataclasses.dataclass
class Report:
    """Its text, JSON and HTML add each operator's bound and cause, for which the machine is probed
    once."""

    threads: int
    seconds: float = 0
    rows: int = 0
    peak_bytes: int = 0
    spilled_bytes: int = 0
    operators: list[Operator] = dataclasses.field(default_factory=list)
    #: What ran in Polars.
    lacks: list[str] = dataclasses.field(default_factory=list)
    #: Its name, if the query was for one.
    gpu: str = ""
    gpu_bytes_per_second: float = 0
    #: What had no CUDA form.
    on_cpu: list[str] = dataclasses.field(default_factory=list)

    def add(self, result: _core.TableResult) -> None:
        peak, spilled = result.memory()
        self.peak_bytes = max(self.peak_bytes, peak)
        self.spilled_bytes += spilled
        self.operators += map(Operator._make, result.operators())
        self.on_cpu = list(dict.fromkeys([*self.on_cpu, *result.on_cpu()]))

    def _in(self, form: str) -> str:
        figures = self.seconds, self.rows, self.peak_bytes, self.spilled_bytes
        gpu = self.gpu, self.gpu_bytes_per_second, self.on_cpu
        return _core.query_report(form, self.threads, *figures, self.operators, self.lacks, *gpu)

    def __str__(self) -> str:
        return self._in("text")

    def json(self) -> str:
        return self._in("json")

    def html(self) -> str:
        return self._in("html")
