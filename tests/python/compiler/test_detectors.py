"""torchvision's detectors and their operators compile whole. These need torchvision installed."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("seeded_inference")]


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision")


def optimize(model, *example):
    return sunward.optimize(model, *example, budget=0, knowledge="none")


def test_suppression_and_alignment(torchvision):
    ops = torchvision.ops

    def model(boxes, scores, image, least):
        chosen = ~(scores <= least)
        boxes, scores = boxes[chosen], scores[chosen]
        classes = (scores.nan_to_num() * 100).long() % 3
        kept = ops.batched_nms(boxes, scores, classes, 0.3)
        crops = ops.roi_align(image, [boxes[kept[:9]]], 2, sampling_ratio=2)
        return ops.nms(boxes, scores, 1 / 3), kept, crops

    # Whole corners give overlaps of exactly a third.
    corners = torch.randint(-4, 20, (1200, 2)).float()
    boxes = torch.cat([corners, corners + torch.randint(0, 5, (1200, 2))], 1)
    scores, image = torch.randperm(1200) / 1200, torch.randn(1, 2, 24, 24)
    fast = optimize(model, boxes, scores, image, torch.tensor(0.5))
    for least in map(torch.tensor, (0.9, 0.5, -1.0, 2.0)):
        assert_close(fast(boxes, scores, image, least), model(boxes, scores, image, least))
    # With ties and a NaN. Among more boxes, batched_nms leaves the order of ties open.
    scores = scores.round(decimals=1).index_fill(0, torch.tensor(7), torch.nan)
    inputs = boxes, scores, image, torch.tensor(0.5)
    assert_close(fast(*inputs), model(*inputs))


def calibrated(model):
    """Seeded weights alone leave all scores equal, so that rounding would choose the boxes."""
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    model([torch.rand(3, 320, 320) for _ in range(4)])
    return model.eval()


@pytest.mark.parametrize(
    "name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"]
)
def test_detector(torchvision, name):
    build = getattr(torchvision.models.detection, name)
    model = calibrated(build(weights=None, weights_backbone=None, num_classes=11).eval())
    fast = optimize(model, [torch.rand(3, 320, 320)])
    for image in torch.rand(3, 3, 320, 320):
        (got,), (want,) = fast([image]), model([image])
        assert len(want["scores"]) > 0
        assert_close(got["scores"], want["scores"], atol=1e-4, rtol=1e-3)
        # Two whose scores differ only by rounding may change places.
        distances, twins = (
            torch.cdist(want["boxes"], got["boxes"], p=1)
            .add(want["labels"][:, None] != got["labels"])
            .min(1)
        )
        assert distances.max() < 0.1
        assert twins.unique().numel() == len(twins)
