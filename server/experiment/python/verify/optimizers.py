"""Steps an optimizer, so that two optimizers can be compared by their updates."""

from __future__ import annotations

import torch
from torch import Tensor

N_STEPS = 3


def updates(optimizer: torch.optim.Optimizer, n_steps: int = N_STEPS, is_scaled: bool = False) -> Tensor:
    """Makes a few steps with random gradients, and returns the change of all parameters."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    starts = [parameter.detach().clone() for parameter in parameters]
    generator = torch.Generator().manual_seed(0)
    scaler = torch.amp.GradScaler(parameters[0].device.type, init_scale=16.0) if is_scaled else None
    for _ in range(n_steps):
        optimizer.zero_grad()
        gradients = [torch.randn(start.shape, generator=generator).to(start) for start in starts]
        # The gradients arrive through autograd, as in training. Assigning `.grad` would not work,
        # because Ascend's fused optimizers keep reading the memory of the first gradients.
        with torch.enable_grad():
            torch.autograd.backward(scaler.scale(parameters) if scaler else parameters, gradients)
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
    return torch.cat([(end.detach() - start).flatten() for start, end in zip(starts, parameters)])
