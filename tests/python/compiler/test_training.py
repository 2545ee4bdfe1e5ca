"""Gradients under torch.compile, against eager mode in fp64.

Most tests run their graphs in the interpreter, which takes no compiler's time, and in `make
test-full` run them compiled as well.
"""

import copy
import json
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import sunward
from sunward import _core
from sunward._arrays import bits_of, to_torch
from sunward._fx.session import Session

pytestmark = pytest.mark.filterwarnings("error:Sunward leaves")
full = partial(pytest.param, marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def interpreted(_session, request, *_):
    listing = json.loads(request[4])
    results = [own for call in listing["operations"] for own in call["results"]]
    declared = (*listing["inputs"], *listing["constants"], *results)
    types = {own.get("value"): own["type"] for own in declared}

    def run_tensors(inputs, _):
        for x, own in zip(inputs, listing["inputs"], strict=True):
            for size, formula in zip(x.shape, own["shape"], strict=True):
                if isinstance(formula, dict) and "symbol" in formula:
                    listing["symbols"][formula["symbol"]].update(min=size, max=size)
        fixed = *request[:4], json.dumps(listing), request[5]
        outputs = _core.interpret(fixed, [bits_of(x.detach()) for x in inputs])
        pairs = zip(outputs, listing["outputs"], strict=True)
        return [to_torch(bits.view(types[own["value"]])) for bits, own in pairs]

    return SimpleNamespace(run_tensors=run_tensors)


@pytest.fixture(params=["interpreted", full("compiled")])
def engine(request, monkeypatch):
    if request.param == "interpreted":
        monkeypatch.setattr(Session, "build", interpreted)
        monkeypatch.setattr("sunward._fx.piece.add_examples", lambda *_: None)


@pytest.fixture
def builds(engine, monkeypatch):
    """Gets an item for each artifact."""
    made, build = [], Session.build
    monkeypatch.setattr(Session, "build", lambda *args: made.append(1) or build(*args))
    return made


def compiled(function, **options):
    return torch.compile(function, backend="sunward", **options)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def doubled(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def derivatives(function, inputs, parameters=()):
    """The result, and its gradients under weights that are not contiguous."""
    y = function(*inputs)
    weights = torch.arange(y.numel()).cos().view(y.shape[::-1]).permute([*range(y.ndim)][::-1])
    wanted = [x for x in (*inputs, *parameters) if x.requires_grad]
    return y, *torch.autograd.grad(y, wanted, weights.to(y.dtype), allow_unused=True)


def assert_near(ours, exact, tolerance=2e-5):
    """Within a share of each tensor's largest value."""
    for own, true in zip(ours, exact, strict=True):
        assert (own is None) == (true is None)
        if own is not None:
            scale = true.nan_to_num(0, 0, 0).abs().max().item()
            assert_close(
                own.double(), true.double(), rtol=0, atol=tolerance * scale, equal_nan=True
            )


def check(function, *inputs):
    exact = derivatives(function, list(map(doubled, inputs)))
    assert_near(derivatives(compiled(function), inputs), exact)


def check_module(model, *inputs, run=None, tolerance=2e-5):
    twin = copy.deepcopy(model).double()
    exact = derivatives(twin, list(map(doubled, inputs)), twin.parameters())
    ours = derivatives(run or compiled(model), inputs, model.parameters())
    assert_near([*ours, *model.buffers()], [*exact, *twin.buffers()], tolerance)


LAYERS = {
    "strided": (lambda: nn.Conv2d(3, 5, 3, 2, 1), (2, 3, 8, 7)),
    "grouped": (lambda: nn.Conv2d(8, 12, (2, 3), (3, 1), (0, 2), (1, 2), 2), (2, 8, 7, 5)),
    "transposed": (
        lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 2), 2, True, (1, 3)),
        (2, 4, 3, 4),
    ),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1, (1, 2), ceil_mode=True), (2, 3, 8, 9)),
    "average": (lambda: nn.AvgPool2d(3, 2, 1, True, False), (3, 8, 7)),
    "adaptive": (lambda: nn.AdaptiveAvgPool2d((3, 7)), (2, 2, 7, 5)),
}
MORE_LAYERS = {
    "depthwise": (lambda: nn.Conv2d(20, 20, 3, 2, 1, groups=20), (2, 20, 9, 9)),
    "pointwise": (lambda: nn.Conv2d(17, 33, 1, 2), (3, 17, 6, 5)),
    "sequence": (lambda: nn.Conv1d(4, 6, 4, 1, 5), (2, 4, 9)),
    "volume": (lambda: nn.Conv3d(2, 5, 2, (1, 2, 3), 1), (2, 2, 4, 5, 6)),
    "reflected": (lambda: nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), (2, 2, 5, 5)),
    "winograd 5x5": (lambda: nn.Conv2d(24, 20, 5, padding=2), (2, 24, 12, 13)),
    "max pool 1d": (lambda: nn.MaxPool1d(2), (2, 3, 9)),
    "max pool 3d": (lambda: nn.MaxPool3d(2, 1), (1, 2, 4, 3, 5)),
    "divisor": (lambda: nn.AvgPool3d(2, (1, 2, 3), divisor_override=3), (1, 2, 4, 5, 6)),
    "adaptive max": (lambda: nn.AdaptiveMaxPool2d((1, 2)), (2, 3, 4, 6)),
    "batch norm": (lambda: nn.BatchNorm1d(5, momentum=0.3), (7, 5)),
    "frozen batch norm": (lambda: nn.BatchNorm2d(5).eval(), (2, 5, 3, 3)),
    "instance norm": (lambda: nn.InstanceNorm2d(3, affine=True), (2, 3, 4, 4)),
    "layer norm": (lambda: nn.LayerNorm((3, 5)), (4, 3, 5)),
    "group norm": (lambda: nn.GroupNorm(2, 6), (3, 6, 4, 2)),
    "rms norm": (lambda: nn.RMSNorm(9, 1e-6), (4, 9)),
    "nearest": (lambda: nn.Upsample(scale_factor=2), (2, 3, 4, 5)),
    "bilinear": (lambda: nn.Upsample((7, 6), mode="bilinear"), (2, 3, 4, 5)),
    "bicubic": (lambda: nn.Upsample((7, 6), mode="bicubic"), (1, 2, 4, 5)),
    "activations": (
        lambda: nn.Sequential(nn.PReLU(), nn.GELU(), nn.Hardswish(), nn.Mish(), nn.ELU(), nn.GLU()),
        (4, 6),
    ),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 12, 0.0, norm_first=True), (5, 2, 8)),
}


