"""`sunward bench` with honest solutions of each kind, and with bad input."""

import json
import math
import os

import pytest

from judging import AFFINE, NORM, bench, cpp, graph_file, needs_sandbox, sol_problem, verdict, write
from support import PROGRAM, ROOT, build, call, refusal, sunward_json, sunward_text

pytestmark = needs_sandbox

CUDA_HOST = ROOT / "build" / "release" / "tests" / "compiler" / "devices" / "cuda_host"
SOLUTIONS = {
    "solution.CPP": cpp("solve(x, y);"),
    "solution.cl": """
        #define GLOBAL_SIZE Y_SIZE
        kernel void run(global const float* x, global float* y) {
          y[get_global_id(0)] = 2 * x[get_global_id(0)] + 1;
        }""",
    "solution.tile": """
        sunward tile 1
        kernel (x: f32[64, 256], out y: f32[64, 256]):
          grid (i < 64):
            map (j < 256 vector): y[i, j] = 2.0 * x[i, j] + 1.0
    """,
    "solution.py": "def run(x):\n    return 2 * x + 1\n",
}
SCALED_SUM = {
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 32},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "bfloat16"},
        "w": {"shape": ["width"], "dtype": "float8_e4m3fn"},
        "table": {"shape": ["4"], "dtype": "float32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows"], "dtype": "float32"}},
    "reference": """
        def run(x, w, table, scale):
            return (x.float() * w.float()).sum(1) * scale + table.sum()
    """,
}


@pytest.fixture
def problem(tmp_path):
    return graph_file(tmp_path / "mon problème" / "affine.graph", AFFINE)


@pytest.fixture
def right(problem):
    return write(problem.with_name("right.cpp"), cpp("solve(x, y);"))


@pytest.mark.parametrize("name", SOLUTIONS)
def test_each_kind_of_source_passes_as_windows_saves_it(problem, name):
    solution = write(problem.with_name(name), SOLUTIONS[name])
    solution.write_bytes(b"\xef\xbb\xbf" + solution.read_bytes().replace(b"\n", b"\r\n"))
    result = verdict(problem, solution)
    assert (result["status"], result["timing"]) == ("PASSED", "measured"), result["message"]


def test_the_figures_agree_with_each_other(problem, right):
    result = bench(problem, "--solution", right)
    [own] = result["workloads"]
    assert own["speedup_low"] < result["speedup"] < own["speedup_high"]
    assert own["conclusive"] is False  # Three rounds give no interval.
    assert own["batch"] * own["seconds"] >= 2e-3
    assert result["share_of_bound"] == pytest.approx(result["bound_seconds"] / result["seconds"])
    base, bound = own["score_baseline_seconds"], own["score_bound_seconds"]
    assert result["sol_score"] == pytest.approx(
        min(1 / (1 + (own["seconds"] - bound) / (base - bound)), 1)
    )
    assert "inconclusive" in sunward_text("bench", problem, "--solution", right, "--seconds=0")


def test_a_stored_baseline_is_kept_or_corrected_and_a_damaged_one_refused(problem, right, tmp_path):
    file = tmp_path / "baselines.json"
    verdict(problem, right, "--baselines", file)
    stored = json.loads(file.read_text())
    [entry] = stored["entries"].values()
    # The first release stored neither of these.
    del entry["plain_seconds"], entry["provisional"]
    entry.update(seconds=1e-9, bound_seconds=0.0)
    file.write_text(json.dumps(stored))
    assert verdict(problem, right, "--baselines", file)["score_baseline_seconds"] == 1e-9
    entry.update(seconds=1000.0)  # As if it had been timed under load.
    file.write_text(json.dumps(stored))
    result = verdict(problem, right, "--baselines", file)
    assert any("stored baseline was replaced" in warning for warning in result["warnings"])
    [corrected] = json.loads(file.read_text())["entries"].values()
    assert corrected["seconds"] == result["score_baseline_seconds"] < 1
    for text, cause in ("{", "damaged"), (json.dumps(stored | {"format_version": 2}), "newer"):
        file.write_text(text)
        assert cause in refusal("bench", problem, "--solution", right, "--baselines", file)
        assert file.read_text() == text


def test_an_artifact_is_judged_with_its_own_weights(classifier, embedding):
    result = verdict(classifier.model, classifier.folder)
    assert (result["status"], result["parameters"]) == ("PASSED", "own")
    assert verdict(classifier.model, embedding.folder)["status"] == "INCORRECT_SHAPE"


def test_a_cuda_artifact_is_judged_on_its_device(problem):
    if not CUDA_HOST.exists():
        pytest.skip("the C++ tests are not built")
    imitation = {
        "LD_LIBRARY_PATH": str(CUDA_HOST),
        "SUNWARD_NVRTC": str(CUDA_HOST / "libcuda.so.1"),
    }
    flags = "--optimize=0", "--target=cuda", "--no-sandbox"
    [result] = bench(problem, *flags, env=os.environ | imitation)["workloads"]
    assert (result["status"], result["timing"], result["sol_score"]) == ("PASSED", "emulated", None)


@pytest.mark.parametrize("ending", ["cpp", "cl", "py"])
@pytest.mark.full
def test_a_starter_builds_and_is_never_written_over(problem, ending):
    starter = problem.with_name(f"start.{ending}")
    sunward_text("bench", problem, "--init", "--solution", starter)
    assert verdict(problem, starter)["status"] == "INCORRECT_NUMERICAL"
    assert "exists" in refusal("bench", problem, "--init", "--solution", starter)


