"""A caller changes the case's input or result in place, or views the result."""

from ..draft import Inapplicable
from ..inputs import change
from ..syntax import block

WRITES = [
    "{0} += 1",
    "{0} *= 0.5",
    "{0}.mul_(2)",
    "{0}[..., 0] = 0",
    "{0}[0].zero_()",
    "torch.relu_({0})",
    "F.relu({0}, inplace=True)",
    "nn.ReLU(inplace=True)({0})",
    "F.dropout({0}, 0.5, True, True)",
    "alias = {0}\nalias -= 1",
    "{0}.unsqueeze(0).neg_()",
    "held = [{0}]\nheld[0] += 1",
]
VIEWS = [
    "out.view(-1)",
    "out.view(out.size(0), -1)",
    "out.view(-1, out.size(-1))",
    "(out * 2).view(-1)",
    "out.view_as(out.flatten())",
    "torch.view_as_complex(out.unflatten(-1, (-1, 2))).real",
]
# A result that keeps its input's strides can be viewed once the axes are swapped back.
SWAPPED_BACK = {"last axes swapped": "out.mT.view(-1)", "heads split off": "out.transpose(-3, -2).view(-1)"}


def input_changed(draft):
    draft.require_one_tensor()
    name = draft.choose(draft.named("data"))
    write = draft.choose([*WRITES, "{0} += out", "{0} += out", "{0}.add_(out)", "{0}.copy_(out)"])
    lines = [f"{name} = {name}.clone()", "out = CALL", _write(draft, write, name), f"return out, {name}"]
    draft.caller_returns_pair = True
    call_through(draft, lines)


def result_changed(draft):
    name = draft.require_one_tensor()
    if draft.chance(0.2):
        _follow_in_sequence(draft)
        return
    write = draft.choose([*WRITES, f"{{0}} += {name}"])
    # The input comes back too, which shows a result that is the input's own memory.
    lines = [f"{name} = {name}.clone()", "out = CALL", _write(draft, write, "out"), f"return out, {name}"]
    draft.caller_returns_pair = True
    call_through(draft, lines)


def result_viewed(draft):
    name = draft.require_one_tensor()
    view = draft.choose(VIEWS)
    if len(draft.inputs[name].shape) >= 3 and draft.chance(0.8):
        layout = draft.choose(SWAPPED_BACK)
        change(draft.inputs, [name], layout=layout)
        view = draft.choose([view, SWAPPED_BACK[layout]])
    call_through(draft, ["out = CALL", f"return {view}"])


def _write(draft, write, name):
    """The statement that writes to `name`, or a call of a function that does."""
    if write not in WRITES or draft.chance(0.8):
        return write.format(name)
    draft.definitions["MODEL"].append(block("def adjust(tensor):", [write.format("tensor")]))
    return f"MODEL.adjust({name})"


def _follow_in_sequence(draft):
    draft.make_module()
    if len(draft.inputs) != 1:
        raise Inapplicable
    follower = draft.choose(
        ["nn.ReLU(inplace=True)", "nn.LeakyReLU(0.1, True)", "nn.Dropout(0.5, inplace=True)"]
    )
    layers = f"MODEL.{draft.name}(), {follower}"
    made = draft.choose([f"nn.Sequential({layers})", f"nn.Sequential(*[{layers}])"])
    prefix = draft.define(block("def make_stack():", [f"return {made}"]))
    draft.caller_setup = [f"stack = {prefix}.make_stack()"]
    draft.constructor = "stack[0]"
    draft.caller = f"stack({', '.join(draft.inputs)})"


def call_through(draft, lines):
    """Call the case through a function or a module with this body, where `CALL` is the case's call."""
    names = ", ".join(draft.inputs)
    if draft.is_module and draft.chance(0.6):
        _call_through_module(draft, lines, names)
        return
    parameters = ", ".join(["net", *draft.inputs] if draft.is_module else draft.inputs)
    call = f"{draft.callee}({names})"
    if draft.chance(0.3):
        draft.definitions["MODEL"].append(block(f"def passed_on({parameters}):", [f"return {call}"]))
        call = f"MODEL.passed_on({parameters})"
    prefix = draft.define(block(f"def caller({parameters}):", [line.replace("CALL", call) for line in lines]))
    draft.caller = f"{prefix}.caller({parameters})"


def _call_through_module(draft, lines, names):
    case = f"MODEL.{draft.name}()"
    # The constructor's parameter and argument, what it stores, and how the case is found in that.
    parameter, argument, stored, path = draft.choose(
        [
            ("", "", case, "layer"),
            ("", "", case, "layer"),
            (", layer", case, "layer", "layer"),
            ("", "", f"nn.ModuleList([{case} for _ in range(1)])", "layer[0]"),
        ]
    )
    constructor = block(f"def __init__(self{parameter}):", ["super().__init__()", f"self.layer = {stored}"])
    body = [line.replace("CALL", f"self.{path}({names})") for line in lines]
    forward = block(f"def forward(self, {names}):", body)
    prefix = draft.define(block("class Outer(nn.Module):", [constructor, "", forward]))
    draft.caller_setup = [f"outer = {prefix}.Outer({argument})"]
    draft.constructor = f"outer.{path}"
    draft.caller = f"outer({names})"
