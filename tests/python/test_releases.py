"""Small projects, fixed for each release of torch_npu and run on the stand-in before and after.

Each file's `run` gives the tensors that a fix must keep. docs/ascend-releases.md has the facts.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import torch_npu
from comparison import TOLERANCE, assert_same, seed
from support import hotfuse, import_file, record

# The added wheels are of an older release than their numbers suggest.
WHEELS = [*torch_npu.WHEELS, "2.4.0", "2.5.1rc1", "2.9.1"]
UNKNOWN = None

HEADER = """\
import math

import torch
import torch.nn.functional as F
from comparison import results
from torch import nn


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)

"""

QUICK_GELU = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        h = self.layer(x)
        return x + h * torch.sigmoid(1.702 * h)


def run():
    return results(Block(), leaf(4, 16))
"""

EXACT_GELU = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)

    def forward(self, x):
        h = self.layer(x)
        return 0.5 * h * (1 + torch.erf(h / math.sqrt(2)))


def run():
    return results(Block(), 3 * torch.randn(4, 16))
"""

GROUP_NORM = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 8)

    def forward(self, x):
        return F.silu(self.norm(x))


def run():
    return results(Block(), leaf(2, 8, 5))
"""

RMS_NORM = """
class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(16))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


def run():
    return results(Norm(), leaf(2, 3, 16))
"""

SWIGLU = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 32)

    def forward(self, x):
        gate, up = self.layer(x).chunk(2, dim=-1)
        return F.silu(gate) * up


def run():
    return results(Block(), leaf({rows}, 16))
"""

GEGLU = SWIGLU.format(rows=64).replace("F.silu", "F.gelu")

ROTARY = """
def rotate(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def run():
    return results(rotate, leaf{x}, {cos}, {sin})
"""

INTERLEAVED_ROTARY = """
def rotate(x, cos, sin):
    return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2) * sin


def run():
    return results(rotate, leaf(2, 4, 8, 16), torch.rand(1, 1, 8, 16), torch.rand(1, 1, 8, 16))
"""

ROTARY_THEN_CHANGE = """
def rotate(x, cos, sin):
    h = x + 1
    first, second = h.chunk(2, dim=-1)
    turned = h * cos + torch.cat((-second, first), dim=-1) * sin
    h.add_(1)
    return turned, h


def run():
    return results(rotate, leaf(2, 4, 8, 16), torch.rand(1, 1, 8, 16), torch.rand(1, 1, 8, 16))
"""

ATTENTION = """
def attend(q, k, v):
    return (q @ k.transpose(-2, -1) * 0.25).softmax(dim=-1) @ v


def run():
    return results(attend, leaf{q}, leaf{k}, leaf{v})
"""

MASKED_ATTENTION = """
def attend(q, k, v, kept):
    scores = q @ k.transpose(-2, -1) * 0.25
    scores = scores.masked_fill(kept == 0, float("-inf"))
    return scores.softmax(dim=-1) @ v


def run():
    kept = torch.randint(2, {mask})
    kept[..., 0] = 1
    return results(attend, leaf(2, 4, 8, 16), leaf(2, 4, 8, 16), leaf(2, 4, 8, 16), kept)
"""

LAYER_NORM_UNDER_AUTOCAST = """
def normalize(x):
    mean = x.mean(-1, keepdim=True)
    variance = x.var(-1, keepdim=True, unbiased=False)
    return (x - mean) / torch.sqrt(variance + 1e-5)


def run():
    x = torch.randn(4, 16).bfloat16()
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        return [torch.zeros(1, dtype=normalize(x).dtype)]
"""

# Fake tensors are what `torch.compile` traces with, and cost a test far less.
COMPILED_SWIGLU = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 32)

    def forward(self, x):
        gate, up = self.layer(x).chunk(2, dim=-1)
        return F.silu(gate) * up


def run():
    with torch._subclasses.FakeTensorMode():
        shape = Block()(torch.randn(4, 16)).shape
    return [torch.tensor(shape)]


def compiled():
    return torch.compile(Block())
"""

TRAINING = """
def run():
    model = nn.Linear(8, 8)
    optimizer = torch.optim.{optimizer}
    for _ in range(2):
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return list(model.parameters())
"""

