import torch
from model import Net

net = Net()
for _ in range(9):
    net(torch.randn(32, 64))
