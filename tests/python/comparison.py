"""Runs code before and after a fix, and compares outputs, dtypes and gradients."""

import torch

# Of the largest value: the two sides round at different points.
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 4e-2, torch.float16: 5e-3}


def seed(value):
    """`torch.manual_seed` also formats a traceback for each absent device, which would fill a profile."""
    torch.default_generator.manual_seed(value)


def results(model, *inputs):
    """The outputs, and the gradients of a random projection of them."""
    returned = model(*inputs)
    outputs = returned if isinstance(returned, tuple) else [returned]
    outputs = [output for output in outputs if isinstance(output, torch.Tensor)]
    parameters = model.parameters() if isinstance(model, torch.nn.Module) else []
    leaves = [leaf for leaf in (*inputs, *parameters) if getattr(leaf, "requires_grad", False)]
    seed(2)
    loss = sum((output.float() * torch.randn(output.shape)).sum() for output in outputs)
    if not getattr(loss, "requires_grad", False):
        return outputs
    return [*outputs, *torch.autograd.grad(loss, leaves, allow_unused=True)]


def assert_same(before, after, tolerance, name, check_dtype=True):
    assert len(before) == len(after), f"{name}: gradients came or went"
    for old, new in zip(before, after, strict=True):
        assert (old is None) == (new is None), f"{name}: a gradient came or went"
        if old is not None and old.numel():
            # A scalar's gradient is a sum of thousands of terms that mostly cancel.
            scale = old.abs().max().item() * (1 if old.dim() else 4) if old.is_floating_point() else 0
            atol = tolerance * scale
            torch.testing.assert_close(
                new, old, rtol=0, atol=atol, check_dtype=check_dtype, msg=lambda detail: f"{name}: {detail}"
            )


def randomised(model, dtype):
    """Weights start as ones, which would hide one that a fix dropped."""
    seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * parameter.abs().mean() / 3)
    return model.to(dtype)
