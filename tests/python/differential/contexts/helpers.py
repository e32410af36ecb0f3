"""Part of the chain is in a method or a function, which a subclass overrides or a patch replaces."""

import ast

from ..syntax import block, names_in, nodes_in_body, replace, statements


def overridden(draft):
    draft.make_module()
    _extract_method(draft)
    if draft.chance(0.3):
        mixin = block("class Damped:", [_override("return super().part(*parts) * 0.5")])
        variant = block(f"class Variant(Damped, MODEL.{draft.name}):", ["pass"])
        prefix = draft.define(f"{mixin}\n\n\n{variant}")
        draft.constructor = f"{prefix}.Variant()"
    else:
        draft.subclass(
            _override(draft.choose(["return super().part(*parts) * 0.5", "return parts[0].cos()"]))
        )


def _override(statement):
    return block("def part(self, *parts):", [statement])


def patched(draft):
    if draft.chance(0.5):
        draft.make_module()
        _patch_method(draft)
    else:
        _patch_function(draft)


def _patch_method(draft):
    _extract_method(draft)
    owner = f"MODEL.{draft.name}"
    damped = block("def damped(*parts):", ["return original(*parts) * 0.5"])
    ways = [
        f"{owner}.part = damped",
        f'setattr({owner}, "part", damped)',
        "type(net).part = damped",
        "net.part = types.MethodType(damped, net)",
        "net.part = functools.partial(damped, net)",
        f'mock.patch.object({owner}, "part", damped).start()',
    ]
    draft.do(f"original = {owner}.part", damped, draft.choose(ways))


def _patch_function(draft):
    functions = {node.name for node in draft.tree.body if isinstance(node, ast.FunctionDef)}
    own = sorted(functions & names_in(draft.function))
    name = draft.choose(own) if own and draft.chance(0.8) else _extract_function(draft)
    original = f"original = MODEL.{name}"
    damped = block("def damped(*parts):", ["return original(*parts) * 0.5"])
    if draft.chance(0.3):
        lines = [f"global {name}", original, damped, f"{name} = damped"]
        draft.definitions["MODEL"].append(block("def patch():", lines))
        draft.setup.append("MODEL.patch()")
        return
    ways = [
        f"MODEL.{name} = damped",
        f'setattr(MODEL, "{name}", damped)',
        f'mock.patch.object(MODEL, "{name}", damped).start()',
        f'mock.patch(MODEL.__name__ + ".{name}", damped).start()',
        f'mock.patch(f"{{MODEL.__name__}}.{name}", damped).start()',
    ]
    draft.definitions["TOOLS"].append(block("def patch():", [original, damped, draft.choose(ways)]))
    draft.setup.append("TOOLS.patch()")


def _extract_method(draft):
    step, parameters = _step(draft)
    header = f"def part({', '.join(['self', *parameters])}):"
    replace(draft.function, step, f"self.part({', '.join(parameters)})")
    draft.node.body += statements(block(header, [f"return {ast.unparse(step)}"]))


def _extract_function(draft):
    step, parameters = _step(draft)
    parameters += sorted(names_in(step) & {"self"})
    signature = f"part({', '.join(parameters)})"
    replace(draft.function, step, signature)
    draft.add_before_case(block(f"def {signature}:", [f"return {ast.unparse(step)}"]))
    return "part"


def _step(draft):
    """An expression of the case, and the local names that it reads."""
    step = draft.choose(step for step in draft.steps() if not isinstance(step, ast.Name))
    stored = [node for node in nodes_in_body(draft.function) if isinstance(node, ast.Name)]
    stored = {node.id for node in stored if isinstance(node.ctx, ast.Store)}
    return step, sorted(names_in(step) & (stored | set(draft.inputs)))
