"""A kernel's gradients, as another kernel to check."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorproof._torch.subject import parameter_names, result_tensors
from tensorproof.errors import InvalidError

Function = Callable[..., Any]


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.element_size() > 1


def differentiated(kernel: Function, reference: Function, inputs: Sequence[Any]) -> tuple[Function, Function, Any]:
    """Both functions as maps from the inputs and the results' gradients to the inputs' gradients, and an example.

    If some inputs require a gradient, only theirs are given.
    """
    leaves = pytree.tree_leaves(tuple(inputs))
    wanted = [at for at, leaf in enumerate(leaves) if _is_differentiable(leaf)]
    wanted = [at for at in wanted if leaves[at].requires_grad] or wanted
    with torch.no_grad():
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs))
        results = [it for it in result_tensors(reference(*copies)) if _is_differentiable(it)]
    if not wanted or not results:
        raise InvalidError("gradients need a float among the inputs, and one among the results")
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(it.shape, generator=generator).to(it.device, it.dtype) for it in results]

    def backward(function: Function) -> Function:
        def gradients(*arguments: Any) -> Any:
            leaves, structure = pytree.tree_flatten(arguments[:-1])
            for at in wanted:
                leaves[at] = leaves[at].detach().requires_grad_()
            with torch.enable_grad():
                results = result_tensors(function(*pytree.tree_unflatten(leaves, structure)))
            pairs = zip(filter(_is_differentiable, results), arguments[-1], strict=True)
            # A backward pass may work in the memory of the gradient that it is given.
            live = [(result, seed.clone()) for result, seed in pairs if result.requires_grad]
            if not live:
                raise InvalidError("no result has a gradient: the function is not known to autograd")
            outputs, given = zip(*live, strict=True)
            return torch.autograd.grad(outputs, [leaves[at] for at in wanted], given, materialize_grads=True)

        names = [*parameter_names(reference, len(inputs)), "gradients"]
        kind = inspect.Parameter.POSITIONAL_ONLY
        gradients.__signature__ = inspect.Signature([inspect.Parameter(it, kind) for it in names])  # type: ignore[attr-defined]
        return gradients

    return backward(kernel), backward(reference), (*inputs, seeds)
