"""Registers in `torch.ops.npu` the operators that the current release has."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import is_fake

from . import derivatives, experts, kernels
from .derivatives import Derivative
from .releases import Release, require, since

# `scripts/setup torch_npu_schemas` takes this file from the torch-npu wheel.
SCHEMAS = Path(__file__).parents[4] / ".tools" / "torch_npu" / "npu_native_functions_by_codegen.yaml"
OLDEST = min(Release)


@dataclass(frozen=True)
class Operator:
    derivative: Derivative | None
    exists_since: Release = OLDEST
    derivative_since: Release = OLDEST
    # `torch.compile` and `torch.export` need a fake kernel, which only works out the result's shape.
    fake_since: Release = OLDEST


ELEMENTWISE = Derivative(of=(0,), saves=(0,))
OPERATORS = {
    "fast_gelu": Operator(ELEMENTWISE),
    "npu_add_layer_norm": Operator(
        Derivative(of=(0, 1, 2, 3), saves=(0, 1, 2), through=(0, 3)), fake_since=Release.CANN_9_0
    ),
    "npu_add_rms_norm": Operator(None),
    "npu_cross_entropy_loss": Operator(
        Derivative(of=(0,), saves=(1, 2)), exists_since=Release.CANN_8_1, fake_since=Release.CANN_8_5
    ),
    "npu_fast_gelu": Operator(ELEMENTWISE, derivative_since=Release.CANN_8_5),
    "npu_fusion_attention": Operator(Derivative(of=(0, 1, 2), saves=(0, 1, 2, 7), saves_result=True)),
    "npu_geglu": Operator(ELEMENTWISE, fake_since=Release.CANN_8_1),
    "npu_gelu": Operator(ELEMENTWISE, exists_since=Release.CANN_8_0),
    "npu_group_norm_silu": Operator(None),
    "npu_group_norm_swish": Operator(
        Derivative(of=(0, 2, 3), saves=(0, 2, 3)), exists_since=Release.CANN_8_1, fake_since=Release.CANN_9_0
    ),
    "npu_grouped_matmul": Operator(None, exists_since=Release.CANN_8_1),
    "npu_moe_token_permute": Operator(
        Derivative(of=(0,), saves=()), exists_since=Release.CANN_8_2, derivative_since=Release.CANN_8_3
    ),
    "npu_moe_token_permute_with_routing_map": Operator(
        Derivative(of=(0,), saves=(1,)), exists_since=Release.CANN_8_3
    ),
    "npu_moe_token_unpermute": Operator(
        Derivative(of=(0, 2), saves=(0, 1, 2)),
        exists_since=Release.CANN_8_2,
        derivative_since=Release.CANN_8_3,
    ),
    "npu_rms_norm": Operator(Derivative(of=(0, 1), saves=(0, 1))),
    "npu_rotary_mul": Operator(Derivative(of=(0, 1, 2), saves=(0, 1, 2))),
    "npu_scaled_masked_softmax": Operator(
        Derivative(of=(0,), saves=(1,), saves_result=True), fake_since=Release.CANN_9_0
    ),
    "npu_swiglu": Operator(ELEMENTWISE, fake_since=Release.CANN_8_0),
}

_schemas = re.findall(
    r"func: ['\"]?(\w+\(.*?\) -> (?:\(.*?\)|[\w\[\]]+))", " ".join(SCHEMAS.read_text().split())
)
# One library for each operator, so that it can be taken away alone.
libraries = {}


def register_those_of_the_release():
    for name, operator in OPERATORS.items():
        exists = since(operator.exists_since)
        if exists and name not in libraries:
            libraries[name] = _register(name)
        elif not exists and name in libraries:
            libraries.pop(name)._destroy()


def _register(name):
    library = torch.library.Library("npu", "FRAGMENT")
    library.define(next(schema for schema in _schemas if schema.startswith(f"{name}(")))
    library.impl(name, functools.partial(_run, name), "CompositeImplicitAutograd")
    return library


def _run(name, *arguments, **keywords):
    operator = OPERATORS[name]
    formula = functools.partial(getattr(kernels, name, None) or getattr(experts, name), **keywords)
    if isinstance(arguments[0], list):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return formula(*arguments)
    if is_fake(arguments[0]):
        require(since(operator.fake_since), f"{name} has no fake kernel")
        return formula(*arguments)
    derivative = operator.derivative if since(operator.derivative_since) else None
    return derivatives.run(formula, derivative, arguments)
