"""Each operator's documented formula and limits, on an A2. operators.py gives them their derivatives.

The dispatcher leaves out trailing arguments that have their defaults, so these repeat the schemas'.
"""

import math

import torch
import torch.nn.functional as F

from .releases import Release, require, since

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# `F.gelu` is another function while the stand-in is pretending.
_gelu = torch.ops.aten.gelu


def _check_one_dtype(*tensors):
    require(all(tensor is not None for tensor in tensors), "a tensor is None")
    dtypes = {tensor.dtype for tensor in tensors}
    require(len(dtypes) == 1 and tensors[0].dtype in DTYPES, f"it takes one dtype of {DTYPES}, not {dtypes}")
    require(all(tensor.dim() <= 8 for tensor in tensors), "it takes at most 8 dimensions")


def _needs_gradient(tensor):
    """True only in the backward pass, which runs the formula again."""
    return torch.is_grad_enabled() and tensor.requires_grad


def npu_rms_norm(x, gamma, epsilon=1e-6):
    _check_one_dtype(x)
    _check_one_dtype(gamma)
    require(x.dim() >= 2, "npu_rms_norm takes 2 to 8 dimensions")
    require(gamma.dim() >= 1 and gamma.shape == x.shape[-gamma.dim() :], "gamma has the input's last axes")
    require(gamma.dtype in (x.dtype, torch.float32), "gamma has the input's dtype, or float32")
    axes = tuple(range(-gamma.dim(), 0))
    inverse_root = (x.float().square().mean(axes, keepdim=True) + epsilon).rsqrt()
    return (x.float() * inverse_root * gamma.float()).to(x.dtype), inverse_root


def npu_add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    _check_one_dtype(x1, x2, gamma)
    require(x1.shape == x2.shape and x1.numel() > 0, "the terms have one shape, and are not empty")
    return *npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2


def npu_add_layer_norm(x1, x2, gamma, beta, epsilon=1e-5, additional_output=False):
    _check_one_dtype(x1, x2, gamma, beta)
    require(x1.shape == x2.shape, "the terms have one shape")
    total = x1 + x2
    normed, mean, inverse_root = torch.native_layer_norm(total, gamma.shape, gamma, beta, epsilon)
    return normed, mean, inverse_root, total if additional_output else torch.full_like(total, math.nan)


def npu_rotary_mul(x, r1, r2, rotary_mode="half", rotate=None):
    if since(Release.CANN_8_0):
        r1, r2 = r1.to(x.dtype), r2.to(x.dtype)
    _check_one_dtype(x, r1, r2)
    require(rotary_mode == "half" or since(Release.CANN_8_1), "npu_rotary_mul has no rotary_mode")
    require(rotate is None, "the stand-in takes no rotation matrix")
    _check_rotary_shapes(x, r1, r2, rotary_mode)
    _check_gradients_of_tables(x, r1, r2)
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return x * r1 + turned * r2


def _check_rotary_shapes(x, r1, r2, rotary_mode):
    ranks = (3, 4) if since(Release.CANN_8_5) else (4,)
    require(x.dim() in ranks, f"npu_rotary_mul takes no input of {x.dim()} dimensions")
    *leading, width = x.shape
    require(width % 2 == 0 and width < 896, "the width is even, and below 896")
    require(sum(size >= 1000 for size in leading) <= 1, "there are fewer than 1000 batches and heads")
    require(r1.shape == r2.shape, "the tables have one shape")
    # For each layout, the leading axes that the tables have in full.
    full_axes = {
        (4, "half"): ["0", "1", "2", "01", "02", "012"],
        (4, "interleave"): ["0", "1", "2"],
        (3, "half"): ["0", "01"],
        (3, "interleave"): ["0"],
    }[x.dim(), rotary_mode]
    layouts = [[size if str(axis) in full else 1 for axis, size in enumerate(leading)] for full in full_axes]
    fits = any(list(r1.shape) == [*layout, width] for layout in layouts)
    require(fits, f"tables of {list(r1.shape)} do not go with an input of {list(x.shape)}")


def _check_gradients_of_tables(x, r1, r2):
    needed = [_needs_gradient(r1), _needs_gradient(r2)]
    if not any(needed):
        return
    is_small = x.numel() <= 1024 * r1.numel()
    if since(Release.CANN_8_0):
        require(is_small, "tables get gradients for at most 1024 batches and heads")
    elif is_small and x.shape[-1] % 64 == 0:
        require(all(needed), "one table gets no gradient unless the other does")
    else:
        require(r1.shape != x.shape, "the gradients of whole tables are summed over every axis")


def npu_swiglu(x, dim=-1):
    _check_one_dtype(x)
    require(x.is_contiguous() and x.numel() > 0, "npu_swiglu's input is contiguous, and not empty")
    require(x.shape[dim] % 2 == 0, "the axis has an even size")
    gate, value = x.chunk(2, dim)
    return F.silu(gate) * value


