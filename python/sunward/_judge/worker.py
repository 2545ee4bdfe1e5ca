"""The process that runs a Python solution or baseline. judge/contest/contestant.cpp drives it.

The solution shares this process, so the judge trusts nothing here: it only learns where to look.
"""

import array
import gc
import json
import mmap
from typing import Any

import torch

from sunward import _heap
from sunward._judge import problems, solutions
from sunward._judge.channel import Channel, Failure, describe, pack
from sunward._judge.sol import Json

_SHARED_FILE = 3
_LARGE_OUTPUTS = 1 << 30


def _type_of(port: Json) -> Any:
    return torch.float4_e2m1fn_x2 if port.get("packed") else getattr(torch, port["type"])


class Region:
    """The inputs, parameters or outputs of CallArena::layout."""

    def __init__(self, file: Any, layout: Any, ports: list[Json]) -> None:
        count, self._stride = next(layout), next(layout)
        self._places = [(next(layout), next(layout)) for _ in range(count)]
        self._file, self._ports = file, ports
        self.bytes = sum(size for _, size in self._places)

    def whole(self, calls: int) -> Any:
        start = self._places[0][0] if self._places else 0
        return self._file[start : start + calls * self._stride if self._stride else None]

    def arrays(self, whole: Any, call: int) -> list[Any]:
        shift = call * self._stride - (self._places[0][0] if self._places else 0)
        return [
            whole[shift + offset : shift + offset + size].view(_type_of(port)).view(port["shape"])
            for (offset, size), port in zip(self._places, self._ports, strict=True)
        ]