@pytest.mark.parametrize("name", [*LAYERS, *map(full, MORE_LAYERS)])
def test_a_layer(engine, name):
    make, shape = (LAYERS | MORE_LAYERS)[name]
    check_module(make(), leaf(*shape))


PLACES = torch.tensor([[2, 0, 2], [1, 1, 3]])
FUNCTIONS = {
    "embedding": lambda x: functional.embedding(PLACES, x, padding_idx=1),
    "cross entropy": lambda x: functional.cross_entropy(
        x, PLACES.flatten()[:4], ignore_index=0, label_smoothing=0.1
    ),
    "losses": lambda x: (
        functional.binary_cross_entropy_with_logits(x, x.detach().sigmoid().flip(0))
        + functional.smooth_l1_loss(x, x.flip(1))
        + functional.mse_loss(x, x.flip(0))
    ),
    "gathers": lambda x: (
        x.gather(1, PLACES).sum() + x[PLACES].sum(0) + x.index_select(0, PLACES[0])
    ),
    "writes": lambda x: x.index_put((PLACES[0],), x[1:] * 2, True).scatter_add(
        1, PLACES, x[:2, :3]
    ),
    "slices": lambda x: torch.cat([x[:, 1::2], x.T[:4]], 1).cumsum(1) * x.max(1, True).values,
}


@pytest.mark.parametrize("name", [*map(full, FUNCTIONS)])
def test_a_function(engine, name):
    check(FUNCTIONS[name], leaf(4, 5))


