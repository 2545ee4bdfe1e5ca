"""Jobs of several ranks that are killed and started again: checkpoint_trial.py FOLDER TRIAL..."""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.parallel import DistributedDataParallel

from checkpointing import saver_for
from restarts import Attempt
from sunward import Error
from sunward._checkpoint.survey import Survey
from sunward.checkpoint import Checkpointer, CheckpointWarning, export
from training_loops import WIDTH, Loop, assert_identical, undisturbed

STEPS = 14


def block():
    return nn.Sequential(nn.Linear(WIDTH, 96), nn.Tanh(), nn.Dropout(0.1), nn.Linear(96, WIDTH))


def batch(step, replica=0):
    return torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(100 * replica + step))


class RankLoop(Loop):
    def __init__(self, rank):
        self.rank, self.ranks = rank, dist.get_world_size()
        super().__init__(seed=rank)

    def make_model(self):
        return block()

    def backward(self, step):
        raise NotImplementedError

    def train_step(self, step):
        self.optimizer.zero_grad()
        self.backward(step)
        self.reach("backward", step)
        self.clip()
        self.optimizer.step()
        self.scheduler.step()
        self.calls.append(step)

    def clip(self):
        square = nn.utils.get_total_norm([own.grad for own in self.model.parameters()]) ** 2
        dist.all_reduce(square)
        nn.utils.clip_grads_with_norm_(self.model.parameters(), 0.1, square.sqrt())

    def reach(self, phase, step):
        """Where a trial may kill it."""


class TorchPipeline(RankLoop):
    def __init__(self, rank):
        super().__init__(rank)
        stage = PipelineStage(self.model, rank, self.ranks, torch.device("cpu"))
        self.schedule = Schedule1F1B(stage, 4, nn.functional.mse_loss)

    def backward(self, step):
        inputs = [batch(step)] if self.rank == 0 else []
        self.schedule.step(
            *inputs, target=batch(step).sin() if self.rank == self.ranks - 1 else None
        )


class PipelinesUnderDdp(RankLoop):
    """Two stages, written by hand, each of two replicas."""

    def __init__(self, rank):
        super().__init__(rank)
        self.stage, self.replica = divmod(rank, 2)
        replicas = [dist.new_group(own) for own in ([0, 1], [2, 3])][self.stage]
        self.wrapped = DistributedDataParallel(self.model, process_group=replicas)

    def backward(self, step):
        x, other = batch(step, self.replica), self.rank ^ 2
        if self.stage == 0:
            y = self.wrapped(x)
            dist.send(y.detach(), other)
            dist.recv(x := torch.empty_like(y), other)
            y.backward(x)
        else:
            dist.recv(hidden := torch.empty_like(x), other)
            nn.functional.mse_loss(self.wrapped(hidden.requires_grad_()), x.sin()).backward()
            dist.send(hidden.grad, other)


class Replicas(RankLoop):
    def __init__(self, rank):
        super().__init__(rank)
        self.model = DistributedDataParallel(self.model, gradient_as_bucket_view=True)

    def backward(self, step):
        self.model(batch(step, self.rank)).square().mean().backward()

    def clip(self):
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)


class Shards(Replicas):
    def __init__(self, rank):
        RankLoop.__init__(self, rank)

    def make_model(self):
        mesh = dist.device_mesh.init_device_mesh("cpu", (self.ranks,))
        return dist.fsdp.fully_shard(block(), mesh=mesh)

    def state(self):
        moments = [own["exp_avg"] for own in self.optimizer.state.values()]
        return [own.full_tensor().detach() for own in (*self.model.parameters(), *moments)]


class Routed(nn.Module):
    """Its two experts leave one of three ranks with none."""

    def __init__(self):
        from tiny_experts import WIDTH as INSIDE
        from tiny_experts import make_layer

        super().__init__()
        self.experts = make_layer(experts=2)
        self.first, self.router = nn.Linear(WIDTH, INSIDE), nn.Linear(INSIDE, 2)

    def forward(self, x):
        x = nn.functional.dropout(self.first(x), 0.1)
        shares, chosen = self.router(x).softmax(-1).topk(1)
        return self.experts(x, chosen, shares)


class SpreadExperts(Replicas):
    def make_model(self):
        import sunward.experts

        return sunward.experts.distribute(Routed(), replica_cost=0, block=1)


