"""Loads a fleet's model as a function from a batch of inputs to a batch of outputs."""

import base64
import io
import json
import os
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sunward
from sunward._commands import find_function
from sunward._errors import Error, InputError
from sunward._fleet import core
from sunward._serve import need

Fields = dict[str, dict[str, Any]]  # Each has the `shape` and the `dtype` of one robot's.
_CHAT_SECONDS = 60


class Backend(NamedTuple):
    run: Callable[[dict[str, Any]], Any]
    inputs: Fields
    most_batch: int


def _declared(model: core.Model) -> Fields:
    return {name: {"shape": own.shape, "dtype": own.dtype} for name, own in model.inputs.items()}


def _sunward(model: core.Model, servers: core.Servers, folder: Path) -> Backend:
    path = folder / model.source
    if path.is_dir():
        loaded = sunward.load(path, servers.threads)
    else:
        dims = {"batch": (1, model.most_batch)}
        loaded = sunward.optimize(
            path, budget=0, threads=servers.threads, target=servers.device, dims=dims, whole=True
        )
    if loaded.states:
        raise InputError("it has a state, which robots cannot share")
    for name, _, shape in (*loaded.inputs, *loaded.outputs):
        if not shape or shape[0] not in (1, None) or None in shape[1:]:
            raise InputError(
                f"{name!r} must have the batch as its first dimension, and no other range"
            )
    inputs = {one.name: {"shape": list(one.shape[1:]), "dtype": one.dtype} for one in loaded.inputs}
    names = [one.name for one in loaded.outputs]

    def run(batch: dict[str, Any]) -> dict[str, Any]:
        outputs = loaded(*(batch[name] for name in inputs))
        return dict(zip(names, outputs if isinstance(outputs, tuple) else [outputs], strict=True))

    return Backend(run, inputs, model.most_batch if loaded.inputs[0].shape[0] is None else 1)


def _numpy(model: core.Model, _: core.Servers, folder: Path) -> Backend:
    function = find_function(model.source, folder)()
    return Backend(lambda batch: function(**batch), _declared(model), model.most_batch)


def _torch(model: core.Model, servers: core.Servers, folder: Path) -> Backend:
    torch = need("torch", "torch")
    torch.set_num_threads(servers.threads)
    module = find_function(model.source, folder)().to(servers.device).eval()

    def run(batch: dict[str, Any]) -> Any:
        given = {
            name: own if isinstance(own, list) else torch.from_numpy(own).to(servers.device)
            for name, own in batch.items()
        }
        with torch.inference_mode():
            outputs = module(**given)
        widened = lambda own: (own.float() if own.dtype is torch.bfloat16 else own).cpu().numpy()  # noqa: E731
        return torch.utils._pytree.tree_map_only(torch.Tensor, widened, outputs)

    return Backend(run, _declared(model), model.most_batch)


def _jax(model: core.Model, _: core.Servers, folder: Path) -> Backend:
    jax = need("jax", "jax")
    function = jax.jit(find_function(model.source, folder)())

    def run(batch: dict[str, Any]) -> Any:
        # Only the batches that were profiled have been compiled.
        count = len(next(iter(batch.values())))
        size = min(1 << (count - 1).bit_length(), model.most_batch)
        rows = np.minimum(np.arange(size), count - 1)
        outputs = function(**{name: own[rows] for name, own in batch.items()})
        return jax.tree.map(lambda own: np.asarray(own)[:count], outputs)

    return Backend(run, _declared(model), model.most_batch)


def _chat_part(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"type": "text", "text": value}
    need("PIL.Image", "robots").fromarray(value).save(file := io.BytesIO(), "png")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The key and the observation are for the declared server alone."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _openai(model: core.Model, *_: Any) -> Backend:
    inputs = _declared(model) or {"prompt": {"shape": [], "dtype": "str"}}
    if not model.source.startswith(("http://", "https://")):
        raise InputError("its source must be an address such as http://127.0.0.1:8000/v1")
    if model.key_variable and not os.getenv(model.key_variable):
        raise InputError(f"its key_variable {model.key_variable!r} is not set")
    headers = {"Content-Type": "application/json"}
    if model.key_variable:
        headers["Authorization"] = f"Bearer {os.environ[model.key_variable]}"
    opener, pool = urllib.request.build_opener(_NoRedirects), ThreadPoolExecutor(model.most_batch)

    def ask(*values: Any) -> str:
        messages = [{"role": "user", "content": list(map(_chat_part, values))}]
        body = {
            "model": model.served_name or model.name,
            "messages": messages,
            "max_tokens": model.most_tokens,
            "temperature": 0,
        }
        address = f"{model.source.rstrip('/')}/chat/completions"
        try:
            with opener.open(
                urllib.request.Request(address, json.dumps(body).encode(), headers),
                timeout=_CHAT_SECONDS,
            ) as reply:
                return str(json.load(reply)["choices"][0]["message"]["content"])
        except OSError as error:
            raise Error(f"{model.source} did not answer: {error}") from None

    return Backend(
        lambda batch: {"text": list(pool.map(ask, *batch.values()))}, inputs, model.most_batch
    )


_LOADERS = {"sunward": _sunward, "numpy": _numpy, "torch": _torch, "jax": _jax, "openai": _openai}


def load_backend(model: core.Model, servers: core.Servers, folder: Path) -> Backend:
    return _LOADERS[model.backend](model, servers, folder)
