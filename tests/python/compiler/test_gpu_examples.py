"""How `make gpu-check` judges the examples, with the CPU in the place of the GPU."""

import time
from pathlib import Path

from gpu_examples import ExampleChecker, find_examples
from gpu_processes import OUT_OF_TIME
from support import PATIENCE, PROGRAM

CHECKER = ExampleChecker(Path(PROGRAM), "cpu")
PRODUCT = "sunward gemm 1\narch sm_90a\ninput x: f16[8, 8]\ny = gemm(x, x)\noutput y\n"
KERNEL = """sunward tile 1
kernel (x: f32[64], out y: f32[64]):
  grid (i < 64):
    map (j < 1): y[i] = {} * x[i]
"""
REFERENCE = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
def get_inputs(): return [torch.randn(64)]
def get_init_inputs(): return []
"""


def checked(file: Path, text: str, seconds: float = PATIENCE) -> dict:
    file.write_text(text)
    return CHECKER.check(file, time.monotonic() + seconds)


def test_only_kernels_for_cuda_are_found(tmp_path: Path) -> None:
    for name in "gemm/a.gemm", "kernels/b_cuda.tile", "kernels/b_cuda.py", "kernels/b_cpu.tile":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_examples(tmp_path)) == ["a.gemm", "b_cuda.tile"]


def test_a_gemm_file_passes_fails_or_runs_out_of_time(tmp_path: Path) -> None:
    file = tmp_path / "a.gemm"
    assert checked(file, PRODUCT)["times"]["seconds"] > 0
    assert "TMA" in checked(file, PRODUCT.replace("8", "6"))["message"]
    assert checked(file, PRODUCT, seconds=0) == {"status": OUT_OF_TIME}


def test_a_kernel_is_held_to_its_module(tmp_path: Path) -> None:
    file = tmp_path / "twice_cuda.tile"
    file.with_suffix(".py").write_text(REFERENCE)
    assert checked(file, KERNEL.format(2.0))["status"] == "passed"
    wrong = checked(file, KERNEL.format(3.0))
    assert wrong["status"] == "failed" and "element" in wrong["message"]
