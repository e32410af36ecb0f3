"""Seeded random chains, and inputs for them."""

import math
import random
import sys
from collections import Counter

import torch
from support import hotfuse, import_file

from . import agreement

ASKED = ["--select", "fusible-chain", "--unsafe-fixes", "--kernels", "triton"]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
HEADER = "import torch\nimport torch.nn.functional as F\n"
PARAMETERS = "x: torch.Tensor, y: torch.Tensor, weight: torch.Tensor, per_batch, per_row, mask, scale: float"

UNARY = [
    *(f"torch.{name}({{a}})" for name in ["abs", "cos", "erf", "neg", "relu", "sigmoid", "sin", "tanh"]),
    *(f"F.{name}({{a}})" for name in ["celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh"]),
    *(f"F.{name}({{a}})" for name in ["logsigmoid", "mish", "relu6", "selu", "silu", "softplus", "softsign"]),
    *(f"torch.{name}({{a}}.abs() + 0.5)" for name in ["log", "log10", "log1p", "log2", "rsqrt", "sqrt"]),
    "F.gelu({a}, approximate='tanh')",
    "F.leaky_relu({a}, 0.2)",
    "F.softplus({a}, beta=2)",
    "torch.exp(-{a}.abs())",
    "torch.expm1({a}.tanh())",
    "({a} * {a} + 1).reciprocal()",
    "{a}.pow(2) / 4",
    "{a} ** 3 / 16",
    "({a}.abs() + 0.5) ** 0.7",
    "2.0 ** {a}.sin()",
    "{a} * scale",
    "1 - {a}",
    "{a}.clamp(-1, 1)",
    "{a}.clamp(min=0.1)",
    "{a}.clamp_max(scale)",
    "{a}.float()",
    "{a}.type_as(x)",
    "{a} - {a}.detach() / 2",
    "{a}.masked_fill(mask, 0.5)",
    "{a} * mask",
]
BINARY = [
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {b}",
    "{a} / ({b}.abs() + 1)",
    "torch.maximum({a}, {b})",
    "torch.minimum({a}, {b})",
    "torch.where(mask, {a}, {b})",
    "torch.where(x > 0, {a}, {b})",
    "torch.addcmul({a}, {a}, {b}, value=0.5)",
    "torch.lerp({a}.float(), {b}.float(), 0.25)",
    "{a} * (y >= 0.3) + {b}",
]
ALONG_ROWS = [
    "{a} - {a}.mean(-1, keepdim=True)",
    "{a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.01)",
    "{a} / ({a}.abs().sum(-1)[..., None] + 1)",
    "{a} - x.amax(-1, keepdim=True)",
    "{a} + y.amin(dim=-1, keepdim=True)",
    "{a} / ({a}.var(-1, unbiased=False, keepdim=True) + 0.1).sqrt()",
    "{a} * x.std(-1, keepdim=True)",
    "{a} / ({a}.norm(dim=-1, keepdim=True) + 0.1)",
    "{a} - torch.logsumexp({a}, -1, keepdim=True)",
    "F.softmax({a}, dim=-1)",
    "F.log_softmax({a}, dim=-1)",
    "F.normalize({a} + 2, dim=-1)",
    "F.layer_norm({a}.float(), weight.shape, weight.float(), None, 0.01)",
    "F.rms_norm({a}, weight.shape, eps=0.01)",
]
IN_HALVES = [
    "low, high = {a}.chunk(2, dim=-1)\n    {result} = torch.cat((-high, low), dim=-1) * weight + {a}",
    "half = {a}.shape[-1] // 2\n    {result} = torch.cat([{a}[..., half:].sin(), {a}[..., :half]], -1)",
]
ENDINGS = [
    "return {a} + y",
    "return ({a} * y).to(x.dtype)",
    "return ({a} * y).sum(-1)",
    "return ({a} + y).mean(-1, keepdim=True)",
    "return {a} * y, {b} * y + 1",
    "return ({a} + y).flatten(1)",
    "return ({a} * y).transpose(0, 1)",
]
GATE = "gate, up = ({a} + y).chunk(2, dim=-1)\n    return F.silu(gate) * up"