class Job:
    def __init__(self, kind, ranks, backend="sunward", window=3):
        self.kind, self.ranks, self.backend, self.window = kind, ranks, backend, window
        self.home = ROOT / f"{kind.__name__}-{ranks}-{backend}"
        self.folder = self.home / "run"
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()
        assert self._attempt(self._undisturbed).end()

    def _attempt(self, body, seconds=120):
        attempt = Attempt(body, self.ranks, self.backend)
        attempt.run_for(seconds)
        return attempt

    def _undisturbed(self, rank):
        loop = self.kind(rank)
        for step in range(STEPS):
            loop.train_step(step)
        torch.save(loop.state(), self.home / f"expected {rank}")

    def _has_settled(self, dying, step, phase):
        """Whether all that can still be saved has been, so that a trial's outcome is certain."""
        saved = [file.name.split(".", 2)[2] for file in self.home.glob("memory */*/*.snapshot")]
        others = [f"step-{step + 1}.rank-{r}.snapshot" for r in range(self.ranks) if r != dying]
        return (
            all(saved.count(f"step-{step}.rank-{r}.snapshot") >= 2 for r in range(self.ranks))
            and (phase != "update" or set(others) <= set(saved))
            and all([*self.folder.glob(f"rank-{r}-of-*/steps-*")] for r in range(self.ranks))
        )

    def _train(self, deaths, rank):
        def reach(phase, step):
            if (rank, step, phase) in deaths:
                while not self._has_settled(rank, step, phase):
                    time.sleep(0.005)
                os.kill(os.getpid(), signal.SIGKILL)

        os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(self.home / f"memory {rank}")
        loop = self.kind(rank)
        loop.reach = reach
        saver = Checkpointer(self.folder, loop.model, loop.optimizer, self.window, loop.extra)
        with warnings.catch_warnings(record=True) as warned:
            start = saver.resume(loop.train_step)
        facts = {
            "start": start,
            "replayed": loop.calls,
            "warnings": [str(w.message) for w in warned],
        }
        (self.home / f"resumed {rank}").write_text(json.dumps(facts))
        for step in range(start, STEPS):
            loop.train_step(step)
            reach("update", step)
            saver.step()
        saver.close()
        assert_identical(loop.state(), torch.load(self.home / f"expected {rank}"))

    def run(self, *deaths):
        """What each rank did on resuming. Without deaths, it must end as the undisturbed job."""
        attempt = self._attempt(partial(self._train, deaths))
        if deaths:
            attempt.wait()  # The others notice by themselves.
        assert attempt.end() == (not deaths), attempt.statuses
        return [json.loads((self.home / f"resumed {r}").read_text()) for r in range(self.ranks)]

    def lose_memory(self, rank):
        shutil.rmtree(self.home / f"memory {rank}")


def stages():
    job = Job(TorchPipeline, 2)
    job.run((1, 5, "backward"))
    first, second = job.run((0, 9, "update"))
    assert (first["start"], first["replayed"], second["replayed"]) == (5, [], [2, 3, 4])
    # The second stage finished step 9, so the first takes it from the log.
    first, second = job.run((1, STEPS - 1, "update"))
    assert (first["start"], first["replayed"], second["replayed"]) == (10, [6, 7, 8, 9], [])
    first, second = job.run()
    assert (first["start"], first["replayed"]) == (STEPS, [])
    assert not first["warnings"] + second["warnings"]
    with warnings.catch_warnings(record=True):
        whole = exported(job)["model"]
    assert_identical(whole["rank1.3.bias"], torch.load(job.home / "expected 1")["model"]["3.bias"])


def lost_hosts():
    job = Job(TorchPipeline, 3)
    job.run((1, 8, "backward"))
    job.lose_memory(1)
    shutil.rmtree(next(job.folder.glob("rank-1-of-3.*")))
    ranks = job.run()
    assert [own["replayed"] for own in ranks] == [[], [5, 6, 7], []], ranks
    assert "from its replica" in ranks[1]["warnings"][0]

    job = Job(TorchPipeline, 2)
    job.run((0, 11, "backward"))
    job.lose_memory(0)
    job.lose_memory(1)
    assert all(own["start"] and "from its folder" in own["warnings"][0] for own in job.run())


def replicas_of_stages():
    job = Job(PipelinesUnderDdp, 4)
    job.run((3, 8, "update"))
    ranks = job.run()
    assert [own["replayed"] for own in ranks] == [[], [], [5, 6, 7, 8], [5, 6, 7, 8]], ranks


def recovers_together(kind, ranks, backend="sunward"):
    job = Job(kind, ranks, backend)
    job.run((1, 8, "backward"))
    assert [own["replayed"] for own in job.run()] == [[5, 6, 7]] * ranks
    return job


def replicas():
    recovers_together(Replicas, 3)


def other_backend():
    recovers_together(TorchPipeline, 2, "gloo")
    job = Job(Replicas, 3, "gloo")  # Its sums go by DDP's buckets, which change after one step.
    job.run((1, 1, "backward"))
    assert [(own["start"], own["replayed"]) for own in job.run()] == [(1, [0])] * 3