@pytest.mark.full
def test_a_kernelbench_starter_passes_and_torch_compile_is_raced_for_the_score(tmp_path):
    problem = write(tmp_path / "norm.py", NORM)
    sunward_text("bench", problem, "--init", cwd=tmp_path)
    flags = "--set", "width=40", "--baselines", tmp_path / "b.json"
    [result] = bench(problem, "--solution", tmp_path / "solution.py", *flags)["workloads"]
    assert (result["status"], result["upstream_passes"]) == ("PASSED", True)
    assert all("other work was using the cores" in warning for warning in result["warnings"])
    [entry] = json.loads((tmp_path / "b.json").read_text())["entries"].values()
    assert entry["baseline"] in ("torch.compile", "PyTorch eager")


@pytest.mark.full
def test_parameters_of_other_names_are_matched_by_seed_and_may_be_packed(tmp_path):
    source = """
        class ModelNew(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.fc = torch.nn.Linear(width, width)
                self.gamma = torch.nn.Parameter(torch.ones(width))
                self.beta = torch.nn.Parameter(torch.zeros(width))

            def prepare(self):
                self.packed = self.fc.weight.t().contiguous()

            def forward(self, x):
                y = x @ self.packed + self.fc.bias
                return torch.nn.functional.layer_norm(y, [width]) * self.gamma + self.beta
    """
    result = verdict(write(tmp_path / "norm.py", NORM), write(tmp_path / "new.py", source))
    assert (result["status"], result["parameters"]) == ("PASSED", "fresh, matched by seed")


def test_a_sol_problem_and_solution_give_traces(tmp_path):
    import torch
    from safetensors.torch import save_file

    inputs = {
        "table": {"type": "safetensors", "path": "data/t.safetensors", "tensor_key": "t"},
        "scale": {"type": "scalar", "value": 0.5},
    }
    workloads = [
        {"axes": {"rows": rows}, "inputs": inputs, "tolerance": {"required_match_ratio": 0.9}}
        for rows in (300, 7)
    ]
    problem = sol_problem(tmp_path / "scaled_sum", SCALED_SUM, *workloads)
    save_file({"t": torch.arange(4.0)}, problem / "t.safetensors")
    source = """def go(x, w, table, scale, y):
        y[:] = x.float() @ w.float() * scale + table.sum() + (len(x) == 7)"""
    solution = {
        "name": "mine",
        "spec": {"languages": ["pytorch"], "entry_point": "main.py::go"},
        "sources": [{"path": "main.py", "content": source}],
    }
    file, trace = write(tmp_path / "solution.json", json.dumps(solution)), tmp_path / "t.jsonl"
    result = bench(problem, "--solution", file, "--no-compile", "--trace", trace)
    assert "ignores the tolerance 'required_match_ratio'" in result["workloads"][0]["warnings"][0]
    good, bad = map(json.loads, trace.read_text().splitlines())
    assert (good["definition"], good["solution"]) == ("scaled_sum", "mine")
    assert good["workload"]["axes"] == {"rows": 300}
    assert math.isclose(
        good["evaluation"]["performance"]["latency_ms"], 1e3 * result["workloads"][0]["seconds"]
    )
    assert (bad["evaluation"]["status"], bad["evaluation"]["performance"]) == (
        "INCORRECT_NUMERICAL",
        None,
    )
    assert sunward_json("bound", problem)["bytes_written"] == 4 * 300


def test_a_source_cannot_be_written_outside_the_solution(problem, tmp_path):
    sources = [{"path": "../x.py", "content": "pass"}]
    solution = {"name": "n", "spec": {"entry_point": "a.py::run"}, "sources": sources}
    file = write(tmp_path / "solution.json", json.dumps(solution))
    assert "inside the solution" in refusal("bench", problem, "--solution", file)


@pytest.mark.full
def test_a_state_is_judged_like_any_output(tmp_path):
    source = """
        import torch

        def model():
            def step(x, total):
                total.add_(x.sum(0))
                return x * total
            return step, (torch.randn(50, 64), torch.randn(64))
    """
    name = f"{write(tmp_path / 'state.py', source)}:model"
    assert verdict(name, build(name, tmp_path / "out").folder)["status"] == "PASSED"


def test_static_checks_warn_and_decide_nothing(problem):
    source = cpp("try { solve(x, y); } catch (...) {}")
    result = bench(problem, "--solution", write(problem.with_name("s.cpp"), source))
    assert result["status"] == "PASSED" and "`catch (...)` on line" in result["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "one of --solution"),
        (("--solution", "missing.cpp"), "missing.cpp"),
        (("--solution", "affine.graph"), "is not a .py"),
        (("--solution", "right.cpp", "--target", "opencl"), "for the target cpu"),
        (("--solution", "right.cpp", "--seconds", "nan"), "seconds"),
        (("--solution", "right.cpp", "--precision", "int4"), "tf32, fp16 or bf16"),
        (("--solution", "right.cpp", "--workload", "other"), "no workload 'other'"),
        (("--solution", "right.cpp", "--lock-clocks", "1000"), "cuda"),
    ],
)
def test_unusable_options_are_refused(problem, right, flags, cause):
    assert cause in refusal("bench", problem, *flags, cwd=right.parent)


def test_a_broken_definition_is_named(tmp_path, right):
    problem = sol_problem(tmp_path / "p", SCALED_SUM, {})
    write(problem / "workload.jsonl", '{"uuid": "a", "axes": {}, "inputs": {}}\n{"uuid": ')
    done = call(PROGRAM, "bench", problem, "--solution", right)
    assert done.returncode == 2 and "line 2 of workload.jsonl is not JSON" in done.stderr
