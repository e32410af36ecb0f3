"""A CPU stand-in for torch_npu: the real schema and the documented limits, but not the NPU's kernels."""

import torch

_library = torch.library.Library("npu", "DEF")
_library.define("npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)")


def _rms_norm(x, gamma, epsilon=1e-6):
    assert 2 <= x.dim() <= 8
    assert gamma is not None and gamma.dim() >= 1 and gamma.shape == x.shape[-gamma.dim() :]
    assert x.dtype in (torch.float32, torch.float16, torch.bfloat16)
    assert gamma.dtype in (x.dtype, torch.float32)
    axes = tuple(range(-gamma.dim(), 0))
    inverse_root = (x.float().square().mean(axes, keepdim=True) + epsilon).rsqrt()
    return (x.float() * inverse_root * gamma.float()).to(x.dtype), inverse_root


_library.impl("npu_rms_norm", _rms_norm, "CompositeImplicitAutograd")
npu_rms_norm = torch.ops.npu.npu_rms_norm