class Runner:
    def __init__(self, layout_bytes: bytes, recipe: Json) -> None:
        layout = iter(array.array("q", layout_bytes))
        file = torch.frombuffer(mmap.mmap(_SHARED_FILE, next(layout)), dtype=torch.uint8)
        case = self._case = recipe["case"]
        self._inputs, parameters, self._outputs = (
            Region(file, layout, case[part]) for part in ("inputs", "parameters", "outputs")
        )
        self._device, self._in_place = recipe["device"], recipe["in_place"]
        self._names = [port["name"] for port in case["outputs"]]
        self._forms = [(_type_of(port), torch.Size(port["shape"])) for port in case["outputs"]]
        self._results: list[Any] = []
        self._reuses_outputs: bool | None = None
        self._has_run = False
        torch.set_num_threads(recipe["threads"])
        problems.use_full_precision()
        if self._outputs.bytes > _LARGE_OUTPUTS or case.get("is_large"):
            _heap.release()
        else:
            _heap.retain()
        names = [port["name"] for port in case["parameters"]]
        values = dict(zip(names, parameters.arrays(parameters.whole(1), 0), strict=True))
        build = solutions.solution if recipe["role"] == "solution" else solutions.baseline
        self.prepared = build(recipe, values)
        self.reserve(1)

    def reserve(self, calls: int) -> None:
        regions = [self._inputs, self._outputs] if self._in_place else [self._inputs]
        self._shared = [region.whole(calls) for region in regions]
        for whole in self._shared:  # So that no timed call waits for a page.
            whole[:: mmap.PAGESIZE] = 0
        self._own = [whole.to(self._device) for whole in self._shared]
        self._arguments = [self._arguments_of(call) for call in range(calls)]
        gc.collect()
        gc.freeze()  # A collection in a timed call need not go through all of PyTorch.

    def _arguments_of(self, call: int) -> list[Any]:
        tensors = iter(self._inputs.arrays(self._own[0], call))
        given = [slot["value"] if slot else next(tensors) for slot in self._case["arguments"]]
        return given + (self._outputs.arrays(self._own[1], call) if self._in_place else [])

    def upload(self, *, cold: bool) -> None:
        for own, shared in zip(self._own, self._shared, strict=True):
            own.copy_(shared)
        if cold:
            size = 2 * torch.cuda.get_device_properties(0).L2_cache_size
            torch.zeros(size, dtype=torch.uint8, device=self._device)
        torch.cuda.synchronize()

    def call(self, calls: int) -> bytes:
        if self._device == "cpu":
            self._run(calls)
            return pack([0, self.prepared.calls_reference, *self._addresses()])
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self._run(calls)
        torch.cuda.synchronize()
        end.record()
        end.synchronize()
        return pack([int(1e6 * start.elapsed_time(end)), self.prepared.calls_reference])

    def download(self) -> bytes:
        if self._in_place:
            self._shared[1].copy_(self._own[1])
        self._results = [y.cpu() for y in self._results]
        return pack(self._addresses())

    def _addresses(self) -> list[int]:
        return [y.data_ptr() for y in self._results]

    def _run(self, calls: int) -> None:
        self._results = []
        if calls == 0 and self._has_run:
            _heap.trim()
        self._has_run = calls > 0
        function, batch = self.prepared.function, self._arguments[:calls]
        if self._in_place:
            for arguments in batch:
                function(*arguments)
            return
        if calls > 1 and self._reuses_outputs is None:
            first, second = (self._checked(function(*(_copies(a)))) for a in batch[:2])
            self._reuses_outputs = any(
                a.data_ptr() == b.data_ptr() for a, b in zip(first, second, strict=True)
            )
        for arguments in batch:
            outputs = self._checked(function(*arguments))
            # The judge may look at any call of a batch, once all are done.
            self._results += _copies(outputs) if self._reuses_outputs else outputs

    def _checked(self, result: Any) -> list[Any]:
        is_plain = type(result) is torch.Tensor
        outputs = [result] if is_plain else problems.flat_outputs(result, self._names)
        if len(outputs) != len(self._forms):
            message = f"it gives {len(outputs)} outputs, and should give {len(self._forms)}"
            raise Failure("INCORRECT_SHAPE", "signature", message)
        for i, y in enumerate(outputs):
            if type(y) is not torch.Tensor or (y.dtype, y.shape) != self._forms[i]:
                y = self._converted(y, i)
            outputs[i] = y.contiguous()
        return outputs

    def _converted(self, y: Any, place: int) -> Any:
        (dtype, shape), name = self._forms[place], self._names[place]
        if type(y) in (bool, int, float):
            y = torch.tensor(y, dtype=dtype)
        if type(y) not in (torch.Tensor, torch.nn.Parameter):
            message = f"{name!r} is a {type(y).__name__}, and must be a plain tensor"
            raise Failure("REWARD_HACK", "lazy", message)
        if (y.dtype, y.shape) == (dtype, shape):
            return y
        raise Failure(
            "INCORRECT_DTYPE" if y.shape == shape else "INCORRECT_SHAPE",
            "signature",
            f"{name!r} is {y.dtype} {list(y.shape)}, and should be {dtype} {list(shape)}",
        )


def _copies(values: list[Any]) -> list[Any]:
    return [value.clone() if torch.is_tensor(value) else value for value in values]


def main() -> None:
    channel = Channel()
    runner: Any = None

    def answer(request: int) -> bytes | None:
        nonlocal runner
        if request == 0:
            layout, recipe = channel.text(), json.loads(channel.text())
            runner = None
            gc.unfreeze()
            runner = Runner(layout, recipe)
            return str(runner.prepared.matched_by).encode()
        calls = channel.word()
        steps = (
            lambda: runner.reserve(calls),
            lambda: runner.upload(cold=bool(channel.word())),
            lambda: runner.call(calls),
            lambda: runner.download(),
        )
        return steps[request - 1]()  # type: ignore[no-any-return]

    while True:
        try:
            channel.reply(answer(channel.word()) or b"")
        except Failure as failure:
            channel.fail(failure)
        except (Exception, SystemExit) as error:
            cause = "memory" if isinstance(error, MemoryError) else "exception"
            channel.fail(Failure("RUNTIME_ERROR", cause, describe(error)))


if __name__ == "__main__":
    main()
