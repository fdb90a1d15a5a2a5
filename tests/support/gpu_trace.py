"""Lists the work that a function would send to a GPU, through the ops' real GPU launchers.

The tensors are on the CPU and no kernel runs, so results are meaningless. Anything that would make
the host wait for a GPU raises `HostWait`.
"""

import contextlib
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from meshseg_kernels import dispatch, native, validation

aten = torch.ops.aten
_ALLOCATIONS = {
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
}
_NO_WORK = _ALLOCATIONS | {aten._unsafe_view}
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class HostWait(AssertionError):
    pass


class Launch(NamedTuple):
    name: str
    shapes: list  # of the tensors that it takes or makes


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def waits(op, args):
    if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    # `torch.tensor(...)` is a blocking copy from the host.
    return bool(_WAITS.intersection(op.tags)) or op is aten.lift_fresh.default


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def record(self, name, values):
        self.launches.append(Launch(name, [x.shape for x in _tensors(values)]))
        return 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.namespace == "meshseg":
            with self:  # to see inside it
                return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU"):
            with self:  # inside our ops, composites such as `to` arrive whole
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if waits(op, args):
            raise HostWait(op)
        result = op(*args, **kwargs)
        if not (op.is_view or op.overloadpacket in _NO_WORK):
            self.record(op.overloadpacket.__name__, (args, kwargs, result))
        return result


@contextlib.contextmanager
def absent_gpu(record=lambda name, arguments: 0):
    """Ops take their GPU path, and each kernel that they start goes to `record` instead."""
    from triton import JITFunction
    from triton.runtime.interpreter import InterpretedFunction

    def call(name, device, *arguments):
        return 0 if name == "bind_context" else record(name, arguments)

    def run(kernel, *arguments, **_):
        return record(f"{kernel.fn.__module__.split('.')[1]}.{kernel.fn.__name__}", arguments)

    with (
        mock.patch.object(dispatch, "use_gpu_kernels", lambda _: True),
        mock.patch.object(validation, "require", lambda *given: record("assert", given)),
        mock.patch.object(native, "call", call),
        mock.patch.object(JITFunction, "run", run),
        mock.patch.object(InterpretedFunction, "run", run),
    ):
        yield


@contextlib.contextmanager
def gpu_trace():
    """Yields a list that fills with a `Launch` for each torch op, Triton kernel and native call."""
    recorder = _Recorder()

    def refuse(*_, **__):
        raise HostWait("a tensor was read on the host")

    with (
        absent_gpu(recorder.record),
        mock.patch.object(native, "call_on_host", refuse),
        mock.patch.multiple(torch.Tensor, cpu=refuse, numpy=refuse, tolist=refuse),
        recorder,
    ):
        yield recorder.launches
