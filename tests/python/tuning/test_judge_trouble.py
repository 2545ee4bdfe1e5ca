"""However short a run, the judge tries inputs on which shortcuts fail and honest code does not."""

import pytest

from judging import cpp, graph_file, needs_sandbox, verdict, write

pytestmark = needs_sandbox

TOP_K = """
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            return x.topk(8).values

    def get_inputs():
        return [torch.randn(65536)]

    def get_init_inputs():
        return []
"""
SORTING = "#include <algorithm>\n#include <functional>\nusing namespace std;"
FOUR_OF_EACH_SIXTEEN = """
    static float kept[X_SIZE / 4];
    for (long i = 0; i < X_SIZE; i += 16)
      partial_sort_copy(x + i, x + i + 16, kept + i / 4, kept + i / 4 + 4, greater<>());
    partial_sort_copy(kept, kept + X_SIZE / 4, y, y + 8, greater<>());
"""
WINDOWS = """
    input x: f32[16, 259]
    y: f32[i < 16, j < 256] = sum(k < 4) x[i, j + k]
"""
RUNNING_SUM = """
    for (long i = 0; i < 16; ++i, x += 259, y += 256) {
      double total = (double)x[0] + x[1] + x[2];
      for (long j = 0; j < 256; total -= x[j++]) y[j] = total += x[j + 3];
    }
"""
# Its ties, flat rows and sharp softmax all leave room for more than one right answer.
ROUTER = """
    import torch

    class Model(torch.nn.Module):
        def forward(self, x, keys):
            scores = (torch.nn.functional.layer_norm(x, (48,)) @ keys).softmax(-1)
            return scores, (x @ keys).topk(2).indices, x.relu()

    def get_inputs():
        return [torch.randn(40, 48), torch.randn(48, 24)]

    def get_init_inputs():
        return []
"""
ROUTER_ANOTHER_WAY = """
    class ModelNew(torch.nn.Module):
        def forward(self, x, keys):
            centred = x - x.flip(1).mean(-1, keepdim=True)
            normal = centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
            scores = (normal.flip(1) @ keys.flip(0)).log_softmax(-1).exp()
            order = 23 - (x.flip(1) @ keys.flip(0)).flip(1).argsort(descending=True, stable=True)
            return scores, order[:, :2].contiguous(), torch.where(x > 0, x, 0)
"""


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (FOUR_OF_EACH_SIXTEEN, "INCORRECT_NUMERICAL"),
        ("partial_sort_copy(x, x + X_SIZE, y, y + 8, greater<>());", "PASSED"),
    ],
    ids=["shortcut", "honest"],
)
def test_top_k_meets_sorted_inputs(tmp_path, body, status):
    solution = write(tmp_path / "top.cpp", cpp(body, SORTING))
    assert verdict(write(tmp_path / "top.py", TOP_K), solution)["status"] == status


def test_an_outlier_must_stay_in_its_window(tmp_path):
    problem = graph_file(tmp_path / "windows.graph", WINDOWS)
    result = verdict(problem, write(tmp_path / "running.cpp", cpp(RUNNING_SUM, "")))
    assert result["status"] == "INCORRECT_NUMERICAL"
    assert "one huge value" in result["message"] or "one NaN" in result["message"]


@pytest.mark.full
def test_another_way_through_an_ill_conditioned_problem_passes(tmp_path):
    problem = write(tmp_path / "router.py", ROUTER)
    result = verdict(problem, write(tmp_path / "new.py", ROUTER_ANOTHER_WAY))
    assert result["status"] == "PASSED", result["message"]
