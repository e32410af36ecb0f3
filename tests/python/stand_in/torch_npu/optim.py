"""torch's optimizers, with the fused classes' limits on arguments, dtypes and gradients."""

import torch


class _Fused:
    def __init__(self, params, *arguments, **keywords):
        assert not keywords.keys() & {"foreach", "fused", "maximize", "capturable", "differentiable"}
        super().__init__(params, *arguments, **keywords)
        self.held = [parameter for group in self.param_groups for parameter in group["params"]]
        assert all(parameter.dtype in (torch.float32, torch.float16) for parameter in self.held)

    def zero_grad(self, set_to_none=False):
        assert not set_to_none
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm, norm_type=2):
        return torch.nn.utils.clip_grad_norm_(self.held, max_norm, norm_type)


for _name in ["Adadelta", "Adam", "AdamW", "RMSprop", "SGD"]:
    globals()[f"NpuFused{_name}"] = type(f"NpuFused{_name}", (_Fused, getattr(torch.optim, _name)), {})
