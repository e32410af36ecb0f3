"""The profile is of other code: of the file before an edit, or of a file of that name in another folder.

Each edit here keeps the lines where they are, and the operators much as they were.
"""

import ast

from ..draft import Places
from ..syntax import expression, last_name, replace, statements

NAMESAKES = [
    Places(used="variants.model"),
    Places(training_folder="experiments/"),
    Places(profiled="experiments.model"),
    # To hotfuse, a hidden folder is outside the project.
    Places(used="variants.model", training_folder=".elsewhere/", profiled="experiments.model"),
    Places(training_folder=".elsewhere/", profiled="experiments.model"),
]


def edited(draft):
    if draft.named("weight") and draft.chance(0.7):
        draft.make_module()
    stores = [store for _, store in draft.stored_attributes()]
    edits = [(store, new) for store in stores for new in _other_values(store.value)]
    if edits:
        store, new = draft.choose(edits)
        draft.profiled = draft.snapshot()
        store.value = expression(new)
    else:
        _edit_first_line(draft)


def namesake(draft):
    edited(draft)
    draft.namesake = draft.choose(NAMESAKES)


def _other_values(value):
    class_name = last_name(value.func) if isinstance(value, ast.Call) else None
    if class_name == "Parameter":
        return [f"nn.Parameter(torch.ones({shape}))" for shape in ["3, 16", "1, 1, 1, 16", "1", "2, 16, 16"]]
    if class_name in ("SiLU", "Sigmoid", "GELU", "act"):
        return ["nn.ReLU()", "nn.Softsign()"]
    if class_name is None:
        return ["nn.Parameter(torch.ones(16))", "0.3"]
    return []


def _edit_first_line(draft):
    """A first line casts or expands an argument, which changed nothing when it was profiled."""
    name = draft.choose(draft.named("data", "weight"))
    shape = draft.inputs[name].shape
    method, old, new = draft.choose(
        [
            ("to", "torch.float32", "torch.float64"),
            ("to", "torch.float32", "torch.bfloat16"),
            ("to", "torch.float32", "torch.int64"),
            ("expand", repr(shape), repr((3, *shape))),
            ("expand", repr(shape), repr((1, 1, *shape))),
        ]
    )
    (line,) = statements(f"{name} = {name}.{method}({old})")
    draft.function.body.insert(0, line)
    draft.profiled = draft.snapshot()
    replace(line, line.value.args[0], new)
    draft.has_mixed_dtypes |= method == "to"
