"""An import that a fix adds would collide with a name, or make an optional package mandatory."""

import ast

from ..draft import Inapplicable
from ..syntax import block, expression, names_in, statements

# As torchvision's `functional` is often imported.
IMAGES = "def hflip(image):\n    return image.flip(-1)\n"
OPTIONAL_TORCH_NPU = [
    "try:\n    import torch_npu\nexcept ImportError:\n    torch_npu = None",
    "try:\n    import torch_npu\n\n    HAS_NPU = True\nexcept Exception:\n    HAS_NPU = False",
    'import importlib.util\n\nif importlib.util.find_spec("torch_npu"):\n    import torch_npu',
    "import contextlib\n\nwith contextlib.suppress(ImportError):\n    import torch_npu",
    'def use_ascend():\n    import torch_npu\n\n    return "npu"',
    'import os\n\nif os.environ.get("USE_ASCEND"):\n    import torch_npu',
]


def star(draft):
    taken = names_in(draft.tree) | names_in(draft.tree, ast.Store)
    name = draft.choose(name for name in ["F", "F", "F", "torch_npu", "math"] if name not in taken)
    draft.other_files["images.py"] = IMAGES
    flip = block("def flip(image):", [f"return {name}.hflip(image)"])
    way = draft.choose(["into another file", "through a package", "into the model"])
    if way == "into the model":
        # Rendering adds no import beside a star, so the star has to bring these.
        draft.other_files["common.py"] = f"import torch\nfrom torch import nn\n\nimport images as {name}\n"
        draft.tree.body[:0] = statements("from common import *")
        draft.tree.body += statements(flip)
        draft.also_seen["flipped"] = "MODEL.flip(torch.arange(3))"
        return
    origin = "model"
    if way == "through a package":
        origin = "layers"
        draft.other_files["layers/__init__.py"] = "from model import *\n"
    draft.definitions["TOOLS"] += [f"import images as {name}\nfrom {origin} import *", flip]
    draft.also_seen["flipped"] = "TOOLS.flip(torch.arange(3))"


def optional_torch(draft):
    """model.py also has a function that needs no torch, which light.py calls on a machine without it."""
    imports = [node for node in draft.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    others = [node for node in draft.tree.body if node not in imports]
    if not all(isinstance(node, ast.FunctionDef) and not node.decorator_list for node in others):
        raise Inapplicable
    for parameter in draft.function.args.args:
        if parameter.annotation:
            parameter.annotation = expression('"torch.Tensor"')
    lines = ["import torch", *(line for line in map(ast.unparse, imports) if line != "import torch")]
    ways = [
        block("try:", lines) + "\nexcept ImportError:\n    pass",
        block("try:", lines) + "\nexcept ImportError:\n    torch = None",
        "import importlib.util\n" + block('if importlib.util.find_spec("torch"):', lines),
        "in each function",
    ]
    header = draft.choose(ways)
    if header == "in each function":
        header = "import typing\n" + block("if typing.TYPE_CHECKING:", ["import torch"])
        for function in others:
            function.body[:0] = statements("\n".join(lines))
    draft.tree.body = [*statements(header), *others, *statements("def thin(items):\n    return items[::2]")]
    light = block("def main(batch):", ['return {"thinned": model.thin([1, 2, 3])}'])
    draft.other_files["light.py"] = f"import model\n\n\n{light}\n"
    draft.has_optional_torch = True


def optional_torch_npu(draft):
    if "torch_npu" in names_in(draft.tree):
        raise Inapplicable
    source = draft.choose(OPTIONAL_TORCH_NPU)
    if draft.chance(0.5):
        draft.add_before_case(source)
    else:
        draft.other_files["devices.py"] = source + "\n"
        draft.definitions["MAIN"].append("import devices")
    draft.has_optional_torch_npu = True
