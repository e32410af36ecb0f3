"""Code that the tests of kernels have hotfuse fix."""

import torch
import torch.nn.functional as F
from torch import nn

CAP = 3.0


def rotate_half(x):
    x1 = x[..., : x.shape[-1] // 2]
    x2 = x[..., x.shape[-1] // 2 :]
    return torch.cat((-x2, x1), dim=-1)


def rotary(q: torch.Tensor, k: torch.Tensor, cos, sin):
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def snake(x, alpha):
    # A comment with """ and \ in it.
    return x + torch.sin(alpha * x).pow(2) / alpha


def rms_norm(x, weight, eps=1e-6):
    dtype = x.dtype
    x = x.float()
    x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
    return weight * x.to(dtype)


def soft_cap(x):
    return torch.tanh(x / (2 * CAP)) * CAP


def attention_weights(scores: torch.Tensor, mask, dim):
    return F.softmax(scores * 0.5 + mask, dim=dim)


def moving_average(average: torch.Tensor, new: torch.Tensor, beta):
    return average * beta + (1 - beta) * new


def masked_distance(x: torch.Tensor, y, mask):
    return ((x - y) ** 2).sum(-1) * mask


def kinks(x: torch.Tensor):
    return torch.relu(x) + torch.maximum(x, x * 0) + x.clamp(min=0)


def awkward_names(x: torch.Tensor, As, width):
    X_KIND = torch.sin(x) * As
    rows = X_KIND + width
    return rows * X_KIND


class Gate(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.act = activation

    def forward(self, x, y: torch.Tensor):
        return self.act(x) * y
