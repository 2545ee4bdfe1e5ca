"""The benchmark's models, at fp32, as PyTorch modules and as ONNX files.

`python bench/models.py [NAME ...]` prepares the files and prints their paths.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]

TOKENS = 128
EXPORT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Model:
    title: str
    make_module: Callable[[], Any]
    make_inputs: Callable[[int], Inputs]  # For a batch size.
    published_in: str | None = None  # The Hugging Face repository that has its ONNX file.
    transformer: str | None = None  # Its type, to ONNX Runtime's transformer optimiser.
    opset: int | None = None
    channels_last: bool = True  # For PyTorch, which a single operator does not repay.

    def dims(self, batch: int) -> dict[str, int]:
        """Only published files have named dimensions."""
        return {"batch_size": batch, "sequence_length": TOKENS} if self.published_in else {}


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest expected value."""
    if actual.shape != expected.shape:
        raise ValueError(f"an output has the shape {actual.shape}, not {expected.shape}")
    exact = expected.astype(np.float64)
    largest = np.abs(exact).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(actual - exact).max(initial=0) / largest)


def _image(batch: int = 1) -> Inputs:
    shape = (batch, 3, 224, 224)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _tokens(batch: int = 1) -> Inputs:
    return {"input_ids": np.random.default_rng(0).integers(1000, 30000, (batch, TOKENS), np.int64)}


def _sentence(batch: int = 1) -> Inputs:
    return _tokens(batch) | {
        "attention_mask": np.ones((batch, TOKENS), np.int64),
        "token_type_ids": np.zeros((batch, TOKENS), np.int64),
    }


