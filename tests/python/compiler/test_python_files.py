"""Models in .py and .pt2 files, through the program."""

import numpy as np
import pytest
import torch

from support import PROGRAM, assert_close, build, call, sunward_json, sunward_text

PROBLEM = """\
import torch
batch_size, width = 4, 8
features = 2 * width

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, 3)
        self.dropout = torch.nn.Dropout()

    def forward(self, x, scale):
        return self.dropout(self.linear(x)) * scale

def get_inputs():
    print("noise")
    return [torch.randn(batch_size, features), 0.5]

def get_init_inputs():
    return [features]

def broken():
    return {}["absent"]
"""


@pytest.fixture
def problem(tmp_path):
    """As Windows saves it."""
    path = tmp_path / "1_Problème un.PY"
    path.write_text(PROBLEM, encoding="utf-8-sig", newline="\r\n")
    return path


def test_a_problem_is_bounded_in_its_own_mode_with_other_sizes(problem):
    found = sunward_json("bound", problem, "--set", "width=5", "--set", "batch_size=7")
    assert (found["contraction_flops"], found["mode"]) == (2 * 7 * 10 * 3, "train")


def test_a_problem_is_optimized_for_a_range(problem, tmp_path):
    built = build(problem, tmp_path / "out", "--eval", "--dim", "batch=1:9")
    assert (built.report["mode"], built.report["sizes"]) == ("eval", {"batch": 4})
    assert sunward_json("run", built.folder, "--dim", "batch=9")["outputs"][0]["shape"] == [9, 3]


def test_an_exception_shows_the_users_own_traceback(problem):
    done = call(PROGRAM, "bound", f"{problem}:broken")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'return {}["absent"]' in done.stderr
    assert "KeyError: 'absent'" in done.stderr
    assert "_trace" not in done.stderr.replace(str(problem), "")


def test_an_export(tmp_path):
    model, x = torch.nn.Conv1d(3, 4, 3).eval(), torch.randn(2, 3, 9)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    built = build(tmp_path / "model.pt2", tmp_path / "out")
    np.save(tmp_path / "x.npy", -x.numpy())
    name = sunward_json("run", built.folder)["inputs"][0]["name"]
    sunward_text(
        "run", built.folder, "--input", f"{name}={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npy"
    )
    assert name == "input"
    assert_close(np.load(tmp_path / "y.npy"), model(-x).detach().numpy())
