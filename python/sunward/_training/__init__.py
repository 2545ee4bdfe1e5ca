"""Training under torch.compile: a graph and its backward pass, compiled with weights as inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from sunward._compile_fx import Session
from sunward._fx.dynamo import fix_settings
from sunward._training.joint import trace_joint
from sunward._training.rerun import for_pytorch
from sunward._training.step import Step, leave_to_pytorch


def compile_training(
    graph_module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """For one of Dynamo's graphs, while it can still add guards. `options` are the backend's."""
    session = Session(options)
    fix_settings(graph_module.graph)
    in_pytorch = for_pytorch(graph_module)
    try:
        return Step(trace_joint(graph_module, example_inputs), in_pytorch, session)
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception as error:
        leave_to_pytorch(session, error)
        return in_pytorch
