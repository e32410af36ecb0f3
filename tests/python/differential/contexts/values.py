"""A number in the case is no constant: it changes later, or it is a tensor."""

import ast

from ..syntax import add_parameter, block, last_name, nodes_in_body, number_of, replace, statements

AXIS_FIRST = {"softmax", "log_softmax", "mean", "sum", "var", "amax", "logsumexp"}


def changed_value(draft):
    if draft.is_module and draft.chance(0.5):
        _change_own_attribute(draft)
        return
    site, old = _site(draft, may_be_axis=True)
    is_axis = isinstance(old, int) and site.is_axis
    new = (0 if old else 1) if is_axis else _other_number(old)
    holder = draft.choose([_attribute, _attribute, _global, _setting, _default, _field])
    holder(draft, site, repr(old), repr(new))


def tensor_for_number(draft):
    site, old = _site(draft, may_be_axis=False)
    old = float(old)
    forms = ["torch.tensor({}, dtype=DTYPE)", "torch.full((1,), {}, dtype=DTYPE)"]
    forms += ["torch.linspace(0.5, 1.5, 16, dtype=DTYPE) * {}", "torch.full((2, 1, 1), {}, dtype=DTYPE)"]
    forms += ["torch.tensor({}, dtype=torch.float64)", "torch.full((1,), {})"]
    form = draft.choose(forms)
    draft.has_mixed_dtypes |= "DTYPE" not in form
    holder = draft.choose([_attribute, _global, _default, _default, _learned, _learned_by_caller, _buffer])
    holder(draft, site, repr(old), form.format(old))


class _Site:
    """A place in the case for a number."""

    def __init__(self, draft, node, template="{}", is_axis=False):
        self.draft, self.node, self.template, self.is_axis = draft, node, template, is_axis

    def fill(self, source):
        replace(self.draft.function, self.node, self.template.replace("{}", source))


def _site(draft, may_be_axis):
    """A literal of the case, or a factor of one or a term of zero that is put into it. Also its value."""
    # Making the module rewrites the nodes, so it has to come first.
    if draft.chance(0.6):
        draft.make_module()
    nodes = nodes_in_body(draft.function)
    operands = [side for node in nodes if isinstance(node, ast.BinOp) for side in (node.left, node.right)]
    arguments = [argument for node in nodes if isinstance(node, ast.Call) for argument in node.args]
    arguments += [node.value for node in nodes if isinstance(node, ast.keyword)]
    literals = [node for node in operands if number_of(node) is not None]
    literals += [node for node in arguments if isinstance(number_of(node), float)]
    axes = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "dim"]
    calls = [node for node in nodes if isinstance(node, ast.Call) and last_name(node.func) in AXIS_FIRST]
    axes += [argument for call in calls for argument in call.args]
    axes = [node for node in axes if isinstance(number_of(node), int)]
    if may_be_axis and axes and draft.chance(0.25):
        axis = draft.choose(axes)
        return _Site(draft, axis, is_axis=True), number_of(axis)
    if literals and draft.chance(0.65):
        literal = draft.choose(literals)
        return _Site(draft, literal), number_of(literal)
    step = draft.choose(draft.steps())
    operator, neutral = draft.choose([("/", 1.0), ("*", 1.0), ("*", 1), ("+", 0.0)])
    return _Site(draft, step, f"({ast.unparse(step)}) {operator} {{}}"), neutral


def _other_number(old):
    if abs(old) < 0.02:
        return 0.25
    return old * 2 if isinstance(old, int) else old / 2


def _stores(target, old, new):
    """Ways to give `target` its new value."""
    ways = [
        f"{target} = {new}",
        f"{target}, _ = {new}, None",
        block("for _ in range(2):", [f"{target} = {new}"]),
    ]
    if "torch" not in new:
        ways.append(f"{target} += {new} - {old}")
        if isinstance(ast.literal_eval(old), float) and float(old):
            ways += [f"{target} *= {float(new) / float(old)}"] * 2
    return ways


def _attribute_stores(owner, name, old, new):
    by_name = block(f'for key, value in {{"{name}": {new}}}.items():', [f"setattr({owner}, key, value)"])
    return [
        *_stores(f"{owner}.{name}", old, new),
        f'setattr({owner}, "{name}", {new})',
        by_name,
        f"vars({owner}).update({name}={new})",
        f'{owner}.__dict__["{name}"] = {new}',
        f"alias = {owner}\nalias.{name} = {new}",
    ]