SCALED_TRAINING = """
def run():
    model = nn.Linear(8, 8)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    scaler = make_scaler()
    scaler.scale(model(torch.randn(4, 8)).square().mean()).backward()
    scaler.step(optimizer)
    return list(model.parameters())
"""

SCALERS = """
def make_scaler():
    return torch.npu.amp.GradScaler()
"""


def rotary(x, cos, sin=None):
    return ROTARY.format(x=x, cos=cos, sin=sin or cos)


def attention(q=(2, 4, 8, 16), k=(2, 4, 8, 16), v=(2, 4, 8, 16)):
    return ATTENTION.format(q=q, k=k, v=v)


def training(name, arguments=""):
    return TRAINING.format(optimizer=f"{name}(model.parameters(), lr=0.1{arguments})")


# What the release and a recording refute is wrong even as an unsafe fix. A mode that one file runs in can
# hold back the fixes of all, so each mode has a project of its own.
REFUTED = {
    "operators": {
        "quick_gelu": QUICK_GELU,
        "exact_gelu": EXACT_GELU,
        "group_norm": GROUP_NORM,
        "rms_norm": RMS_NORM,
        "swiglu": SWIGLU.format(rows=4),
        "rotary": rotary((2, 4, 8, 16), "torch.rand(1, 1, 8, 16)"),
        "rotary_in_3d": rotary((8, 4, 16), "torch.rand(8, 1, 16)"),
        "unlike_tables": rotary((2, 4, 8, 16), "torch.rand(1, 1, 8, 16)", "torch.rand(2, 1, 8, 16)"),
        "interleaved_rotary": INTERLEAVED_ROTARY,
        "rotary_then_change": ROTARY_THEN_CHANGE,
        "attention": attention(),
        "wide_values": attention(v=(2, 4, 8, 32)),
        "shared_query": attention(q=(1, 4, 8, 16)),
        "shared_values": attention(v=(2, 1, 8, 16)),
        "padding_mask": MASKED_ATTENTION.format(mask=(2, 1, 1, 8)),
        "mask_of_heads": MASKED_ATTENTION.format(mask=(1, 4, 8, 8)),
        "mask_in_3d": MASKED_ATTENTION.format(mask=(1, 8, 8)),
    },
    "optimizers": {
        "sgd": training("SGD"),
        "sgd_with_momentum": training("SGD", ", momentum=0.9"),
        "adam": training("Adam"),
        "adamw": training("AdamW"),
    },
    "scaler": {
        "scalers": SCALERS,
        "train": f"\nfrom scalers import make_scaler\n\n{SCALED_TRAINING}",
    },
}
# These may get an unsafe fix, whose stated condition is false.
DOUBTFUL = {
    "conditions": {
        "geglu": GEGLU,
        "no_tokens": SWIGLU.format(rows=0),
        "learned_table": rotary((2, 2, 4, 64), "leaf(1, 1, 4, 64)", "torch.rand(1, 1, 4, 64)"),
    },
    "autocast": {"layer_norm": LAYER_NORM_UNDER_AUTOCAST},
    "compiled": {"swiglu": COMPILED_SWIGLU},
}
SOURCES = REFUTED | DOUBTFUL
# By a file's text and the wheel that it ran on.
RESULTS = {}


@pytest.fixture(autouse=True)
def restore_the_release():
    wheel = torch_npu.__version__
    yield
    torch_npu.behave_as(wheel)


def run(path, wheel):
    torch_npu.behave_as(wheel)
    with torch_npu.pretending():
        module = import_file(path)
        seed(0)
        return module.run() if hasattr(module, "run") else []


def run_once(path, wheel):
    """Most settings give a file the same fix."""
    key = path.read_text(), wheel
    if key not in RESULTS:
        RESULTS[key] = run(path, wheel)
    return RESULTS[key]


