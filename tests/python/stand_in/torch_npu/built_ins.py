"""torch's own calls, as torch_npu carries them out."""

import math

import torch
import torch.nn.functional as F

from . import derivatives
from .derivatives import Derivative
from .kernels import DTYPES
from .releases import Release, current, require, since

# What the NPU's autocast runs in float32 and the CPU's does not.
AUTOCAST_TO_FLOAT32 = """
    cumsum exp expm1 group_norm layer_norm linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp
    native_layer_norm norm.ScalarOpt_dim pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal rsqrt
    softmax.int softplus sum sum.dim_IntList
""".split()  # noqa: SIM905

_cpu_bce_with_logits = F.binary_cross_entropy_with_logits
_cpu_fused_adam = torch._fused_adam_
_cpu_fused_adamw = torch._fused_adamw_
_cpu_fused_sgd = torch._fused_sgd_


def in_float32(name, *arguments, **keywords):
    """Autocast's kernel for the operator `name`. A dtype that the caller asks for comes first."""
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    has_dtype = any(isinstance(argument, torch.dtype) for argument in (*arguments, *keywords.values()))
    with torch.autocast("cpu", enabled=False):
        return operator(*(arguments if has_dtype else map(_widened, arguments)), **keywords)


def _widened(argument):
    is_half = torch.is_tensor(argument) and argument.dtype in (torch.float16, torch.bfloat16)
    return argument.float() if is_half else argument


def gelu(input, approximate="none"):
    """The NPU's kernel ignores `approximate`."""
    return torch.ops.aten.gelu(input, approximate="tanh")


def binary_cross_entropy_with_logits(input, target, *arguments, **keywords):
    """torch_npu replaces torch's derivative with one that leaves out the target."""

    def formula(input, target):
        return _cpu_bce_with_logits(input, target, *arguments, **keywords)

    if torch.is_autocast_enabled("cpu"):
        input, target = _widened(input), _widened(target)
    return derivatives.run(formula, Derivative(of=(0,), saves=(0, 1)), (input, target))


def scaled_dot_product_attention(
    query, key, value, mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    require(query.dtype == key.dtype == value.dtype, "the query, the key and the value have one dtype")
    require(mask is None or mask.dtype in (torch.bool, query.dtype), "a mask is boolean or as the query is")
    if not _is_fused(query, key, value, mask):
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
        return torch.ops.aten._scaled_dot_product_attention_math(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]

    batch, heads, n_queries, width = query.shape
    n_keys = key.shape[2]
    if is_causal:
        require(mask is None, "is_causal takes no mask")
        mask = torch.ones(n_queries, n_keys, dtype=torch.bool).tril()
    is_careful = mask is not None and since(Release.CANN_9_1)
    if is_careful:
        mask = mask.expand(batch, heads, n_queries, n_keys)
    return torch.ops.npu.npu_fusion_attention(
        query,
        key,
        value,
        heads,
        "BNSD",
        atten_mask=None if mask is None else ~mask,
        scale=width**-0.5 if scale is None else scale,
        keep_prob=1 - dropout_p,
        inner_precise=2 if is_careful else 0,
    )[0]


def _is_fused(query, key, value, mask):
    """Whether torch_npu picks the fused kernel. It checks less than that kernel needs."""
    inputs = query, key, value
    if query.dtype not in DTYPES or any(tensor.dim() != 4 for tensor in inputs):
        return False
    if query.shape[3] > 512 or query.shape[1] % key.shape[1] != 0:
        return False
    if mask is not None and mask.dtype != torch.bool:
        return False
    if mask is not None and mask.dim() not in (2, 4) and since(Release.CANN_8_2):
        return False
    if query.dtype == torch.float32 and not since(Release.CANN_8_0_RC2):
        return False
    is_aligned = all(tensor.shape[3] % 4 == 0 for tensor in inputs)
    if query.dtype == torch.float32 and not is_aligned and since(Release.AFTER_9_1):
        return False
    return since(Release.CANN_8_0) or all(tensor.requires_grad for tensor in inputs)


def fused_sgd(*arguments, momentum, **keywords):
    require(since(Release.AFTER_9_1), "there is no fused SGD")
    require(momentum > 0, "fused SGD needs a momentum")
    _cpu_fused_sgd(*arguments, momentum=momentum, **keywords)


def fused_adam(*arguments, **keywords):
    require(since(Release.AFTER_9_1), "there is no fused Adam")
    _cpu_fused_adam(*arguments, **keywords)


def fused_adamw(*arguments, lr, grad_scale=None, found_inf=None, **keywords):
    """The kernel ignores a scaler's `grad_scale` and `found_inf`."""
    is_left_out = current.release == Release.CANN_8_0_RC3 and current.torch_series > (2, 2)
    require(not is_left_out, "there is no fused AdamW")
    require(not torch.is_tensor(lr), "fused AdamW takes no tensor for its learning rate")
    *tensors, steps = arguments
    if not since(Release.CANN_8_0_RC3):
        # The kernel counts the step, which torch has counted already.
        steps = [step + 1 for step in steps]
    _cpu_fused_adamw(*tensors, steps, lr=lr, **keywords)
