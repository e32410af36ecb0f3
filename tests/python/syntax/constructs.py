"""Synthetic. Each function runs operators through one family of Python's syntax."""

import torch
import torch.nn.functional as F
from syntax.helpers import doubled, halves
from torch import cat as concatenate
from torch import nn


def operators(x):
    n = x.shape[0] * 2 + 1
    y = (1 - x) * (2 / (x.abs() + n)) + 2**x - x**2
    y = -y + y @ x.T @ x % 3 + x.detach() // 0.5
    keep = ~((y > 0) & (0.5 >= x) | (x == y))  # noqa: SIM300
    return y * keep


def in_place(x):
    y = x.clone()
    y += 1
    y *= x
    y[0] = 0
    y[1:, ::2] -= x[1:, ::2]
    y[y > 1] = 1.0
    y.add_(2).sub_(x)
    return y


def subscripts(x):
    rows, sizes = torch.tensor([0, 2]), [1, 2]
    return (
        x[sizes[0]] + x[:, None, :][0] + x[rows].sum(0) + x[..., -1:].mT[0, 1] + x[:][0] + x[[0, 1], 2].sum()
    )


def branches(x, early=False):
    if x.sum() > 1e9:
        return x.tan()
    elif early:
        return x.cos()
    y = x.exp() if x.dim() > 5 else x.sin()
    try:
        y = y.view(7, 7)
    except RuntimeError:
        y = y.relu()
    with torch.no_grad():
        scale = y.max()
    return y / scale.clamp(min=1) + float(x.detach().min())


def loops(x):
    for step in range(4):
        if step == 1:
            continue
        x = x * 0.5
        while x.abs().max() > 0.1:
            x = x / 2
        if step == 2:
            break
    else:
        x = x.tan()
    first, *rest = x
    return x + first - rest[0]


def number_or_tensor(x, beta=0.5):
    if isinstance(beta, torch.Tensor):
        beta = beta.to(x.device)
    # A mode routes every operation through Python.
    with torch.device("cpu"):
        return x * (1 - beta) + x.view(4, 8) / 3


def powers(x):
    yield x.square()
    for exponent in (3, 4):
        yield x.pow(exponent) / exponent


def nested(x):
    squash = lambda t: t.tanh() * 2  # noqa: E731
    parts = [squash(part) + 1 for part in x.chunk(2) if part.numel()]
    named = {key: value.cos() for key, value in enumerate(parts)}
    total = sum(power - 1 for power in powers(x))
    return concatenate(tuple(part * named[0] for part in parts)) + total


@doubled
def decorated(x):
    left, right = halves(x)
    return (
        torch.cat((right, left), dim=-1)
        .softmax(
            dim=-1,
        )
        .log()
    )


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.rest = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8))
        self.activation = F.gelu
        self.gain = nn.Parameter(torch.ones(8))

    @property
    def scale(self):
        return self.gain.exp()

    def forward(self, x):
        x = self.rest(self.activation(self.first(x))) * self.scale
        for step in (operators, in_place, branches, loops, number_or_tensor, nested, decorated):
            x = step(x).tanh()
        return Cube.apply(x) + subscripts(x)
