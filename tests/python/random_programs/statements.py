"""The kinds of statement that a program is made of. Each takes the writer and gives source.

None has a result that PyTorch leaves open: an unstable order among ties, a write that overlaps what
it reads, a NaN as an integer, or the sign of a zero as a divisor.
"""

import torch


class UnfitError(Exception):
    """The program has no variable that the statement could use."""


def anything(_):
    return True


def is_mask(value):
    return value.dtype == torch.bool


def is_integer(value):
    return not value.is_floating_point() and not is_mask(value)


def is_number(value):
    return not is_mask(value)


def _along(dim, index):
    return f"[{':, ' * dim}{index}]"


def _part(w, x):
    index = w.choice("::2", "1::2", "-2:", ":2", "1:", ":-1", "::3", "-1:", "1:4", "0", "-1")
    return x + _along(w.dim(x), index)


def _scalar(w):
    return w.choice(2, 3, -1, 0.5, 0.3, -1.7, 0, 100.0, 1e-3)


def function(w):
    x = w.pick()
    return "@@ = " + w.choice(
        *(f"{x}.{name}()" for name in ("relu", "tanh", "sigmoid", "exp", "neg", "abs", "sin")),
        *(f"{x}.{name}()" for name in ("erf", "erfc", "expm1", "square", "log", "sqrt")),
        *(f"{x}.{name}()" for name in ("floor", "round", "sign", "trunc", "nan_to_num")),
        *(f"F.{name}({x})" for name in ("gelu", "silu", "softplus", "leaky_relu", "elu", "mish")),
        *(f"F.{name}({x})" for name in ("hardswish", "logsigmoid", "relu6")),
        f"{x}.abs().log1p()",
        f"{x}.abs().rsqrt()",
        f"{x}.clamp(-1, 0.5)",
        f"{x} ** 3",
    )


def arithmetic(w):
    x, y = w.pick(is_number), w.pick(anything)
    return "@@ = " + w.choice(
        f"{x} {w.choice(*'+-*')} {y}",
        f"{x} {w.choice(*'+-*')} {y}",
        f"{x} {w.choice(*'+-*/')} {_scalar(w)}",
        f"{x} * {_scalar(w)} + {y}",
        f"{x} / {y}.abs()",
        f"torch.{w.choice('maximum', 'minimum')}({x}, {y})",
    )


def integers(w):
    x = w.pick(is_integer)
    return f"@@ = ({x} - 2) {w.choice('// 3', '% 3', '// -2', '& 5', '* 7', '/ 4')}"


def cast(w):
    x = w.pick(anything)
    if w.value(x).is_floating_point() and w.chance(0.25):
        kind = w.choice("int32", "int64", "int8")
        return f"@@ = {x}.nan_to_num().clamp(-100, 100).to(torch.{kind})"
    return f"@@ = {x}.to(torch.{w.choice('float32', 'float32', 'float16', 'bfloat16', 'float64')})"


def comparison(w):
    x, y = w.pick(is_number), w.pick(is_number)
    return "@@ = " + w.choice(
        f"{x} {w.choice('>', '<=', '==', '!=')} {w.choice(0, 0, 0.5, y)}",
        f"{x} == {x}.amax({w.dim(x)}, keepdim=True)",
        f"{x}.{w.choice('isnan', 'isfinite')}()",
    )


def masking(w):
    x = w.pick()
    mask = w.pick(is_mask) if w.chance(0.7) else f"({w.pick()} > 0)"
    fill = w.choice("0", "-torch.inf", "-1e4", f"{torch.finfo(w.value(x).dtype).min}")
    return "@@ = " + w.choice(
        f"torch.where({mask}, {x}, {w.choice(w.pick(), '0.0')})",
        f"{x}.masked_fill({mask}, {fill})",
        f"({x}.masked_fill(~{mask}, {fill}) * 0.3).softmax(-1)",
        f"{x} * {mask}",
        f"{x}.{w.choice('tril', 'triu')}({w.choice(0, 0, 1, -1)})",
    )


def view(w):
    x = w.pick(anything)
    dim, other = w.dim(x), w.dim(x)
    return "@@ = " + w.choice(
        *(_part(w, x) for _ in range(4)),
        f"{x}.transpose({dim}, {other})",
        f"{x}.transpose({dim}, -1)",
        f"{x}.flatten({dim})",
        f"{x}.unflatten({dim}, (2, -1))",
        f"{x}.unsqueeze({dim})",
        f"{x}.squeeze({dim})",
        f"{x}.chunk(2, {dim})[{w.choice(0, 1)}]",
        f"{x}.diagonal(0, {dim}, {other})",
        f"{x}.contiguous()",
    )


