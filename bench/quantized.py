"""Races quantised ONNX models against ONNX Runtime, and holds both against the fp32 model.

MiniLM is the published, dynamically quantised file. ResNet-50 is quantised here, by ONNX Runtime's
own tool and in the form that it runs fastest: QDQ, uint8 activations and int8 weights by channel.
Without VNNI its products can saturate, so it advises weights of 7 bits there. Both kinds race.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import contenders
import models
import race

CALIBRATION_IMAGES = 8
ERROR_SAMPLES = 16


def image(seed: int) -> models.Inputs:
    """Noise whose amplitude falls with its frequency, as a photograph's does."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(224), np.fft.fftfreq(224)))
    spectrum = np.fft.rfft2(random.standard_normal((1, 3, 224, 224))) / (frequency + 0.005)
    pixels = np.fft.irfft2(spectrum)
    return {"pixel_values": (pixels / pixels.std()).astype(np.float32)}


def sentence(seed: int) -> models.Inputs:
    tokens = np.random.default_rng(seed).integers(1000, 30000, (1, models.TOKENS), np.int64)
    return models.MODELS["minilm"].make_inputs(1) | {"input_ids": tokens}


def fetch_minilm(_original: Path, path: Path) -> None:
    import huggingface_hub

    repository = models.MODELS["minilm"].published_in
    shutil.copyfile(huggingface_hub.hf_hub_download(repository, "onnx/model_quantized.onnx"), path)


def quantize_resnet(original: Path, path: Path, *, reduce_range: bool = False) -> None:
    from onnxruntime import quantization

    images = (image(1000 + seed) for seed in range(CALIBRATION_IMAGES))

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(images, None)

    quantization.quantize_static(
        original,
        path,
        Reader(),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
    )


@dataclass(frozen=True)
class Quantized:
    title: str
    original: str  # Its name in models.py.
    make_file: Callable[[Path, Path], None]
    make_inputs: Callable[[int], models.Inputs]


QUANTIZED = {
    "minilm-int8": Quantized("MiniLM-L6", "minilm", fetch_minilm, sentence),
    "resnet50-int8": Quantized("ResNet-50", "resnet50", quantize_resnet, image),
    "resnet50-int7": Quantized(
        "ResNet-50, 7-bit weights", "resnet50", partial(quantize_resnet, reduce_range=True), image
    ),
}


def errors(name: str, original: Path, job: contenders.Job) -> tuple[float, float]:
    """Sunward's and ONNX Runtime's root-mean-square error, as shares of the fp32 outputs'."""
    import sunward

    exact, peer = models.open_session(original), models.open_session(Path(job.onnx))
    fast = sunward.load(job.artifact)
    inputs = [QUANTIZED[name].make_inputs(seed) for seed in range(ERROR_SAMPLES)]
    expected = np.array([exact.run(None, each)[0] for each in inputs])
    ours = np.array([fast(**each) for each in inputs])
    theirs = np.array([peer.run(None, each)[0] for each in inputs])
    size = np.linalg.norm(expected)
    return (
        float(np.linalg.norm(ours - expected) / size),
        float(np.linalg.norm(theirs - expected) / size),
    )


def race_model(name: str, scratch: str, options: argparse.Namespace) -> str:
    quantized = QUANTIZED[name]
    model = models.MODELS[quantized.original]
    original = models.prepare(quantized.original, options.folder)
    path = options.folder / f"{name}.onnx"
    if not path.exists():
        quantized.make_file(original, Path(scratch) / path.name)
        shutil.move(Path(scratch) / path.name, path)
    job = contenders.Job(name, str(path), scratch, options.threads)
    arrays: dict[str, Any] = quantized.make_inputs(0)
    np.savez(job.inputs_file, **arrays)
    entry = race.Entry(name, model.title, path, arrays, model.dims(1), ["sunward", "onnxruntime"])
    race.build_artifact(entry, job, options.budget)
    with ExitStack() as running:
        field = {
            each: running.enter_context(contenders.start(each, job)) for each in entry.contenders
        }
        ours, theirs = race.time_rounds(field, options.rounds).values()
    low, middle, high = statistics.quantiles(b / a for a, b in zip(ours, theirs, strict=True))
    our_error, their_error = errors(name, original, job)
    return (
        f"| {quantized.title} | {1e3 * statistics.median(ours):.2f} "
        f"| {1e3 * statistics.median(theirs):.2f} | {middle:.2f}x ({low:.2f} to {high:.2f}) "
        f"| {our_error:.2%} | {their_error:.2%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=QUANTIZED, default=list(QUANTIZED))
    parser.add_argument("--budget", type=float, default=10, help="seconds of tuning for each")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--folder", type=Path, default=models.default_folder())
    options = parser.parse_args()
    print("| Model | Sunward, ms | ONNX Runtime, ms | Speed | Sunward's error | ONNX Runtime's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        with tempfile.TemporaryDirectory(prefix="sunward-bench-") as scratch:
            print(race_model(name, scratch, options), flush=True)


if __name__ == "__main__":
    main()
