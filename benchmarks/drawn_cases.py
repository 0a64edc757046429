"""Draws cases for sweep.py at random, so that it can time shapes that no kernel was tuned on."""

import math
import random
from collections.abc import Callable

CHANNELS = (3, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64, 72, 96, 100, 128, 160, 256)
SIZES = (1, 2, 3, 5, 8, 10, 17, 24, 32, 50, 64, 100, 128, 200, 333, 512, 768, 1000, 3000, 20000)
BATCHES = (1, 2, 4, 8, 16, 32)
# Smaller cases would time PyTorch's overhead, and larger ones take too long.
ELEMENTS = range(100_000, 2_000_001)
PRODUCTS = range(1_000_000, 400_000_001)

Sizes = list[int]


def spell(op: str, *shapes: Sizes, **options: int | str) -> str:
    words = ["x".join(map(str, shape)) for shape in shapes] + [f"{name}={value}" for name, value in options.items()]
    return " ".join([op, *words])


def images(rng: random.Random, dims: int = 2) -> Sizes:
    side = rng.randint(*{1: (100, 2000), 2: (7, 64), 3: (7, 20)}[dims])
    return [rng.choice(BATCHES), rng.choice(CHANNELS), *[side] * dims]


def convolution(rng: random.Random) -> str | None:
    dims = rng.choice((1, 2, 2, 2, 2, 3))
    x = images(rng, dims)
    kernel = rng.choice((1, 2, 3, 3) if dims == 3 else (1, 1, 2, 3, 3, 3, 4, 5, 7))
    stride = rng.choice((1, 1, 1, 2, 2, 3))
    dilation = rng.choice((1, 1, 1, 2, 3)) if stride == 1 and kernel > 1 else 1
    groups = rng.choice((1, 1, 1, 1, 1, 2, 4, x[1]))
    outs = x[1] if groups == x[1] else rng.choice(CHANNELS)
    padding = (kernel - 1) // 2 * dilation
    products = math.prod(x) // stride**dims * kernel**dims * outs // groups
    if x[1] % groups or outs % groups or products not in PRODUCTS or math.prod(x) >= ELEMENTS.stop:
        return None
    taps = [kernel] * dims
    if dims == 2 and groups == dilation == 1 and stride <= 2 and rng.random() < 0.15:
        return spell("conv_transpose", x, [x[1], outs, *taps], stride=stride, padding=padding)
    given = {"stride": stride, "dilation": dilation, "groups": groups}
    options = {name: value for name, value in given.items() if value > 1}
    return spell("conv", x, [outs, x[1] // groups, *taps], padding=padding, **options)


def product(rng: random.Random) -> str | None:
    batch = rng.choice(([], [], [4], [12], [100]))
    m, k, n = rng.choices(SIZES, k=3)
    count = math.prod(batch)
    if count * m * k * n not in PRODUCTS or count * max(m * k, k * n, m * n) >= ELEMENTS.stop:
        return None
    if not batch and rng.random() < 0.5:
        return spell("linear", [m, k], [n, k], [n])
    return spell("matmul", [*batch, m, k], [*batch, k, n])


def along_a_dim(rng: random.Random) -> str | None:
    x = rng.choices(SIZES, k=3)
    dim = rng.randrange(3)
    if math.prod(x) not in ELEMENTS or x[dim] == 1:
        return None
    other = [*x[:dim], rng.randint(1, x[dim]), *x[dim + 1 :]]
    reduction = rng.choice(("sum", "mean", "amax", "argmax", "var", "logsumexp", "cumsum"))
    return rng.choice(
        [spell(reduction, x, dim=dim)] * 3
        + [
            spell(rng.choice(("softmax", "log_softmax")), x, dim=dim),
            spell(rng.choice(("add", "mul", "div")), x, [rng.choice((1, size)) for size in x]),
            spell("permute", x, order=rng.choice(("021", "102", "120", "201", "210"))),
            spell(rng.choice(("gather", "index_select")), x, dim=dim, count=other[dim]),
            spell(rng.choice(("scatter", "scatter_add", "index_add", "cat")), x, other, dim=dim),
        ]
    )


def layer(rng: random.Random) -> str | None:
    x = images(rng)
    if math.prod(x) not in ELEMENTS:
        return None
    channels = [x[1]]
    heads = [rng.choice((1, 2, 8)), rng.choice((2, 4, 8)), rng.choice(SIZES[6:15]), rng.choice((8, 24, 32, 64, 128))]
    return rng.choice(
        [
            spell("batch_norm", x, channels, channels),
            spell("group_norm", x, channels, channels, groups=math.gcd(x[1], rng.choice((1, 4, 32)))),
            spell("layer_norm", [math.prod(x) // x[1], x[1]], channels, channels),
            spell(rng.choice(("max_pool", "avg_pool")), x, kernel=rng.choice((2, 3)), stride=rng.choice((1, 2))),
            spell(rng.choice(("bilinear", "cross_entropy")), x),
            spell("attention", heads, heads, heads, causal=rng.randrange(2)),
        ]
    )


FAMILIES: tuple[Callable[[random.Random], str | None], ...] = (
    *[convolution] * 4,
    *[product] * 2,
    *[along_a_dim] * 3,
    layer,
)


def draw(seed: int, count: int) -> list[str]:
    rng = random.Random(seed)
    cases: list[str] = []
    while len(cases) < count:
        if case := FAMILIES[len(cases) * len(FAMILIES) // count](rng):
            cases.append(case)
    return cases
