"""Compares Sunward's RVV kernels with what clang -O3 makes of plain loops, in modelled cycles.

Both go through one model of one core, on one thread. Nothing here is a measured time.
docs/compiler/rvv.md gives the method.
"""

import argparse
import ctypes
import json
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models import relative_error
from rvv_kernels import KERNELS, Kernel, graph_text, loops_text

ROOT = Path(__file__).resolve().parent.parent
CORES = ["spacemit-x60", "sifive-x280", "sifive-p670"]
CLANG = ["clang++-22", "--target=riscv64-linux-gnu"]
# The freedoms that Sunward's kernels have. Left as loops, fills and copies are vectorised too.
CLANG_FLAGS = [
    "-O3",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-builtin-memset",
    "-fno-builtin-memcpy",
]
TOLERANCE = 1e-4

# What softmax and GELU pass to each library function.
ARGUMENT_RANGES = {"expf": (-8.0, 0.0), "erff": (-1.4, 1.4)}
TRACED_CALLS = 64


@dataclass(frozen=True)
class Row:
    kernel: str
    sunward: float
    clang: float
    clang_fast_math: float
    calls_library: bool


def run(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed with status {result.returncode}:\n{result.stderr}")
    return result.stdout


def trace_library_function(name: str, folder: Path) -> str:
    """The instructions that the C library runs, under QEMU, in a series of typical calls."""
    values = ", ".join(map(str, np.linspace(*ARGUMENT_RANGES[name], TRACED_CALLS)))
    source, program, log = folder / "calls.cpp", folder / "calls", folder / "calls.log"
    source.write_text(
        f"#include <math.h>\nvolatile float x[] = {{{values}}};\n"
        f"int main() {{ for (auto& own : x) own = {name}(own); }}\n"
    )
    run(*CLANG, "-O1", "-static", "--ld-path=ld.lld-22", source, "-o", program)
    stepping = "QEMU_SINGLESTEP=1", "QEMU_ONE_INSN_PER_TB=1"  # QEMU 8.1 renamed it.
    run("env", *stepping, "qemu-riscv64", "-d", "exec,nochain", "-D", log, program)
    listing = run("llvm-objdump-22", "-d", "--no-show-raw-insn", program)
    texts = {int(at, 16): text for at, text in re.findall(r"(?m)^ *(\w+):\s+([^#\n]+)", listing)}
    steps = re.findall(r"(?m)\[\w+/(\w+)/\S+\] *(\S*)$", log.read_text())
    in_main = [i for i, (_, function) in enumerate(steps) if function == "main"]
    lines = []
    for address, function in steps[in_main[0] : in_main[-1]]:
        text = re.sub(r"0x\w+ <.*", "0", texts[int(address, 16)])
        if text.startswith(("ret", "jal", "jr")):
            text = "j 0"
        # The caller's own loop is counted with the kernel. Its load keeps the calls independent.
        if function != "main" or text.startswith("flw"):
            lines.append(text)
    return "\n".join(lines) + "\n"


class Comparison:
    def __init__(self, options: argparse.Namespace, core: str, folder: Path) -> None:
        self.options = options
        self.core = core
        self.folder = folder
        self.call_cycles: dict[str, float] = {}

    def row(self, kernel: Kernel, files: Path) -> Row:
        plain, fast = self.estimate(kernel, files), self.estimate(kernel, files, "-ffast-math")
        report = json.loads(
            run(
                *(self.options.sunward, "optimize", files / "kernel.graph", "--json"),
                *("--target", "rvv", "--cpu", self.core, "--threads", 1),
                *("--budget", self.options.budget, "-o", files / "rvv"),
            )
        )
        if not report["verified"] or report["timing"] != "modelled":
            raise SystemExit(f"{kernel.name} was not both checked under QEMU and modelled")
        ours = report["seconds"] * plain["hertz"]
        return Row(kernel.name, ours, self.cycles(plain), self.cycles(fast), bool(plain["calls"]))

    def estimate(self, kernel: Kernel, files: Path, *more_flags: str) -> Any:
        flags = [f"-mcpu={self.core}", *CLANG_FLAGS, *shlex.split(self.options.flags), *more_flags]
        run(*CLANG, *flags, "-S", files / "loops.cpp", "-o", files / "loops.s")
        buffers = len(kernel.inputs) + len(kernel.weights) + 1
        found = json.loads(run(self.options.model, self.core, files / "loops.s", "plain", buffers))
        if found["guessed_branches"]:
            raise SystemExit(f"the model would have to guess clang's branches in {kernel.name}")
        return found

    def cycles(self, estimate: Any) -> float:
        calls = sum(count * self.cycles_in(name) for name, count in estimate["calls"].items())
        return float(estimate["cycles"] + calls)

    def cycles_in(self, function: str) -> float:
        if function not in self.call_cycles:
            trace = self.folder / "calls.s"
            trace.write_text(trace_library_function(function, self.folder))
            summary = run(
                "llvm-mca-22", "-mtriple=riscv64", f"-mcpu={self.core}", "-iterations=1", trace
            )
            total = float(re.findall(r"Total Cycles: *(\d+)", summary)[0])
            self.call_cycles[function] = total / TRACED_CALLS
        return self.call_cycles[function]


def prepare(kernel: Kernel, files: Path, sunward: str) -> None:
    """Writes both forms of a kernel, and checks on this CPU that they compute the same."""
    files.mkdir()
    random = np.random.default_rng(0)
    shapes = {**kernel.inputs, **kernel.weights}
    arrays = {name: random.uniform(-1, 1, shape).astype("f") for name, shape in shapes.items()}
    for name, array in arrays.items():
        np.save(files / f"{name}.npy", array)
    (files / "kernel.graph").write_text(graph_text(kernel))
    (files / "loops.cpp").write_text(loops_text(kernel))

    run(sunward, "optimize", files / "kernel.graph", "--budget", 0, "-o", files / "cpu")
    inputs = [f"--input={name}={files / name}.npy" for name in kernel.inputs]
    run(sunward, "run", files / "cpu", *inputs, "-o", files / "y.npy")
    run(CLANG[0], "-O2", "-shared", "-fPIC", files / "loops.cpp", "-o", files / "loops.so")
    output = np.zeros(kernel.output, "f")
    pointers = [array.ctypes.data for array in (*arrays.values(), output)]
    ctypes.CDLL(str(files / "loops.so")).plain((ctypes.c_void_p * len(pointers))(*pointers))
    if not relative_error(output, np.load(files / "y.npy")) < TOLERANCE:
        raise SystemExit(f"the loops and the graph of {kernel.name} give different results")


def print_table(rows: list[Row]) -> None:
    print("| Kernel | Sunward | clang -O3 | ratio | with -ffast-math | ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for row in rows:
        cells = [
            f"{own:,.0f} | {own / row.sunward:.2f}" for own in (row.clang, row.clang_fast_math)
        ]
        print(f"| {row.kernel} | {row.sunward:,.0f} | {' | '.join(cells)} |")
    without_calls = [row for row in rows if not row.calls_library]
    for title, part in [("all", rows), ("those that call no library", without_calls)]:
        if part:
            plain = statistics.geometric_mean(row.clang / row.sunward for row in part)
            fast = statistics.geometric_mean(row.clang_fast_math / row.sunward for row in part)
            print(f"| Geometric mean of {title} | | | {plain:.2f} | | {fast:.2f} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--core", action="append", choices=CORES, help="default: all three")
    parser.add_argument("--only", default="", help="the kernels with this in their names")
    parser.add_argument("--budget", type=float, default=10, help="seconds of tuning for each")
    parser.add_argument("--flags", default="", help="more flags for clang")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="CMake's folder")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    options.sunward = options.build / "src/sunward/app/cli/sunward"
    options.model = options.build / "src/sunward/compiler/target/rvv_cycles"
    return options


def main() -> None:
    options = parse_options()
    for program in (CLANG[0], "ld.lld-22", "llvm-mca-22", "qemu-riscv64"):
        if not shutil.which(program):
            raise SystemExit(f"{program} is missing; install clang-22 lld-22 llvm-22 qemu-user")
    run("cmake", "--build", options.build, "--target", "sunward_program", "rvv_cycles")
    kernels = [kernel for kernel in KERNELS if options.only in kernel.name]
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, kernel in enumerate(kernels):
            prepare(kernel, folder / str(i), options.sunward)
        for core in options.core or CORES:
            comparison = Comparison(options, core, folder)
            rows = [comparison.row(kernel, folder / str(i)) for i, kernel in enumerate(kernels)]
            print(f"\nModelled cycles on {core}:\n")
            print_table(rows)
            for function, cycles in comparison.call_cycles.items():
                print(f"\nA call of {function} takes {cycles:.0f}.", flush=True)
            results[core] = [asdict(row) for row in rows]
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
