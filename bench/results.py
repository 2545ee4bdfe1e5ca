"""What a race found, and its tables in Markdown."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

from contenders import TITLES

REFERENCE = "onnxruntime"
BEGIN = "<!-- bench:begin -->"
END = "<!-- bench:end -->"


@dataclass(frozen=True)
class Build:
    """Sunward's side before the race. The two durations start from an empty SUNWARD_HOME."""

    bound_command_seconds: float
    compile_seconds: float
    bound_seconds: float
    trials: int
    cache_aware_seconds: float  # Of the model as written, which is what the peers run.
    is_direct: bool  # Winograd convolution has a bound of its own.


@dataclass
class Result:
    title: str
    build: Build | None = None
    times: dict[str, list[float]] = field(default_factory=dict)  # By contender, then round.
    errors: dict[str, float] = field(default_factory=dict)  # Against the reference.
    peak_bytes: dict[str, float] = field(default_factory=dict)

    def ratios(self, slower: str, faster: str) -> list[float]:
        return [a / b for a, b in zip(self.times[slower], self.times[faster], strict=True)]

    def over_fastest_peer(self, subject: str) -> float:
        peers = set(self.times) - {subject}
        return min(statistics.median(self.ratios(peer, subject)) for peer in peers)

    def share_of_bound(self, contender: str) -> float:
        """In its fastest round, since that is the hardest on a bound."""
        assert self.build
        has_own = contender == "sunward" and not self.build.is_direct
        bound = self.build.bound_seconds if has_own else self.build.cache_aware_seconds
        return bound / min(self.times[contender])


def _table(caption: str, columns: list[str], rows: list[list[str]]) -> str:
    header = [["Model", *columns], ["---", *["---:"] * len(columns)]]
    return "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in header + rows)])


def _time_table(results: list[Result], names: list[str]) -> str:
    def cell(times: list[float] | None) -> str:
        return f"{statistics.median(times) * 1e3:.2f}" if times else ""

    rows = [[r.title, *(cell(r.times.get(name)) for name in names)] for r in results]
    return _table("Measured milliseconds per call:", [TITLES[name] for name in names], rows)


def _speedup_table(results: list[Result], names: list[str]) -> str:
    subject = "sunward" if "sunward" in names else REFERENCE
    peers = [name for name in names if name != subject]

    def cell(result: Result, peer: str) -> str:
        if peer not in result.times:
            return ""
        ratios = result.ratios(peer, subject)
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        return f"{middle:.2f}x ({low:.2f} to {high:.2f})"

    def mean(peer: str) -> str:
        medians = [statistics.median(r.ratios(peer, subject)) for r in results if peer in r.times]
        return f"**{statistics.geometric_mean(medians):.2f}x**"

    least = [r.over_fastest_peer(subject) for r in results]
    rows = [
        [r.title, *(cell(r, peer) for peer in peers), f"{ratio:.2f}x"]
        for r, ratio in zip(results, least, strict=True)
    ]
    means = ["Geometric mean", *map(mean, peers), f"**{statistics.geometric_mean(least):.2f}x**"]
    return _table(
        f"{TITLES[subject]}'s speed over each, as the median (and quartiles) of per-round ratios:",
        [*(TITLES[peer] for peer in peers), "The fastest"],
        [*rows, means],
    )


def _bound_table(results: list[Result], names: list[str]) -> str:
    rows = [
        [r.title, *(f"{r.share_of_bound(name):.0%}" if name in r.times else "" for name in names)]
        for r in results
    ]
    caption = "The bound for each one's algorithm, as a share of its fastest round:"
    return _table(caption, [TITLES[name] for name in names], rows)


def _sunward_table(results: list[Result]) -> str:
    columns = ["Error", "Bound", "Trials", "`--budget 0`", "`sunward bound`", "Peak memory"]
    rows = [
        [
            r.title,
            f"{r.errors['sunward']:.1e}",
            f"{r.build.bound_seconds * 1e3:.2f} ms",
            str(r.build.trials),
            f"{r.build.compile_seconds:.1f} s",
            f"{r.build.bound_command_seconds:.2f} s",
            f"{r.peak_bytes['sunward'] / 1e6:.0f} MB ({r.peak_bytes[REFERENCE] / 1e6:.0f} MB)",
        ]
        for r in results
        if r.build
    ]
    caption = (
        "Sunward's error against ONNX Runtime as a share of the largest output, the time that its\n"
        "commands take with nothing cached, and the peak resident memory of a Python process that\n"
        "runs the artifact (and of one that runs ONNX Runtime):"
    )
    return _table(caption, columns, rows)


def markdown(conditions: str, results: list[Result]) -> str:
    names = [name for name in TITLES if any(name in r.times for r in results)]
    parts = [conditions, _time_table(results, names)]
    if len(names) > 1:
        parts.append(_speedup_table(results, names))
    if "sunward" in names:
        parts += [_bound_table(results, names), _sunward_table(results)]
    return "\n\n".join(parts)


def around_markers(page: Path) -> tuple[str, str]:
    """The page's text up to and from the place of the tables, markers included."""
    before, _, rest = (page.read_text() if page.is_file() else "").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{page} needs the lines {BEGIN} and {END}, in that order")
    return before + BEGIN, END + after


def rewrite(page: Path, tables: str) -> None:
    before, after = around_markers(page)
    page.write_text(f"{before}\n{tables}\n{after}")
