"""A script with planted fixes, for the tests of `tune`.

The planted gains and losses are sleeps many times as long as a step, so no verdict rests on timing.
"""

import json

TRAIN = """\
import os
import time

import torch
from torch import nn


def wasteful(x):
    time.sleep(0.1)
    return x


def lean(x):
    return x


def sluggish(x):
    time.sleep(0.3)
    return x


def with_wrong_gradient(x):
    return x.detach() + 1.01 * (x - x.detach())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.second = nn.Linear(8, 1)

    def forward(self, x):
        hidden = wasteful(self.first(x).relu())
        hidden = torch.tanh(hidden)
        return self.second(torch.sin(hidden))


net = Net()
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    net = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(8):
    net(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.save(net.state_dict(), "model.pt")
"""

# Each rule replaces the call of one function, where `$x` is that call's argument.
RULES = {
    "fast": ("wasteful", "lean($x)"),
    "slow": ("torch.tanh", "sluggish($x).tanh()"),
    "wrong": ("torch.sin", "with_wrong_gradient($x).sin()"),
    "scaled": ("torch.tanh", "$x.tanh() * 1.001"),
    "crashing": ("torch.sin", "undefined($x)"),
}


def plant(folder, *rules, script=TRAIN):
    """Writes the script and a trained model, and adds the rules to the settings."""
    (folder / "train.py").write_text(script)
    (folder / "model.pt").write_text("trained")
    with (folder / "hotfuse.toml").open("a") as settings:
        for rule in rules:
            callee, replacement = RULES[rule]
            query = f'(call function: (_) @f arguments: (argument_list (_) @x) (#eq? @f "{callee}")) @match'
            settings.write(f'[[custom-rules]]\nid = "{rule}"\nmessage = "Planted"\n')
            settings.write(f"query = {json.dumps(query)}\nreplacement = {json.dumps(replacement)}\n")
