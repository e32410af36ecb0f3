"""The code that people replace when they port to Ascend, run on the stand-in before and after its fix.

All of it is synthetic. Each case's `run(dtype)` gives the tensors that the fix must keep.
"""

import contextlib
import json
from unittest import mock

import pytest
import torch
import torch_npu
from comparison import TOLERANCE, assert_same, seed
from support import hotfuse, import_file, record
from torch_npu import experts, kernels

HEADER = """\
import torch
import torch.nn.functional as F
from comparison import results
from einops import einsum, rearrange, reduce
from torch import nn


def leaf(dtype, *shape):
    return torch.randn(shape).to(dtype).requires_grad_()

"""

# Expert 3 gets no token.
ROUTED = """
def run(dtype):
    chosen = torch.rand(12, 3).topk(2).indices
    return results(Mixture().to(dtype), leaf(dtype, 12, 8), {chosen}, leaf(dtype, 12, {n_weights}))
"""

STACKED = """
class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 4
        self.wide = nn.Parameter(torch.randn(4, 12, 8))
        self.narrow = nn.Parameter(torch.randn(4, 8, 6))
        self.shift = nn.Parameter(torch.randn(4, 8))
        self.act = nn.GELU()

    def forward(self, x, chosen, gates):
        out = torch.zeros_like(x)
        with torch.no_grad():
            mask = F.one_hot(chosen, num_classes=self.n + 1).permute(2, 1, 0)
            busy = torch.greater(mask.sum(dim=(-1, -2)), 0).nonzero()
        for number in busy:
            number = number[0]
            if number == self.n:
                continue
            slots, tokens = torch.where(mask[number])
            h = x[tokens]
            left, right = F.linear(h, self.wide[number]).chunk(2, dim=-1)
            h = self.act(left.clamp(max=7.0)) * (right + 1)
            h = F.linear(h, self.narrow[number], self.shift[number])
            h = h * gates[tokens, slots, None]
            out.index_add_(0, tokens, h.to(out.dtype))
        return out
""" + ROUTED.format(chosen="chosen.masked_fill(chosen == 2, 4)", n_weights=2)

WRAPPED = """
class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.Parameter(torch.randn(4, 8, 8))
        self.shift = nn.Parameter(torch.randn(4, 8))

    def forward(self, x, chosen, gates):
        out = torch.zeros_like(x)
        mask = F.one_hot(chosen, 4).permute(2, 1, 0)
        for number in (mask.sum(dim=(1, 2)) > 0).nonzero():
            _, tokens = torch.where(mask[number[0]])
            h = x[tokens] @ self.matrices[number] + self.shift[number]
            out.index_add_(0, tokens, (h[0] * gates[tokens, number, None]).to(x.dtype))
        return out
""" + ROUTED.format(chosen="chosen", n_weights=4)

MODULES = """
class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 6, bias=False)
        self.down = nn.Linear(6, 8, bias=False)
        self.act = nn.SiLU()

    def forward(self, x):
        h = self.act(self.up(x))
        return self.down(h * h)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([Expert() for _ in range(4)])

    def forward(self, x, chosen, gates):
        out = torch.zeros_like(x)
        mask = F.one_hot(chosen, num_classes=len(self.parts)).permute(2, 0, 1)
        for number in range(len(self.parts)):
            part = self.parts[number]
            tokens, slots = torch.where(mask[number])
            h = x[None, tokens].reshape(-1, 8)
            weights = gates[tokens, slots]
            out.index_add_(0, tokens, (part(h) * weights.unsqueeze(-1)).to(x.dtype))
        return out
""" + ROUTED.format(chosen="chosen", n_weights=2)

BY_MAP = """
def by_expert(x, chosen):
    order = torch.arange(len(x)).unsqueeze(0).expand(chosen.shape[1], -1)
    order = order.masked_select(chosen.T.contiguous())
    return x.index_select(0, order), order


def run(dtype):
    return results(by_expert, leaf(dtype, 6, 8), {chosen})
"""
EVEN_MAP = BY_MAP.format(chosen="torch.rand(6, 4).argsort() < 2")
UNEVEN_MAP = BY_MAP.format(chosen="torch.ones(6, 4, dtype=torch.bool).tril()[:, [2, 0, 3, 1]].flip(0)[:, :3]")

MAP_BY_FLAG = """
def by_expert(x, chosen, pads):
    if pads:
        order = chosen.T.int().argsort(dim=-1, descending=True, stable=True)[:, :2].reshape(-1)
    else:
        chosen = chosen.T.contiguous()
        order = torch.arange(len(x)).expand(4, -1).masked_select(chosen)
    rows = x.index_select(0, order)
    return rows, order


def run(dtype):
    x, chosen = leaf(dtype, 6, 8), torch.rand(6, 4).argsort() < 2
    return [*results(by_expert, x, chosen, False), *results(by_expert, x, chosen, True)]
"""