def chain(seed):
    """The source of the function `chain_SEED`, and whether it needs an even width."""
    rng = random.Random(seed)
    has_halves = rng.random() < 0.25
    wide, lines = ["x"], []
    for step in range(rng.randint(2, 5)):
        pool = rng.choices([UNARY, BINARY, ALONG_ROWS, IN_HALVES], [4, 4, 2, 3 * has_halves])[0]
        other = rng.choice([*wide, "y", "weight", "per_batch.unsqueeze(1)", "per_row[..., None]"])
        template = rng.choice(pool)
        template = template if pool is IN_HALVES else "{result} = " + template
        lines.append(template.format(a=wide[-1], b=other, result=f"h{step}"))
        wide.append(f"h{step}")
    ending = GATE if has_halves and rng.random() < 0.5 else rng.choice(ENDINGS)
    lines.append(ending.format(a=wide[-1], b=wide[1]))
    return f"def chain_{seed}({PARAMETERS}):\n" + "".join(f"    {line}\n" for line in lines), has_halves


def arguments(seed, shape, dtype, has_infinities=False):
    generator = torch.Generator().manual_seed(seed)
    batch, length, width = shape
    shapes = [shape, shape, (width,), (batch, width), (batch, length)]
    tensors = [torch.randn(size, generator=generator).to(dtype) for size in shapes]
    if has_infinities:
        tensors[0][0, 0, 0], tensors[0][0, 1, -1], tensors[1][-1, -1, 0] = math.inf, -math.inf, math.inf
    mask = torch.rand(length, width, generator=generator) < 0.3
    return [*(tensor.requires_grad_() for tensor in tensors), mask, 0.7]


def trials(seed, needs_even_width):
    """The arguments to try, each with whether a kernel must run on them."""
    rng = random.Random(seed)
    for dtype in DTYPES:
        width = rng.choice([3, 7, 17, 33, 101]) * (2 if needs_even_width else 1)
        yield arguments(seed, (2, rng.randint(2, 9), width), dtype), True
    dtype = rng.choice(DTYPES)
    yield arguments(seed, (2, 3, 10), dtype, has_infinities=True), True
    yield arguments(seed, (1, 2, 4099 * (2 if needs_even_width else 1)), torch.float32), True
    yield arguments(seed, (2, 0, 6), dtype), False


def full_sized_arguments(seed):
    """Arguments that fill the largest tile, in narrow rows or in wide ones, for the compilers to see."""
    shape = random.Random(seed).choice([(1, 64, 128), (2, 4, 1024), (1, 2, 8192)])
    return arguments(seed, shape, DTYPES[seed % 3])


def fixed_with_kernels(source, folder, *flags):
    """The module of `source` before and after the fix, and the module of its kernels."""
    path = folder / "model.py"
    path.write_text(source)
    old = import_file(path)
    hotfuse("check", path, "--fix", *ASKED, *flags, folder=folder)
    kernels = sys.modules["model_kernels"] = import_file(folder / "model_kernels.py")
    return old, import_file(path), kernels


class Fixed:
    """The chains for some seeds, in one file that hotfuse has fixed."""

    def __init__(self, seeds, folder):
        source = HEADER + "".join(f"\n\n{chain(seed)[0]}" for seed in seeds)
        self.old, self.new, self.kernels = fixed_with_kernels(source, folder)

    def check(self, seed, launches):
        source, needs_even_width = chain(seed)
        old, new = (getattr(module, f"chain_{seed}") for module in (self.old, self.new))
        for tried, must_launch in trials(seed, needs_even_width):
            title = f"{source}{tried[0].dtype} {list(tried[0].shape)}"
            own = agreement.Launches()
            with own.of(self.kernels):
                agreement.compare(old, new, tried, title)
            has_launched = any(launch["kernel"].endswith("backward") for launch in own)
            assert has_launched == must_launch, f"{title}: launched {len(own)} kernels"
        with launches.of(self.kernels):
            agreement.results(new, full_sized_arguments(seed))
        return Counter(["random chains agreed"])
