"""Small edits of Python's syntax trees."""

import ast
import textwrap


def expression(source):
    return ast.parse(source, mode="eval").body


def statements(source):
    return ast.parse(textwrap.dedent(source)).body


def block(header, lines):
    """The source of a compound statement."""
    return header + "\n" + textwrap.indent("\n".join(lines), "    ")


def names_in(node, context=ast.Load):
    names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


def nodes_in_body(function):
    return [node for statement in function.body for node in ast.walk(statement)]


def last_name(node):
    """`softmax` of both `F.softmax` and `softmax`."""
    return getattr(node, "attr", None) or getattr(node, "id", None)


def is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"


def number_of(node):
    """The value of a literal number, with its sign, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = number_of(node.operand)
        return None if value is None else -value
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return node.value
    return None


def replace(root, old, source):
    """Put the expression `source` in the place of the node `old`."""

    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            return expression(source) if node is old else self.generic_visit(node)

    Replacer().visit(root)


def add_parameter(function, name, default, hint=None):
    function.args.args.append(ast.arg(name, hint and expression(hint)))
    function.args.defaults.append(expression(default))
