"""Does the knowledge store help? Measures tables of times, then replays tuning policies on them.

    python bench/learning.py FOLDER                  # the comparisons in docs/tuning/knowledge.md
    python bench/learning.py FOLDER --write-starter  # only the training table, as the starter store

Tables are kept in FOLDER, so a second run only replays. No benchmark model is ever trained on.
"""

import argparse
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

import models

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "build" / "release" / "src" / "sunward" / "optimize" / "learning"
STARTER = ROOT / "src" / "sunward" / "knowledge" / "starter.jsonl"

Example = tuple[Any, torch.Tensor]


def _vision(name: str, side: int = 224) -> Example:
    return torchvision.models.get_model(name), torch.randn(1, 3, side, side)


def _encoder(width: int, tokens: int) -> Example:
    config = transformers.BertConfig(
        vocab_size=1000,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // 64,
        num_hidden_layers=4,
    )
    return transformers.BertModel(config), torch.randint(1000, (1, tokens))


# Their weights are random, which changes no time.
TRAINING: dict[str, Callable[[], Example]] = {
    "vgg11": lambda: (torchvision.models.vgg11().features, torch.randn(1, 3, 96, 96)),
    "mnasnet": lambda: _vision("mnasnet1_0"),
    "regnet": lambda: _vision("regnet_x_800mf"),
    "googlenet": lambda: _vision("googlenet", 192),
    "squeezenet": lambda: _vision("squeezenet1_1"),
    "encoder256": lambda: _encoder(256, 256),
    "encoder512": lambda: _encoder(512, 96),
    "encoder1024": lambda: _encoder(1024, 64),
}


def _training_model(name: str, folder: Path) -> list[str]:
    path = folder / f"{name}.onnx"
    if not path.exists():
        module, example = TRAINING[name]()
        torch.onnx.export(module.eval(), (example,), path, verbose=False)
    return [str(path)]


def _held_out_model(name: str, _: Path) -> list[str]:
    path = models.prepare(name, models.default_folder())
    sizes = models.MODELS[name].dims(1)
    return [str(path), *(word for dim in sizes for word in ("--dim", dim, str(sizes[dim])))]


def _table(folder: Path, names: list[str], target: str, points: int) -> Path:
    is_training = names[0] in TRAINING
    parts = [folder / f"{name}-{target}.jsonl" for name in names]
    for name, part in zip(names, parts, strict=True):
        if not part.exists():
            model = (_training_model if is_training else _held_out_model)(name, folder)
            part.write_text(_run("measure", *model, "--target", target, "--points", points))
    table = folder / f"{'training' if is_training else 'held-out'}-{target}.jsonl"
    table.write_text("".join(part.read_text() for part in parts))
    return table


def _run(*arguments: object) -> str:
    return subprocess.check_output([PROGRAM, *map(str, arguments)], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cpu", help="of the held-out table: cpu or rvv")
    parser.add_argument("--write-starter", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    training = _table(options.folder, list(TRAINING), "cpu", points=26)
    if options.write_starter:
        STARTER.write_text(_run("starter", training))
    else:
        held_out = _table(options.folder, models.CORE, options.target, points=40)
        print(_run("replay", training, held_out))


if __name__ == "__main__":
    main()
