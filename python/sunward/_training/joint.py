"""Traces a graph and its backward pass with AOTAutograd, and cuts the two apart."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

from torch._functorch import config
from torch._functorch._aot_autograd import descriptors
from torch._functorch._aot_autograd.graph_compile import _apply_tensorify_python_scalars
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn.attention import SDPBackend, sdpa_kernel

from sunward._arrays import is_cuda
from sunward._errors import InputError
from sunward._training.decompositions import divide_by_sizes, training_decompositions
from sunward._training.draws import Draw, hoist_draws
from sunward._training.fx import inputs_of
from sunward._training.recomputed import cut_off_recomputed, recompute

_SETTINGS = {
    "backward_pass_autocast": "off",  # As when `backward` is called outside the region.
    "recompute_views": True,  # A saved view would be a copy.
}


class Joint(NamedTuple):
    """`forward` takes the inputs and the draws. It gives its results, and then what is saved.

    The results are the new values of the `written` inputs, the graph's outputs, and the tensors of
    which several outputs are views. `backward` takes what is saved, by the same names, and the
    gradients of the `differentiable` results. It gives a gradient or None for each input.
    """

    forward: Any
    backward: Any  # None if no result is differentiable.
    draws: list[Draw]
    written: dict[int, bool]  # Whether autograd records each write.
    outputs: list[Any]  # What AOTAutograd knows of each.
    viewed_by: list[int]  # An output for each of the last results.
    differentiable: list[int]
    weights: list[int]  # Among the inputs.
    ends_at_break: bool

    @property
    def result_count(self) -> int:
        return len(self.written) + len(self.outputs) + len(self.viewed_by)


def trace_joint(graph: Any, inputs: Sequence[Any]) -> Joint:
    # On a GPU, attention would become one of several operators that name a vendor's kernel.
    attention = sdpa_kernel(SDPBackend.MATH) if any(map(is_cuda, inputs)) else nullcontext()
    with ExitStack() as stack, config.patch(_SETTINGS), attention:
        traced = aot_export_joint_with_descriptors(
            stack, graph, tuple(inputs), decompositions=training_decompositions()
        )
        metadata = traced._aot_state.fw_metadata
        _refuse_effects(traced.graph_module.graph, metadata, len(inputs))
        reason = getattr(graph, "compile_subgraph_reason", None)
        ends_at_break = bool(reason and reason.graph_break)
        return _partition(traced.graph_module, metadata, len(inputs), ends_at_break=ends_at_break)


def _refuse_effects(graph: Any, metadata: Any, count: int) -> None:
    given = [node.meta["desc"] for node in inputs_of(graph)]
    given = [own for own in given if not isinstance(own, descriptors.TangentAOTInput)]
    if any(info.mutates_metadata for info in metadata.input_info):
        raise InputError("it changes the shape or strides of an input in place")
    if given != list(map(descriptors.PlainAOTInput, range(count))):
        raise InputError(
            "an input that it updates shares memory with another, or is of a subclass of Tensor"
        )
    has_gradients = any(info.requires_grad for info in metadata.output_info)
    if has_gradients and not any(info.requires_grad for info in metadata.input_info):
        raise InputError("it makes a tensor that wants gradients")
    if metadata.grad_enabled_mutation is not None:
        raise InputError("it leaves gradients switched on or off")


def _partition(module: Any, metadata: Any, count: int, *, ends_at_break: bool) -> Joint:
    _apply_tensorify_python_scalars(module)
    graph = module.graph
    results = graph.output_node().meta["desc"]
    tangents = [node.meta["desc"] for node in inputs_of(graph)[count:]]
    written = {
        i: not metadata.input_info[i].mutations_under_no_grad_or_inference_mode
        for i in metadata.mutated_inp_runtime_indices
    }
    first_views = OutputType.alias_of_intermediate_save_as_output
    viewed_by = [i for i, y in enumerate(metadata.output_info) if y.output_type == first_views]
    divide_by_sizes(graph)
    cut_off_recomputed(graph)
    draws = hoist_draws(graph, inputs_of(graph)[count - 1])
    differentiable = [results.index(tangent.output) for tangent in tangents]
    joint = Joint(
        module,
        None,
        draws,
        written,
        metadata.output_info,
        viewed_by,
        differentiable,
        metadata.static_input_indices,
        ends_at_break,
    )
    if not tangents:
        return joint
    forward, backward = min_cut_rematerialization_partition(
        module,
        None,
        num_fwd_outputs=joint.result_count,
        static_lifetime_input_indices=joint.weights,
    )
    recompute(backward.graph)
    return joint._replace(forward=forward, backward=backward)
