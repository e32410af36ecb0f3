"""`hotfuse verify`, under real torch."""

import json
import shutil
import subprocess
import sys

import torch
from running import ENVIRONMENT, STAND_IN, report, run
from support import ROOT, import_file, record
from test_cases import built, cases
from test_cases import run as run_case

MODEL = """\
import torch
from torch import nn

LIMIT = 3.0


def squared(x):
    return x * x


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.up = nn.Linear(16, 16)
        self.weight = nn.Parameter(torch.ones(16))
        self.eps = config["eps"]

    def clipped(self, x):
        return x.clamp(-LIMIT, LIMIT) * self.weight

    def forward(self, x):
        right = self.clipped(squared(x)) + self.up(x)
        value = torch.tanh(right)
        gradient = torch.sin(value)
        dtype = torch.cos(gradient)
        epsilon = torch.sqrt(dtype * dtype + self.eps)
        raises = torch.exp(epsilon)
        overwrites = torch.relu(raises)
        crashes = torch.neg(overwrites)
        absent = torch.abs(crashes)
        return torch.rand_like(absent) + absent


if __name__ != "__main__" and not __name__.startswith("imported"):
    raise SystemExit("verify must not run the file")
"""
# Each rule matches what is assigned to the variable of its name: its replacement, and what verify must say.
RULES = {
    "right": ("self.up(x) + self.clipped(x.square())", "the same outputs and gradients"),
    "value": ("torch.sigmoid(right)", "the result differs"),
    "gradient": ("torch.sin(value).detach() + 0 * value", "the gradient of `value` differs"),
    "dtype": ("torch.cos(gradient).double()", "is float64[4, 16], not float32[4, 16]"),
    "epsilon": ("torch.sqrt(dtype * dtype + self.eps * 1.01)", "on inputs of size 0.001"),
    "raises": ("torch.exp(epsilon, 1)", "the new code raises TypeError"),
    "overwrites": ("raises.relu_()", "overwrites `raises`"),
    "crashes": ("__import__('os').abort()", "because Python crashed"),
    "absent": ("our_kernels.abs(crashes)", "because `import our_kernels` fails here"),
}


def test_wrong_replacements_fail_and_are_withdrawn(tmp_path):
    (tmp_path / "block.py").write_text(MODEL)
    block, x = import_file(tmp_path / "block.py").Block({"eps": 1e-6}), torch.randn(4, 16)
    record(lambda: block(x).sum().backward(), tmp_path / "trace.json")
    settings = ""
    for name, (replacement, _) in RULES.items():
        conditions = f'(#eq? @name "{name}") (#not-match? @match "^self.up")'
        query = f"(assignment left: (_) @name right: (_) @match {conditions})"
        imports = ["our_kernels"] * (name == "absent")
        rule = {"id": name, "query": query, "message": "Slow", "replacement": replacement, "imports": imports}
        settings += "[[custom-rules]]\nsafe = true\n"
        settings += "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items())
    (tmp_path / "hotfuse.toml").write_text(settings)

    results = report(tmp_path, "verify", "--select", ",".join(RULES), code=1)["results"]
    assert [result["rule"] for result in results] == list(RULES)
    for result in results:
        assert RULES[result["rule"]][1] in result["verdict"], result
    assert [result["equal"] for result in results] == [True, *[False] * 6, None, None]
    assert results[0]["max_abs_error"] < 1e-5 < results[1]["max_abs_error"]
    assert results[0]["before_us"] > 0 < results[0]["after_us"] and results[0]["before_peak_bytes"] > 0

    # A verdict follows its code through edits elsewhere.
    (tmp_path / "block.py").write_text("# moved\n" + MODEL)
    findings = report(tmp_path, "check", "--select", ",".join(RULES), code=1)["findings"]
    assert [found["rule"] for found in findings if found["fix"]] == ["right", "crashes", "absent"]
    assert "failed verification on CPU" in findings[1]["message"]
    run(tmp_path, "check", "--fix", "--select", "value", code=1)
    assert "torch.sigmoid" not in (tmp_path / "block.py").read_text()


MODES = """\
import torch


def net(x):
    autocast = torch.tanh(x @ x.mT)
    second = torch.sin(autocast)
    return torch.log(torch.softmax(second, -1))


def train(x):
    with torch.autocast("cpu"):
        return torch.autograd.grad(net(x).sum(), x, create_graph=True)


def deploy(x):
    return torch.jit.script(torch.nn.Identity()), torch.func.jvp(net, (x,), (x,))
"""


