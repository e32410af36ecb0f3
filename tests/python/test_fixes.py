"""The rewriter's fixtures and the example, run under real torch before and after their fixes."""

import shutil

import pytest
import torch
from comparison import TOLERANCE, assert_same, randomised, results
from support import ROOT, hotfuse, import_file

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("marked/*.py"))
TARGETS = ["cuda", "ascend"]
WIDTH = 16


def run_fixture(module, input_dtype, weight_dtype):
    ran = {}
    for name, layer in vars(module).items():
        if isinstance(layer, type) and "forward" in vars(layer):
            model = randomised(layer(WIDTH), weight_dtype)
            # Small enough for a wrong eps to show.
            x = (torch.randn(2, 3, WIDTH) / 20).to(input_dtype).requires_grad_()
            ran[name] = results(model, x)
    assert ran
    return ran


def compare_fixture(fixture, folder, flags, dtype_pairs):
    copy = folder / shutil.copy(fixture, folder)
    hotfuse("check", copy, "--fix", *flags)
    assert copy.read_bytes() != fixture.read_bytes()
    original, fixed = import_file(fixture), import_file(copy)
    for dtypes in dtype_pairs:
        before, after = run_fixture(original, *dtypes), run_fixture(fixed, *dtypes)
        for name in before:
            assert_same(before[name], after[name], max(map(TOLERANCE.get, dtypes)), f"{name} {dtypes}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_unsafe_fixes_hold_under_their_conditions(fixture, target, tmp_path):
    pairs = [(torch.float32, torch.float32), (torch.bfloat16, torch.bfloat16)]
    compare_fixture(fixture, tmp_path, ["--unsafe-fixes", "--target", target], pairs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_safe_fixes_hold_for_mixed_dtypes_too(fixture, target, tmp_path):
    pairs = [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.float16, torch.bfloat16),
    ]
    compare_fixture(fixture, tmp_path, ["--target", target], pairs)


def test_the_comparison_catches_a_broken_condition(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "marked" / "spellings.py"
    (tmp_path / "hotfuse.toml").write_text('dtypes = ["float32"]\nautocast = false\n')
    with pytest.raises(AssertionError, match="CastBeforeWeight.*dtype"):
        compare_fixture(fixture, tmp_path, ["--target", "ascend"], [(torch.bfloat16, torch.float32)])


@pytest.mark.parametrize(("target", "call"), [("cpu", "F.rms_norm("), ("ascend", "torch_npu.npu_rms_norm(")])
def test_the_fixed_example_keeps_its_outputs_and_gradients(example, target, call):
    def run():
        module = import_file(example / "model.py")
        torch.manual_seed(0)
        model = randomised(module.LanguageModel(module.Config()), torch.float32)
        return results(model, torch.randint(512, (2, 32)))

    before = run()
    hotfuse("check", example, "--profile", example / "profile", "--target", target, "--fix")
    assert call in (example / "model.py").read_text()
    assert_same(before, run(), TOLERANCE[torch.float32], "the example")
