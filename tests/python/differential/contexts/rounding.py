"""What is small in the source and large in the result: a last bit, or one more step inside the chain."""

import ast

from ..syntax import replace, statements
from .callers import call_through

# In units of 2**-24, every last bit of a float32 near one is a whole number.
DISCRETE = [
    "({} * 2**24).long()",
    "({} * 2**24).to(torch.int64)",
    "({} * 2**24).type(torch.LongTensor)",
    "torch.floor({} * 2**24)",
    "({} * 2**24).round()",
    "{}.detach() // 2**-24",
    'torch.div({}, 2**-24, rounding_mode="floor")',
    "{} * 2**22 % 1 < 0.5",
    "torch.gt(({} * 2**22).frac(), 0.5)",
    "torch.arange(7)[({} * 2**24).long() % 7]",
]
RESHAPES = ["{}.unsqueeze(0)", "{}.unsqueeze(-1)", "{}.squeeze()", "{}.view(-1, 1)", "{}.reshape(-1, 16)"]
STEPS = [
    *RESHAPES,
    "{}.detach()",
    "{}.detach()",
    "{}.detach()",
    "{}.data",
    "{}.float()",
    "{}.double()",
    "{}.to(torch.bfloat16)",
    "{}.clone()",
    "{}.contiguous()",
    "{} * torch.ones(1, dtype=torch.float64)",
]


def last_bit(draft):
    draft.require_one_tensor()
    draft.is_discrete = True
    form = draft.choose(DISCRETE)
    returned = draft.last_return
    place = draft.choose(["same expression", "next statement", "caller"])
    if place == "caller":
        call_through(draft, ["out = CALL", f"return {form.format('out')}"])
    elif place == "next statement" and returned is draft.function.body[-1]:
        lines = [f"position = {ast.unparse(returned.value)}", f"return {form.format('position')}"]
        draft.function.body[-1:] = statements("\n".join(lines))
    else:
        replace(returned, returned.value, form.format(f"({ast.unparse(returned.value)})"))


def step_in_chain(draft):
    if draft.returns_one_tensor and draft.chance(0.25):
        step, form = draft.last_return.value, draft.choose(RESHAPES)
    else:
        step, form = draft.choose(draft.steps()), draft.choose(STEPS)
    draft.has_mixed_dtypes |= any(dtype in form for dtype in ["double", "float64", "bfloat16"])
    replace(draft.function, step, form.format(f"({ast.unparse(step)})"))
