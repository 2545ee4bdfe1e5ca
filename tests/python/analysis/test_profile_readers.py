"""Other profilers' files. Those here imitate the tools' layouts, with made-up figures."""

import csv
import io
import json
import shutil

import pytest

from support import call, refusal, sunward_json

KERNEL = "void db::probe<int, 4>(const int *, long)"
HEAD = ["ID", "Process ID", "Kernel Name", "Block Size", "Grid Size"]
METRICS = [
    ("Duration", "gpu__time_duration.sum", "ns", "1250000"),
    ("DRAM Throughput", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "%", "30.5"),
    ("Compute (SM) Throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed", "%", "82"),
    ("Issue Slots Busy", "sm__inst_issued.avg.pct_of_peak_sustained_elapsed", "%", "82"),
    ("Memory Throughput", "dram__bytes.sum.per_second", "byte/s", "610000000000"),
    ("Executed Instructions", "smsp__inst_executed.sum", "inst", "512500000"),
]
PERF = """
 Performance counter stats for './scan 10':

          2,000.50 msec task-clock                #    1.000 CPUs utilized
     8,000,000,000      cycles:u                  #    3.999 GHz        (75.01%)
     2,400,000,000      instructions:u            #    0.30  insn per cycle
       120,000,000      cache-misses
   <not supported>      LLC-loads

       2.000500000 seconds time elapsed
"""


def csv_of(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n", delimiter=separator).writerows(
        rows
    )
    return text.getvalue()


def details(changes=(), separator=",", kernel=KERNEL):
    rows = [[*HEAD, "Section Name", "Metric Name", "Metric Unit", "Metric Value"]]
    for label, _, *figure in METRICS:
        own = dict(changes).get(label, figure)
        rows.append([0, 77, kernel, "(256, 1, 1)", "(4096, 2, 1)", "Section", label, *own])
    return csv_of(rows, separator)


def raw():
    _, names, units, values = zip(*METRICS, strict=True)
    launch = [0, 77, KERNEL, "(256, 1, 1)", "(4096, 2, 1)"]
    return csv_of([[*HEAD, *names], [""] * len(HEAD) + list(units), [*launch, *values]])


def exported():
    figures = [[f"{name} [{unit}]", value + " {3}"] for _, name, unit, value in METRICS]
    return csv_of([["ID", 0], ["Function Name", KERNEL], *figures])


def read(folder, *texts, flags=()):
    for i, text in enumerate(texts):
        (folder / f"é {i}.txt").write_bytes(text.encode())
    return sunward_json(
        "profile", *flags, *(f"--trace={folder}/é {i}.txt" for i in range(len(texts)))
    )


SCALED = {"Duration": ("msecond", "1.25"), "Memory Throughput": ("Gbyte/second", "610")}
GROUPED = {"Duration": ("nsecond", "1,250,000"), "Executed Instructions": ("inst", "51,25,00,000")}
GERMAN = {"Duration": ("us", "1.250"), "DRAM Throughput": ("%", "30,50")}


@pytest.mark.parametrize(
    "text",
    [
        details(),
        details(SCALED),
        details(GROUPED),
        details(GERMAN, ";"),
        "==PROF== Connected to process 77\nrows, 12\n" + details() + "==PROF== Done\n",
        "\ufeff" + details().replace("\n", "\r\n"),
        raw(),
        exported(),
    ],
    ids=["clean", "scaled", "grouped", "commas", "log", "windows", "raw", "exported"],
)
def test_nsight_compute_reads_the_same_in_every_form(text, tmp_path):
    document = read(tmp_path, text)
    [row] = document["layers"]
    assert (row["name"], row["cause"], document["counters"]) == (KERNEL, "instruction issue", True)
    assert row["seconds"] == pytest.approx(1.25e-3)
    assert (
        "0.67 warp instructions for each byte, where the GPU's balance is 0.25" in row["evidence"]
    )
    assert document["ceilings"]["bytes_per_second"] == pytest.approx(2e12)


def test_a_faster_memory_is_explained(tmp_path):
    faster = details({"Duration": ("ns", "1000000"), "DRAM Throughput": ("%", "15.25")})
    (tmp_path / "old.csv").write_text(details())
    comparison = read(tmp_path, faster, flags=["--compare", tmp_path / "old.csv"])["comparison"]
    assert comparison["speedup"] == pytest.approx(1.25)
    assert "Bandwidth is 2.00x" in comparison["explanation"]
    assert "instruction issue, whose ceiling is 1.25x" in comparison["explanation"]


