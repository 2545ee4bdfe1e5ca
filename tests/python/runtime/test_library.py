"""The installed C++ library, as a project outside this one uses it, and the layers behind it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, output_of

EXAMPLE = ROOT / "examples" / "library"
HEADERS = Path(sys.prefix) / "include" / "sunward"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    output_of("cmake", "-S", EXAMPLE, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={sys.prefix}")
    output_of("cmake", "--build", folder)
    return folder


def test_an_outside_project_compiles_and_runs_a_module(programs, tmp_path):
    module = tmp_path / "a module"
    for _ in range(2):
        proved, kernels = re.findall(
            r"\d+", output_of(programs / "compile", EXAMPLE / "mean.graph", module)
        )
        assert proved == kernels != "0"
    assert not list(module.glob("kept-*"))
    assert output_of(programs / "run", module, "3") == "batch: 2 30\nsingle: 2 30\n"
    refused = subprocess.run(
        [programs / "run", module, "9"], capture_output=True, text=True, check=False
    )
    assert "'lengths' has a value outside its range 1..8" in refused.stderr
    assert not re.search(r"z3|curl|protobuf|libsunward\.so", output_of("ldd", programs / "run"))


def test_the_manual_lists_the_installed_headers():
    listed = re.findall(
        r"^\| `(\w+\.h)`", (ROOT / "docs/runtime/library.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == sorted(path.name for path in HEADERS.rglob("*"))


@pytest.mark.parametrize(
    ("file", "included", "words"),
    [
        ("low/a.h", "high/b.h", "which the layer low does not use"),
        ("public.h", "low/a.h", "is installed, and includes"),
        ("high/b.h", "low/a.h", None),
    ],
)
def test_the_build_refuses_an_include_against_the_layers(file, included, words, tmp_path):
    for name in ("low/a.h", "high/b.h", "public.h"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f'#include "sunward/{included}"\n' if name == file else "")
    (rules := tmp_path / "rules.cmake").write_text(
        "set(layers low high)\nset(low_folder low)\nset(low_may_use low)\n"
        "set(low_public public.h)\nset(high_folder high)\nset(high_may_use high low)\n"
    )
    command = [
        "cmake",
        f"-DRULES={rules}",
        f"-DROOT={tmp_path}",
        "-P",
        ROOT / "cmake/CheckIncludes.cmake",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == (words is not None)
    assert (words or "") in " ".join(result.stderr.split())
