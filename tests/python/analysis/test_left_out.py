"""Bounds and profiles of models with operators that Sunward lacks, and quiet refusals."""

import jax
import jax.numpy as jnp
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import sunward
from support import (
    make_model,
    random_weights,
    refusal,
    save_model,
    sunward_json,
    sunward_text,
    tensor,
)

N = 16
PRODUCT_FLOPS = 2 * N**3
MATRIX_BYTES = 4 * N * N


@torch.library.custom_op("made_up::first_row", mutates_args=())
def first_row(x: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return x + table[0]


first_row.register_fake(lambda x, table: torch.empty_like(x))


def around_custom(x, table):
    return first_row(x @ x.T, table) @ x


def operations(document):
    return [own["operation"] for own in document["left_out"]]


def onnx_file(folder, middle, stated):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "first"),
        middle,
        helper.make_node("Relu", ["b"], ["c"], "relu"),
        helper.make_node("MatMul", ["c", "w"], ["y"], "second"),
    ]
    inputs, outputs = [tensor("x", ["rows", N])], [tensor("y", ["rows", N])]
    model = make_model(nodes, inputs, outputs, random_weights(0, w=(N, N)))
    model.opset_import.append(helper.make_opsetid("made.up", 1))
    model.graph.value_info.extend(tensor(name, ["rows", N]) for name in stated)
    return save_model(model, folder / "model.onnx")


MADE_UP = helper.make_node("<Twist>", ["a"], ["b"], "twist", domain="made.up")


def test_the_work_on_both_sides_counts_and_nothing_of_the_operator():
    found = sunward.bound(around_custom, torch.ones(N, N), torch.ones(9999, N), machine="l4")
    document = found.to_dict()
    assert operations(document) == ["made_up.first_row.default"]
    assert "not supported" in document["left_out"][0]["reason"]
    assert (document["contraction_flops"], document["other_flops"]) == (2 * PRODUCT_FLOPS, 0)
    # It may read next to nothing of the table, and a fused kernel stores none of its operands.
    assert MATRIX_BYTES <= document["bytes_read"] <= MATRIX_BYTES + 8
    assert document["bytes_written"] == MATRIX_BYTES


def test_results_of_weights_alone_are_not_taken_for_known():
    weight = torch.eye(N)

    def model(x):
        return x @ torch.linalg.eigh(weight).eigenvectors

    document = sunward.bound(model, torch.ones(N, N), machine="l4").to_dict()
    assert operations(document) == ["_linalg_eigh.default"]
    assert document["contraction_flops"] == PRODUCT_FLOPS


def test_jax():
    def model(x):
        return jax.lax.linalg.eigh(x @ x.T, symmetrize_input=False)[0] @ x

    document = sunward.bound(model, jnp.ones((N, N)), machine="l4").to_dict()
    assert operations(document) == ["eigh"]
    assert document["contraction_flops"] == 2 * PRODUCT_FLOPS


def test_a_profile_times_the_operator_and_gives_it_no_bound():
    document = sunward.profile(around_custom, torch.ones(N, N), torch.ones(2, N), threads=1)
    document = document.to_dict()
    assert operations(document) == ["made_up.first_row.default"]
    [row] = [row for row in document["layers"] if "first_row" in row["operation"]]
    assert (row["bound_seconds"], row["flops"]) == (None, None)
    assert sum(row["flops"] or 0 for row in document["layers"]) == 2 * PRODUCT_FLOPS


@pytest.mark.parametrize(
    ("stated", "layers", "products"),
    [("b", ["twist"], 2), ("c", ["twist", "relu"], 2), ("", ["twist", "relu", "second"], 1)],
)
def test_onnx_goes_on_where_the_file_states_a_shape(tmp_path, stated, layers, products):
    file = onnx_file(tmp_path, MADE_UP, stated)
    document = sunward_json("bound", file, "--machine=l4", f"--dim=rows={N}")
    assert [own["layer"] for own in document["left_out"]] == layers
    assert document["contraction_flops"] == products * PRODUCT_FLOPS


def test_a_branch_that_is_not_taken_leaves_nothing_out(tmp_path):
    def branch(node):
        return helper.make_graph([node], "branch", [], [tensor(node.output[0], None)])

    taken = branch(helper.make_node("Neg", ["a"], ["negated"]))
    other = branch(helper.make_node("Twist", ["a"], ["twisted"], domain="made.up"))
    choice = helper.make_node("If", ["flag"], ["b"], "if", then_branch=taken, else_branch=other)
    file = onnx_file(tmp_path, choice, "b")
    for flag, layers in (True, []), (False, ["if"]):
        model = onnx.load(file)
        model.graph.initializer.append(helper.make_tensor("flag", TensorProto.BOOL, [], [flag]))
        chosen = save_model(model, tmp_path / "chosen.onnx")
        document = sunward_json("bound", chosen, "--machine=l4", f"--dim=rows={N}")
        assert [own["layer"] for own in document["left_out"]] == layers
        assert document["contraction_flops"] == 2 * PRODUCT_FLOPS


def test_text_and_html_list_it_and_an_artifact_is_still_refused(tmp_path):
    file, page = onnx_file(tmp_path, MADE_UP, "b"), tmp_path / "page.html"
    text = sunward_text("bound", file, "--machine=l4", "--dim=rows=4", "--html", page)
    assert "Left out of the bound" in text
    assert "made.up.<Twist>" in text
    assert "made.up.&lt;Twist&gt;" in page.read_text()
    assert "not supported" in refusal("optimize", file, "--dim=rows=4", "-o", tmp_path / "out")


def test_neither_a_branch_nor_a_refusal_prints_a_graph(capfd):
    def branches(x):
        return x * 2 if float((x @ x).sum()) > 0 else x

    def loops(x):
        return sum(x * i for i in range(int(x.sum())))

    sunward.bound(branches, torch.ones(2, 2), machine="l4")
    with pytest.raises(sunward.InputError, match="depends on a tensor's data"):
        sunward.bound(loops, torch.ones(2, 2), machine="l4")
    assert capfd.readouterr() == ("", "")