def rearrangement(w):
    x, y = w.pick(anything), w.pick(anything)
    dim = w.dim(x)
    mode = w.choice("constant", "constant", "reflect", "replicate", "circular")
    return "@@ = " + w.choice(
        f"torch.cat([{x}, {y}], {dim})",
        f"torch.stack([{x}, {y}], {dim})",
        f"{x}.flip({dim})",
        f"{x}.roll({w.choice(1, -2)}, {dim})",
        f"{x}.repeat_interleave(2, {dim})",
        f"{x}.expand(2, *{x}.shape).clone()",
        f"{x}.unfold({dim}, 2, {w.choice(1, 2)}).clone()",
        f"F.pad({x}, {w.choice((2, 0), (1, 1), (1, 0, 0, 1), (-1, 2))}, {mode!r})",
    )


def write_in_place(w):
    x = w.choice(w.pick(), w.pick(), "x")
    y = w.pick(is_number)
    source = f"{y}.clone()" if w.shares_memory(x, y) else y
    part = _part(w, x)
    return w.choice(
        f"{x}.{w.choice('add_', 'mul_', 'sub_')}({w.choice(source, _scalar(w))})",
        f"{x}.{w.choice('relu_', 'neg_', 'tanh_')}()",
        f"{part} {w.choice('=', '+=', '*=')} {_scalar(w)}",
        f"{part} {w.choice('=', '+=')} {part.replace(x, source, 1)}",
        f"{x}.masked_fill_({y} > 0, {_scalar(w)})",
        f"{x}[{y} < 0] = {_scalar(w)}",
        f"{x}.transpose(0, -1)[0].zero_()",
    )


def reduction(w):
    x = w.pick(anything if w.chance(0.2) else torch.is_floating_point)
    dim, keep = w.dim(x), w.choice("", ", keepdim=True")
    names = ("sum", "sum", "mean", "amax", "amin", "argmax", "argmin", "logsumexp", "any")
    return "@@ = " + w.choice(
        *(f"{x}.{name}({dim}{keep})" for name in names),
        f"{x}.{w.choice('var', 'std')}({dim}, correction={w.choice(0, 1)}{keep})",
        f"{x}.norm(dim={dim}{keep})",
        f"{x}.{w.choice('sum', 'mean', 'max')}()",
        f"{x} - {x}.mean({dim}, keepdim=True)",
        f"{x}.cumsum({dim})",
    )


def ordering(w):
    x = w.pick(is_number)
    dim = w.dim(x)
    count = min(w.size(x, dim), 3)
    return "@@ = " + w.choice(
        f"{x}.topk({count}, {dim}).values",
        f"{x}.sort(dim={dim}, stable=True, descending={w.chance(0.5)})[{w.choice(0, 1)}]",
    )


def softmax(w):
    x = w.pick()
    dim = w.choice(-1, w.dim(x))
    return f"@@ = {x}." + w.choice(*[f"softmax({dim})"] * 2, f"log_softmax({dim})")


def norm(w):
    x = w.pick(ranks=range(1, 5))
    kind = w.choice("layer", "layer", "rms", "group", "instance", "batch", "unit")
    if kind == "unit":
        return f"@@ = F.normalize({x}, dim={w.dim(x)})"
    if kind == "instance":
        return f"@@ = F.instance_norm({x})"
    count = w.size(x, -1 if kind in ("layer", "rms") else 1)
    scale = w.weight(x, count)
    if kind == "rms":
        return f"@@ = F.rms_norm({x}, [{count}], {scale}, 1e-6)"
    shift = w.weight(x, count)
    if kind == "layer":
        return f"@@ = F.layer_norm({x}, [{count}], {scale}, {shift})"
    if kind == "group":
        return f"@@ = F.group_norm({x}, {w.choice(1, 2, 4)}, {scale}, {shift})"
    mean, variance = w.weight(x, count), w.weight(x, count, then=".abs().add(0.1)")
    return f"@@ = F.batch_norm({x}, {mean}, {variance}, {scale}, {shift})"


def product(w):
    x = w.pick(ranks=range(1, 5))
    if w.chance(0.4):
        return f"@@ = {x} @ {w.pick()}{w.choice('.mT', '.mT', '')}"
    columns = w.choice(1, 3, 8, 16, 20)
    bias = f", {w.weight(x, columns)}" if w.chance(0.5) else ""
    then = w.choice("", "", "", ".tril()")
    return f"@@ = F.linear({x}, {w.weight(x, columns, w.size(x, -1), then=then)}{bias})"


def attention(w):
    x = w.pick(ranks=(3, 4))
    w.size(x, -1)  # The scale is a root of it.
    y = w.choice(x, w.pick(ranks=(3, 4)))
    how = w.choice(
        "",
        ", is_causal=True",
        f", is_causal=bool({x}.shape[-2] > 1)",
        f", attn_mask={x}[..., :1] >= {y}[..., :1].mT",
    )
    return f"@@ = F.scaled_dot_product_attention({x}, {y}, {y}{how})"