def test_the_projects_other_modes_are_tried_and_named(tmp_path):
    (tmp_path / "net.py").write_text(MODES)
    net, x = import_file(tmp_path / "net.py").net, torch.randn(8, 8, requires_grad=True)
    record(lambda: net(x).sum().backward(), tmp_path / "trace.json")
    # Both are right in float32, with their first derivatives.
    wrong = {
        "autocast": "torch.tanh(x @ x.mT).float()",
        "second": "autocast.sin().detach() + autocast.cos().detach() * (autocast - autocast.detach())",
    }
    settings = 'dtypes = ["float32", "bfloat16"]\n'
    for name, replacement in wrong.items():
        query = f'(assignment left: (_) @name right: (_) @match (#eq? @name "{name}"))'
        rule = {"id": name, "query": query, "message": "Slow", "replacement": replacement}
        settings += "[[custom-rules]]\n"
        settings += "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items())
    (tmp_path / "hotfuse.toml").write_text(settings)

    arguments = ["verify", "--select", "autocast,second,unfused-log-softmax"]
    in_half, second, right = report(tmp_path, *arguments, code=1)["results"]
    assert in_half["status"] == "failed" and "in bfloat16" in in_half["verdict"]
    assert second["status"] == "failed" and "in second derivatives" in second["verdict"]
    assert {"under float16 autocast", "in second derivatives", "in forward mode"} < set(
        right["modes"]["tried"]
    )
    assert "It was not tried under torch.jit.script." in right["verdict"]


def test_a_fix_whose_guard_never_passes_is_not_verified(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def attend(q, k, v):\n"
        "    causal = torch.ones(1, 8, dtype=torch.bool).tril(4)\n"
        "    return (q @ k.mT).masked_fill(~causal, -torch.inf).softmax(-1) @ v\n"
    )
    attend, tensors = import_file(tmp_path / "net.py").attend, torch.randn(3, 2, 4, 8, 16)
    record(lambda: attend(*tensors), tmp_path / "trace.json")
    [result] = report(tmp_path, "verify")["results"]
    assert result["status"] == "unchecked" and "its guard keeps the old code" in result["verdict"]


def test_an_input_has_the_shape_that_its_first_index_saw(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def attend(q, k, v, pad):\n"
        "    scores = (q @ k.transpose(-1, -2) * 0.25).masked_fill(pad[:, None, None, :], float('-inf'))\n"
        "    return scores.softmax(-1) @ v\n"
    )
    attend, tensors = import_file(tmp_path / "net.py").attend, torch.randn(3, 4, 4, 8, 16)
    record(lambda: attend(*tensors, torch.zeros(4, 8, dtype=torch.bool)), tmp_path / "trace.json")
    [result] = report(tmp_path, "verify")["results"]
    assert result["equal"] and "pad: bool[4, 8]" in result["inputs"]


def test_ascends_fixes_need_a_torch_npu_and_the_script_runs_alone(example):
    arguments = ["verify", "model.py", "--target", "ascend", "--save-script", "../script.py"]
    results = report(example, *arguments)["results"]
    on_npu = [result for result in results if "torch_npu" in result["fix"]]
    assert len(on_npu) == 3
    assert all("because `import torch_npu` fails here" in result["verdict"] for result in on_npu)

    environment = ENVIRONMENT | {"PYTHONPATH": str(STAND_IN)}
    lines = subprocess.check_output(
        [sys.executable, example.parent / "script.py"], env=environment, text=True
    )
    printed = [json.loads(line.removeprefix("@hotfuse ")) for line in lines.splitlines()]
    checked = [result for result in printed if "case" in result]
    # Only `tune` can run a whole block.
    runnable = [result for result in results if result["rule"] != "uncompiled-block"]
    assert [(result["equal"], result["device"]) for result in checked] == [(True, "CPU")] * len(runnable)


def test_the_catalogues_right_fixes_pass_in_half_precision(tmp_path):
    rules = [
        "index-put-mask",
        "unfused-attention",
        "unfused-layer-norm",
        "unfused-rms-norm",
        "unfused-swiglu",
    ]
    copies = [tmp_path / shutil.copy(ROOT / "tests" / "fixtures" / f"{rule}.py", tmp_path) for rule in rules]
    modules = [(import_file(copy), cases(copy)) for copy in copies]
    all_built = [built(module, name, torch.bfloat16) for module, names in modules for name in names]
    record(lambda: [run_case(case, torch.bfloat16) for case in all_built], tmp_path / "trace.json")
    arguments = ["verify", "--target", "ascend", "--select", ",".join(rules)]
    results = report(tmp_path, *arguments, PYTHONPATH=str(STAND_IN))["results"]
    passed = [result for result in results if result["equal"]]
    assert {result["rule"] for result in passed} == set(rules) and len(passed) >= 0.9 * len(results)
