"""The Python package on a real GPU. `make gpu-check` carries this file there, and no helper.

A test whose name ends in `idle_gpu` runs after the others, alone.
"""

import copy
import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

import sunward

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.fixture(autouse=True)
def strict_inference():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Sunward leaves")
        yield


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def optimized(model, *inputs, **options):
    return sunward.optimize(model, *inputs, **{"target": "cuda", "budget": 0} | options)


def mlp():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 32)).cuda()


def assert_as_accurate_as_pytorch(ours, model, *inputs):
    """Both are held against fp64."""
    exact = copy.deepcopy(model).double() if isinstance(model, nn.Module) else model
    expected = exact(*(x.double() if x.is_floating_point() else x for x in inputs))
    errors = [(own(*inputs).double() - expected).norm() for own in (ours, model)]
    assert errors[0] <= 4 * errors[1]


def test_a_call_is_ordered_on_the_current_stream():
    model, x = mlp(), random(33, 64)
    ours = optimized(model, x)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(4):  # From the second on, a call replays a graph.
            torch.cuda._sleep(20_000_000)
            x.normal_()
            torch.testing.assert_close(ours(x), model(x))
    stream.synchronize()


def one_of_two_ranks(rank, store):
    import torch.distributed as dist

    import sunward.distributed

    dist.init_process_group("sunward", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    both = random(2, 3001, 1024, dtype=torch.bfloat16)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # The collective must wait for its input.
        ours = both[rank].clone()
        dist.all_reduce(ours.T, async_op=True).wait()
        assert torch.equal(ours, both[0] + both[1])
    dist.all_gather_single(gathered := torch.empty_like(both), both[rank : rank + 1])
    assert torch.equal(gathered, both)
    dist.send(both[0], 1) if rank == 0 else dist.recv(ours, 0)
    assert rank == 0 or torch.equal(ours, both[0])
    x, residual, weight = random(2, 5, 4096), random(5, 4096), random(4096)
    normed = sunward.distributed.all_reduce_norm(x[rank].clone(), residual.clone(), weight)
    torch.testing.assert_close(
        normed, functional.rms_norm(x.sum(0) + residual, [4096], weight, 1e-6)
    )
    dist.destroy_process_group()


if torch.__version__ >= "2.16":  # The backend needs it, and a skipped test fails the check.

    def test_two_ranks_share_the_gpu(tmp_path):
        torch.multiprocessing.spawn(one_of_two_ranks, (tmp_path / "store",), nprocs=2)


def test_a_call_is_captured_in_the_callers_graph():
    model, x = mlp(), random(33, 64)
    ours = optimized(model, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ours(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, model(x))


def test_a_bad_index_is_named_and_spoils_no_later_call():
    table, ids = nn.Embedding(50, 16).cuda(), torch.arange(8, device="cuda")
    ours = optimized(table, ids)
    for _ in range(3):
        with pytest.raises(sunward.InputError, match="index"):
            ours(ids + 45)
        assert torch.equal(ours(ids), table(ids))


def test_threads_share_a_model_on_their_own_streams():
    model = mlp()
    ours = optimized(model, random(33, 64))

    def work(_):
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                x = random(33, 64)
                torch.testing.assert_close(ours(x), model(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_saved_model_takes_host_arrays_and_strided_tensors(tmp_path):
    model, x = mlp(), random(33, 64)
    optimized(model, x).save(tmp_path / "fast")
    ours = sunward.load(tmp_path / "fast")
    torch.testing.assert_close(ours(x.cpu()), model(x).cpu())
    for view in random(64, 33).T, random(33 * 64 + 1)[1:].view(33, 64):
        torch.testing.assert_close(ours(view), model(view))


def test_state_is_updated_in_place():
    def step(x, total):
        return total.add_(x) * 2

    x, total, expected = random(1000), torch.zeros(1000).cuda(), torch.zeros(1000).cuda()
    ours = optimized(step, x, total.clone())
    for _ in range(3):
        assert torch.equal(ours(x, total), step(x, expected)) and torch.equal(total, expected)


def test_torch_compile_follows_a_fused_optimizer():
    model, x = mlp(), random(33, 64)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    compiled = torch.compile(model, backend="sunward")
    for _ in range(3):
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        with torch.enable_grad():
            compiled(x).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_tuned_product_with_an_epilogue(dtype):
    model = nn.Sequential(nn.Linear(520, 1000), nn.ReLU()).to("cuda", dtype)
    x = random(700, 520, dtype=dtype)
    assert_as_accurate_as_pytorch(optimized(model, x, budget=4), model, x)


@pytest.mark.parametrize("width", [64, 80, 128])
def test_causal_attention_does_not_see_the_future(width):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = (random(4, 12, 700, width, dtype=torch.bfloat16) for _ in range(3))
    ours = optimized(attend, q, k, v)
    assert_as_accurate_as_pytorch(ours, attend, q, k, v)
    before = ours(q, k, v)
    k[:, :, 301], v[:, :, 301] = math.nan, math.inf
    after = ours(q, k, v)
    assert torch.equal(after[:, :, :301], before[:, :, :301]) and after[:, :, 301:].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_resnet(dtype):
    model = pytest.importorskip("torchvision").models.resnet18().eval().to("cuda", dtype)
    x = random(2, 3, 64, 64, dtype=dtype)
    assert_as_accurate_as_pytorch(optimized(model, x), model, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_llama_under_torch_compile(dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}

    class Logits(nn.Module):
        def __init__(self):
            super().__init__()
            self.llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads))

        def forward(self, ids):
            return self.llama(ids, use_cache=False).logits

    model, ids = Logits().eval().to("cuda", dtype), torch.randint(1000, (2, 77), device="cuda")
    assert_as_accurate_as_pytorch(torch.compile(model, backend="sunward"), model, ids)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("tokens", [1, 3000])
def test_a_layer_of_experts_and_its_gradients(dtype, tokens):
    import sunward.experts

    granite = pytest.importorskip("transformers.models.granitemoe.modeling_granitemoe")
    sizes = {"hidden_size": 512, "intermediate_size": 256, "num_local_experts": 32}
    layer = granite.GraniteMoeExperts(granite.GraniteMoeConfig(**sizes)).to("cuda", dtype)
    for weights in layer.parameters():
        weights.normal_(std=0.05)
    shares, chosen = (random(tokens, 32, dtype=dtype) - torch.arange(32).cuda() / 8).topk(4)
    x = random(tokens, 512, dtype=dtype)

    @torch.enable_grad()
    def results(name, own):
        own.config._experts_implementation = name
        inputs = [one.to(own.down_proj.dtype).detach().requires_grad_() for one in (x, shares)]
        y = own(inputs[0], chosen, inputs[1])
        return y, *torch.autograd.grad(y, [*inputs, *own.parameters()], x.to(y.dtype))

    shares = shares.to(dtype)
    both = results("sunward", layer), results("eager", layer)
    assert all(map(torch.equal, both[0], results("sunward", layer)))
    for ours, theirs, exact in zip(*both, results("eager", layer.double()), strict=True):
        assert (ours - exact).norm() <= 4 * (theirs - exact).norm()
    counts = torch.bincount(chosen.view(-1), minlength=32)
    assert sunward.experts.plan(counts).tokens.tolist() == sunward.experts.plan(counts.cpu()).tokens


@pytest.fixture
def decoder(tmp_path):
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 4096}
    config = transformers.LlamaConfig(**sizes, initializer_range=0.05)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


def decode(folder, **options):
    llm = sunward.LLM(folder, context=2048, **options)
    prompts = [[(i * i) % 4096 for i in range(length)] for length in (1500, 300)]
    results = llm.generate(prompts, 40, temperature=1, seed=1, ignore_eos=True)
    return [result.logprobs for result in results], llm.figures()


def test_a_tiered_cache_gives_the_bits_of_a_resident_one(decoder):
    options = {"sparse_tokens": 128, "shared_layers": 2}
    tiered, figures = decode(decoder, target="cuda", resident_tokens=192, **options)
    assert figures["missed_frames_total"] > 0
    assert tiered == decode(decoder, target="cuda", **options)[0]
    # Later on, a near tie may have gone another way.
    assert tiered[0][:4] == pytest.approx(decode(decoder, **options)[0][0][:4], abs=2e-3)


def test_weights_and_pages_in_both_tiers_change_no_bit(decoder):
    placed, figures = decode(decoder, target="cuda", placement="both")
    assert figures["second_tier_share"] > 0
    assert placed == decode(decoder, target="cuda", placement="fast")[0]


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_ranks_give_the_greedy_tokens_of_one(decoder, ranks):
    """Each has its own GPU if there are enough, and otherwise they share one."""
    prompts = [[(i * i) % 4096 for i in range(length)] for length in (700, 30)]
    divided, alone = (
        sunward.LLM(decoder, target="cuda", context=1024, ranks=own).generate(
            prompts, 12, ignore_eos=True
        )
        for own in (ranks, 1)
    )
    for ours, theirs in zip(divided, alone, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=2e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Llama", {}),
        ("Llama", {"precision": "int8"}),
        ("Qwen3Moe", {}),
        ("Qwen3Moe", {"expert_memory": 0, "expert_threshold": 0}),
    ],
    ids=["dense", "int8", "experts", "experts_on_the_host"],
)
def test_a_served_request_is_right_and_has_the_same_bits_in_any_batch(tmp_path, family, options):
    import transformers

    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 4096}
    if family == "Qwen3Moe":  # With all chosen, no near tie in the router can go another way.
        sizes |= {"moe_intermediate_size": 256, "num_experts": 8, "num_experts_per_tok": 8}
    config = getattr(transformers, f"{family}Config")(**sizes, initializer_range=0.04)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path)
    llm = sunward.LLM(tmp_path, target="cuda", context=1024, **options)
    prompt, *others = (torch.randint(4096, (n,)).tolist() for n in (700, *range(1, 40)))
    (alone,) = llm.generate([prompt], 30, ignore_eos=True)
    assert llm.generate([*others, prompt], 30, ignore_eos=True)[-1].logprobs == alone.logprobs
    (again,) = llm.generate([prompt + alone.token_ids[:-1]], 1, temperature=1e-5, seed=0)
    assert again.logprobs == alone.logprobs[-1:]

    def chosen(own):
        ids = torch.tensor([prompt + alone.token_ids], device="cuda")
        rows = own.cuda()(ids).logits[0, 699:-1].float().log_softmax(-1)
        return rows.gather(1, ids[:, 700:].T)[:, 0].cpu()

    theirs, exact = chosen(model), chosen(model.float())
    allowed = 4 if "precision" in options else 1.5
    assert (torch.tensor(alone.logprobs) - exact).norm() <= allowed * (theirs - exact).norm()


