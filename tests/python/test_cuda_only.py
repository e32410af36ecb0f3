"""`cuda-only` on a synthetic script. The calls that would reach a GPU or an NPU are only recorded."""

import json
from unittest import mock

import pytest
import torch
from support import hotfuse, import_file

SCRIPT = """\
import torch
import torch.distributed as dist
from torch.cuda.amp import autocast

RANK = 1


def start(device="cuda"):
    assert torch.cuda.is_available()
    dist.init_process_group("nccl")
    torch.cuda.set_device(RANK)
    torch.cuda.empty_cache()
    return device


def place(x, index=None):
    x.cuda()
    x.cuda(non_blocking=True)
    x.cuda(index)
    x.to(f"cuda:{RANK}")
    x.to("cuda:%d" % RANK)
    x.to(device="cuda:{}".format(RANK))


def precision(device):
    kind = "cuda" if "cuda" in device else "cpu"
    autocast(enabled=False)
    torch.cuda.amp.GradScaler(enabled=False)
    return kind


def choose(x):
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        x.cuda()
    return x.device.type == "cuda"


def trace():
    torch.cuda.nvtx.range_push("step")
    import flash_attn
"""


def check(folder, *flags):
    return hotfuse("check", "--target", "ascend", "--select", "cuda-only", *flags, folder=folder)


def flagged(folder):
    """The source of each finding, and the class of its fix."""
    findings = json.loads(check(folder, "--format", "json"))["findings"]
    lines = (folder / "train.py").read_text().splitlines()
    return [
        (
            lines[found["line"] - 1][found["column"] - 1 : found["end_column"] - 1],
            found["fix"] and found["fix"]["applicability"],
        )
        for found in sorted(findings, key=lambda found: (found["line"], found["column"]))
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "hotfuse.toml").write_text("")
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path


def requests(path, machine):
    """What the script asks of torch on a machine with this kind of device, in one spelling."""
    made = []
    devices = mock.Mock(spec=["cuda", "npu"])
    for kind in ("cuda", "npu"):
        getattr(devices, kind).is_available.return_value = machine == kind
    x = mock.Mock(spec=["cuda", "device", "npu", "to"])
    x.device.type = machine
    x.cuda = lambda index=None, **options: made.append(("cuda", index, options))
    x.npu = lambda index=None, **options: made.append(("npu", index, options))
    x.to = lambda device, **options: made.append((device, None, options))
    with (
        mock.patch.object(torch, "npu", devices.npu, create=True),
        mock.patch.object(torch, "cuda", devices.cuda),
        mock.patch("torch.distributed.init_process_group", made.append),
    ):
        script = import_file(path)
        made.append(script.start() if machine != "cpu" else None)
        script.place(x)
        made.append(script.choose(x))
    calls = [call for call in devices.mock_calls if "is_available" not in call[0]]
    return made, calls


def test_each_use_is_reported_once(folder):
    assert flagged(folder) == [
        ('"cuda"', "safe"),
        ("torch.cuda.is_available", "safe"),
        ('"nccl"', "safe"),
        ("torch.cuda.set_device", "safe"),
        ("torch.cuda.empty_cache", "safe"),
        ("x.cuda()", "safe"),
        ("x.cuda(non_blocking=True)", "safe"),
        ("x.cuda(index)", "safe"),
        ('f"cuda:{RANK}"', "safe"),
        ('"cuda:%d"', "safe"),
        ('"cuda:{}"', "safe"),
        ('"cuda" in device', "unsafe"),
        ("autocast(enabled=False)", "unsafe"),
        ("torch.cuda.amp.GradScaler(enabled=False)", "unsafe"),
        ("torch.cuda.is_available", "unsafe"),
        ('x.device.type == "cuda"', "unsafe"),
        ("torch.cuda.nvtx.range_push", None),
        ("import flash_attn", None),
    ]


@pytest.mark.parametrize("flags", [[], ["--unsafe-fixes"]])
def test_machines_without_an_npu_do_what_they_did(folder, flags):
    path = folder / "train.py"
    before = [requests(path, machine) for machine in ("cuda", "cpu")]
    check(folder, "--fix", *flags)
    assert path.read_text().count("_DEVICE_TYPE = ") == 1
    assert [requests(path, machine) for machine in ("cuda", "cpu")] == before
    assert import_file(path).precision("cpu") == "cpu"


def test_an_ascend_machine_does_what_a_gpu_did(folder):
    path = folder / "train.py"
    on_gpu = repr(requests(path, "cuda"))
    check(folder, "--fix", "--unsafe-fixes")
    assert repr(requests(path, "npu")) == on_gpu.replace("cuda", "npu").replace("nccl", "hccl")
    assert [fix for _, fix in flagged(folder)] == [None, None]


@pytest.mark.parametrize(
    "line", ["from torch_npu.contrib import transfer_to_npu", "import torch_npu.contrib.transfer_to_npu"]
)
def test_only_what_transfer_to_npu_leaves_is_reported_beside_it(folder, line):
    (folder / "launch.py").write_text(f"{line}\n")
    sources = [source for source, _ in flagged(folder)]
    assert sources == ['x.device.type == "cuda"', "torch.cuda.nvtx.range_push", "import flash_attn"]


def test_a_method_of_the_projects_own_is_not_replaced_safely(folder):
    (folder / "batch.py").write_text("class Batch:\n    def cuda(self):\n        return self\n")
    assert ("x.cuda()", "unsafe") in flagged(folder)


def test_scripted_code_reads_no_new_global(folder):
    (folder / "export.py").write_text("import torch\nimport train\n\ntorch.jit.script(train.place)\n")
    assert ("x.cuda()", None) in flagged(folder)


def test_the_code_behind_a_flag_changes_with_the_flag(folder):
    source = "import torch\n\nuse_cuda = torch.cuda.is_available()\nif use_cuda:\n    torch.ones(1).cuda()\n"
    (folder / "train.py").write_text(source)
    assert flagged(folder) == [("torch.cuda.is_available", "unsafe")]
    check(folder, "--fix", "--unsafe-fixes")
    assert ".cuda" not in (folder / "train.py").read_text()