def _pretrained(kind: str, repository: str, names: list[str], **options: Any) -> Any:
    """A transformers model as a plain function from the inputs `names` to its first output."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(names, inputs, strict=True)), **options)[0]

    return FirstOutput().float().eval()


def _encoder(repository: str) -> Any:
    module = _pretrained("AutoModel", repository, list(_sentence()))
    module.model.pooler = None  # The first output does not need it.
    return module


def _classifier(repository: str) -> Any:
    return _pretrained("AutoModelForImageClassification", repository, list(_image()))


def _gpt2() -> Any:
    return _pretrained(
        "AutoModelForCausalLM", "openai-community/gpt2", list(_tokens()), use_cache=False
    )


def _seeded(name: str) -> Any:
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name).train()
    # With the initial statistics each layer shrinks its input, and the outputs end near 1e-9.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(8, 3, 224, 224))
    return module.eval()


def _operator(title: str, build: Callable[[Any], Any], **shapes: tuple[int, ...]) -> Model:
    """`build` makes a module out of `torch.nn`."""

    def make_module() -> Any:
        import torch

        torch.manual_seed(0)
        return build(torch.nn).eval()

    def make_inputs(batch: int) -> Inputs:
        random = np.random.default_rng(0)
        return {
            name: random.standard_normal((batch * first, *rest), np.float32)
            for name, (first, *rest) in shapes.items()
        }

    # From 23 on, GELU and attention are one ONNX node each, for which the peers have kernels.
    return Model(title, make_module, make_inputs, opset=23, channels_last=False)


def _causal_attention(nn: Any) -> Any:
    class Attention(nn.Module):  # type: ignore[misc]
        def forward(self, q: Any, k: Any, v: Any) -> Any:
            return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return Attention()


def _upsampling(nn: Any) -> Any:
    return nn.Sequential(nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1), nn.SiLU())


NETWORKS = {
    "resnet18": Model("ResNet-18", lambda: _seeded("resnet18"), _image),
    "resnet50": Model("ResNet-50", lambda: _classifier("microsoft/resnet-50"), _image),
    "mobilenetv2": Model("MobileNetV2", lambda: _seeded("mobilenet_v2"), _image),
    "minilm": Model(
        "MiniLM-L6",
        lambda: _encoder("sentence-transformers/all-MiniLM-L6-v2"),
        _sentence,
        published_in="Xenova/all-MiniLM-L6-v2",
        transformer="bert",
    ),
    "bert": Model(
        "BERT-base",
        lambda: _encoder("google-bert/bert-base-uncased"),
        _sentence,
        transformer="bert",
    ),
    "gpt2": Model("GPT-2", _gpt2, _tokens, transformer="gpt2"),
    "vit": Model(
        "ViT-B/16", lambda: _classifier("google/vit-base-patch16-224"), _image, transformer="vit"
    ),
}
HEADS = (1, 8, 512, 64)
OPERATORS = {
    "gelu": _operator("GELU", lambda nn: nn.GELU(), x=(4096, 4096)),
    "softmax": _operator("Softmax", lambda nn: nn.Softmax(-1), x=(4096, 4096)),
    "layernorm": _operator("Layer norm", lambda nn: nn.LayerNorm(4096), x=(4096, 4096)),
    "depthwise": _operator(
        "Depthwise 3x3", lambda nn: nn.Conv2d(64, 64, 3, padding=1, groups=64), x=(4, 64, 256, 256)
    ),
    "attention": _operator("Causal attention", _causal_attention, q=HEADS, k=HEADS, v=HEADS),
    "transposed": _operator("Transposed convolution, SiLU", _upsampling, x=(8, 64, 64, 64)),
}
MODELS = NETWORKS | OPERATORS
# What the benchmark of learning takes, to stay short.
CORE = ["minilm", "resnet50", "gpt2", "mobilenetv2"]


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sunward-bench"


def open_session(path: Path, threads: int = 0) -> Any:
    """The file in ONNX Runtime, with all graph optimisations."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def made_up_inputs(path: Path, dims: dict[str, int]) -> Inputs:
    """Random floats, and ones for the rest, which suit both masks and indices."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    random = np.random.default_rng(0)
    inputs = {}
    for value in graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        if unfixed := {d.dim_param for d in tensor.shape.dim if d.dim_param} - set(dims):
            raise SystemExit(f"{path}: fix {', '.join(sorted(unfixed))} with --dim NAME=SIZE")
        shape = [dims[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[value.name] = values.astype(dtype)
    return inputs


def named_dims(path: Path) -> set[str]:
    import onnx

    inputs = onnx.load(path, load_external_data=False).graph.input
    return {d.dim_param for value in inputs for d in value.type.tensor_type.shape.dim} - {""}


def export_error(path: Path, module: Any, inputs: Inputs) -> float:
    """How far ONNX Runtime's result for the file is from PyTorch's for the module."""
    import torch

    with torch.no_grad():
        expected = module(*map(torch.from_numpy, inputs.values())).numpy()
    return relative_error(open_session(path).run(None, inputs)[0], expected)


def _write_onnx(model: Model, module: Any, inputs: Inputs, path: Path) -> None:
    import huggingface_hub
    import torch

    if model.published_in:
        published = huggingface_hub.hf_hub_download(model.published_in, "onnx/model.onnx")
        shutil.copyfile(published, path)
        return
    torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, inputs.values())),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        opset_version=model.opset,
        external_data=False,
        verbose=False,
    )


def prepare(name: str, folder: Path, batch: int = 1) -> Path:
    """The model's ONNX file in `folder`: fetched or exported once, and checked against PyTorch."""
    path = folder / (f"{name}.onnx" if batch == 1 else f"{name}-{batch}.onnx")
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    model = MODELS[name]
    module, inputs = model.make_module(), model.make_inputs(batch)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        staged = Path(staging) / path.name
        _write_onnx(model, module, inputs, staged)
        error = export_error(staged, module, inputs)
        if not error <= EXPORT_TOLERANCE:
            raise SystemExit(f"{name}: the ONNX file differs from PyTorch by {error:.1e}")
        staged.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--folder", type=Path, default=default_folder())
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}")
    for name in options.names or NETWORKS:
        print(prepare(name, options.folder), flush=True)


if __name__ == "__main__":
    main()
