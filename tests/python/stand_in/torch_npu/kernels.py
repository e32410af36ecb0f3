"""Each operator's documented formula and limits. One without a backward detaches, as a real one would.

The dispatcher leaves out trailing arguments that have their defaults, so these repeat the schemas'.
"""

import math

import torch
import torch.nn.functional as F


def _check_one_dtype(*tensors):
    assert all(tensor is not None for tensor in tensors)
    assert {tensor.dtype for tensor in tensors} in ({torch.float32}, {torch.float16}, {torch.bfloat16})


def npu_rms_norm(x, gamma, epsilon=1e-6):
    _check_one_dtype(x)
    assert 2 <= x.dim() <= 8
    assert gamma is not None and gamma.dim() >= 1 and gamma.shape == x.shape[-gamma.dim() :]
    assert gamma.dtype in (x.dtype, torch.float32)
    axes = tuple(range(-gamma.dim(), 0))
    inverse_root = (x.float().square().mean(axes, keepdim=True) + epsilon).rsqrt()
    return (x.float() * inverse_root * gamma.float()).to(x.dtype), inverse_root


def npu_add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    _check_one_dtype(x1, x2, gamma)
    assert x1.shape == x2.shape and x1.numel() > 0
    return tuple(result.detach() for result in (*npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2))


def npu_add_layer_norm(x1, x2, gamma, beta, epsilon=1e-5, additional_output=False):
    _check_one_dtype(x1, x2, gamma, beta)
    assert x1.shape == x2.shape
    total = x1 + x2
    normed, mean, inverse_root = torch.native_layer_norm(total, gamma.shape, gamma, beta, epsilon)
    return normed, mean, inverse_root, total if additional_output else torch.full_like(total, math.nan)


def npu_rotary_mul(x, r1, r2, rotary_mode="half", rotate=None):
    _check_one_dtype(x, r1, r2)
    *leading, width = x.shape
    assert rotate is None and width % 2 == 0 and width < 896
    assert r1.shape == r2.shape and r1.dim() == x.dim() and r1.shape[-1] == width
    full_axes = {
        (4, "half"): ["0", "1", "2", "01", "02", "012"],
        (4, "interleave"): ["0", "1", "2"],
        (3, "half"): ["0", "01"],
        (3, "interleave"): ["0"],
    }[x.dim(), rotary_mode]
    layouts = [[size if str(axis) in full else 1 for axis, size in enumerate(leading)] for full in full_axes]
    assert list(r1.shape[:-1]) in layouts
    if rotary_mode == "half":
        turned = torch.cat((-x[..., width // 2 :], x[..., : width // 2]), -1)
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return x * r1 + turned * r2


def npu_swiglu(x, dim=-1):
    _check_one_dtype(x)
    assert x.is_contiguous() and x.numel() > 0 and x.shape[dim] % 2 == 0
    gate, value = x.chunk(2, dim)
    return F.silu(gate) * value


def npu_geglu(x, dim=-1, approximate=1, activate_left=False):
    _check_one_dtype(x)
    assert x.shape[dim] % 2 == 0
    value, gate = x.chunk(2, dim)[:: -1 if activate_left else 1]
    activated = F.gelu(gate, approximate=["none", "tanh"][approximate])
    return value * activated, activated.detach()


def npu_gelu(x, *, approximate="none"):
    _check_one_dtype(x)
    return F.gelu(x, approximate=approximate)


def npu_fast_gelu(x):
    _check_one_dtype(x)
    return x * torch.sigmoid(1.702 * x)


def npu_scaled_masked_softmax(x, mask, scale=1, fixed_triu_mask=False):
    _check_one_dtype(x)
    assert x.dim() == 4 and mask.dtype == torch.bool and not fixed_triu_mask
    assert all(size % 32 == 0 and 32 <= size <= 4096 for size in x.shape[2:])
    assert torch.broadcast_shapes(mask.shape, x.shape) == x.shape
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def npu_fusion_attention(
    query, key, value, head_num, layout, pse=None, padding_mask=None, mask=None, scale=1.0, keep_prob=1.0
):
    _check_one_dtype(query, key, value)
    assert layout == "BNSD" and query.dim() == 4 and head_num == query.shape[1] <= 256
    assert key.shape == value.shape and query.shape[-1] <= 768
    assert pse is None and padding_mask is None and 0 < keep_prob <= 1
    scores = query @ key.mT * scale
    if mask is not None:
        assert mask.dtype == torch.bool and mask.dim() in (2, 4) and mask.shape[-2:] == scores.shape[-2:]
        scores = scores.masked_fill(mask, -math.inf)
    unused = query.new_empty(0)
    return F.dropout(scores.softmax(-1), 1 - keep_prob) @ value, unused, unused, unused, 0, 0, 0


def npu_group_norm_swish(x, num_groups, weight, bias, eps=1e-5, swish_scale=1.0):
    _check_one_dtype(x, weight, bias)
    assert x.shape[1] / num_groups <= 4000 and swish_scale == 1.0
    return F.silu(F.group_norm(x, num_groups, weight, bias, eps)), x.new_empty(0), x.new_empty(0)


def npu_group_norm_silu(x, weight, bias, group, eps=1e-5):
    _check_one_dtype(x)
    return F.silu(F.group_norm(x, group, weight, bias, eps)).detach(), x.new_empty(0), x.new_empty(0)


def npu_cross_entropy_loss(x, target, weight=None, reduction="mean"):
    _check_one_dtype(x)
    assert x.dim() == 2 and len(x) <= 200_000 and weight is None
    assert target.dtype == torch.int64 and target.dim() == 1 and target.min() >= 0
    loss = F.cross_entropy(x, target, reduction=reduction).reshape(-1)
    return loss, x.log_softmax(1).detach(), x.new_empty(0), x.new_empty(0)
