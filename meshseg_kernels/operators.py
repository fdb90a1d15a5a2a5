"""Registers kernels as torch ops, and calls them directly when nothing needs the dispatcher."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")
_PLAIN = frozenset([Tensor, torch.nn.Parameter, int, float, bool, type(None)])
_BATCHED_GRADIENTS = torch._C._dispatch_key_parse("VmapMode")  # autograd's own, older vmap


class Operator(Generic[Result]):
    """`torch.ops.meshseg.<name>`, a `torch.library.custom_op`.

    The way from Python through the dispatcher and back takes as long as a small kernel, and its
    first use imports torch's compiler. So a plain eager call goes straight to the function, or to
    an autograd function around it. A tensor that takes a gradient must not be inside a list.
    """

    def __init__(
        self, name: str, function: Callable[..., Result], schema: str | None, mutates: Sequence[str]
    ) -> None:
        self._name, self._function = name, function
        self._registered = torch.library.custom_op(
            f"meshseg::{name}", function, mutates_args=mutates, schema=schema
        )
        self._differentiable: Callable[..., Result] = self._registered
        self.register_fake = self._registered.register_fake

    def register_autograd(self, backward: Callable, *, setup_context: Callable) -> None:
        self._registered.register_autograd(backward, setup_context=setup_context)

        def forward(ctx: Any, *inputs: Any) -> Result:
            output = self._function(*inputs)
            setup_context(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self._name, (torch.autograd.Function,), methods)
        self._differentiable = function.apply

    def __call__(self, *inputs: Any) -> Result:
        if torch.compiler.is_compiling() or _is_watched() or not _are_plain(inputs):
            return self._registered(*inputs)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
            return self._differentiable(*inputs)
        return self._function(*inputs)


def _are_plain(values: Sequence[Any]) -> bool:
    """Whether these hold no tensor subclass, such as a fake tensor, and no symbolic number."""
    others = set(map(type, values)) - _PLAIN
    return not others or (
        others == {list} and all(_are_plain(x) for x in values if isinstance(x, list))
    )


def _is_watched() -> bool:
    """Whether a mode, a transform such as vmap, a tracer or the profiler wants to see each op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._dispatch_tls_is_dispatch_key_included(_BATCHED_GRADIENTS)
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


def registered(
    name: str, schema: str | None = None, mutates: Sequence[str] = ()
) -> Callable[[Callable[..., Result]], Operator[Result]]:
    """Decorates a function of positional arguments that changes only those in `mutates`."""
    return lambda function: Operator(name, function, schema, mutates)
