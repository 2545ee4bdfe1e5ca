"""Writes a random program as plain Python. Each statement is tried in PyTorch before it is kept."""

import itertools
import math
import random
import re
import textwrap
import warnings

import torch
from torch import nn

from random_programs import statements
from random_programs.statements import UnfitError

PRELUDE = """import torch
import torch.nn.functional as F
from torch import nn


def weight(seed, *shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values / (values[0].numel() ** 0.5)
"""
MOST_ELEMENTS = 30000
SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 33]


def shape_at(shape, sizes):
    """A name in a shape stands for the size of that range."""
    return [sizes.get(size, size) for size in shape]


def sizes_to_try(ranges, example):
    """The example's, every corner, and both parities next to the ends."""
    points = [tuple(example.values()), *itertools.product(*ranges.values())]
    points += [tuple(low + 1 for low, _ in ranges.values())]
    points += [tuple(high - 1 for _, high in ranges.values())]
    return [dict(zip(ranges, point, strict=True)) for point in dict.fromkeys(points)]


class Writer:
    """The program so far, with its variables' values at each of the sizes that it is called at."""

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.has_breaks = self.chance(0.15)
        self.inputs, self.ranges, example = self._choose_inputs()
        self.sizes = sizes_to_try(self.ranges, example)
        self.scopes = [self._scope(sizes) for sizes in self.sizes]
        self.variables = list(self.inputs)
        self.unread = []
        self.members, self.body, self._new_members = [], [], []

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *options):
        return self.random.choice(options)

    def _choose_inputs(self):
        rank = self.choice(1, 2, 2, 3, 3, 3, 4, 4, 4)
        shape = [self.choice(*SIZES) for _ in range(rank)]
        if rank >= 3:  # Enough channels for the fast convolutions, now and then.
            shape[:2] = self.choice(1, 1, 2, 3), self.choice(1, 3, 4, 8, 16, 16, 32)
        while math.prod(shape) > MOST_ELEMENTS // 5:
            shape[shape.index(max(shape))] //= 2
        ranges, example = {}, {}
        count = 0 if self.has_breaks else min(self.choice(0, 0, 0, 0, 1, 1, 2), rank)
        for name, dim in zip("nm", self.random.sample(range(rank), count), strict=False):
            low = self.choice(1, 1, 1, 2, 4)
            ranges[name] = (low, max(shape[dim], low + self.choice(2, 3, 8)))
            example[name] = self.random.randint(*ranges[name])
            shape[dim] = name
        kind = self.choice(*["float32"] * 8, "float16", "bfloat16")
        inputs = {"x": (kind, shape)}
        if self.chance(0.5):
            inputs["y"] = (self.choice(kind, kind, "float32"), self.choice(shape, shape[-1:]))
        if self.chance(0.3):
            inputs["mask"] = ("bool", self.choice(shape, shape[-1:]))
        if self.chance(0.25):
            inputs["ids"] = (self.choice("int64", "int64", "int32"), self.choice(shape, [3]))
        return inputs, ranges, example

    def _scope(self, sizes):
        scope = {"self": nn.Module()}
        exec(PRELUDE, scope)
        for name, (kind, shape) in self.inputs.items():
            scope[name] = torch.ones(shape_at(shape, sizes), dtype=getattr(torch, kind))
        return scope

    def value(self, name):
        return self.scopes[0][name]

    def pick(self, fits=torch.is_floating_point, ranks=range(6)):
        """A variable, and more likely a recent one."""
        names = [n for n in self.variables if fits(self.value(n)) and self.value(n).ndim in ranks]
        if not names:
            raise UnfitError
        return self.random.choices(names, [2.5**i for i in range(len(names))])[0]

    def dim(self, name):
        if self.value(name).ndim == 0:
            raise UnfitError
        return self.random.randrange(self.value(name).ndim)

    def size(self, name, dim):
        """That of a dimension which has no range."""
        sizes = {scope[name].shape[dim] for scope in self.scopes}
        if len(sizes) > 1 or 0 in sizes:
            raise UnfitError
        return sizes.pop()

    def shares_memory(self, a, b):
        return any(s[a].untyped_storage() is s[b].untyped_storage() for s in self.scopes)

    def member(self, line):
        """Adds a line to __init__, in which {} is a new attribute's name."""
        name = f"m{len(self.members) + len(self._new_members)}"
        self._new_members.append(line.format(name))
        return f"self.{name}"

    def weight(self, like, *shape, then=""):
        kind = self.value(like).dtype
        values = f"weight({self.random.randrange(1000)}, {', '.join(map(str, shape))}){then}"
        values += "" if kind == torch.float32 else f".to({kind})"
        return self.member(f"self.{{}} = nn.Parameter({values}, requires_grad=False)")

    def try_statement(self, make):
        """`make` gives lines, in which @@ is the new variable if there is one."""
        self._new_members = []
        result = f"v{len(self.body)}"
        try:
            text = make(self)
            self._run(text.replace("@@", result), result if "@@" in text else None)
        except (UnfitError, RuntimeError, LookupError, ValueError, TypeError, ZeroDivisionError):
            return False
        self.members += self._new_members
        self.body.append(text.replace("@@", result))
        if "@@" in text:
            self.unread = [name for name in self.unread if name not in re.findall(r"\w+", text)]
            self.unread.append(result)
            self.variables.append(result)
        return True

    def _run(self, text, result):
        code = compile("\n".join([*self._new_members, text]), "<statement>", "exec")
        for scope in self.scopes:
            exec(code, scope)
        values = [scope[result] for scope in self.scopes] if result else []
        if len({value.ndim for value in values}) > 1:  # An artifact's tensors have one rank.
            raise UnfitError
        if values and not 0 < max(value.numel() for value in values) <= MOST_ELEMENTS:
            raise UnfitError

    def add(self, table):
        makers, weights = zip(*table.items(), strict=True)
        for make in self.random.choices(makers, weights, k=8):
            if any(self.try_statement(make) for _ in range(4)):
                return

    def source(self):
        outputs = dict.fromkeys([*self.unread, self.choice(*self.variables)])
        places = {
            name: ",".join(f"{n}.{s.index(name)}" for n, (_, s) in self.inputs.items() if name in s)
            for name in self.ranges
        }
        settings = {
            "SEED": self.seed,
            "COMPILER": "torch.compile" if self.has_breaks else "sunward.optimize",
            "INPUTS": self.inputs,
            "DIMS": {places[name]: ends for name, ends in self.ranges.items()},
            "SIZES": self.sizes,
            "EXAMPLE": self.choice("normal", "normal", "normal", "zeros", "flat"),
            "STRIDED": self.chance(0.15),
            "ALIASED": self.has_breaks and self.chance(0.2),
        }
        init = "\n".join(["super().__init__()", *self.members])
        forward = "\n".join([*self.body, f"return [{', '.join(outputs)}]"])
        return (
            f"{PRELUDE}\n\nclass Model(nn.Module):\n"
            f"    def __init__(self):\n{textwrap.indent(init, ' ' * 8)}\n\n"
            f"    def forward(self, {', '.join(self.inputs)}):\n"
            f"{textwrap.indent(forward, ' ' * 8)}\n\n\n"
            + "".join(f"{name} = {value!r}\n" for name, value in settings.items())
        )


def write(seed):
    writer = Writer(seed)
    count = writer.random.randint(3, 8)
    break_at = writer.random.randrange(1, count) if writer.has_breaks else None
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for position in range(count):
            if position == break_at:
                writer.add({statements.graph_break: 1})
            writer.add(statements.WEIGHTS)
    return writer.source()
