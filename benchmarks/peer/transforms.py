"""The twin of transforms.cpp, in torch.func. Prints the milliseconds of its faster way.

python transforms.py mlp|cnn|jacobian SECONDS
"""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, func, nn

from workloads import WORKLOADS, keep_freed_memory, median_ms


def per_sample_gradients(name: str, seconds: float) -> float:
    model, inputs, labels, _ = WORKLOADS[name]()
    parameters = {key: value.detach() for key, value in model.named_parameters()}

    def loss(own: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(func.functional_call(model, own, x.unsqueeze(0)), y.unsqueeze(0))

    gradients = func.vmap(func.grad(loss), in_dims=(None, 0, 0))
    return median_ms(lambda: gradients(parameters, inputs, labels), False, seconds)


def jacobian_of_net(seconds: float) -> float:
    net = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 64))
    net.requires_grad_(False)
    x = torch.randn(64)
    reverse, forward = func.jacrev(net), func.jacfwd(net)
    return min(median_ms(lambda: reverse(x), False, seconds), median_ms(lambda: forward(x), False, seconds))


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    name, seconds = sys.argv[1], float(sys.argv[2])
    print(jacobian_of_net(seconds) if name == "jacobian" else per_sample_gradients(name, seconds))
