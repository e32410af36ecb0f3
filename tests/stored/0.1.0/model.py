import torch
from torch import nn


class RMSNorm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = RMSNorm(64)

    def forward(self, x):
        x = self.norm(x)
        x = x * torch.sigmoid(x)
        return torch.relu(x)
