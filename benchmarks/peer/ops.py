"""PyTorch's side of ../sweep.py: the twin of ../sweep.cpp."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workloads import median_ms


def index_for(op: str, x: list[Tensor], dim: int, count: int) -> Tensor:
    if op == "cross_entropy":
        return torch.randint(x[0].size(1), x[0].select(1, 0).shape)
    shape = [count]
    if op == "gather":
        shape = [count if d == dim else size for d, size in enumerate(x[0].shape)]
    elif op.startswith("scatter"):
        shape = list(x[1].shape)
    elif op == "index_add":
        shape = [x[1].size(dim)]
    return torch.randint(x[0].size(dim), shape)


def function_for(op: str, inputs: list[Tensor], options: dict[str, str]) -> Callable[..., Tensor]:
    dim, padding, kernel, count, causal = (
        int(options.get(k, 0)) for k in ("dim", "padding", "kernel", "count", "causal")
    )
    stride, dilation, groups = (int(options.get(k, 1)) for k in ("stride", "dilation", "groups"))
    index = index_for(op, inputs, dim, count)
    order = [int(digit) for digit in options.get("order", "")]
    functions: dict[str, Callable[..., Tensor]] = {
        "conv": lambda x, w: (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3](x, w, None, stride, padding, dilation, groups),
        "conv_transpose": lambda x, w: F.conv_transpose2d(x, w, None, stride, padding),
        "matmul": torch.matmul,
        "linear": F.linear,
        "sum": lambda x: x.sum(dim),
        "mean": lambda x: x.mean(dim),
        "amax": lambda x: x.amax(dim),
        "argmax": lambda x: x.argmax(dim),
        "var": lambda x: x.var(dim),
        "logsumexp": lambda x: x.logsumexp(dim),
        "cumsum": lambda x: x.cumsum(dim),
        "softmax": lambda x: x.softmax(dim),
        "log_softmax": lambda x: x.log_softmax(dim),
        "cross_entropy": lambda x: F.cross_entropy(x, index),
        "add": torch.add,
        "mul": torch.mul,
        "div": torch.div,
        "gelu": F.gelu,
        "tanh": torch.tanh,
        "sigmoid": torch.sigmoid,
        "leaky_relu": F.leaky_relu,
        "pow": lambda x: x.pow(3),
        "dropout": lambda x: F.dropout(x, 0.1),
        "permute": lambda x: x.permute(order).contiguous(),
        "cat": lambda *x: torch.cat(x, dim),
        "gather": lambda x: x.gather(dim, index),
        "scatter": lambda x, src: x.scatter(dim, index, src),
        "scatter_add": lambda x, src: x.scatter_add(dim, index, src),
        "index_select": lambda x: x.index_select(dim, index),
        "index_add": lambda x, src: x.index_add(dim, index, src),
        "embedding": lambda x: F.embedding(index, x),
        "max_pool": lambda x: F.max_pool2d(x, kernel, stride, padding),
        "avg_pool": lambda x: F.avg_pool2d(x, kernel, stride, padding),
        "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        "batch_norm": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        "group_norm": lambda x, w, b: F.group_norm(x, groups, w, b),
        "attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=bool(causal)),
    }
    return functions[op]


def is_dense(t: Tensor) -> bool:
    return t.permute(sorted(range(t.dim()), key=t.stride, reverse=True)).is_contiguous()


def time_case(line: str) -> list[Any]:
    """The milliseconds of the forward pass and of both passes, and the result's shape."""
    op, *words = line.split()
    options = dict(word.split("=") for word in words if "=" in word)
    inputs = [torch.randn([int(size) for size in word.split("x")]) for word in words if "=" not in word]
    if options["channels_last"] == "1":
        inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x for x in inputs]
    seconds = int(options["ms"]) / 1000
    f = function_for(op, inputs, options)
    result = f(*inputs)
    forward, both = median_ms(lambda: f(*inputs), False, seconds), 0.0
    if result.is_floating_point():
        seed = result + 1
        for x in inputs:
            x.requires_grad_()
        # Spool's gradients have no gaps or repeats, and nor has a parameter's in PyTorch.
        loose = [not is_dense(g) for g in torch.autograd.grad(f(*inputs), inputs, seed)]

        def gradients() -> list[Tensor]:
            found = torch.autograd.grad(f(*inputs), inputs, seed)
            return [g.contiguous() if copy else g for g, copy in zip(found, loose, strict=True)]

        both = median_ms(gradients, False, seconds)
    return [forward, both, list(result.shape)]
