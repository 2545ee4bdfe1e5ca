"""Races models whose sizes or paths depend on their data, each compiled whole.

    python bench/whole_models.py [piper whisper silero ssdlite faster-rcnn] [--no-compile]

Every contender's results are first held against ONNX Runtime's. The detectors have seeded weights.
"""

import argparse
import importlib.util
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import sunward
from models import Inputs, default_folder, open_session
from turns import interleaved, speed

THREADS = 2
Outputs = list[Any]
Runner = Callable[[Inputs], Outputs]


@dataclass
class Part:
    """One ONNX file, with inputs that are typical of it."""

    file: Path
    example: Inputs
    dims: dict[str, Any] = field(default_factory=dict)


def assert_close(ours: Outputs, theirs: Outputs) -> None:
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max())


@dataclass
class Task:
    parts: list[Part]
    job: Callable[..., Outputs]  # It is given a runner for each part.
    check: Callable[[Outputs, Outputs], None] = assert_close
    in_pytorch: Callable[[], Callable[[], Outputs]] | None = None  # Under torch.compile.


def piper(_: Path) -> Task:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    file = Path(hf_hub_download("rhasspy/piper-voices", name))
    settings = json.loads(Path(hf_hub_download("rhasspy/piper-voices", name + ".json")).read_text())
    sounds = "^ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.$"  # noqa: RUF001
    ids = [i for sound in sounds for i in (*settings["phoneme_id_map"][sound], 0)]
    # The noise is still drawn, and then scaled by 0, so that the runtimes can be compared.
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    return Task([Part(file, inputs, {"phonemes": (1, 512)})], lambda voice: voice(inputs))


