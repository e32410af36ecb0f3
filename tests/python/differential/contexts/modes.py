"""The run has another dtype or mode than the profile, which is of float32 without autocast."""

import ast

from ..draft import Inapplicable
from ..inputs import change
from ..syntax import replace

AUTOCASTS = [
    'torch.autocast("cpu", dtype=torch.{})',
    'torch.autocast(device_type="cpu", dtype=torch.{}, enabled=True)',
    'torch.amp.autocast("cpu", torch.{})',
    "torch.cpu.amp.autocast(dtype=torch.{})",
]
WHOLE_NUMBERS = [
    ("int64", "torch.randint(-3, 4, {shape})"),
    ("int64", "torch.randint(1, 9, {shape})"),
    ("int32", "torch.randint(1, 5, {shape})"),
    ("uint8", "torch.randint(0, 9, {shape})"),
    ("bool", "(torch.rand({shape}) > 0.4)"),
]


def other_dtype(draft):
    draft.dtype = draft.choose(["bfloat16", "float16", "float64"])


def mixed_dtypes(draft):
    names = draft.named("data", "weight")
    if len(names) < 2 and not draft.is_module:
        raise Inapplicable
    draft.dtype, other = draft.random.sample(["float32", "float32", "bfloat16", "float16", "float64"], 2)
    if draft.dtype == other:
        other = "bfloat16"
    change(draft.inputs, [draft.choose(names)], dtype=other)
    draft.has_mixed_dtypes = True


def integers(draft):
    names = draft.named("data", "weight")
    dtype, values = draft.choose(WHOLE_NUMBERS)
    one = draft.choose(names)
    change(draft.inputs, draft.choose([names, [one]]), dtype=dtype, values=values)
    draft.dtype = draft.choose(["float32", "float32", "bfloat16"])
    draft.has_mixed_dtypes = True


def autocast(draft):
    draft.autocast = draft.choose(["bfloat16", "bfloat16", "float16"])
    draft.autocast_source = draft.choose(AUTOCASTS).format(draft.autocast)
    # Under autocast, what comes from a linear layer is in half precision and what comes from a norm is not.
    from_linear = [name for name in draft.named("data") if draft.chance(0.6)]
    change(draft.inputs, from_linear, dtype=draft.autocast)


def eval_or_train(draft):
    """The profile is of the other of the two. A function gets a step that tells them apart."""
    draft.is_profiled_in_training = not draft.is_training
    if draft.is_module:
        return
    draft.make_module()
    step = draft.choose(draft.steps())
    source = ast.unparse(step)
    forms = [f"F.dropout({source}, 0.5, self.training)", f"({source}) * (0.5 if self.training else 1.0)"]
    replace(draft.function, step, draft.choose(forms))


def inference(draft):
    draft.needs_gradients = False
