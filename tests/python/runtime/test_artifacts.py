"""The artifact as a folder, and as a C library."""

import json
import platform
import re
import shutil
import struct

import numpy as np
import pytest

import sunward
from support import (
    ARTIFACT_ENTRIES,
    DEMO,
    PROGRAM,
    ROOT,
    assert_close,
    build,
    call,
    classifier_model,
    contents,
    entries,
    output_of,
    reference,
    refusal,
    save_model,
)

TWO_MODELS = """
#include <stdio.h>
#include <stdlib.h>

#define RUN(prefix, weights) do { \\
    prefix##_instance* model; \\
    sunward_tensor input, output; \\
    size_t bytes; \\
    if (prefix##_create(weights, 0, &model) || prefix##_workspace_size(model, NULL, &bytes) || \\
        prefix##_describe_input(model, NULL, 0, &input) || \\
        prefix##_describe_output(model, NULL, 0, &output)) return 1; \\
    float* x = malloc(input.bytes); \\
    for (size_t i = 0; i < input.bytes / 4; ++i) x[i] = 1; \\
    const void* inputs[] = {x}; \\
    void* outputs[] = {malloc(output.bytes)}; \\
    if (prefix##_run(model, NULL, inputs, outputs, x, 0, NULL) != SUNWARD_BAD_ARGUMENT) return 2; \\
    if (prefix##_run(model, NULL, inputs, outputs, malloc(bytes), bytes, NULL)) return 3; \\
    printf("%.9g\\n", *(float*)outputs[0]); \\
  } while (0)

int main(int argc, char** argv) {
  if (argc != 3) return 4;
  RUN(demo, argv[1]);
  RUN(classifier, argv[2]);
  return 0;
}
"""


def compile_c(source, program, *flags):
    output_of("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", source, *flags, "-o", program)
    return program


def compile_example(artifact, program):
    source = ROOT / "examples" / "run_artifact.c"
    return compile_c(source, program, "-I", artifact, artifact / "model.so")


@pytest.fixture(scope="module")
def reseeded(tmp_path_factory):
    """The classifier with other weights."""
    folder = tmp_path_factory.mktemp("reseeded")
    return build(save_model(classifier_model(seed=5), folder / "classifier.onnx"), folder / "out")


def test_other_folders_and_files_are_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    before = contents(tmp_path)
    assert "neither empty nor an artifact" in refusal("optimize", DEMO, "-o", tmp_path)
    assert "is a file" in refusal("optimize", DEMO, "-o", tmp_path / "manifest.json")
    assert contents(tmp_path) == before


def test_a_failure_leaves_the_old_artifact(classifier_copy, embedding_file):
    before = contents(classifier_copy)
    refusal("optimize", embedding_file, "-o", classifier_copy)
    assert contents(classifier_copy) == before
    assert entries(classifier_copy.parent) == {"copy"}


def test_optimizing_again_replaces_the_model_and_keeps_notes(classifier_copy, reseeded, image):
    (classifier_copy / "notes.txt").write_text("mine")
    old = sunward.load(classifier_copy)
    before = old(image)
    build(reseeded.model, classifier_copy)
    assert entries(classifier_copy) == ARTIFACT_ENTRIES | {"notes.txt"}
    assert entries(classifier_copy.parent) == {"copy"}
    [expected] = reference(reseeded.model, {"image": image})
    assert_close(sunward.load(classifier_copy)(image), expected)
    np.testing.assert_array_equal(old(image), before)


def test_an_artifact_can_be_moved(classifier, classifier_copy, image, tmp_path):
    moved = classifier_copy.rename(tmp_path / "ailleurs, là")
    assert_close(sunward.load(moved)(image), reference(classifier.model, {"image": image})[0])
    built_in = str(classifier.folder.parent).encode()
    assert not [name for name, data in contents(moved).items() if built_in in data]