def npu_geglu(x, dim=-1, approximate=1, activate_left=False):
    _check_one_dtype(x)
    require(x.shape[dim] % 2 == 0, "the axis has an even size")
    value, gate = x.chunk(2, dim)[:: -1 if activate_left else 1]
    activated = _gelu(gate, approximate=["none", "tanh"][approximate])
    return value * activated, activated


def npu_gelu(x, *, approximate="none"):
    _check_one_dtype(x)
    return _gelu(x, approximate=approximate)


def npu_fast_gelu(x):
    _check_one_dtype(x)
    return x * torch.sigmoid(1.702 * x)


# The two names share a kernel, and differ in when they got a derivative.
fast_gelu = npu_fast_gelu


def npu_scaled_masked_softmax(x, mask, scale=1, fixed_triu_mask=False):
    _check_one_dtype(x)
    require(x.dim() == 4 and not fixed_triu_mask, "it takes 4 dimensions, and no fixed_triu_mask")
    is_aligned = all(size % 32 == 0 and 32 <= size <= 4096 for size in x.shape[2:])
    require(is_aligned, "the last two sizes are multiples of 32 up to 4096")
    require(mask.dtype == torch.bool, "the mask is boolean")
    require(torch.broadcast_shapes(mask.shape, x.shape) == x.shape, "the mask is no larger than the input")
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def npu_fusion_attention(
    query,
    key,
    value,
    head_num,
    layout,
    pse=None,
    padding_mask=None,
    mask=None,
    scale=1.0,
    keep_prob=1.0,
    pre_tockens=None,
    next_tockens=None,
    inner_precise=0,
):
    _check_one_dtype(query, key, value)
    require(layout == "BNSD" and pse is None and padding_mask is None, "the stand-in takes plain BNSD only")
    require(0 < keep_prob <= 1, "keep_prob is above 0, and at most 1")
    _check_attention_shapes(query, key, value, head_num)
    key, value = (tensor.repeat_interleave(head_num // key.shape[1], 1) for tensor in (key, value))
    scores = query.float() @ key.float().mT * scale
    if mask is None:
        weights = scores.softmax(-1)
    else:
        _check_attention_mask(mask, scores)
        # A row that is hidden whole is unspecified, here NaN, unless `inner_precise` asks for zeros.
        is_zeroed = mask.all(-1, keepdim=True) & (inner_precise == 2)
        weights = scores.masked_fill(mask & ~is_zeroed, -math.inf).softmax(-1) * ~is_zeroed
    result = F.dropout(weights, 1 - keep_prob) @ value.float()
    unused = query.new_empty(0)
    return result.to(query.dtype), unused, unused, unused, 0, 0, 0


def _check_attention_shapes(query, key, value, head_num):
    inputs = query, key, value
    require(all(tensor.dim() == 4 for tensor in inputs), "attention takes 4 dimensions")
    require(all(tensor.numel() > 0 for tensor in inputs), "attention takes no empty input")
    require(len(query) == len(key) == len(value), "the query, the key and the value have one batch size")
    require(head_num == query.shape[1] <= 256, "head_num is the query's, and at most 256")
    require(head_num % key.shape[1] == 0, "the key's heads divide the query's")
    require(key.shape[:3] == value.shape[:3], "the key and the value have the same heads and positions")
    require(value.shape[3] <= key.shape[3] <= 768, "values are no wider than keys, and keys than 768")


def _check_attention_mask(mask, scores):
    batch, heads, *square = scores.shape
    shapes = [[*leading, *square] for leading in ([], [1, 1], [batch, 1], [batch, heads])]
    require(mask.dtype == torch.bool, "the mask is boolean")
    require(list(mask.shape) in shapes, f"the mask is {list(mask.shape)}, and not one of {shapes}")


def npu_group_norm_swish(x, num_groups, weight, bias, eps=1e-5, swish_scale=1.0):
    _check_one_dtype(x, weight, bias)
    require(swish_scale == 1.0, "the stand-in takes no swish_scale")
    if any(map(_needs_gradient, (x, weight, bias))):
        require(x.shape[1] / num_groups <= 4000, "a group has at most 4000 channels")
    return F.silu(F.group_norm(x, num_groups, weight, bias, eps)), x.new_empty(0), x.new_empty(0)


def npu_group_norm_silu(x, weight, bias, group, eps=1e-5):
    _check_one_dtype(x)
    require(x.numel() > 0, "npu_group_norm_silu takes no empty input")
    return F.silu(F.group_norm(x, group, weight, bias, eps)), x.new_empty(0), x.new_empty(0)


def npu_cross_entropy_loss(x, target, weight=None, reduction="mean"):
    _check_one_dtype(x)
    require(x.dim() == 2 and len(x) <= 200_000, "the logits have 2 dimensions, and at most 200000 rows")
    require(weight is None, "the stand-in takes no weight")
    require(target.dtype == torch.int64 and target.dim() == 1, "the targets are a vector of int64")
    require(target.min() >= 0, "no target is negative")
    loss = F.cross_entropy(x, target, reduction=reduction).reshape(-1)
    return loss, x.log_softmax(1), x.new_empty(0), x.new_empty(0)
