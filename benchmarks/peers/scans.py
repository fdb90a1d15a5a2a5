"""Several scan orders as one grouped call in mamba-ssm's layout, with the steps last."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.peers import mamba_ssm


def loop_scan(u, delta, A, B, C, delta_bias) -> Tensor:
    """u and delta [b, G·Dm, L], A [G·Dm, N], B and C [b, G, N, L], to [b, G·Dm, L].

    With a `delta_bias` [G·Dm], delta goes through softplus.
    """
    if delta_bias is not None:
        delta = F.softplus(delta + delta_bias[:, None])
    by_group = (B.shape[1], 1, -1)
    steps = delta.unflatten(1, by_group), (delta * u).unflatten(1, by_group)
    steps += B.unsqueeze(3), C.unsqueeze(2)
    A = A.unflatten(0, (B.shape[1], -1)).mT.contiguous()  # [G, N, Dm]
    h, ys = torch.zeros_like(A), []
    for dt, drive, b, c in zip(*(x.movedim(-1, 0).contiguous() for x in steps), strict=True):
        h = torch.addcmul(drive * b, (dt * A).exp_(), h)
        ys.append(c @ h)
    return torch.stack(ys).flatten(2).movedim(0, -1)


def grouped_scan(device: torch.device):
    """The name of this device's best `loop_scan`, and that function or why it is missing."""
    if device.type == "cpu":
        return "torch loop", loop_scan
    if extension := mamba_ssm.load():
        return "mamba-ssm", functools.partial(mamba_ssm.GroupedScan.apply, extension)
    return "mamba-ssm", "not built: see benchmarks/peers/mamba_ssm.py"


def scan_orders(length: int, strides, device: torch.device) -> tuple[Tensor, Tensor]:
    """[L, G]: the token at each step, with a stride's chains end to end; and the inverse."""
    steps = torch.arange(length, device=device)
    orders = [(steps % abs(stride)).argsort(stable=True) for stride in strides]
    order = torch.stack(
        [x if s > 0 else steps[-1] - x for x, s in zip(orders, strides, strict=True)]
    )
    return order.T, order.argsort().T


class Reorder(torch.autograd.Function):
    """Puts each branch of [b, G, width, L] in an order of its own. No atomics, in either pass."""

    @staticmethod
    def forward(ctx, x, order, inverse) -> Tensor:
        ctx.save_for_backward(inverse)
        return x.gather(3, order.T[:, None].expand_as(x))

    @staticmethod
    def backward(ctx, grad):
        (inverse,) = ctx.saved_tensors
        return grad.gather(3, inverse.T[:, None].expand_as(grad)), None, None


class HybridScan:
    """`hybrid_scan` as one grouped call, on sequences of one length, giving [b, Dm, L].

    The orders and the change to mamba-ssm's layout are made here, so a call does not pay for them.
    """

    def __init__(self, scan, sequences, strides, u, delta, A, B, C, delta_bias) -> None:
        u, delta, B, C = (x.unflatten(0, (sequences, -1)).movedim(1, -1) for x in (u, delta, B, C))
        inputs = (u[:, None], delta, B, C, A.flatten(0, 1), delta_bias.flatten())
        self.leaves = [x.detach().contiguous().requires_grad_() for x in inputs]
        self.scan = scan
        self.order, self.inverse = scan_orders(u.shape[-1], strides, u.device)

    def __call__(self) -> Tensor:
        u, delta, B, C, A, bias = self.leaves
        u, delta, B, C = (
            Reorder.apply(x, self.order, self.inverse) for x in (u.expand_as(delta), delta, B, C)
        )
        y = self.scan(u.flatten(1, 2), delta.flatten(1, 2), A, B, C, bias)
        return Reorder.apply(y.view_as(u), self.inverse, self.order).sum(1)
