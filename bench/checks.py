"""The checker's verdicts and times on the distinct generated kernels of the benchmark's models."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from models import MODELS, NETWORKS, default_folder, prepare

PROGRAM = Path(sys.executable).parent / "sunward"
TARGETS = {"cpu": [], "cuda": ["--target=cuda", "--arch=sm_90"]}


def answer(*arguments: str | Path) -> Any:
    done = subprocess.run([PROGRAM, *arguments, "--json"], stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)


def checked_kernels(name: str, target: str) -> Any:
    dims = [f"--dim={dim}={size}" for dim, size in MODELS[name].dims(1).items()]
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder) / name
        model = prepare(name, default_folder())
        answer("optimize", model, *dims, *TARGETS[target], "--budget=0", "-o", artifact)
        return answer("check", artifact)["kernels"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    target = parser.parse_args().target
    kernels = [kernel for name in NETWORKS for kernel in checked_kernels(name, target)]
    for kernel in kernels:
        if kernel["verdict"] != "proved":
            print(Path(kernel["file"]).name, kernel["verdict"], kernel["reason"])
    seconds = [kernel["seconds"] for kernel in kernels]
    print(dict(Counter(kernel["verdict"] for kernel in kernels)))
    print(f"median {statistics.median(seconds):.3f} s, longest {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
