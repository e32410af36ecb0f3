"""A project in the making. Contexts edit it, and `rendering` turns it into files.

Source here names a thing of model.py as `MODEL.thing`, and one of tools.py or main.py likewise.
Rendering spells that as each file must. `DTYPE` stands for the project's dtype.
"""

import ast
import copy
from dataclasses import dataclass

from .inputs import input_named
from .syntax import block, expression, is_on_self, last_name, nodes_in_body, statements

MODULE = """
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
"""
CONSTRUCTOR = """
def __init__(self):
    super().__init__()
"""
ELEMENTWISE = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.MatMult, ast.Pow)
NOT_TENSORS = {"size", "dim", "finfo", "float", "int", "len", "range", "chunk", "split", "unbind", "max"}


class Inapplicable(Exception):
    """The context has nothing to work on in this case."""


@dataclass(frozen=True)
class Places:
    """The module that main.py imports, the folder of train.py, and the module that train.py imports."""

    used: str = "model"
    training_folder: str = ""
    profiled: str = "model"


class Draft:
    def __init__(self, case, random):
        self.random = random
        self.tree = ast.parse(case.source)
        self.name = case.name
        parameters = [parameter.arg for parameter in self.function.args.args]
        self.inputs = {name: input_named(name) for name in parameters if name != "self"}
        # What to build the model from, if not the case's own class without arguments.
        self.constructor = None
        # Statements that run once the model is built.
        self.setup = []
        self.definitions = {"MODEL": [], "TOOLS": [], "MAIN": []}
        self.other_files = {}
        # What stands between main.py and the case, as the source of a call, and the lines that build it.
        self.caller = None
        self.caller_setup = []
        self.caller_returns_pair = False
        self.more_arguments = []
        # Statements that fill `seen`, if not one forward and one backward pass.
        self.use = None
        # Expressions that main.py reports as well.
        self.also_seen = {}
        self.dtype = "float32"
        self.has_mixed_dtypes = False
        # The dtype of autocast, and the `with` item that turns it on.
        self.autocast = None
        self.autocast_source = None
        self.is_training = random.random() < 0.5
        self.is_profiled_in_training = self.is_training
        self.needs_gradients = True
        self.is_profiled_with_gradients = random.random() < 0.75
        # Whether the results are bins or indices, in which no difference is rounding.
        self.is_discrete = False
        # The draft that the profile is of, if not this one.
        self.profiled = None
        # Where that draft is, if it is another file than this one.
        self.namesake = None
        self.is_scripted = False
        self.has_optional_torch = False
        self.has_optional_torch_npu = False

    def choose(self, options):
        options = list(options)
        if not options:
            raise Inapplicable
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def snapshot(self):
        return copy.deepcopy(self)

    @property
    def node(self):
        return next(node for node in self.tree.body if getattr(node, "name", None) == self.name)

    @property
    def is_module(self):
        return isinstance(self.node, ast.ClassDef)

    @property
    def classes(self):
        return [node for node in self.tree.body if isinstance(node, ast.ClassDef)]

    @property
    def function(self):
        """The case itself, or its `forward`."""
        if not self.is_module:
            return self.node
        methods = (node for owner in [self.node, *reversed(self.classes)] for node in owner.body)
        return next(method for method in methods if getattr(method, "name", None) == "forward")

    @property
    def initialiser(self):
        """The case's `__init__`, which is added if it has none."""
        for node in self.node.body:
            if getattr(node, "name", None) == "__init__":
                return node
        self.node.body[:0] = statements(CONSTRUCTOR)
        return self.node.body[0]

    @property
    def last_return(self):
        last = self.function.body[-1]
        while isinstance(last, ast.With):
            last = last.body[-1]
        return last if isinstance(last, ast.Return) else None

    @property
    def returns_one_tensor(self):
        if self.last_return is None or "array" in self.inputs:
            return False
        value = self.last_return.value
        is_plain_python = isinstance(value, ast.Call) and last_name(value.func) in ("dict", "item")
        return not isinstance(value, ast.Tuple) and not is_plain_python

    @property
    def callee(self):
        return "net" if self.is_module else f"MODEL.{self.name}"

    @property
    def call(self):
        return self.caller or f"{self.callee}({', '.join([*self.inputs, *self.more_arguments])})"

    def named(self, *roles):
        return [name for name, made in self.inputs.items() if made.role in roles]

    def require_one_tensor(self):
        """Give the name of the first activation, in a case that makes one tensor from some."""
        if not self.returns_one_tensor or not self.named("data"):
            raise Inapplicable
        return self.named("data")[0]

    def steps(self):
        """The expressions in the case that most likely give a tensor."""
        nodes = nodes_in_body(self.function)
        locals_ = {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        tensors = locals_ | set(self.named("data", "weight"))
        return [node for node in nodes if _is_tensor(node, tensors)]

    def stored_attributes(self):
        """Each `self.name = value` of the case and its bases, as a pair of the name and the statement."""
        initialisers = (node for owner in self.classes for node in owner.body)
        initialisers = [node for node in initialisers if getattr(node, "name", None) == "__init__"]
        stores = [node for method in initialisers for node in method.body if isinstance(node, ast.Assign)]
        read = {node.attr for node in nodes_in_body(self.function) if is_on_self(node)}
        stores = [store for store in stores if is_on_self(store.targets[0])]
        return [(store.targets[0].attr, store) for store in stores if store.targets[0].attr in read]

    def make_module(self):
        """Turn a function into the `forward` of a class, in which its weights may become parameters."""
        if self.is_module:
            return
        function = self.node
        (module,) = statements(MODULE)
        self.tree.body[self.tree.body.index(function)] = module
        self.name = module.name
        function.name = "forward"
        function.args.args.insert(0, ast.arg("self"))
        module.body.append(function)
        if not function.args.defaults and self.chance(0.7):
            for name in self.named("weight"):
                self._make_parameter(name)

    def _make_parameter(self, name):
        shape = self.inputs.pop(name).shape
        self.store_attribute(name, f"nn.Parameter(torch.ones({shape}))")
        arguments = self.function.args
        arguments.args = [parameter for parameter in arguments.args if parameter.arg != name]

        class OntoSelf(ast.NodeTransformer):
            def visit_Name(self, node):
                return expression(f"self.{name}") if node.id == name else node

        OntoSelf().visit(self.function)

    def add_hints(self):
        tensors = self.named("data", "weight", "mask", "index")
        for parameter in self.function.args.args:
            if parameter.arg in tensors and parameter.annotation is None:
                parameter.annotation = expression("torch.Tensor")

    def store_attribute(self, name, value):
        self.initialiser.body += statements(f"self.{name} = {value}")

    def add_before_case(self, source):
        index = self.tree.body.index(self.node)
        self.tree.body[index:index] = statements(source)

    def define(self, source):
        """Put a definition in the case's file or in another, and give that file's prefix."""
        prefix = self.choose(self.definitions)
        self.definitions[prefix].append(source)
        return prefix

    def do(self, *lines):
        """Run statements once the model is built: in main.py, or in a function of any file."""
        if self.chance(0.3):
            self.setup += lines
            return
        parameters = "net, log" if self.is_module else "log"
        prefix = self.define(block(f"def prepare({parameters}):", lines))
        self.setup.append(f"{prefix}.prepare({parameters})")

    def subclass(self, *lines):
        """Build a subclass that has this body, in the place of the case."""
        prefix = self.define(block(f"class Variant(MODEL.{self.name}):", lines))
        self.constructor = f"{prefix}.Variant()"

    def subclass_that_sets(self, name, value):
        self.subclass(block("def __init__(self):", ["super().__init__()", f"self.{name} = {value}"]))


def _is_tensor(node, tensors):
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return False
    if isinstance(node, ast.Name):
        return node.id in tensors
    if isinstance(node, ast.BinOp) and isinstance(node.op, ELEMENTWISE):
        return _is_tensor(node.left, tensors) or _is_tensor(node.right, tensors)
    if isinstance(node, ast.UnaryOp | ast.Subscript):
        return _is_tensor(getattr(node, "operand", None) or node.value, tensors)
    if isinstance(node, ast.Call) and (last_name(node.func) not in NOT_TENSORS):
        operands = [getattr(node.func, "value", None), *node.args]
        return any(_is_tensor(operand, tensors) for operand in operands)
    return False