SCATTERED = """
def unpermute(permuted, order, shape):
    total = torch.zeros(shape, dtype=permuted.dtype)
    total.scatter_add_(0, order.unsqueeze(1).expand(-1, shape[1]), permuted)
    return total


def run(dtype):
    return results(unpermute, leaf(dtype, 12, 8), torch.randperm(12) % 4, (4, 8))
"""

LOG_PROBS = """
def picked(logits, tokens):
    return F.log_softmax(logits, dim=-1).gather(-1, tokens.unsqueeze(-1)).squeeze(-1)


def run(dtype):
    # A slice that leaves the last position out is not contiguous.
    return results(lambda x: picked(x[:, :-1], torch.randint(50, (2, 4))), leaf(dtype, 2, 5, 50))
"""

ROTARY = """
def embed(q, cos, sin):
    first, second = q.chunk(2, dim=-1)
    return q * cos + torch.cat((-second, first), dim=-1) * sin


def run(dtype):
    cos, sin = leaf({tables}, 1, 1, 5, 8), leaf({tables}, 1, 1, 5, 8)
    return results(embed, leaf({x}, 2, 3, 5, 8), cos, sin)
"""

COMPLEX = """
def shaped(table, x):
    return table.view(1, x.shape[1], 1, x.shape[-1])


def embed(q, table):
    pairs = torch.view_as_complex(q.float().reshape(*q.shape[:-1], -1, 2))
    table = shaped(table, pairs)
    return torch.view_as_real(pairs * table).flatten(3).type_as(q)


def run(dtype):
    return results(embed, leaf(dtype, 2, 5, 3, 8), torch.polar(torch.ones(5, 4), torch.randn(5, 4)))
"""

BY_FLAG = """
def embed(x: torch.Tensor, cos, sin, by_halves: bool):
    if by_halves:
        a, b = x.chunk(2, dim=-1)
    else:
        a = x[..., ::2]
        b = x[..., 1::2]
    real = a * cos - b * sin
    imaginary = b * cos + a * sin
    if by_halves:
        return torch.cat((real, imaginary), dim=-1)
    else:
        return torch.stack((real, imaginary), dim=-1).flatten(-2)


def run(dtype):
    inputs = leaf(dtype, 2, 3, 5, 8), leaf(dtype, 1, 1, 5, 4), leaf(dtype, 1, 1, 5, 4)
    return [*results(embed, *inputs, True), *results(embed, *inputs, False)]
"""

EINOPS_NORM = """
def norm(x: torch.Tensor, weight: torch.Tensor):
    power = reduce(x * x, "b n d -> b n 1", "mean")
    return x * torch.rsqrt(power + 1e-6) * weight


def run(dtype):
    return results(norm, leaf(dtype, 2, 3, 8), leaf(dtype, 8))
"""

EINOPS_GATE = """
def gated(x: torch.Tensor):
    gate, value = rearrange(x, "... (two d) -> two ... d", two=2)
    return F.silu(gate) * value


def run(dtype):
    return results(gated, leaf(dtype, 2, 3, 8))
"""

EINOPS_ATTENTION = """
def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor):
    scores = {scores} * 0.25
    return einsum(scores.softmax(dim=-1), v, "b head i j, b head j width -> b head i width")


def run(dtype):
    return results(attend, *(leaf(dtype, 2, 3, 5, 16) for _ in range(3)))
"""

MODES = ["float32", "bfloat16", "autocast"]
# The source, the rule, the operator that has to run, and the modes in which it has to.
CASES = {
    "stacked experts": (STACKED, "npu-grouped-matmul", "npu_grouped_matmul", MODES),
    "experts by a wrapped number": (WRAPPED, "npu-grouped-matmul", "npu_grouped_matmul", MODES),
    "a list of experts": (MODULES, "npu-grouped-matmul", "npu_grouped_matmul", MODES),
    "an even map": (EVEN_MAP, "npu-moe-permute", "npu_moe_token_permute_with_routing_map", MODES),
    "an uneven map": (UNEVEN_MAP, "npu-moe-permute", "npu_moe_token_permute", MODES),
    "a map by a flag": (MAP_BY_FLAG, "npu-moe-permute", "npu_moe_token_permute_with_routing_map", MODES),
    "scattered rows": (SCATTERED, "npu-moe-permute", "npu_moe_token_unpermute", MODES),
    "log-probabilities": (LOG_PROBS, "unfused-token-log-probs", "npu_cross_entropy_loss", MODES[:2]),
    "wider tables": (
        ROTARY.format(x="dtype", tables="torch.float32"),
        "unfused-rotary",
        "npu_rotary_mul",
        MODES,
    ),
    "narrower tables": (
        ROTARY.format(x="torch.float32", tables="dtype"),
        "unfused-rotary",
        "npu_rotary_mul",
        MODES,
    ),
    "complex rotary": (COMPLEX, "unfused-rotary", "npu_rotary_mul", MODES),
    "rotary by a flag": (BY_FLAG, "unfused-rotary", "npu_rotary_mul", MODES),
    "a norm with einops": (EINOPS_NORM, "unfused-rms-norm", "npu_rms_norm", MODES[:1]),
    "a gate with einops": (EINOPS_GATE, "unfused-swiglu", "npu_swiglu", MODES),
}


