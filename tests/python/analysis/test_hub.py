"""Hugging Face's cache and configurations, with a mock of its hub on loopback."""

import hashlib
import http.server
import json
import os
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import classifier_model, refusal, save_with_external_data, sunward_json

SMALL = {
    "model_type": "llama",
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
EXPERTS = SMALL | {"model_type": "gpt_oss", "num_local_experts": 8, "experts_per_token": 2}
STEP = "--machine=h100", "--phase=decode", "--dim=seq=16"


def bound_of(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return sunward_json("bound", folder, *STEP)


def cost(bound):
    return bound["bytes_read"], bound["seconds"]


@pytest.mark.parametrize(
    ("config", "usual"),
    [
        (SMALL, "bfloat16"),
        (SMALL | {"torch_dtype": None, "dtype": "auto"}, "bfloat16"),
        (EXPERTS | {"quantization_config": {"quant_method": "mxfp4"}}, "bfloat16"),
        (SMALL | {"quantization_config": {"quant_method": "awq", "bits": 4}}, "float16"),
    ],
)
def test_without_a_dtype_the_usual_one_is_assumed_and_named(config, usual, tmp_path):
    guessed, stated = bound_of(tmp_path, config), bound_of(tmp_path, config | {"dtype": usual})
    assert cost(guessed) == cost(stated)
    assert "assumed" in str(guessed["notes"]) and "assumed" not in str(stated["notes"])


def test_without_a_dtype_the_weights_decide(tmp_path):
    stated = bound_of(tmp_path, SMALL | {"dtype": "float32"})
    weights = {"a": np.zeros(4, np.float16), "b": np.zeros((9, 9), np.float32)}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs")
    found = bound_of(tmp_path, SMALL)
    assert cost(found) == cost(stated) and "assumed" not in str(found["notes"])


def groups(bits, kind):
    weights = {"weights": {"num_bits": bits, "type": kind}}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": weights}}


@pytest.mark.parametrize(
    ("quantisation", "bits"),
    [(groups(4, "int"), 4), (groups(8, "float"), 8), ({"quant_algo": "NVFP4"}, 4)],
)
def test_quantised_matrices_count_as_stored(quantisation, bits, tmp_path):
    inner = SMALL | {"quantization_config": quantisation}
    narrow = bound_of(tmp_path, {"text_config": inner})["bytes_read"]
    matrices = 2 * (4 * 128 * 128 + 3 * 128 * 256)
    assert bound_of(tmp_path, SMALL)["bytes_read"] - narrow == matrices * (16 - bits) // 8


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The paths that it has been asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            about = {"id": "a/b", "safetensors": {"parameters": {"F32": 9, "F16": 1}, "total": 10}}
            body = json.dumps(about if self.path.startswith("/api/") else SMALL).encode()
            self.send_response(200)
            self.send_header("ETag", '"1"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


def test_a_mistyped_path_never_reaches_the_hub(hub, tmp_path):
    (tmp_path / "qwen").mkdir()
    for path in ("modles/secret", "Qwen/ours"):
        assert f"hf:{path}" in refusal("bound", path)
    for path in ("google/model.onxx", "openai/a.safetensors", "./google/a", "qwen/a", "a/b/c", "a"):
        refusal("bound", path)
    assert hub == []


@pytest.mark.parametrize("name", ["hf:someone/small", "meta-llama/Small-3.1"])
def test_a_name_is_fetched_with_the_type_of_its_weights(name, hub, tmp_path):
    stated = bound_of(tmp_path / "local", SMALL | {"dtype": "float32"})
    assert cost(sunward_json("bound", name, *STEP)) == cost(stated)


def cached_model(cache, shared):
    """A snapshot as huggingface_hub lays it out, with `shared` files in the whole cache's store."""
    repository = cache / "models--a--b"
    folder = repository / "snapshots" / "1" / "onnx"
    folder.mkdir(parents=True)
    (repository / "blobs").mkdir()
    save_with_external_data(classifier_model(), folder / "model.onnx")
    for file in list(folder.iterdir()):
        name = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = file.rename(repository / "blobs" / name[:40])
        file.symlink_to(os.path.relpath(blob, folder))
        if file.name in shared:
            (cache / "blobs" / name[:2]).mkdir(parents=True, exist_ok=True)
            stored = blob.rename(cache / "blobs" / name[:2] / name)
            blob.symlink_to(os.path.relpath(stored, blob.parent))
    return folder / "model.onnx"


@pytest.mark.parametrize("shared", ["", "weights.bin", "model.onnx", "model.onnx weights.bin"])
def test_external_data_in_the_cache(shared, tmp_path):
    plain = save_with_external_data(classifier_model(), tmp_path / "plain.onnx")
    read = [
        sunward_json("bound", model, "--machine=l4")["bytes_read"]
        for model in (plain, cached_model(tmp_path / "hub", shared))
    ]
    assert read[0] == read[1]


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize(
    "place", ["token", "hub/models--c--d/blobs/ab12", "other/blobs/ab/ab12", "hub/blobs/ab/notes"]
)
def test_a_link_in_the_cache_cannot_lead_elsewhere(place, hops, tmp_path):
    model = cached_model(tmp_path / "hub", "model.onnx weights.bin")
    link = model.with_name("weights.bin")
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_bytes(link.read_bytes())
    if hops == 2:
        link = link.parent / link.readlink()
    link.unlink()
    link.symlink_to(tmp_path / place)
    assert "outside the model's folder" in refusal("bound", model, "--machine=l4")
