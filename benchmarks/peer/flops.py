"""Prints the floating-point operations in a step's products and convolutions, by the plain formulas."""

import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from workloads import WORKLOADS, resnet18


class Counter(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(
        self, op: torch._ops.OpOverload, _: object, args: tuple[object, ...], kwargs: dict[str, object] | None = None
    ) -> object:
        out = op(*args, **(kwargs or {}))
        if op.overloadpacket in flop_registry:
            self.total += flop_registry[op.overloadpacket](*args, **(kwargs or {}), out_val=out)
        return out


def count(name: str) -> int:
    torch.backends.mkldnn.enabled = False  # The counter cannot see into fused kernels.
    with sdpa_kernel(SDPBackend.MATH), Counter() as counter:
        if name == "resnet18":
            resnet18()(torch.randn(1, 3, 224, 224))
        else:
            model, x, y, loss = WORKLOADS[name]()
            loss(model, x, y).backward()
    return counter.total


if __name__ == "__main__":
    print(count(sys.argv[1]))