def _change_own_attribute(draft):
    stores = draft.stored_attributes()
    name = draft.choose(name for name, store in stores if not _makes_object(store.value))
    scaled = f"net.{name} * 0.5 + 0.1"
    draft.do(
        draft.choose([f"net.{name} *= 3", f"net.{name} = {scaled}", f'setattr(net, "{name}", {scaled})'])
    )


def _makes_object(value):
    return isinstance(value, ast.Call) and not ast.unparse(value.func).startswith("math.")


def _attribute(draft, site, old, new):
    if not draft.is_module:
        _global(draft, site, old, new)
        return
    site.fill("self.level")
    origin = draft.choose(["literal", "literal", "class", "argument"])
    if origin == "class":
        draft.node.body[:0] = statements(f"level = {old}")
    elif origin == "argument":
        add_parameter(draft.initialiser, "level", old, draft.choose([None, _hint(old)]))
        draft.store_attribute("level", "level")
    else:
        draft.store_attribute("level", old)
    way = draft.choose(["outside", "outside", "method", "subclass", origin, origin])
    if way == "argument":
        keywords = draft.choose([f"level={new}", f'**{{"level": {new}}}'])
        draft.constructor = f"MODEL.{draft.name}({keywords})"
    elif way == "class" and draft.chance(0.5):
        draft.subclass(f"level = {new}")
    elif way == "class":
        draft.do(f"MODEL.{draft.name}.level = {new}")
    elif way == "subclass":
        draft.subclass_that_sets("level", new)
    elif way == "method":
        draft.node.body += statements(
            block("def anneal(self):", [draft.choose(_stores("self.level", old, new))])
        )
        draft.do("net.anneal()")
    else:
        draft.do(draft.choose(_attribute_stores("net", "level", old, new)))


def _hint(old):
    return type(ast.literal_eval(old)).__name__


def _global(draft, site, old, new):
    site.fill("LEVEL")
    draft.add_before_case(f"LEVEL = {old}")
    if draft.chance(0.5):
        way = draft.choose([*_stores("LEVEL", old, new), f'globals()["LEVEL"] = {new}'])
        draft.definitions["MODEL"].append(block("def anneal():", ["global LEVEL", way]))
        draft.setup.append("MODEL.anneal()")
    else:
        # In model.py itself, these would be stores to a local.
        lines = [draft.choose(_attribute_stores("MODEL", "LEVEL", old, new))]
        draft.definitions["TOOLS"].append(block("def anneal():", lines))
        draft.setup.append("TOOLS.anneal()")


def _setting(draft, site, old, new):
    site.fill("settings.LEVEL")
    draft.other_files["settings.py"] = f"LEVEL = {old}\n"
    draft.do(draft.choose(_attribute_stores("settings", "LEVEL", old, new)))


def _field(draft, site, old, new):
    field, options = draft.choose(
        [
            ('OPTIONS["level"]', f'OPTIONS = {{"level": {old}}}'),
            ("OPTIONS.level", f"OPTIONS = types.SimpleNamespace(level={old})"),
            ("Options.level", block("class Options:", [f"level = {old}"])),
        ]
    )
    site.fill(field)
    draft.add_before_case(options)
    draft.do(draft.choose(_stores(f"MODEL.{field}", old, new)))


def _default(draft, site, old, new):
    site.fill("level")
    add_parameter(draft.function, "level", old, draft.choose([None, _hint(old), _hint(old)]))
    way = draft.choose([new, f"level={new}", f'**{{"level": {new}}}', "partial"])
    if way == "partial":
        draft.setup.append(f"bound = functools.partial({draft.callee}, level={new})")
        draft.caller = f"bound({', '.join(draft.inputs)})"
    else:
        draft.more_arguments.append(way)


def _learned(draft, site, old, new):
    if not draft.is_module:
        _learned_by_caller(draft, site, old, new)
        return
    site.fill("self.level")
    # `net.to` gives a parameter the project's dtype.
    parameter = f"nn.Parameter({new.replace('DTYPE', 'torch.float32')})"
    draft.store_attribute("level", parameter)


def _learned_by_caller(draft, site, old, new):
    draft.setup.append(f"learned = nn.Parameter({new})")
    draft.also_seen["gradient of the number"] = "learned.grad"
    site.fill("level")
    add_parameter(draft.function, "level", old, draft.choose([None, "float"]))
    draft.more_arguments.append(draft.choose(["learned", "level=learned"]))


def _buffer(draft, site, old, new):
    if not draft.is_module:
        _default(draft, site, old, new)
        return
    site.fill("self.level")
    draft.initialiser.body += statements(
        f'self.register_buffer("level", {new.replace("DTYPE", "torch.float32")})'
    )
    if draft.chance(0.5):
        draft.do("net.level.mul_(0.5)")
