"""The steps that `hotfuse record` finds are whole and alike, under real torch."""

import pytest
from running import STAND_IN, calls_of, manifest, report, run

OPENING = """\
import torch
from torch import nn

torch.manual_seed(0)
net, other = nn.Linear(8, 8), nn.Linear(8, 8)
"""
# Each with the calls of a linear layer that one whole step has.
LOOPS = {
    "in-parts": (
        1,
        """
# DeepSpeed steps one group at a time.
optimizer = torch.optim.SGD([{"params": [net.weight]}, {"params": [net.bias]}], 0.1)
groups = optimizer.param_groups
for _ in range(20):
    net(torch.randn(4, 8)).sum().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
""",
    ),
    "skipping-scaler": (
        1,
        """
optimizer, scaler = torch.optim.SGD(net.parameters(), 0.1), torch.amp.GradScaler("cpu")
for step in range(20):
    scaler.scale(net(torch.randn(4, 8)).sum() * (torch.inf if step in (2, 3, 6) else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
""",
    ),
    "accumulation-and-an-unused-optimizer": (
        4,
        """
optimizer, unused = torch.optim.SGD(net.parameters(), 0.1), torch.optim.SGD(other.parameters(), 0.1)
for step in range(24):
    net(torch.randn(4, 8)).sum().backward()
    if step % 4 == 3:
        optimizer.step()
""",
    ),
    "five-critics-to-a-generator": (
        6,
        """
critic, generator = torch.optim.SGD(net.parameters(), 0.1), torch.optim.SGD(other.parameters(), 0.1)
for step in range(60):
    net(torch.randn(4, 8)).sum().backward()
    critic.step()
    if step % 5 == 0:
        other(torch.randn(4, 8)).sum().backward()
        generator.step()
""",
    ),
    "a-kept-call": (
        1,
        """
call = net.__call__
for _ in range(20):
    call(torch.randn(4, 8))
""",
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_each_recorded_step_is_whole(name, tmp_path):
    n_calls, loop = LOOPS[name]
    (tmp_path / "net.py").write_text(OPENING + loop)
    recording = run(tmp_path, "record", "--", "python", "net.py").stdout.strip()
    summary = report(tmp_path, "hotspots")["summary"]
    assert len(summary["steps"]) == 3 and len(summary["phases"]) == 1
    assert calls_of("aten::linear", tmp_path, recording) == 3 * n_calls


def test_every_device_in_use_is_synchronised_and_measured(tmp_path):
    # The devices and their figures are made up.
    devices = """
import torch_npu.npu
torch.npu = npu = torch_npu.npu
npu.device_count, npu.max_memory_allocated = lambda: 3, lambda device: [100, 0, 300][device]
npu.synchronize = lambda device: print("synchronised", device)
for _ in range(9):
    net(torch.randn(4, 8))
"""
    (tmp_path / "net.py").write_text(OPENING + devices)
    done = run(tmp_path, "record", "--", "python", "net.py", PYTHONPATH=str(STAND_IN))
    assert [done.stderr.count(f"synchronised {device}") for device in range(3)] == [2, 0, 2]
    [process] = manifest(tmp_path / done.stdout.strip())["processes"]
    assert (process["peak_memory_bytes"], process["peak_memory_by_device"]) == (300, {"0": 100, "2": 300})


def test_of_two_identical_files_the_one_that_ran_has_the_cost(tmp_path):
    for folder in ["baseline", "tuned"]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "net.py").write_text(OPENING + LOOPS["a-kept-call"][1])
    run(tmp_path, "record", "--", "python", "tuned/net.py")
    assert {site["path"] for site in report(tmp_path, "hotspots")["sites"]} == {"tuned/net.py"}


def test_verify_times_each_optimizer_on_its_own_parameters(tmp_path):
    script = """
other = nn.Linear(8, 1, bias=False)
first = torch.optim.Adam(net.parameters())
second = torch.optim.Adam(other.parameters())
for _ in range(6):
    other(net(torch.randn(4, 8))).sum().backward()
    first.step()
    second.step()
"""
    (tmp_path / "net.py").write_text(OPENING + script)
    run(tmp_path, "record", "--", "python", "net.py")
    results = report(tmp_path, "verify")["results"]
    assert [result["inputs"] for result in results] == [["2 of the 2 parameters"], ["1 of the 1 parameters"]]