@pytest.mark.parametrize("masked", [False, full(True)])
def test_attention_with_shared_heads(engine, masked):
    hidden = {"attn_mask": torch.rand(2, 1, 5, 5) > 0.6} if masked else {"is_causal": True}
    attend = partial(functional.scaled_dot_product_attention, enable_gqa=True, **hidden)
    check(lambda *x: attend(*x), leaf(2, 4, 5, 8), leaf(2, 2, 5, 8), leaf(2, 2, 5, 8))


def test_a_pool_gives_its_gradient_to_the_first_of_equals_and_the_last_nan(engine):
    x = torch.randint(2, (1, 2, 6, 6)).float()
    x[0, 0, 1:3, 2], x[0, 1, :3] = math.nan, -math.inf
    check(lambda x: functional.max_pool2d(x, 3, 2, 1), x.requires_grad_())


def test_compiled_kernels_follow_weights_that_winograd_cannot_take():
    model = nn.Conv2d(16, 20, 3, padding=1, bias=False)
    x, run = leaf(2, 16, 12, 11), compiled(model)
    check_module(model, x, run=run)
    with torch.no_grad():
        model.weight[3, :, 0] = 0  # Its last row of outputs must not see the row above.
        x[:, :, -1] = 0
        x[:, :, -2] *= 4
    assert run(x)[:, 3, -1].count_nonzero() == 0
    with torch.no_grad():
        model.weight.copy_(torch.randint(1, 5, model.weight.shape))
        x.copy_(torch.randint(1, 5, x.shape))
    assert torch.equal(run(x), model(x))
    with torch.no_grad():
        model.weight.normal_()[2, 1, 1, 1] = math.inf
    check_module(model, x, run=run)


@pytest.mark.full
def test_the_checker_finds_no_fault_in_kernels_with_weights_as_inputs():
    def function(x, filters, rows, matrix):
        return functional.conv2d(x, filters, padding=1), rows.T @ matrix

    shapes = (1, 16, 12, 12), (20, 16, 3, 3), (300, 260), (300, 70)
    inputs = list(map(torch.randn, shapes))
    model = sunward.optimize(function, *inputs, budget=0, knowledge="none")
    assert_near(model(*inputs), function(*map(doubled, inputs)))
    kernels = model.report["kernels"]
    assert {own["verdict"] for own in kernels} == {"proved"}
    assert "winograd" in [own["family"] for own in kernels]
    assert any("blocks_first" in own["schedule"] for own in kernels)


@pytest.mark.full
def test_strided_and_padded_convolutions_at_new_batches():
    layers = nn.Conv2d(16, 32, 3, 1, 1), nn.Tanh(), nn.Conv2d(32, 32, 3, 2, 1), nn.AvgPool2d(2)
    model = nn.Sequential(*layers)
    run = compiled(model, dynamic=True)
    for batch in (3, 2, 21):
        check_module(model, leaf(batch, 16, 14, 14), run=run)


@pytest.mark.full
@pytest.mark.parametrize("rows", [70, 601])
def test_products_whose_weights_each_task_copies(rows):
    check_module(
        nn.Sequential(nn.Linear(300, 277), nn.GELU(), nn.Linear(277, 530)), leaf(rows, 300)
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)

    def forward(self, x):
        return self.norm(self.convolution(x)).add_(x).relu_().flatten(1)


def test_running_statistics_and_new_batches_that_compile_nothing(builds):
    model = Block()
    run = compiled(model)
    for batch in (4, 3):
        check_module(model, leaf(batch, 4, 5, 5), run=run)
    count = len(builds)
    for batch in (2, 7, 4):
        check_module(model, leaf(batch, 4, 5, 5), run=run)
    assert len(builds) == count == 4