def silero(_: Path) -> Task:
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise SystemExit("Silero's model comes with its package: pip install --no-deps silero-vad")
    times = np.arange(100 * 576, dtype=np.float32).reshape(100, 1, 576) / 16000
    chunks = np.sin(900 * times + 9 * np.sin(70 * times)) * np.sin(5 * times) ** 2
    start = {"input": chunks[0], "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}

    def listen(detector: Runner) -> Outputs:
        state, answers = start["state"], []
        for chunk in chunks:
            answer, state = detector({"input": chunk, "state": state, "sr": start["sr"]})
            answers.append(answer)
        return [np.concatenate(answers), state]

    return Task([Part(Path(package.origin).parent / "data" / "silero_vad.onnx", start)], listen)


WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # Transcribe English, without times.
WHISPER_TOKENS = 32


def whisper_in_pytorch(features: Any) -> Callable[[], Outputs]:
    import torch
    import transformers

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    encoder, step = torch.compile(model.get_encoder()), torch.compile(model, dynamic=True)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def transcribe() -> Outputs:
        heard, cache, scores = encoder(torch.from_numpy(features)), None, []
        ids = torch.tensor([WHISPER_PROMPT])
        for _ in range(WHISPER_TOKENS):
            result = step(encoder_outputs=heard, decoder_input_ids=ids, past_key_values=cache)
            cache, ids = result.past_key_values, result.logits[:, -1:].argmax(-1)
            scores.append(result.logits[0, -1].numpy())
        return [np.stack(scores)]

    return transcribe  # type: ignore[no-any-return]


def whisper(folder: Path) -> Task:
    import onnx

    encoder = folder / "whisper-encoder.onnx"
    if not encoder.exists():  # The published file also gives every attention map.
        whole = hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx")
        onnx.utils.extract_model(whole, encoder, ["input_features"], ["last_hidden_state"])
    decoder = Path(hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"))
    features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 4
    names = [
        f"past_key_values.{layer}.{side}.{kind}"
        for layer in range(4)
        for side in ("decoder", "encoder")
        for kind in ("key", "value")
    ]

    def step_inputs(ids: Any, heard: Any, past: Outputs, *, has_past: bool) -> Inputs:
        given = {"input_ids": np.array([ids]), "encoder_hidden_states": heard}
        return (
            given | dict(zip(names, past, strict=True)) | {"use_cache_branch": np.array([has_past])}
        )

    def empty_past(tokens: int) -> Outputs:
        return [np.zeros((1, 6, 1500 if "encoder" in n else tokens, 64), np.float32) for n in names]

    def transcribe(encode: Runner, decode: Runner) -> Outputs:
        (heard,) = encode({"input_features": features})
        ids, past, scores = WHISPER_PROMPT, empty_past(0), []
        for turn in range(WHISPER_TOKENS):
            logits, *present = decode(step_inputs(ids, heard, past, has_past=turn > 0))
            past = [new if new.size else old for old, new in zip(past, present, strict=False)]
            ids = [logits[0, -1].argmax()]
            scores.append(logits[0, -1])
        return [np.stack(scores)]

    example = step_inputs(
        [50363], np.ones((1, 1500, 384), np.float32), empty_past(20), has_past=True
    )
    dims = {"decoder_sequence_length": (1, 4), "past_decoder_sequence_length": (0, 447)}
    parts = [Part(encoder, {"input_features": features}), Part(decoder, example, dims)]
    return Task(parts, transcribe, in_pytorch=lambda: whisper_in_pytorch(features))


def seeded_detector(name: str, image: Any) -> Any:
    """With the statistics of this image in its norms. Else the scores would all be the same."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None).eval()
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        model([image, image.flip(1), image.flip(2), 1 - image][: 4 if "ssd" in name else 1])
    return model.eval()


def assert_same_detections(ours: Outputs, theirs: Outputs) -> None:
    """Rounding may swap two of nearly equal score, and so decide which of them is the last."""

    def rows(outputs: Outputs) -> Any:
        columns = sorted(outputs, key=lambda x: (x.ndim, x.dtype.kind))
        return np.column_stack(columns)

    got, wanted = rows(ours), rows(theirs)
    found = np.isclose(wanted[:, None], got, rtol=1e-3, atol=1e-2).all(-1).any(-1)
    assert got.shape == wanted.shape and len(got) > 0 and found.mean() >= 0.98, found.mean()


def detector(folder: Path, name: str, side: int) -> Task:
    import torch

    coarse = torch.rand(1, 3, 20, 20, generator=torch.Generator().manual_seed(1))
    image = torch.nn.functional.interpolate(coarse, (side, side), mode="bilinear")[0]
    if not (file := folder / f"{name}.onnx").exists():
        model = seeded_detector(name, image)
        torch.onnx.export(
            model, ([image],), file, dynamo=False, opset_version=17, input_names=["x"]
        )

    def in_pytorch() -> Callable[[], Outputs]:
        model = torch.compile(seeded_detector(name, image).to(memory_format=torch.channels_last))
        return torch.no_grad()(lambda: [x.numpy() for x in model([image])[0].values()])  # type: ignore[no-any-return]

    inputs = {"x": image.numpy()}
    return Task([Part(file, inputs)], lambda find: find(inputs), assert_same_detections, in_pytorch)


TASKS: dict[str, Callable[[Path], Task]] = {
    "piper": piper,
    "whisper": whisper,
    "silero": silero,
    "ssdlite": lambda folder: detector(folder, "ssdlite320_mobilenet_v3_large", 320),
    "faster-rcnn": lambda folder: detector(folder, "fasterrcnn_resnet50_fpn", 800),
}


def in_sunward(part: Part, budget: float) -> Runner:
    model = sunward.optimize(
        part.file, part.example, dims=part.dims, budget=budget, threads=THREADS
    )
    if len(model.outputs) == 1:
        return lambda inputs: [model(*inputs.values())]
    return lambda inputs: model(*inputs.values())


def in_onnx_runtime(part: Part) -> Runner:
    session = open_session(part.file, THREADS)
    return lambda inputs: session.run(None, inputs)


def race(name: str, task: Task, options: argparse.Namespace) -> str:
    start = time.perf_counter()
    ours = [in_sunward(part, options.budget) for part in task.parts]
    compiling = time.perf_counter() - start
    theirs = [in_onnx_runtime(part) for part in task.parts]
    calls: dict[str, Callable[[], Outputs]] = {
        "sunward": lambda: task.job(*ours),
        "onnxruntime": lambda: task.job(*theirs),
    }
    if task.in_pytorch and not options.no_compile:
        calls["compile"] = task.in_pytorch()
    expected = calls["onnxruntime"]()
    for call in calls.values():
        task.check(call(), expected)
    seconds = interleaved(calls, options.rounds, pause=0.3)
    cells = [f"{1000 * statistics.median(own):.1f}" for own in seconds.values()] + [""]
    gain = min(speed(seconds["sunward"], own) for peer, own in seconds.items() if peer != "sunward")
    return f"| {name} | {' | '.join(cells[:3])} | {gain:.2f}x | {compiling:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--budget", type=float, default=0)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    options = parser.parse_args()
    (folder := default_folder()).mkdir(parents=True, exist_ok=True)
    print("| Model | Sunward, ms | ONNX Runtime | torch.compile | Over the faster | Compiling |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        print(race(name, TASKS[name](folder), options), flush=True)


if __name__ == "__main__":
    main()
