"""RoiAlign, compiled, against ONNX Runtime and torchvision."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import sunward
from support import assert_close, make_model, reference, save_model, tensor

CASES = [
    {"sampling_ratio": 2, "coordinate_transformation_mode": "output_half_pixel"},
    {"sampling_ratio": 0},
    {"sampling_ratio": 0, "mode": "max", "coordinate_transformation_mode": "output_half_pixel"},
]


def some_boxes(count):
    """Of all sizes: some are empty, and some lie far outside the image."""
    random = np.random.default_rng(count)
    corners = random.uniform(-20, 40, (count, 2))
    sizes = random.uniform(0, 1, (count, 2)) * random.choice([0, 3, 30, 900], (count, 1))
    return np.hstack([corners - sizes / 2, corners + sizes / 2]).astype(np.float32)


def test_any_number_of_boxes_in_an_image_of_any_width(tmp_path):
    common = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    nodes = [
        helper.make_node("RoiAlign", ["x", "boxes", "images"], [f"y{i}"], **common, **case)
        for i, case in enumerate(CASES)
    ]
    inputs = [tensor("x", [2, 19, 11, "w"]), tensor("boxes", ["n", 4])]
    inputs.append(tensor("images", ["n"], TensorProto.INT64))
    outputs = [tensor(node.output[0], ["n", 19, 3, 2]) for node in nodes]
    file = save_model(make_model(nodes, inputs, outputs), tmp_path / "model.onnx")
    fast = sunward.optimize(file, dims={"n": (1, 60), "w": (1, 16)}, budget=0)
    for count, width in (60, 13), (9, 1):
        x = np.random.default_rng(0).standard_normal((2, 19, 11, width), np.float32)
        feed = {"x": x, "boxes": some_boxes(count), "images": np.arange(count) % 2}
        for found, expected in zip(fast(feed), reference(file, feed), strict=True):
            assert_close(found, expected)
    none = x, feed["boxes"][:0], feed["images"][:0]
    assert sunward.optimize(file, *none, budget=0)(*none)[1].shape == (0, 19, 3, 2)
    with pytest.raises(sunward.InputError, match="batch index"):
        fast(x, feed["boxes"], feed["images"] + 1)


@pytest.mark.full
def test_torchvisions_operator():
    import torch

    roi_align = pytest.importorskip("torchvision.ops").roi_align

    def model(x, boxes):
        return roi_align(x, [boxes], 7, 0.25, 2), roi_align(x, [boxes], (2, 3), aligned=True)

    x, boxes = torch.randn(1, 20, 12, 15), torch.from_numpy(some_boxes(30))
    fast = sunward.optimize(model, x, boxes, budget=0)
    torch.testing.assert_close(fast(x, boxes), model(x, boxes), rtol=1e-4, atol=1e-4)