def test_tied_frozen_and_hooked_weights_accumulate(engine):
    def gradients(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        model[0].bias.requires_grad_(False)
        model[0].weight.register_hook(lambda gradient: gradient * 2)
        run = wrap(model)
        first, second = (run(torch.randn(3, 4)).square().sum() for _ in range(2))
        first.backward(retain_graph=True)
        (first + second).backward()
        with pytest.raises(RuntimeError, match="second time"):
            first.backward()
        return [own.grad for own in model.parameters()]

    assert_close(gradients(compiled), gradients(lambda model: model))


def test_an_unused_output_gives_no_gradient_and_no_nan(engine):
    def function(x, y):
        first, second = x.unbind()
        return first * 3, (second * y).sqrt()

    x, y = torch.zeros(2, 3, requires_grad=True), leaf(3)
    compiled(function, dynamic=True)(x, y)[0].sum().backward()
    assert x.grad.tolist() == [[3] * 3, [0] * 3] and y.grad is None


@pytest.mark.full
def test_a_graph_that_turns_gradients_on(engine):
    def function(x):
        with torch.enable_grad():
            return x.square()

    x = leaf(3)
    with torch.no_grad():
        y = compiled(function)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)


def test_writes_to_inputs_and_outputs_and_their_views(engine):
    def function(x, z):
        x.mul_(z)
        y = x.exp()
        hidden = x.sin()
        return y, y[1:], z.t(), hidden[0], hidden.T

    def results(run):
        x, z = (torch.arange(4.0).view(2, 2).cos().requires_grad_() for _ in range(2))
        y, tail, turned, row, columns = run(given := x * 1, z)
        row.mul_(2)
        assert tail._base is y and turned._base is z
        loss = (tail * turned).sum() + columns.square().sum() + given.sum()
        return given, columns, *torch.autograd.grad(loss, (x, z))

    assert_close(results(compiled(function)), results(function))


def test_dropout_draws_as_eager_does_under_checkpoints_and_twice(engine):
    def function(x):
        return checkpoint(lambda h: functional.dropout(h.sin(), 0.4) * h, x, use_reentrant=False)

    def results(run, *, twice):
        torch.manual_seed(1)
        y = run(x := leaf(5, 6))
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=twice)
        return y, first, twice and torch.autograd.grad(first.sum(), x), torch.rand(2)

    run = compiled(function)
    assert_close(results(run, twice=False), results(function, twice=False))
    with pytest.warns(UserWarning, match="create_graph"):
        assert_close(results(run, twice=True), results(function, twice=True))


@pytest.mark.full
def test_graphs_that_take_other_kinds_of_input(engine):
    def function(x, count, scale, table):
        with torch.no_grad():
            table.add_(1)
        return (x * scale).var(0).sum() * count + (x @ table).relu().mean()

    run = compiled(function, dynamic=True)
    for x, count in [(leaf(4, 3), 2), (leaf(3, 5).t(), 3), (leaf(9, 6)[::2, ::2], 4)]:
        table = torch.randn(3, 2)
        exact = function(twin := doubled(x), count, 0.5, twin_table := table.double())
        ours = run(x, count, 0.5, table)
        gradients = torch.autograd.grad((ours, exact), (x, twin))
        assert_near([ours, gradients[0], table], [exact, gradients[1], twin_table])


def test_a_missing_backward_operator_is_named(engine):
    with pytest.warns(UserWarning, match="grid_sampler_2d_backward"):
        check(
            lambda x, at: functional.grid_sample(x * 2, at, align_corners=True),
            leaf(1, 1, 3, 3),
            leaf(1, 2, 2, 2),
        )


class Loss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, labels=ids).loss


@pytest.mark.full
def test_a_llama_at_new_lengths(builds):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model = Loss(transformers.LlamaForCausalLM(config))
    run = compiled(model)
    for length in (9, 12, 5, 40):
        check_module(model, torch.randint(50, (2, length)), run=run)
    assert len(builds) == 4


@pytest.mark.full
def test_autocast_is_as_accurate_as_eager(engine):
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.Linear(10, 5))
    x, twin = leaf(4, 16, 12, 12), copy.deepcopy(model).double()
    exact = derivatives(twin, [doubled(x)], [twin[0].weight, twin[3].weight])

    def errors(run):
        found = derivatives(
            torch.autocast("cpu")(run.__call__), [x], [model[0].weight, model[3].weight]
        )
        assert [own.dtype for own in found] == [torch.bfloat16] + 3 * [torch.float32]
        return torch.stack([(own - true).norm() for own, true in zip(found, exact, strict=True)])

    assert (errors(compiled(model)) < 1.5 * errors(model)).all()