def test_pytorch_computes_on_tensors_in_both_tiers_of_an_idle_gpu():
    from sunward.memory import two_tier_pool

    plain, pool = random(1 << 28), two_tier_pool()
    before = torch.cuda.mem_get_info()[0]
    with torch.cuda.use_mem_pool(pool):
        placed = plain.clone()
    assert before - torch.cuda.mem_get_info()[0] < plain.nbytes
    assert torch.equal(placed * 2, plain * 2)


def training_on_the_gpu(seed):
    torch.manual_seed(seed)
    layers = [own for _ in range(4) for own in (nn.Linear(4096, 4096), nn.Dropout(0.1))]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    @torch.enable_grad()
    def train_step(_):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(random(8192, 4096)).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()

    return model, optimizer, train_step


def test_a_checkpoint_recovers_the_gpus_bits(tmp_path):
    from sunward.checkpoint import Checkpointer

    expected, _, train_step = training_on_the_gpu(0)
    for step in range(12):
        train_step(step)
    for seed, steps in enumerate([8, 12]):
        model, optimizer, train_step = training_on_the_gpu(seed)
        with Checkpointer(tmp_path, model, optimizer, window=4) as saver:
            for step in range(saver.resume(train_step), steps):
                train_step(step)
                saver.step()
            if seed == 0:
                train_step(steps)  # After it no dense state can be saved, so resuming replays.
                with pytest.warns(UserWarning, match="resuming will replay"):
                    saver.close()
    assert saver.recovered.replayed > 0
    assert all(map(torch.equal, model.parameters(), expected.parameters()))


def test_a_snapshots_copy_overlaps_the_next_step_of_an_idle_gpu(tmp_path):
    from sunward.checkpoint import Checkpointer

    model, optimizer, train_step = training_on_the_gpu(0)
    with Checkpointer(tmp_path, model, optimizer, window=4) as saver:
        for step in range(saver.resume(train_step), 6):
            train_step(step)
            saver.step()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for step in range(6, 10):
                train_step(step)
                saver.step()
            train_step(10)
            torch.cuda.synchronize()
        saver.step()
    on_gpu = [own for own in profile.events() if own.device_type == torch.autograd.DeviceType.CUDA]
    copies = [own.time_range for own in on_gpu if "Memcpy DtoH" in own.name]
    kernels = [own.time_range for own in on_gpu if not own.name.startswith("Mem")]
    beside = sum(max(0, min(a.end, b.end) - max(a.start, b.start)) for a in copies for b in kernels)
    assert beside > sum(own.elapsed_us() for own in copies) / 2 > 0
