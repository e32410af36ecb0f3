"""`torch.npu.amp`, whose scaler accelerate makes for float16."""

import torch


class GradScaler(torch.amp.GradScaler):
    def __init__(self, *arguments, **keywords):
        super().__init__("cpu", *arguments, **keywords)

    def step(self, optimizer, *arguments, **keywords):
        """The real one passes itself to an optimizer with `fused=True`, whose `step` does not take it."""
        if self.is_enabled() and getattr(optimizer, "_step_supports_amp_scaling", False):
            return optimizer.step(*arguments, **keywords, grad_scaler=self)
        return super().step(optimizer, *arguments, **keywords)
