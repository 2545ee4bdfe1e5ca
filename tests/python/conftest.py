"""Models and artifacts that the end-to-end tests share. Plain helpers are in support.py."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import sunward
from support import DEMO, Built, build, classifier_model, embedding_model, save_model


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and os.environ.get("SUNWARD_TEST_FULL") != "1":
        pytest.skip("part of `make test-full`")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "SUNWARD_HOME" not in os.environ:
            patch.setenv("SUNWARD_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def whole_models(monkeypatch):
    """No test of the compiler may pass because the source's runtime did the work."""
    monkeypatch.setitem(sunward.optimize.__kwdefaults__, "whole", True)


@pytest.fixture(scope="session")
def classifier_file(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("modèles d'été $HOME")
    return save_model(classifier_model(), folder / "classifier.ONNX")


@pytest.fixture(scope="session")
def embedding_file(tmp_path_factory) -> Path:
    return save_model(embedding_model(), tmp_path_factory.mktemp("embedding") / "embedding.onnx")


@pytest.fixture(scope="session")
def classifier(classifier_file) -> Built:
    """One input and one output, under a path with spaces and accents."""
    return build(classifier_file, classifier_file.parent / "très vite", "--threads", "2")


@pytest.fixture(scope="session")
def embedding(embedding_file) -> Built:
    """Two inputs and two outputs, with `seq` fixed at 6 by a real input."""
    ids = embedding_file.parent / "ids.npy"
    np.save(ids, np.arange(6))
    return build(embedding_file, embedding_file.parent / "out", "--input", f"ids={ids}")


@pytest.fixture(scope="session")
def demo(tmp_path_factory) -> Built:
    return build(DEMO, tmp_path_factory.mktemp("demo") / "out")


@pytest.fixture
def classifier_copy(classifier, tmp_path) -> Path:
    """An artifact that a test may damage or replace."""
    return shutil.copytree(classifier.folder, tmp_path / "copy")


@pytest.fixture
def image():
    return np.random.default_rng(1).standard_normal((1, 3, 16, 16), dtype=np.float32)


@pytest.fixture
def tokens():
    return {"ids": np.array([3, 0, 49, 7, 7, 21]), "scale": np.linspace(-1, 1, 8, dtype=np.float32)}


@pytest.fixture
def seeded_inference():
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """The operator list of each artifact that is compiled."""
    requests, optimize = [], sunward._core.optimize

    def noted(request, *rest):
        requests.append(request[4])
        return optimize(request, *rest)

    monkeypatch.setattr(sunward._core, "optimize", noted)
    return requests
