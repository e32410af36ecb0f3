"""Fixes that hold on one path, run under real torch before and after with every value of their flags.

tests/fixtures/README.md describes the cases.
"""

import inspect
import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch
import torch_npu  # noqa: F401 (it registers `torch.ops.npu`)
from comparison import TOLERANCE, assert_same, randomised, results, seed
from support import ROOT, hotfuse, import_file, record

FOLDER = ROOT / "tests" / "fixtures" / "paths"
RULES = {
    "attention": "unfused-attention",
    "gates": "unfused-swiglu,unfused-geglu",
    "norms": "unfused-rms-norm,unfused-add-rms-norm",
    "softmax": "unfused-masked-softmax",
}
SHAPES = {
    **dict.fromkeys(["x", "y"], (2, 3, 16)),
    **dict.fromkeys(["q", "k", "v"], (2, 4, 32, 16)),
    "scores": (2, 4, 32, 32),
}
MASKS = {
    "hidden": torch.ones(32, 32, dtype=torch.bool).triu(1),
    "padding": (torch.arange(32) >= torch.tensor([20, 9]).view(2, 1, 1, 1)).expand(2, 1, 32, 32),
}
Flags = dict[str, bool]
# The dtype of the inputs, and that of the weights.
Dtypes = tuple[torch.dtype, torch.dtype]


class FusedCalls(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__.startswith(("npu_", "scaled_dot_product_attention")):
            self.names.add(function.__name__)
        return function(*args, **(kwargs or {}))


def cases(module: ModuleType) -> list[str]:
    layers = {name: layer for name, layer in vars(module).items() if isinstance(layer, type)}
    return [name for name, layer in layers.items() if "forward" in vars(layer) and "Fused" not in name]


def flags_of(function: Callable[..., Any]) -> Iterator[Flags]:
    """Each combination of the flags of `function`. An optional tensor's flag says whether it is given."""

    def is_flag(parameter: inspect.Parameter) -> bool:
        if parameter.name in SHAPES or parameter.name in MASKS:
            return parameter.default is None
        return parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD

    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if is_flag(parameter)]
    for values in itertools.product([False, True], repeat=len(names)):
        yield dict(zip(names, values, strict=True))


def argument(name: str, flags: Flags, dtype: torch.dtype) -> Any:
    if name not in SHAPES and name not in MASKS:
        return flags[name]
    if not flags.get(name, True):
        return None
    return MASKS[name] if name in MASKS else torch.randn(SHAPES[name]).to(dtype).requires_grad_()


def run(layer: Any, settings: Flags, flags: Flags, dtypes: Dtypes) -> Any:
    seed(0)
    model = randomised(layer(**settings), dtypes[1]).eval()
    names = inspect.signature(model.forward).parameters
    return results(model, *(argument(name, flags, dtypes[0]) for name in names))


def fused_cases(original: Path, fixed: Path, dtypes: Dtypes) -> set[str]:
    """Compare every path of every case. Gives the cases that called a fused operator on some path."""
    old, new, fused = import_file(original), import_file(fixed), set()
    for name in cases(old):
        layer = getattr(old, name)
        for settings, flags in itertools.product(flags_of(layer.__init__), flags_of(layer.forward)):
            before = run(layer, settings, flags, dtypes)
            with FusedCalls() as calls:
                after = run(getattr(new, name), settings, flags, dtypes)
            tolerance = max(TOLERANCE[dtype] for dtype in dtypes)
            assert_same(before, after, tolerance, f"{name} {settings} {flags}")
            fused |= {name} if calls.names else set()
    return fused


def fix(fixture: str, folder: Path, *options: str) -> Path:
    """Fix a copy of the fixture, and check that the fixed file needs no second fix."""
    copy = Path(shutil.copy(FOLDER / f"{fixture}.py", folder))
    command = ["check", copy, "--select", RULES[fixture], "--fix", *options]
    hotfuse(*command)
    once = copy.read_text()
    hotfuse(*command)
    assert copy.read_text() == once
    return copy


@pytest.mark.parametrize(
    ("fixture", "target"), [*((fixture, "ascend") for fixture in RULES), ("attention", "cuda")]
)
def test_each_case_is_fused_on_some_path_and_right_on_all(fixture: str, target: str, tmp_path: Path) -> None:
    original, fixed = FOLDER / f"{fixture}.py", fix(fixture, tmp_path, "--target", target, "--unsafe-fixes")
    expected = {name for name in cases(import_file(original)) if not name.startswith("Miss")}
    assert fused_cases(original, fixed, (torch.float32, torch.float32)) == expected
    fused_cases(original, fixed, (torch.bfloat16, torch.bfloat16))


@pytest.mark.parametrize(
    "dtypes", [(torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16)], ids=str
)
def test_safe_norm_fixes_hold_for_mixed_dtypes(dtypes: Dtypes, tmp_path: Path) -> None:
    fixed = fix("norms", tmp_path, "--target", "ascend")
    assert fixed.read_text().count("torch_npu.npu_") == 7
    fused_cases(FOLDER / "norms.py", fixed, dtypes)


def test_windows_line_ends_give_the_same_fix(tmp_path: Path) -> None:
    copy = fix("gates", tmp_path, "--target", "ascend")
    expected = copy.read_bytes().replace(b"\n", b"\r\n")
    copy.write_bytes((FOLDER / "gates.py").read_bytes().replace(b"\n", b"\r\n"))
    hotfuse("check", copy, "--select", RULES["gates"], "--fix", "--target", "ascend")
    assert copy.read_bytes() == expected


def messages(path: Path, case: str, action: Callable[[Any], Any], rule: str) -> list[str]:
    """The messages of the fixable findings in a case, given a profile of `action` on it."""
    layer, trace = getattr(import_file(path), case), path.with_name("trace.json")
    record(lambda: action(layer), trace)
    options = ["--select", rule, "--target", "ascend", "--profile", trace, "--format", "json"]
    findings = json.loads(hotfuse("check", path, *options))["findings"]
    return [found["message"] for found in findings if found["fix"] and found["cost_us"]]


@pytest.mark.parametrize("has_head_mask", [False, True])
def test_only_a_path_that_ran_is_fixed(has_head_mask: bool, tmp_path: Path) -> None:
    def action(layer: Any) -> Any:
        flags = {"with_weights": False, "hidden": False, "scores": has_head_mask}
        return run(layer, {"capped": False}, flags, (torch.float32, torch.float32))

    copy = Path(shutil.copy(FOLDER / "attention.py", tmp_path))
    found = messages(copy, "ManyOptions", action, "unfused-attention")
    assert len(found) == (not has_head_mask)
    assert all("`self.cap is None and scores is None and not with_weights`" in message for message in found)


def test_a_norm_that_only_the_profile_shows_untrained_keeps_its_gradients(tmp_path: Path) -> None:
    def infer(layer: Any) -> Any:
        with torch.no_grad():
            return layer(affine=True, partial=False)(*torch.randn(2, 2, 3, 16))

    copy, rule = Path(shutil.copy(FOLDER / "norms.py", tmp_path)), "unfused-add-rms-norm"
    [message] = messages(copy, "WithResidual", infer, rule)
    assert "not torch.is_grad_enabled()" in message
    hotfuse(
        "check", copy, "--select", rule, "--target", "ascend", "--profile", tmp_path / "trace.json", "--fix"
    )
    with FusedCalls() as calls:
        infer(import_file(copy).WithResidual)
    assert calls.names == {"npu_add_rms_norm"}
    assert "WithResidual" not in fused_cases(FOLDER / "norms.py", copy, (torch.float32, torch.float32))