@dataclass
class Project:
    folder: Path
    trace: Path
    # Each file's text and time of change.
    originals: dict

    def restore(self):
        """With its old time, a file is as the recording saw it."""
        for path, (text, changed_ns) in self.originals.items():
            path.write_text(text)
            os.utime(path, ns=(changed_ns, changed_ns))

    def fix(self, wheel, flags):
        """The new text of each file that changed. The files are left as they were."""
        settings = ['target = "ascend"']
        if wheel is not UNKNOWN:
            series = ".".join(wheel.split(".")[:2])
            settings += [f'torch-version = "{series}"', f'torch-npu-version = "{wheel}"']
        (self.folder / "hotfuse.toml").write_text("\n".join(settings))
        hotfuse("check", ".", "--fix", *flags, folder=self.folder)
        texts = {path: path.read_text() for path in self.originals}
        self.restore()
        return {path: text for path, text in texts.items() if text != self.originals[path][0]}

    def faults(self, wheel, flags):
        """A fix for an unknown release must hold on all."""
        found = []
        for path, text in self.fix(wheel, flags).items():
            fixed = self.trace.with_name(path.name)
            fixed.write_text(text)
            for running in WHEELS if wheel is UNKNOWN else [wheel]:
                before = run_once(path, running)
                try:
                    assert_same(before, run_once(fixed, running), TOLERANCE[torch.float32], "it differs")
                except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
                    found.append(f"{path.name}, fixed for {wheel}, on {running}: {error}".splitlines()[0])
        return found


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    originals = {}
    for name, source in SOURCES[request.param].items():
        path = folder / f"{name}.py"
        path.write_text(HEADER + source)
        originals[path] = (HEADER + source, path.stat().st_mtime_ns)

    def run_all(runner):
        return [runner(path, torch_npu.WHEELS[-1]) for path in originals]

    # The first run imports much of torch, which would fill the recording.
    run_all(run_once)
    trace = tmp_path / "trace.json"
    record(lambda: run_all(run), trace)
    return Project(folder, trace, originals)


def assert_none(faults):
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("is_recorded", [False, True], ids=["unrecorded", "recorded"])
@pytest.mark.parametrize("project", SOURCES, indirect=True)
def test_safe_fixes_hold_on_each_release(project, is_recorded):
    flags = ["--profile", project.trace] if is_recorded else []
    assert_none([fault for wheel in [UNKNOWN, *WHEELS] for fault in project.faults(wheel, flags)])


@pytest.mark.parametrize("project", REFUTED, indirect=True)
def test_no_unsafe_fix_is_one_that_the_release_refutes(project):
    flags = ["--profile", project.trace, "--unsafe-fixes"]
    assert_none([fault for wheel in WHEELS for fault in project.faults(wheel, flags)])


@pytest.mark.parametrize("project", ["operators"], indirect=True)
def test_safe_fixes_remain(project):
    def fixed(wheel):
        return {path.stem for path in project.fix(wheel, ["--profile", project.trace])}

    on_all = {"attention", "quick_gelu", "rms_norm", "rotary", "swiglu"}
    assert fixed(UNKNOWN) >= on_all
    assert fixed(WHEELS[0]) >= on_all
    assert fixed("2.14.0") >= on_all | {"exact_gelu", "interleaved_rotary"}


@pytest.mark.parametrize("project", ["optimizers"], indirect=True)
def test_fused_optimizers_remain_where_the_release_has_them(project):
    def fixed(wheel):
        return {path.stem for path in project.fix(wheel, ["--select", "optimizer-fused", "--unsafe-fixes"])}

    assert fixed("2.7.1") == {"adamw"}
    assert fixed("2.14.0") == {"adam", "adamw", "sgd_with_momentum"}


def test_the_stand_in_takes_operators_away_and_brings_them_back():
    for wheel, exists in [("2.1.0.post8", False), ("2.1.0.post10", True)]:
        torch_npu.behave_as(wheel)
        assert hasattr(torch_npu, "npu_gelu") == hasattr(torch.ops.npu, "npu_gelu") == exists


def test_the_stand_ins_gradient_is_right_and_has_no_derivative():
    x = torch.randn(4, requires_grad=True)
    [expected] = torch.autograd.grad((x * torch.sigmoid(1.702 * x)).sum(), x)
    [found] = torch.autograd.grad(torch_npu.fast_gelu(x).sum(), x, create_graph=True)
    torch.testing.assert_close(found, expected)
    assert not found.requires_grad


def test_a_guard_sees_an_npu_only_while_the_stand_in_pretends():
    x = torch.zeros(1)
    with torch_npu.pretending():
        assert x.device.type == "npu" and torch.ones(1, device=x.device).is_cpu
    assert x.device.type == "cpu" and isinstance(x.device, torch.device)