def span(category, name, start, length, thread=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": length,
        "args": args,
    }


def gpu_trace():
    shapes = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}
    events = [
        span("cpu_op", "aten::mm", 0, 30, **shapes),
        span("cuda_runtime", "cudaLaunchKernel", 10, 5, correlation=1),
        span("kernel", "gemm_kernel", 20, 170, 7, correlation=1, grid=[32, 32, 1]),
        span("cpu_op", "db::probe", 40, 20),
        span("cuda_runtime", "cudaLaunchKernel", 45, 5, correlation=2),
        span(
            "kernel",
            "void probe<int, 4>(int const*)",
            190,
            900,
            7,
            correlation=2,
            grid=[8192, 1, 1],
        ),
    ]
    device = {"name": "NVIDIA H100 80GB HBM3", "numSms": 132}
    return json.dumps({"deviceProperties": [device], "traceEvents": events}, indent=1)


def test_a_gpus_timeline_is_joined_with_its_counters(tmp_path):
    probe, product = read(tmp_path, gpu_trace(), details())["layers"]
    assert (probe["name"], probe["cause"]) == ("db::probe", "instruction issue")
    assert (probe["seconds"], product["seconds"]) == pytest.approx((900e-6, 170e-6))
    assert (product["bound_seconds"], product["cause"]) == (
        pytest.approx(139e-6, rel=0.01),
        "arithmetic",
    )


@pytest.mark.parametrize(
    "text",
    [
        PERF,
        PERF.translate(str.maketrans(",.", ".,")).replace(",/scan", "./scan"),
        PERF.replace(",", "\u202f").replace(".", ",").replace(",/scan", "./scan"),
        "2000.50,msec,task-clock,2000500000,100.00,1.000,CPUs utilized\n"
        "6000000000,,cpu_core/cycles/,1,100.00,,\n2000000000,,cpu_atom/cycles/,1,100.00,,\n"
        "2400000000,,instructions,1,100.00,,\n120000000,,cache-misses,1,100.00,,\n",
    ],
    ids=["english", "german", "french", "hybrid csv"],
)
def test_perf_stat_reads_the_same_in_every_form(text, tmp_path):
    [row] = read(tmp_path, text, flags=["--machine=epyc-9654"])["layers"]
    assert (row["seconds"], row["cause"]) == (pytest.approx(2.0005), "cache misuse")
    assert row["evidence"].startswith("0.30 instructions a cycle, and 50 misses")


@pytest.mark.parametrize("form", [[], ["-x,"], ["-j"], ["-r", "2"]])
def test_perf_stat_itself(form, tmp_path):
    file, events = tmp_path / "perf.txt", ["-e", "task-clock,duration_time"]
    if (
        not shutil.which("perf")
        or call("perf", "stat", *form, *events, "-o", file, "sleep", "0.2").returncode
    ):
        pytest.skip("perf is missing, or is not allowed here")
    [row] = sunward_json("profile", "--trace", file)["layers"]
    assert row["seconds"] >= 0.2
    assert "mostly waits" in row["evidence"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            details({"Duration": ("fortnight", "1")}),
            "line 2: 'fortnight' is not a unit for 'Duration'",
        ),
        (details({"DRAM Throughput": ("%", "high")}), "line 3: 'DRAM Throughput' has the value"),
        (
            details().replace("Metric Unit", "Unit"),
            "line 1: the header has no column 'Metric Unit'",
        ),
        (details().replace("Duration", "Length"), "line 2: the launch has no duration"),
        (details()[:-40], "line 7: it has"),
        (PERF.replace("msec", "mins"), "line 4: 'mins' is not a unit for task-clock"),
        (
            gpu_trace().replace('"dur": 20', '"dur": "20ms"'),
            "'dur' must be a number of microseconds",
        ),
        (gpu_trace().replace('"dur": 30', '"length": 30'), "line 33: the event has no 'dur'"),
        (gpu_trace()[:900], "line "),
    ],
    ids=range(9),
)
def test_a_fault_gets_its_line_and_cause(text, cause, tmp_path):
    (tmp_path / "trace").write_text(text)
    assert cause in refusal("profile", "--trace", tmp_path / "trace")
