"""The measuring behind scripts/tune-table, on which the manual's figures for `tune` rest."""

import math
import sys
from pathlib import Path

import pytest
from support import ROOT

sys.path.append(str(ROOT))

from benchmarks.tuning.comparison import Comparison, Run, Side  # noqa: E402
from benchmarks.tuning.jobs import Job  # noqa: E402
from benchmarks.tuning.workspace import Workspace  # noqa: E402

KNOWN_MEMORY = """
import torch

weight = torch.nn.Parameter(torch.tensor(100.0))
optimizer = torch.optim.SGD([weight], lr=1)
always_alive = torch.ones(8 << 20, dtype=torch.uint8)
for step in range(40):
    first, second = torch.ones(1 << 20, dtype=torch.uint8), torch.ones(2 << 20, dtype=torch.uint8)
    del first, second
    weight.clone().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_the_probe_finds_each_loss_and_the_memory_of_one_step(tmp_path):
    workspace = Workspace(Job("known", "known"), tmp_path, Path(sys.executable))
    workspace.before.mkdir()
    (workspace.before / "train.py").write_text(KNOWN_MEMORY)

    run = workspace.probe(workspace.before, 0)

    assert run.losses == [100 - step for step in range(16)]
    assert len(run.step_seconds) == 10
    assert run.activation_bytes == pytest.approx(3 << 20, abs=64)


def side(seconds=1.0, losses=(2.0, 1.0), tokens=(7,)):
    scales = [0.98, 1, 1.02]
    return Side([Run([seconds * scale] * 10, list(losses), list(tokens), 1) for scale in scales])


@pytest.mark.parametrize(
    ("after", "faults"),
    [
        (side(seconds=1.03, losses=[2, 1.000001]), []),
        (side(seconds=1.1), ["a step is 10% longer, and the spread is 4%"]),
        (side(losses=[2, 0.999]), ["a loss changed by 1.0e-03 of its value"]),
        (side(losses=[2, math.nan]), ["a loss changed by inf of its value"]),
        (side(losses=[2]), ["a loss changed by inf of its value"]),
        (side(tokens=[8]), ["it generates other tokens"]),
    ],
)
def test_a_change_beyond_noise_and_rounding_is_a_fault(after, faults):
    assert Comparison(side(), after).faults() == faults
