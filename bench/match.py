"""Optimizes the benchmark's models for one target, and compares them with ONNX Runtime."""

import argparse
from pathlib import Path

import sunward
from models import MODELS, default_folder, open_session, prepare, relative_error

TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(MODELS))
    parser.add_argument("--target", default="opencl")
    parser.add_argument("--budget", type=float, default=0)
    parser.add_argument("--folder", type=Path, default=default_folder())
    options = parser.parse_args()
    print("| Model | Error | Time | Timing | Compile time |\n|---|---:|---:|---|---:|")
    errors = []
    for name in options.names:
        path, inputs = prepare(name, options.folder), MODELS[name].make_inputs(1)
        model = sunward.optimize(
            path, inputs, target=options.target, budget=options.budget, whole=True
        )
        errors.append(relative_error(model(inputs), open_session(path).run(None, inputs)[0]))
        report = model.report or {}
        print(
            f"| {MODELS[name].title} | {errors[-1]:.1e} | {report['seconds'] * 1e3:.0f} ms "
            f"| {report['timing']} | {report['compile_seconds']:.0f} s |",
            flush=True,
        )
    raise SystemExit(0 if all(error <= TOLERANCE for error in errors) else 1)


if __name__ == "__main__":
    main()
