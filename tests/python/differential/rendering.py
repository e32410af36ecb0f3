"""A draft's files.

model.py holds the case. `main` in main.py uses it in its contexts, and returns all that is compared.
`main` in train.py uses it plainly, and is what gets profiled.
"""

import ast
import re

from .draft import Places
from .inputs import input_named
from .syntax import block, names_in

# The harness runs this file's `make` for `main`. No walk of hotfuse's enters a hidden folder.
UNSEEN_INPUTS = ".data/batch.py"
IMPORTS = {
    "functools": "import functools",
    "io": "import io",
    "types": "import types",
    "mock": "from unittest import mock",
    "onnxruntime": "import onnxruntime",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "nn": "from torch import nn",
    "forward_ad": "from torch.autograd import forward_ad",
    "tools": "import tools",
    "settings": "import settings",
}
BACKWARD = """\
loss = {loss}
if {needs_backward}:
    loss.backward()"""
PROJECTION = "({0}.float() * torch.randn({0}.shape)).sum()"


def files(draft, are_inputs_visible, imports_by_name):
    """The project as it is checked and run, less its settings and train.py."""
    model_module = (draft.namesake or Places()).used
    name = draft.name if imports_by_name else None
    sources = {_path(model_module): _model(draft), **draft.other_files}
    if draft.definitions["TOOLS"]:
        sources["tools.py"] = _file(draft, "TOOLS", draft.definitions["TOOLS"], model_module, name)
    made = {name: made.source(draft.dtype, draft.needs_gradients) for name, made in draft.inputs.items()}
    if not are_inputs_visible:
        entries = [f'    "{name}": {source},' for name, source in made.items()]
        make = block("def make():", ["return {", *entries, "}"])
        sources[UNSEEN_INPUTS] = _file(draft, "MAIN", [make])
        made = {name: f'batch["{name}"]' for name in made}
    parts = [*draft.definitions["MAIN"], _main(draft, made)]
    sources["main.py"] = _file(draft, "MAIN", parts, model_module, name)
    return sources


def profiled_files(draft, places=None):
    """model.py and train.py, which runs it in float32 and in no context."""
    places = places or Places()
    has_gradients = draft.is_profiled_with_gradients
    made = {name: input_named(name).source("float32", has_gradients) for name in draft.inputs}
    lines = _build(draft, f"MODEL.{draft.name}()", "float32", draft.is_profiled_in_training)
    lines += [f"{name} = {source}" for name, source in made.items()]
    call = f"out = {draft.callee}({', '.join(made)})"
    if has_gradients:
        lines += [call, _backward(draft.returns_one_tensor)]
    else:
        lines.append(block("with torch.no_grad():", [call]))
    return {
        places.training_folder + _path(places.profiled): _model(draft),
        places.training_folder + "train.py": _file(
            draft, "MAIN", [block("def main():", lines)], places.profiled
        ),
    }


def _path(module):
    return module.replace(".", "/") + ".py"


def _main(draft, made):
    lines = ["log = []", "seen = {}", *draft.caller_setup]
    lines += _build(draft, draft.constructor or f"MODEL.{draft.name}()", draft.dtype, draft.is_training)
    lines += draft.setup
    lines += [f"{name} = {source}" for name, source in made.items()]
    lines += [_in_modes(draft, draft.use)] if draft.use else _forward_and_backward(draft)
    seen = {"hook calls": "log", **draft.also_seen}
    seen |= {f"input {name}": name for name in draft.named("data", "weight", "mask")}
    if draft.needs_gradients:
        seen |= {f"gradient of {name}": f"{name}.grad" for name in draft.named("data", "weight")}
        if draft.is_module:
            seen["gradients of parameters"] = "[parameter.grad for parameter in net.parameters()]"
    lines += [f'seen["{name}"] = {source}' for name, source in seen.items()]
    return block("def main(batch):", [*lines, "return seen"])


def _build(draft, constructor, dtype, is_training):
    if not draft.is_module:
        return []
    return [
        f"net = {constructor}",
        block("for parameter in net.parameters():", ["nn.init.uniform_(parameter, 0.1, 1.0)"]),
        f"net.to(torch.{dtype})",
        "net.train()" if is_training else "net.eval()",
    ]


def _forward_and_backward(draft):
    lines = [_in_modes(draft, [f"out = {draft.call}"]), 'seen["output"] = out']
    if draft.needs_gradients:
        lines.append(_backward(draft.returns_one_tensor and not draft.caller_returns_pair))
    return lines


def _in_modes(draft, lines):
    modes = [draft.autocast_source, None if draft.needs_gradients else "torch.no_grad()"]
    modes = list(filter(None, modes))
    return block(f"with {', '.join(modes)}:", lines) if modes else "\n".join(lines)


def _backward(is_one_tensor):
    if is_one_tensor:
        return BACKWARD.format(loss=PROJECTION.format("out"), needs_backward="loss.requires_grad")
    loss = f"sum({PROJECTION.format('part')} for part in parts if torch.is_tensor(part))"
    backward = BACKWARD.format(loss=loss, needs_backward="torch.is_tensor(loss) and loss.requires_grad")
    return "parts = out if isinstance(out, tuple) else [out]\n" + backward


def _model(draft):
    return _file(draft, "MODEL", [ast.unparse(draft.tree), *draft.definitions["MODEL"]])


def _file(draft, own_prefix, parts, model_module="model", imported_name=None):
    source = "\n\n\n".join(parts).replace(f"{own_prefix}.", "").replace("DTYPE", f"torch.{draft.dtype}")
    imports = []
    if imported_name and re.search(rf"MODEL\.{imported_name}\b", source):
        source = re.sub(rf"MODEL\.{imported_name}\b", imported_name, source)
        imports.append(f"from {model_module} import {imported_name}")
    if "MODEL" in source:
        imports.append("import model" if model_module == "model" else f"import {model_module} as model")
    source = source.replace("MODEL", "model").replace("TOOLS", "tools")
    imports = _missing_imports(source) + imports
    separator = "\n" if source.startswith(("import ", "from ")) else "\n\n\n"
    return (("\n".join(imports) + separator if imports else "") + source).rstrip() + "\n"


def _missing_imports(source):
    tree = ast.parse(source)
    imported = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    if "*" in imported:
        return []
    missing = names_in(tree) - names_in(tree, ast.Store) - imported
    return [line for name, line in IMPORTS.items() if name in missing]
