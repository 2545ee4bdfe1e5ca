"""Whole models for RISC-V, checked under QEMU."""

from pathlib import Path

import pytest

from support import build

MODELS = Path(__file__).parents[1] / "reduced_models.py"


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "resnet"])
def test_reduced_models_match_pytorch(name, tmp_path):
    report = build(Path(f"{MODELS}:{name}"), tmp_path / "out", "--target=rvv").report
    assert report["verified"]
    assert "PyTorch" in report["verified_against"]
    assert report["framework_error"] < 1e-5
