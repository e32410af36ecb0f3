"""A submodule in the chain is hooked, replaced or reconfigured, so that its call must stay."""

import ast

from ..syntax import block, last_name, nodes_in_body, replace

CLASSES = {
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "silu": "SiLU",
    "gelu": "GELU",
    "softplus": "Softplus",
    "relu6": "ReLU6",
}
OPTIONS = {
    "Softmax": ["dim = -2", "dim = 0"],
    "LogSoftmax": ["dim = 0"],
    "GELU": ['approximate = "tanh"', 'approximate = "none"'],
    "Softplus": ["beta = 2.0", "threshold = 0.5"],
    "Dropout": ["p = 0.25", "training = True"],
    "LayerNorm": ["eps = 0.5", "bias = None", "weight = None"],
    "RMSNorm": ["eps = 0.5", "weight = None"],
    "GroupNorm": ["eps = 0.5", "num_groups = 1"],
    "NLLLoss": ['reduction = "sum"', "ignore_index = 3"],
    "SiLU": ["inplace = True"],
}
# The registering method, and the hook's parameters and statements.
HOOKS = [
    ("forward_hook", "module, inputs, output", ["log.append(output.detach().clone())"]),
    ("forward_hook", "module, inputs, output", ["return output * 0.5"]),
    ("forward_pre_hook", "module, inputs", ["log.append(inputs[0].shape)"]),
    ("forward_pre_hook", "module, inputs", ["return (inputs[0] * 0.5, *inputs[1:])"]),
    ("full_backward_hook", "module, to_inputs, from_outputs", ["log.append(len(from_outputs))"]),
]


def hooked(draft):
    name, class_name = _submodule(draft)
    method, parameters, body = draft.choose(HOOKS)
    register = f"register_{method}(hook)"
    if draft.chance(0.2):
        only_ours = block(f"if type(module).__name__ == {class_name!r}:", body)
        hook = block(f"def hook({parameters}):", [only_ours])
        draft.do(hook, f"torch.nn.modules.module.register_module_{method}(hook)")
        return
    draft.do(block(f"def hook({parameters}):", body), _on_submodule(draft, name, class_name, register))


def replaced(draft):
    name, class_name = _submodule(draft)
    new = draft.choose(["nn.Softsign()", "nn.ReLU()", "nn.Sequential(OLD, nn.Softsign())"])
    if draft.chance(0.25):
        draft.subclass_that_sets(name, new.replace("OLD", f"self.{name}"))
        return
    new = new.replace("OLD", f"net.{name}")
    swap = block(f"if type(child).__name__ == {class_name!r}:", ["setattr(net, key, nn.Softsign())"])
    ways = [
        f"net.{name} = {new}",
        f'setattr(net, "{name}", {new})',
        f'net.add_module("{name}", {new})',
        f'net.set_submodule("{name}", {new})',
        f'net._modules["{name}"] = {new}',
        block("for key, child in list(net.named_children()):", [swap]),
        f"net.{name}.forward = F.softsign",
        f"type(net.{name}).forward = lambda self, x: F.softsign(x)",
    ]
    draft.do(draft.choose(ways))


def reconfigured(draft):
    name, class_name = _submodule(draft)
    option = draft.choose(OPTIONS.get(class_name, []))
    if option == "training = True":
        draft.is_training = draft.is_profiled_in_training = False
        option = draft.choose([option, "train()"])
    elif class_name == "Dropout":
        draft.is_training = True
    if draft.chance(0.2) and "=" in option:
        draft.subclass_that_sets(f"{name}.{option.split(' = ')[0]}", option.split(" = ")[1])
    else:
        draft.do(_on_submodule(draft, name, class_name, option))


def _on_submodule(draft, name, class_name, action):
    """A statement that finds the submodule, and does `submodule.action`."""
    is_ours = f"isinstance(part, nn.{class_name})" if class_name[0] != "_" else f"part is net.{name}"
    if_ours = block(f"if {is_ours}:", [f"part.{action}"])
    if_named = block(f'if path.endswith("{name}"):', [f"part.{action}"])
    return draft.choose(
        [
            f"net.{name}.{action}",
            f"net.{name}.{action}",
            f'net.get_submodule("{name}").{action}',
            f"part = net.{name}\npart.{action}",
            block("for part in net.modules():", [if_ours]),
            block("for path, part in net.named_modules():", [if_named]),
            block("def visit(part):", [if_ours]) + "\nnet.apply(visit)",
        ]
    )


def _submodule(draft):
    """The name and the class of a submodule that the case calls. One is made if need be."""
    draft.make_module()
    made = [(name, store.value) for name, store in draft.stored_attributes()]
    own = [(name, last_name(value.func)) for name, value in made if isinstance(value, ast.Call)]
    own = [(name, class_name) for name, class_name in own if _is_module_class(class_name)]
    if own and draft.chance(0.8):
        return draft.choose(own)
    calls = [node for node in nodes_in_body(draft.function) if isinstance(node, ast.Call)]
    calls = [call for call in calls if last_name(call.func) in CLASSES and _operands(call)]
    if calls and draft.chance(0.8):
        return _submodule_for(draft, draft.choose(calls))
    step = draft.choose(draft.steps())
    class_name, options = draft.choose([("Identity", ""), ("Dropout", "0.0"), ("Dropout", "0.5")])
    draft.store_attribute("inner", f"nn.{class_name}({options})")
    replace(draft.function, step, f"self.inner({ast.unparse(step)})")
    return "inner", class_name


def _is_module_class(name):
    return name.lstrip("_")[0].isupper() and name != "Parameter"


def _operands(call):
    """The tensor and then the options, in a function's spelling or a method's. None for a submodule."""
    owner = ast.unparse(getattr(call.func, "value", call.func))
    if owner == "self":
        return None
    is_method = isinstance(call.func, ast.Attribute) and owner not in ("torch", "F", "np")
    return [call.func.value, *call.args, *call.keywords] if is_method else [*call.args, *call.keywords]


def _submodule_for(draft, call):
    tensor, *options = map(ast.unparse, _operands(call))
    options = [option for option in options if not option.startswith("dtype=")]
    class_name = CLASSES[last_name(call.func)]
    draft.store_attribute("inner", f"nn.{class_name}({', '.join(options)})")
    replace(draft.function, call, f"self.inner({tensor})")
    return "inner", class_name