@pytest.mark.parametrize("piece", ["manifest.json", "model.so", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["cut short", "empty", "missing", "swapped"])
def test_damage_gives_a_message(piece, damage, classifier_copy, embedding):
    file = classifier_copy / piece
    data = file.read_bytes()
    file.unlink()
    if damage == "swapped":
        shutil.copy(embedding.folder / piece, file)
    elif damage != "missing":
        file.write_bytes(data[: len(data) // 2] if damage == "cut short" else b"")
    assert str(classifier_copy) in refusal("run", classifier_copy)
    with pytest.raises(sunward.InputError):
        sunward.load(classifier_copy)


def test_weights_of_the_same_size_from_another_build(classifier_copy, reseeded):
    shutil.copy(reseeded.folder / "weights.safetensors", classifier_copy)
    assert "another build" in refusal("run", classifier_copy)


def test_a_newer_format_asks_for_an_upgrade(classifier_copy):
    file = classifier_copy / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    assert "upgrade" in refusal("run", classifier_copy)


def test_manifest(embedding):
    manifest = json.loads((embedding.folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["target"], manifest["ranges"]) == (1, "cpu", [])
    assert manifest["instruction_set"] == embedding.report["instruction_set"]
    assert [port["shape"] for port in manifest["inputs"]] == [[6], [8]]
    assert [port["name"] for port in manifest["outputs"]] == ["scaled", "logits"]


def test_weights_are_valid_safetensors(classifier):
    data = (classifier.folder / "weights.safetensors").read_bytes()
    [length] = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    assert all(isinstance(value, str) for value in header.pop("__metadata__").values())
    end = 0
    for entry in sorted(header.values(), key=lambda entry: entry["data_offsets"]):
        assert entry["dtype"] == "F32"
        assert entry["data_offsets"] == [end, end + 4 * np.prod(entry["shape"])]
        end = entry["data_offsets"][1]
    assert 0 < end == len(data) - 8 - length


def test_the_library_needs_only_the_c_library(demo):
    library = demo.folder / "model.so"
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", library))
    assert needed
    assert all(re.match(r"lib(c|m)\.so|ld-linux", name) for name in needed), needed
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert "demo_run" in symbols
    assert all(symbol.startswith("demo_") for symbol in symbols)


def test_the_c_example_gives_the_same_numbers(demo, tmp_path):
    program = compile_example(demo.folder, tmp_path / "example")
    image = (np.arange(3 * 224 * 224) % 256 / 256).astype(np.float32).reshape(3, 224, 224)
    scores = sunward.load(demo.folder)(image)
    printed = output_of(program, demo.folder / "weights.safetensors")
    assert printed == f"probabilities[{scores.argmax()}] = {float(scores.max()):.9g}\n"


def test_two_models_in_one_c_program(demo, classifier, tmp_path):
    folders = [demo.folder, classifier.folder]
    (tmp_path / "two.c").write_text(TWO_MODELS)
    flags = [flag for f in folders for flag in ("-include", f / "model.h", f / "model.so")]
    program = compile_c(tmp_path / "two.c", tmp_path / "two", *flags)
    printed = output_of(program, *(folder / "weights.safetensors" for folder in folders))
    models = [sunward.load(folder) for folder in folders]
    expected = [model(np.ones(model.inputs[0].shape, np.float32)).flat[0] for model in models]
    assert [np.float32(line) for line in printed.split()] == expected


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs an x86-64 machine with qemu-user",
)
def test_an_older_cpu_gets_a_message(tmp_path):
    folder = build(DEMO, tmp_path / "out", "--cpu", "x86-64-v3").folder
    old_cpu = ["qemu-x86_64", "-cpu", "Nehalem"]
    example = compile_example(folder, tmp_path / "example")
    from_c = call(*old_cpu, example, folder / "weights.safetensors")
    from_program = call(*old_cpu, PROGRAM, "run", folder)
    assert (from_c.returncode, from_program.returncode) == (1, 2)
    assert "x86-64-v3" in from_c.stderr
    assert "x86-64-v3" in from_program.stderr
