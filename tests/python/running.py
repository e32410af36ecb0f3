"""For the tests of the commands that run Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import BINARY, hotfuse

STAND_IN = Path(__file__).with_name("stand_in")
ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}

# No optimizer, since making one imports half of torch.
INFERENCE = """\
import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        h = self.layer(x)
        return h * torch.sigmoid(h)


net, loss = Net(), nn.MSELoss()
try:
    for step in range(int(sys.argv[1])):
        x = torch.randn(4, 8)
        loss(net(x), x), loss(x, x)
finally:
    print("reached the end")
"""


def run(folder, *arguments, code=0, **variables):
    command, environment = [BINARY, *arguments], ENVIRONMENT | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def report(folder, *arguments, **options):
    return json.loads(run(folder, *arguments, "--format", "json", **options).stdout)


def findings(folder, rules):
    """The findings of these rules, which commas separate."""
    return json.loads(hotfuse("check", "--select", rules, "--format", "json", folder=folder))["findings"]


def manifest(recording):
    return json.loads((recording / "hotfuse-recording.json").read_text())


def calls_of(op, folder, profile):
    sites = report(folder, "hotspots", "--profile", profile)["sites"]
    return sum(site["calls"] for site in sites if site["op"] == op)


def has_ended(pid):
    """A process whose parent has gone may stay as a zombie, where nothing reaps those."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")