def exported(job):
    export(job.folder, job.home / "dcp")
    dcp.format_utils.dcp_to_torch_save(job.home / "dcp", job.home / "whole")
    return torch.load(job.home / "whole", weights_only=False)


def shards():
    job = recovers_together(Shards, 2)
    assert_identical([*exported(job)["model"].values()], torch.load(job.home / "expected 0")[:4])


def experts():
    import tiny_experts  # noqa: F401

    job = recovers_together(SpreadExperts, 3)
    parts = [torch.load(job.home / f"expected {rank}")["model"] for rank in range(3)]
    stem = "module.experts.down_proj_"  # Each rank names its experts by their range.
    expected = torch.cat([own[key] for own in parts for key in own if key.startswith(stem)])
    assert_identical(exported(job)["model"]["experts.down_proj"], expected)


def alone(folder, steps, at_step=lambda loop, step: None):
    """The body of a job of one process, which must end as an undisturbed one."""

    def body(_):
        loop = Loop(seed=0, autocast=torch.bfloat16)
        saver = saver_for(loop, folder)
        for step in range(saver.resume(loop.train_step), steps):
            at_step(loop, step)
            loop.train_step(step)
            saver.step()
        saver.close()
        ours = loop.state()
        assert_identical(ours, undisturbed(partial(Loop, autocast=torch.bfloat16), steps)[-1])

    return body


def statuses_of(body):
    attempt = Attempt(body, 1)
    attempt.wait()
    attempt.end()
    return attempt.statuses[0]


def kills_alone():
    """At any moment of a start, a recovery, a step, a snapshot or a drain."""
    chance = random.Random(0)
    for _ in range(15):
        attempt = Attempt(alone(ROOT / "alone", 60), 1)
        attempt.run_for(chance.uniform(0.03, 0.2))
        attempt.signal(0)
        attempt.end()
        assert attempt.statuses[0] in (0, -signal.SIGKILL)
    assert statuses_of(alone(ROOT / "alone", 60)) == 0


def termination():
    """SIGTERM keeps the dense state, and lets an update that it meets finish."""

    def terminate(*_):
        os.kill(os.getpid(), signal.SIGTERM)

    def at_step(loop, step):
        if step == 7:
            terminate()

    def in_update(loop, step):
        if step == 13:
            loop.optimizer.register_step_post_hook(terminate)

    for moment, kept in (at_step, 7), (in_update, 14):
        assert statuses_of(alone(ROOT / "terminated", 20, moment)) == -signal.SIGTERM
        report = Survey(ROOT / "terminated", verifies=True).report()
        assert (report["step"], report["replay"]) == (kept, [0])
    assert statuses_of(alone(ROOT / "terminated", 20)) == 0


def full_devices():
    """ROOT/small is a file system of a few megabytes."""
    filler = ROOT / "small/filler"

    def fill(*_):
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            for _ in range(4096):
                file.write(bytes(4096))

    def body(_):
        os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(ROOT / "small/memory")
        with pytest.warns(CheckpointWarning, match="has no room, so snapshots go to the folder"):
            alone(ROOT / "roomy", 12, fill)(0)
        filler.unlink()

        os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(ROOT / "memory")
        alone(ROOT / "small/run", 3)(0)
        fill()
        with (
            warnings.catch_warnings(action="ignore"),
            pytest.raises(Error, match="step 20 is only in"),
        ):
            alone(ROOT / "small/run", 20)(0)
        assert not Survey(ROOT / "small/run", verifies=True).report()["faults"]
        filler.unlink()
        alone(ROOT / "small/run", 20, lambda *_: pytest.fail("a step was lost"))(0)

        os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(ROOT / "small/memory")
        with pytest.warns(CheckpointWarning) as warned, contextlib.suppress(Error):
            alone(ROOT / "small/run", 30, fill)(0)
        assert any("would fall back" in str(own.message) for own in warned)
        filler.unlink()
        with warnings.catch_warnings(action="ignore"):
            alone(ROOT / "small/run", 30)(0)

    assert statuses_of(body) == 0


def random_kills():
    chance = random.Random(1)
    for _ in range(20):
        job = Job(TorchPipeline, chance.choice([2, 3]), window=chance.choice([None, 1, 2, 4]))
        for _ in range(8):
            attempt = job._attempt(partial(job._train, ()), chance.uniform(0.1, 0.6))
            assert not any(attempt.statuses.values()), attempt.statuses
            attempt.signal(chance.randrange(job.ranks))
            attempt.end()
        job.run()


if __name__ == "__main__":
    import torch._dynamo
    import torch.distributed.checkpoint.format_utils
    import torch.distributed.fsdp

    torch.set_num_threads(1)
    ROOT = Path(sys.argv[1])
    os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(ROOT / "memory")
    for name in sys.argv[2:]:
        print(name, flush=True)
        globals()[name]()
