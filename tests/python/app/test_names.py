"""Names from a model stay text, in source, paths, HTML, JSON and on the terminal."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import helper

import sunward
from support import (
    ARTIFACT_ENTRIES,
    build,
    entries,
    make_model,
    random_weights,
    save_model,
    sunward_json,
    sunward_text,
    tensor,
)

AWKWARD = "../../\"'*/\n#error leaked\n<script>x</script>$(touch leaked)\x1b[2J{0}%s\\é"
INPUT, OUTPUT, LAYER, WEIGHT = (role + AWKWARD for role in ["in", "out", "", "w"])
WEIGHTS = random_weights(0, **{WEIGHT: (4, 4)})


def awkward_model():
    node = helper.make_node("MatMul", [INPUT, WEIGHT], [OUTPUT], LAYER)
    return make_model([node], [tensor(INPUT, [2, 4])], [tensor(OUTPUT, [2, 4])], WEIGHTS)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    return build(save_model(awkward_model(), folder / "<script> $(x).onnx"), folder / "out")


def test_names_survive_whole(awkward):
    assert awkward.report["kernels"][0]["layers"] == [LAYER]
    model = sunward.load(awkward.folder)
    assert (model.inputs[0].name, model.outputs[0].name) == (INPUT, OUTPUT)
    x = np.eye(2, 4, dtype=np.float32)
    np.testing.assert_array_equal(model({INPUT: x}), WEIGHTS[WEIGHT][:2])


def test_names_reach_neither_paths_nor_source(awkward):
    assert entries(awkward.folder.parent) == {awkward.model.name, "out"}
    assert entries(awkward.folder) == ARTIFACT_ENTRIES
    for file in [awkward.folder / "model.h", *(awkward.folder / "kernels").iterdir()]:
        assert re.fullmatch(r"\w+\.(h|cpp|tile|json)", file.name, re.ASCII)
        assert not re.search("^#error leaked", file.read_text(), re.MULTILINE)


def test_names_are_text_in_the_report(awkward):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    page = (awkward.folder / "report.html").read_text(encoding="utf-8")
    parser.feed(page)
    assert "table" in tags
    assert tags.count("script") == 1
    assert "<script>x</script>" in "".join(texts)
    assert "://" not in page


def test_names_are_printable_on_the_terminal(awkward, tmp_path):
    for text in [
        sunward_text("bound", awkward.model),
        sunward_text("run", awkward.folder, "-o", tmp_path / "y.npz"),
    ]:
        assert "é" in text
        assert all(line.isprintable() and len(line) <= 100 for line in text.split("\n"))
    with np.load(tmp_path / "y.npz") as outputs:
        [name] = outputs.files
    assert "/" not in name


def test_invalid_utf8_is_replaced(tmp_path):
    file = tmp_path / "m.onnx"
    file.write_bytes(awkward_model().SerializeToString().replace("é".encode(), b"\xff\xfe"))
    assert "\N{REPLACEMENT CHARACTER}" in sunward_json("bound", file)["layers"][0]["name"]
    assert "\\xff" in sunward_text("bound", file)
