"""The case is differentiated twice or forwards, transformed, scripted or exported.

In the statements here, `f` is the case as a function of its first activation, `first`.
"""

from ..draft import Inapplicable
from ..syntax import block, expression

SECOND_DERIVATIVES = [
    """\
(slope,) = torch.autograd.grad(f(first).sin().sum(), first, create_graph=True)
slope.square().sum().backward()
return slope""",
    """\
options = {"create_graph": True}
(slope,) = torch.autograd.grad(f(first).sin().sum(), first, **options)
slope.square().sum().backward()
return slope""",
    """\
(slope,) = torch.autograd.grad(f(first).sin().sum(), first, None, True, True)
return torch.autograd.grad(slope.square().sum(), first)""",
    """\
f(first).sin().sum().backward(create_graph=first.requires_grad)
return torch.autograd.grad(first.grad.square().sum(), first)""",
    "return torch.autograd.functional.hvp(lambda t: f(t).sin().sum(), first, first.detach().cos())[1]",
    "return torch.autograd.functional.jvp(f, first, first.detach().cos())",
]
FORWARD_MODES = [
    "return torch.func.jvp(f, (first,), (first.cos(),))",
    "from torch.func import jvp\nreturn jvp(f, (first,), (first.cos(),))",
    "return torch.func.jacfwd(lambda scale: f(first * scale))(torch.ones(()))",
    """\
with forward_ad.dual_level():
    dual = forward_ad.make_dual(first, first.cos())
    return forward_ad.unpack_dual(f(dual)).tangent""",
]
FUNCTIONALS = [
    "return torch.func.grad(lambda t: f(t).sin().sum())(first)",
    "return torch.vmap(f)(torch.stack([first, first.cos()]))",
    "return torch.func.vmap(torch.func.grad(lambda t: f(t).sin().sum()))(torch.stack([first, first.cos()]))",
    "return torch.func.hessian(lambda scale: f(first * scale).sin().sum())(torch.ones(()))",
    "return torch.func.jacrev(torch.func.jacrev(lambda scale: f(first * scale).sin().sum()))(torch.ones(()))",
    "out, pull_back = torch.func.vjp(f, first)\nreturn out, pull_back(out.cos())",
]
ONNX_EXPORT = """\
file = io.BytesIO()
torch.onnx.export(net, ({names},), file, dynamo=False, opset_version={opset}, input_names={labels})
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(file.getvalue(), options)
given = dict(zip({labels}, ({names},)))
feeds = {{entry.name: given[entry.name].detach().numpy() for entry in session.get_inputs()}}
return session.run(None, feeds)"""


def second_derivative(draft):
    _differentiate(draft, SECOND_DERIVATIVES)


def forward_mode(draft):
    _differentiate(draft, FORWARD_MODES)


def functional(draft):
    _differentiate(draft, FUNCTIONALS)


def _differentiate(draft, bodies):
    first = draft.require_one_tensor()
    function = block(f"def f({first}):", [f"return {draft.call}"])
    _use(draft, function, draft.choose(bodies).replace("first", first), seen_as="gradient")


def torchscript(draft):
    draft.require_one_tensor()
    names = ", ".join(draft.inputs)
    if not draft.is_module and draft.chance(0.3):
        draft.function.decorator_list.insert(0, expression("torch.jit.script"))
        draft.is_scripted = True
        return
    scripted = f"torch.jit.script({draft.callee})"
    traced = f"torch.jit.trace({draft.callee}, ({names},), check_trace=False)"
    draft.is_scripted = draft.chance(0.7)
    _use(draft, f"return {scripted if draft.is_scripted else traced}({names})")


def onnx_export(draft):
    _make_exportable(draft)
    opset = draft.choose([11, 13, 14, 17, 20])
    _use(draft, ONNX_EXPORT.format(names=", ".join(draft.inputs), labels=list(draft.inputs), opset=opset))


def graph_capture(draft):
    _make_exportable(draft)
    names = ", ".join(draft.inputs)
    captured = draft.choose(
        ["torch.fx.symbolic_trace(net)", f"torch.export.export(net, ({names},)).module()"]
    )
    _use(draft, f"return {captured}({names})")


def _make_exportable(draft):
    draft.require_one_tensor()
    if draft.named("other"):
        raise Inapplicable
    draft.make_module()
    draft.is_training = False


def _use(draft, *lines, seen_as="output"):
    """Report what these statements return, in the place of a forward and a backward pass."""
    parameters = ", ".join(["net", *draft.inputs] if draft.is_module else draft.inputs)
    prefix = draft.define(block(f"def analyse({parameters}):", lines))
    draft.use = [f'seen["{seen_as}"] = {prefix}.analyse({parameters})']