def outcome(path, mode, trace=None):
    run = import_file(path).run
    seed(0)
    with torch.autocast("cpu", enabled=mode == "autocast"):
        dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
        return record(lambda: run(dtype), trace) if trace else run(dtype)


def tolerance(mode):
    return TOLERANCE[torch.float32 if mode == "float32" else torch.bfloat16]


def project(folder, source, wheel="2.9.0"):
    (folder / "hotfuse.toml").write_text(
        f'target = "ascend"\ntorch-version = "2.9"\ntorch-npu-version = "{wheel}"\n'
    )
    (folder / "model.py").write_text(HEADER + source)
    return folder / "model.py"


@contextlib.contextmanager
def watched(name):
    module = kernels if hasattr(kernels, name) else experts
    with mock.patch.object(module, name, wraps=getattr(module, name)) as kernel:
        yield kernel


@pytest.mark.parametrize("name", CASES)
def test_the_operator_runs_and_keeps_outputs_and_gradients(name, tmp_path):
    source, rule, operator, modes = CASES[name]
    path, trace = project(tmp_path, source), tmp_path / "trace.json"
    outcome(path, "bfloat16" if "bfloat16" in modes else "float32", trace)
    with torch_npu.pretending():
        before = {mode: outcome(path, mode) for mode in MODES}
    hotfuse("check", "--fix", "--unsafe-fixes", "--select", rule, "--profile", trace, folder=tmp_path)
    for mode in MODES:
        with torch_npu.pretending(), watched(operator) as kernel:
            assert_same(before[mode], outcome(path, mode), tolerance(mode), f"{name} in {mode}")
        assert kernel.called or mode not in modes, f"{mode}:\n{path.read_text()}"


@pytest.mark.parametrize("wheel", ["2.6.0", "2.9.0"])
def test_the_loop_stays_for_other_devices_and_for_releases_that_drop_gradients(wheel, tmp_path):
    path = project(tmp_path, STACKED)
    before = outcome(path, "float32")
    hotfuse("check", "--fix", "--unsafe-fixes", "--select", "npu-grouped-matmul", folder=tmp_path)
    assert "npu_grouped_matmul" in path.read_text()
    torch_npu.behave_as(wheel)
    try:
        device = torch_npu.pretending() if wheel == "2.6.0" else contextlib.nullcontext()
        with device, watched("npu_grouped_matmul") as kernel:
            outcome(path, "float32")
        assert_same(before, outcome(path, "float32"), 0, "the loop")
        assert not kernel.called
    finally:
        torch_npu.behave_as(torch_npu.WHEELS[-1])


@pytest.mark.parametrize("source", [STACKED, EVEN_MAP, SCATTERED])
def test_no_permutation_is_offered_where_it_has_no_backward(source, tmp_path):
    project(tmp_path, source, wheel="2.6.0")
    selected = "npu-grouped-matmul,npu-moe-permute"
    [finding] = json.loads(hotfuse("check", "--select", selected, "--format", "json", folder=tmp_path))[
        "findings"
    ]
    assert finding["fix"] is None and "8.3" in finding["message"]


@pytest.mark.parametrize(
    "scores", ['q @ rearrange(k, "b h j d -> b h d j")', 'einsum(q, k, "b h i d, b h j d -> b h i j")']
)
def test_attention_with_einops_is_fused(scores, tmp_path):
    path = project(tmp_path, EINOPS_ATTENTION.format(scores=scores))
    before = outcome(path, "float32", tmp_path / "trace.json")
    hotfuse("check", "--fix", "--select", "unfused-attention", "--profile", "trace.json", folder=tmp_path)
    assert "scaled_dot_product_attention" in path.read_text()
    assert_same(before, outcome(path, "float32"), tolerance("float32"), "attention")


def test_a_numpy_table_is_cast_before_it_is_moved(tmp_path):
    source = """
def look_up(table, steps):
    return torch.from_numpy(table).to(device=steps.device)[steps].float()


def scale(table, steps):
    return torch.from_numpy(table)[steps] * 3


def run(dtype):
    table, steps = torch.rand(100).numpy().astype("float64"), torch.randint(100, (7,))
    return [look_up(table, steps), scale(table, steps)]
"""
    path = project(tmp_path, source)
    before = outcome(path, "float32", tmp_path / "trace.json")
    report = hotfuse("check", "--profile", "trace.json", "--format", "json", folder=tmp_path)
    found = [found for found in json.loads(report)["findings"] if found["rule"] == "aicpu-dtype"]
    by_line = sorted(found, key=lambda found: found["line"])
    assert [found["fix"]["applicability"] for found in by_line] == ["safe", "changes-results"]
    hotfuse("check", "--fix", "--profile", "trace.json", folder=tmp_path)
    assert "from_numpy(table).float().to(" in path.read_text()
    assert_same(before, outcome(path, "float32"), 0, "the table")
