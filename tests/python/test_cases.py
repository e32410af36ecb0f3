"""Every rule's cases, fixed with and without a real profile, and run under real torch before and after.

tests/fixtures/README.md says what the name of a case promises.
"""

import ast
import functools
import inspect
import json
import re
import shutil

import pytest
import torch
import torch_npu  # noqa: F401 (it registers `torch.ops.npu`)
from comparison import TOLERANCE, assert_same, randomised, results, seed
from support import ROOT, hotfuse, import_file, record

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("*.py"))
SHAPES = {
    **dict.fromkeys(["x", "y"], (2, 3, 16)),
    **dict.fromkeys(["weight", "bias"], (16,)),
    **dict.fromkeys(["q", "k", "v"], (2, 4, 32, 16)),
    **dict.fromkeys(["cos", "sin"], (1, 1, 32, 16)),
    "scores": (2, 4, 32, 32),
    "square": (16, 16),
}
OTHER_ARGUMENTS = {
    "array": lambda: torch.randn(SHAPES["x"]).numpy(),
    "device": lambda: torch.device("cpu"),
    "flag": lambda: True,
    "flags": lambda: torch.arange(16) % 2 == 0,
    "hidden": lambda: torch.ones(32, 32, dtype=torch.bool).triu(1),
    "index": lambda: torch.tensor([3, 0, 3, 15]),
    "kept": lambda: torch.ones(1, 32, 32, dtype=torch.long).tril(),
    "labels": lambda: torch.tensor([[5, 3, 0], [15, 1, 3]]),
    "row_mask": lambda: torch.arange(16) % 3 == 0,
    "target": lambda: torch.randperm(16),
}


def argument(name, dtype):
    if name not in SHAPES:
        return OTHER_ARGUMENTS[name]()
    return torch.randn(SHAPES[name]).to(dtype).requires_grad_()


def cases(path):
    """Each case's syntax, by its name."""
    nodes = [node for node in ast.parse(path.read_text()).body if hasattr(node, "decorator_list")]
    return {node.name: node for node in nodes if not node.name.startswith("_")}


def words(name):
    return re.sub("(?<=.)([A-Z])", r"_\1", name).lower().split("_")


def built(module, name, dtype):
    seed(0)
    case = getattr(module, name)
    return randomised(case(), dtype).eval() if isinstance(case, type) else case


def run(case, dtype):
    seed(0)
    parameters = inspect.signature(getattr(case, "forward", case)).parameters
    return results(case, *(argument(parameter, dtype) for parameter in parameters))


def run_all(module, names, dtype):
    # All at once: the profiler would name a new module after a freed one.
    all_built = {name: built(module, name, dtype) for name in names}
    return {name: run(case, dtype) for name, case in all_built.items()}


@functools.cache
def page(rule):
    return hotfuse("rules", rule)


def targets(rule):
    return ["ascend"] if "only to the `ascend` target" in page(rule) else ["cuda", "ascend"]


def findings_by_case(path, flags):
    findings = json.loads(hotfuse("check", path, "--format", "json", *flags))["findings"]
    return {
        name: [found for found in findings if node.lineno <= found["line"] <= node.end_lineno]
        for name, node in cases(path).items()
    }


def assert_as_named(found, target):
    has_fixes = any(finding["fix"] for findings in found.values() for finding in findings)
    for name, findings in found.items():
        fixes, kind = [finding for finding in findings if finding["fix"]], words(name)[0]
        if kind == "miss" or kind == "ascend" != target:
            assert not (fixes if has_fixes else findings), (name, findings)
        else:
            assert findings and bool(fixes) == (kind != "advice"), (name, findings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_fixes_keep_outputs_dtypes_and_gradients(fixture, dtype, tmp_path, monkeypatch):
    # Compiling every variant would take minutes. test_chains.py compiles each case once, and
    # test_kernels.py launches it.
    monkeypatch.setattr(torch, "compile", lambda function=None, **_: function or (lambda inner: inner))
    rule, copy, trace = fixture.stem, tmp_path / fixture.name, tmp_path / "trace.json"
    shutil.copy(fixture, copy)
    names, original = list(cases(fixture)), import_file(copy)
    before = record(lambda: run_all(original, names, dtype), trace)
    is_exact = "changes results" not in page(rule)
    for target in targets(rule):
        for profile in [["--profile", trace], []]:
            flags = ["--select", rule, "--target", target, "--kernels", "compile", *profile]
            shutil.copy(fixture, copy)
            if profile:
                assert_as_named(findings_by_case(copy, flags), target)
            hotfuse("check", copy, "--fix", "--unsafe-fixes", *flags)
            # Without a profile, these get an unsafe fix whose stated condition is false.
            compared = [name for name in names if profile or words(name)[:2] != ["miss", "seen"]]
            after = run_all(import_file(copy), compared, dtype)
            for name in compared:
                tolerance = TOLERANCE[dtype if is_exact else torch.bfloat16]
                assert_same(before[name], after[name], tolerance, f"{name} {flags}", check_dtype=is_exact)


def with_edits(text, edits):
    starts = [0, *(match.end() for match in re.finditer("\n", text))]
    for edit in reversed(edits):
        start, end = (starts[edit[f"{side}line"] - 1] + edit[f"{side}column"] - 1 for side in ["", "end_"])
        text = text[:start] + edit["text"] + text[end:]
    return text


@pytest.mark.parametrize("rule", ["attention", "group-norm-silu", "rms-norm", "rotary", "swiglu"])
def test_the_other_fixes_keep_them_too(rule, tmp_path):
    copy, trace = tmp_path / "cases.py", tmp_path / "trace.json"
    text = (ROOT / "tests" / "fixtures" / f"unfused-{rule}.py").read_text()
    copy.write_text(text)
    original = import_file(copy)
    before = record(lambda: run_all(original, cases(copy), torch.float32), trace)
    found = findings_by_case(copy, ["--select", f"unfused-{rule}", "--target", "ascend", "--profile", trace])
    fixes = [(name, fix) for name in found for finding in found[name] for fix in finding["other_fixes"]]
    assert any("other devices" in fix["title"] for _, fix in fixes)
    for name, fix in fixes:
        fixed = with_edits(text, fix["edits"])
        # The second text takes the NPU's branch of a fix that keeps both paths.
        for source in {fixed, fixed.replace('.device.type == "npu"', '.device.type == "cpu"')}:
            copy.write_text(source)
            after = run_all(import_file(copy), [name], torch.float32)[name]
            assert_same(before[name], after, TOLERANCE[torch.float32], f"{name}: {fix['title']}")


def test_dropout_in_fused_attention_follows_the_mode(tmp_path):
    copy = tmp_path / shutil.copy(ROOT / "tests" / "fixtures" / "unfused-attention.py", tmp_path)
    hotfuse("check", copy, "--fix", "--unsafe-fixes", "--target", "cuda")
    model, q = import_file(copy).Timm(), argument("q", torch.float32)
    assert "dropout_p" in inspect.getsource(type(model).forward)
    assert not torch.equal(model(q, q, q), model(q, q, q))
    assert torch.equal(model.eval()(q, q, q), model(q, q, q))