def convolution(w):
    x = w.pick(ranks=(3, 4))
    rank, inputs = w.value(x).ndim - 2, w.size(x, 1)
    groups = w.choice(1, 1, 1, inputs)
    outputs = groups * w.choice(1, 2) if groups > 1 else w.choice(2, 5, 16, 16)
    taps = w.choice(1, 2, 3, 3, 3, 4, 5)
    bias = w.weight(x, outputs) if w.chance(0.5) else None
    how = f"stride={w.choice(1, 1, 2)}, padding={w.choice(0, taps // 2, taps // 2)}"
    how += f", dilation={w.choice(1, 1, 1, 2)}, groups={groups}"
    then = w.choice("", "", "", ".abs()")
    if w.chance(0.25):
        weight = w.weight(x, inputs, outputs // groups, *[taps] * rank, then=then)
        return f"@@ = F.conv_transpose{rank}d({x}, {weight}, {bias}, {how})"
    weight = w.weight(x, outputs, inputs // groups, *[taps] * rank, then=then)
    return f"@@ = F.conv{rank}d({x}, {weight}, {bias}, {how})"


def pooling(w):
    x = w.pick(ranks=(3, 4))
    rank, kind, taps = w.value(x).ndim - 2, w.choice("max", "avg"), w.choice(2, 3)
    if w.chance(0.3):
        return f"@@ = F.adaptive_{kind}_pool{rank}d({x}, {w.choice(1, 2, 3)})"
    how = f"{taps}, {w.choice(1, 2, 2)}, {w.choice(0, 1)}, ceil_mode={w.chance(0.3)}"
    how += f", count_include_pad={w.chance(0.5)}" if kind == "avg" else ""
    return f"@@ = F.{kind}_pool{rank}d({x}, {how})"


def resize(w):
    x = w.pick(ranks=(3, 4))
    smooth = ("linear",) if w.value(x).ndim == 3 else ("bilinear", "bicubic")
    mode = w.choice("nearest", "nearest", "nearest-exact", *smooth)
    how = w.choice(f"size={w.choice(3, 7, 23)}", f"scale_factor={w.choice(2, 2, 0.5, 1.5, 1.3)}")
    corners = f", align_corners={w.chance(0.4)}" if mode in smooth else ""
    return f"@@ = F.interpolate({x}, {how}, mode={mode!r}{corners})"


def indexing(w):
    x = w.pick()
    dim = w.dim(x)
    if w.chance(0.3):
        return f"@@ = {x}.gather({dim}, {w.pick()}.argmax({dim}, keepdim=True))"
    ids = f"({w.pick(is_integer)}.long() % {w.size(x, dim)})"
    return "@@ = " + w.choice(
        f"{x}{_along(dim, ids)}",
        f"{x}{_along(dim, f'-1 - {ids}')}",
        f"{x}.index_select({dim}, {ids}.flatten())",
        f"{x}.index_fill({dim}, {ids}.flatten(), 2.0)",
        f"{x}.gather({dim}, {ids})",
        f"{x}.scatter_add({dim}, {ids}, {x})",
        f"F.one_hot({ids}, {w.size(x, dim)})",
        f"F.embedding({ids}, {x})",
    )


def use_of_a_size(w):
    x = w.pick()
    size = f"{x}.shape[{w.dim(x)}]"
    condition = w.choice(f"{size} > 1", f"{size} == 1", f"{size} % 2 == 0", f"{size} - 1 > 1")
    return w.choice(
        f"@@ = {x} * 2 if {condition} else {x} - 1",
        f"@@ = {x} / {size}",
        f"@@ = {x} + torch.arange({x}.shape[-1])",
        f"@@ = {x}[..., : {x}.shape[-1] // 2]",
    )


def state(w):
    x = w.pick()
    shape = [w.size(x, dim) for dim in range(w.value(x).ndim)]
    zeros = f"torch.zeros({shape}, dtype={w.value(x).dtype})"
    if w.chance(0.04):
        last = w.member("self.{} = None")
        return f"@@ = {x} * 1 if {last} is None else {x} + {last}\n{last} = {x}.clone()"
    if w.chance(0.2):
        count = w.member("self.register_buffer('{}', torch.zeros((), dtype=torch.int64))")
        return f"{count} += 1\n@@ = {x} * {count}"
    held = w.member(w.choice(f"self.register_buffer('{{}}', {zeros})", f"self.{{}} = {zeros}"))
    return w.choice(
        f"{held}.mul_(0.5).add_({x})\n@@ = {held} * 2",
        f"@@ = {x} - {held}\n{held}.copy_({x})",
        f"@@ = {held} + 1\n{held} = torch.maximum({held}, {x})",
        f"{held}[1:] = {held}[:-1].clone()\n{held}[0] = {x}[0]\n@@ = {held}.sum(0)",
    )


def graph_break(w):
    if w.chance(0.6):
        return "torch._dynamo.graph_break()"
    x = w.pick()
    return f"if {w.pick()}.flatten()[0] > 0:\n    {_part(w, x)} += 1"


WEIGHTS = {
    function: 9,
    arithmetic: 9,
    integers: 2,
    cast: 4,
    comparison: 4,
    masking: 6,
    view: 12,
    rearrangement: 5,
    write_in_place: 10,
    reduction: 6,
    ordering: 2,
    softmax: 3,
    norm: 5,
    product: 5,
    attention: 3,
    convolution: 9,
    pooling: 5,
    resize: 4,
    indexing: 4,
    use_of_a_size: 3,
    state: 5,
}
