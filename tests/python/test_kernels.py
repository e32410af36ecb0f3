"""Generated Triton kernels under Triton's interpreter. `scripts/check-kernels` tries many more."""

import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy
import pytest
import torch
import torch.utils.checkpoint
from comparison import TOLERANCE, assert_same
from kernel_checks import agreement, architectures, chains, devices
from kernel_checks.chains import DTYPES
from running import report
from support import ROOT, import_file, record
from test_cases import cases, run_all
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = [pytest.mark.xdist_group("kernels"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
LAYERS = Path(chains.__file__).with_name("layers.py").read_text()
SEEDS = range(5)


@pytest.fixture(scope="module", autouse=True)
def interpreter():
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("TRITON_INTERPRET", "1")
        yield


@pytest.fixture(scope="module")
def layers(interpreter, tmp_path_factory):
    old, new, kernels = chains.fixed_with_kernels(LAYERS, tmp_path_factory.mktemp("layers"))
    return types.SimpleNamespace(old=old, new=new, kernels=kernels)


def tensors(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def launches(layers, name, *arguments):
    """Compares the function with its original, and gives the kernels that ran."""
    with (launched := agreement.Launches()).of(layers.kernels):
        agreement.compare(getattr(layers.old, name), getattr(layers.new, name), arguments, name)
    return launched


def test_random_chains_agree_with_eager_torch(tmp_path):
    fixed = chains.Fixed(SEEDS, tmp_path)
    for seed in SEEDS:
        fixed.check(seed, agreement.Launches())


def test_each_case_of_the_rule_keeps_its_results(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "fusible-chain.py"
    names = [name for name in cases(fixture) if not name.startswith("miss")]
    old, new, kernels = chains.fixed_with_kernels(fixture.read_text(), tmp_path)
    with agreement.Launches().of(kernels):
        before, after = (run_all(side, names, torch.float32) for side in (old, new))
    for name in names:
        assert_same(before[name], after[name], TOLERANCE[torch.float32], name)
    assert len(kernels._TRIED) >= len(names) and all(kernels._TRIED.values())


def test_each_region_of_a_patched_library_agrees(tmp_path):
    assert architectures.check("llama", tmp_path, agreement.Launches()) == {"launched": 4}


def test_kernels_suit_each_device_and_a_tile_that_is_too_large_is_noticed(layers, tmp_path):
    q, k, cos, sin, x, weight = tensors(
        (1, 2, 32, 128), (1, 1, 32, 128), (1, 32, 128), (1, 32, 128), (4, 4096), 4096
    )
    launched = launches(layers, "rotary", q, k, cos, sin)
    launched += launches(layers, "rms_norm", x.bfloat16(), weight.bfloat16())
    for device in devices.ALL:
        assert devices.faults(device, launched, tmp_path) == (4, [])
    backward = launched[-1]
    backward["arguments"]["ROWS"] *= 32
    assert "bytes at once" in devices.faults("ascend", [backward], tmp_path)[1][0]
    assert "spills registers" in devices.faults("rocm", [backward], tmp_path)[1][0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_rotary_keeps_the_layout_of_transposed_heads(layers, dtype):
    q, k, cos, sin = tensors((2, 5, 4, 6), (2, 5, 2, 6), (1, 5, 6), (1, 5, 6), dtype=dtype)
    arguments = [q.transpose(1, 2), k.transpose(1, 2), cos, sin]
    assert launches(layers, "rotary", *arguments)
    strides = [[result.stride() for result in side.rotary(*arguments)] for side in (layers.old, layers.new)]
    assert strides[0] == strides[1]


@pytest.mark.parametrize("alpha", [(), (1,), (7,), (5, 1), (3, 1, 1), (3, 1, 7), (1, 5, 7), (2, 3, 5, 7)])
def test_every_broadcast_gets_its_gradient(layers, alpha):
    x, alpha = tensors((3, 5, 7), alpha)
    assert launches(layers, "snake", x, alpha.detach().add(4).requires_grad_())


def test_a_pointwise_kernel_takes_channels_last(layers):
    x, alpha = tensors((2, 3, 4, 5), (3, 1, 1))
    x = x.contiguous(memory_format=torch.channels_last)
    assert launches(layers, "snake", x, alpha)
    assert layers.new.snake(x, alpha).stride() == x.stride()


def test_a_loss_for_each_row_may_be_weighted(layers):
    assert launches(layers, "masked_distance", *tensors((3, 7), (3, 7), 3))


def test_operators_with_one_value_keep_their_own_gradients_at_a_kink(layers):
    assert launches(layers, "kinks", torch.tensor([[-1.0, 0.0, 1.0]], requires_grad=True))


def test_the_users_names_clash_with_none_of_the_kernels(layers):
    assert launches(layers, "awkward_names", *tensors((3, 7), 7, 7))


def test_a_strided_call_does_not_rule_out_later_ones(layers):
    x, weight = tensors((1, 1, 3, 8), 4)
    arguments = [x[..., ::2], x[..., :4]]
    assert [bool(launches(layers, "rms_norm", part, weight)) for part in arguments] == [False, True]


def test_an_activation_is_recognised_again_when_its_settings_change(layers):
    class Swish(nn.Module):
        def forward(self, x):
            return x * torch.sigmoid(self.beta * x)

    swish = Swish()
    for swish.beta in [1.0, 4.0]:
        agreement.compare(layers.old.Gate(swish), layers.new.Gate(swish), tensors((3, 7), (3, 7)))


def test_a_tensor_from_inference_mode_gets_the_original_code(layers):
    with torch.inference_mode():
        mask = torch.randn(3, 3)
    (scores,) = tensors((3, 3))
    torch.testing.assert_close(
        *(side.attention_weights(scores, mask, -1) for side in (layers.old, layers.new))
    )


def test_a_number_may_stand_for_a_tensor(layers):
    assert launches(layers, "snake", *tensors((3, 7)), 2)
    assert launches(layers, "snake", *tensors((3, 7)), numpy.sqrt(8))


def test_pythons_own_arithmetic_stays_in_double_precision(layers):
    average, new = torch.zeros(2, 3), torch.ones(2, 3)
    assert launches(layers, "moving_average", average, new, 0.99999)
    assert layers.new.moving_average(average, new, 0.99999)[0, 0].item() == pytest.approx(1e-5, rel=1e-6)


def test_a_global_is_read_at_each_call(layers, monkeypatch):
    assert launches(layers, "soft_cap", *tensors((3, 7)))
    for side in (layers.old, layers.new):
        monkeypatch.setattr(side, "CAP", 0.25)
    assert launches(layers, "soft_cap", *tensors((3, 7)))


OUT_OF_REACH = {
    "float64": lambda: ("snake", *tensors((3, 7), 7, dtype=torch.float64)),
    "empty": lambda: ("snake", *tensors((0, 7), 7)),
    "no axes": lambda: ("snake", *tensors((), ())),
    "strided rows": lambda: ("rms_norm", tensors((7, 3))[0].t(), *tensors(7)),
    "integers": lambda: ("snake", torch.arange(6).view(2, 3), 2),
    "odd halves": lambda: ("rotary", *tensors((1, 2, 3, 5), (1, 2, 3, 5), (1, 3, 5), (1, 3, 5))),
    "a reduction over a broadcast": lambda: ("rms_norm", *tensors((3, 1), 7)),
    "a tensor for a number": lambda: ("rms_norm", *tensors((3, 7), 7), torch.tensor(0.1)),
    "another axis": lambda: ("attention_weights", *tensors((3, 3), (3, 3)), 0),
}


@pytest.mark.parametrize("case", OUT_OF_REACH)
def test_the_original_code_runs_where_the_kernel_does_not_apply(layers, case):
    assert launches(layers, *OUT_OF_REACH[case]()) == []


def test_an_axis_is_tested_at_each_call(layers):
    arguments = tensors((3, 3), (3, 3))
    assert [bool(launches(layers, "attention_weights", *arguments, dim)) for dim in (-1, 0, 1)] == [
        True,
        False,
        True,
    ]


def test_an_activation_is_recognised_by_what_it_computes(layers):
    hooked = nn.SiLU()
    hooked.register_forward_hook(lambda layer, inputs, output: 2 * output)
    known = [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), torch.relu, lambda x: x.relu() ** 2]
    for activation in [*known, hooked, nn.Mish(), nn.ReLU6(), nn.PReLU(), nn.SiLU(inplace=True)]:

        def gate(side, activation=activation):
            return lambda x, y: side.Gate(activation)(x * 4, y)

        with (launched := agreement.Launches()).of(layers.kernels):
            agreement.compare(gate(layers.old), gate(layers.new), tensors((3, 7), (3, 7)), str(activation))
        assert bool(launched) == (activation in known), activation


def test_a_second_derivative_and_the_transforms_get_the_original_code(layers):
    def derivatives(side):
        x, alpha = tensors((3, 7), 7)
        # The second argument is computed from the first, so each path must count once.
        (first,) = torch.autograd.grad(side.snake(x, x.sum(0) + alpha + 9).sum(), x, create_graph=True)
        return [
            *torch.autograd.grad(first.square().sum(), [x, alpha]),
            *torch.func.jvp(side.soft_cap, (x,), (x,)),
            torch.vmap(side.soft_cap)(x),
            torch.autograd.functional.jacobian(side.soft_cap, x, vectorize=True),
            torch.fx.symbolic_trace(side.soft_cap)(x),
            make_fx(side.soft_cap)(x)(2 * x),
            torch.compile(side.soft_cap, backend="eager", fullgraph=True)(x),
        ]

    torch.testing.assert_close(derivatives(layers.new), derivatives(layers.old), rtol=1e-4, atol=1e-5)


def test_only_inputs_are_saved_and_the_result_may_be_changed_in_place(layers):
    x, weight = tensors((3, 7), 7)
    saved = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.add(t.data_ptr()) or t, lambda t: t):
        result = layers.new.rms_norm(x, weight)
    assert saved == {x.data_ptr(), weight.data_ptr()}
    checkpointed = torch.utils.checkpoint.checkpoint(layers.new.rms_norm, x, weight, use_reentrant=False)
    gradients = [torch.autograd.grad(side.sum(), x) for side in (result.mul_(2), 2 * checkpointed)]
    torch.testing.assert_close(*gradients)


def test_a_result_that_is_not_used_gives_no_gradient(layers):
    q, k, cos, sin = tensors((1, 2, 3, 4), (1, 2, 3, 4), (1, 3, 4), (1, 3, 4))
    layers.new.rotary(q, k, cos, sin)[0].sum().backward()
    assert k.grad is None and q.grad is not None
    assert not layers.new.rotary(q, k.detach(), cos.detach(), sin.detach())[1].requires_grad


def test_a_kernel_that_no_longer_matches_its_helper_stands_aside(tmp_path):
    _, new, _ = chains.fixed_with_kernels(LAYERS, tmp_path)
    new.rotate_half = lambda x: x.flip(-1)
    q, k, cos, sin = tensors((1, 2, 3, 4), (1, 2, 3, 4), (1, 3, 4), (1, 3, 4))
    with pytest.warns(UserWarning, match="_rotary_in_triton is not used .* differs"):
        torch.testing.assert_close(new.rotary(q, k, cos, sin)[0], q * cos + q.flip(-1) * sin)


@pytest.mark.parametrize("lacks", ["Triton", "a device"])
def test_the_module_works_without(lacks, layers, monkeypatch):
    if lacks == "Triton":
        monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delenv("TRITON_INTERPRET")
    kernels = import_file(Path(layers.kernels.__file__))
    arguments = tensors((3, 7), 7)
    assert torch.equal(kernels.fused_snake(*arguments), layers.old.snake(*arguments))
    assert not kernels._TRIED


@pytest.mark.parametrize("way", ["as a script", "from the folder above"])
def test_the_fixed_file_finds_its_kernels(way, layers, monkeypatch):
    path = Path(layers.new.__file__)
    monkeypatch.delitem(sys.modules, "model_kernels")
    if way == "as a script":
        monkeypatch.syspath_prepend(path.parent)
        names = runpy.run_path(str(path))
    else:
        monkeypatch.syspath_prepend(path.parent.parent)
        names = runpy.run_module(f"{path.parent.name}.model")
    assert names["model_kernels"].__file__ == layers.kernels.__file__


def test_the_module_has_no_undefined_or_unused_name(layers):
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "E,F,I", "--ignore", "E501"]
    done = subprocess.run([*ruff, layers.kernels.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_verify_runs_kernels_in_the_interpreter_and_does_not_time_them(tmp_path):
    (tmp_path / "model.py").write_text(LAYERS)
    model = import_file(tmp_path / "model.py")
    x, weight = tensors((3, 8), 8)
    record(lambda: (model.rms_norm(x, weight) + model.soft_cap(x)).sum().backward(), tmp_path / "trace.json")
    flags = ["--select", "fusible-chain", "--kernels", "triton"]
    results = report(tmp_path, "verify", *flags, TRITON_INTERPRET="0", TORCHDYNAMO_DISABLE="1")["results"]
    ran = [result for result in results if "Triton" in result["fix"] and result["equal"] is not None]
    assert [(result["status"], result["after_us"]) for result in ran] == [("equal", None)] * 2, results
    assert "interpreter" in ran[0]["verdict"]
    assert not (tmp_path / "model_kernels.py").exists()
