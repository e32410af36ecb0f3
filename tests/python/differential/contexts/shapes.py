"""The inputs have other shapes, strides or masks than the profile saw."""

from ..draft import Inapplicable
from ..inputs import CAUSAL, change

# One key, the first, is always kept, so that no row is masked whole.
SOME_KEYS = "(torch.rand({shape}) > 0.4).index_fill(-1, torch.tensor([0]), True).float()"
NO_KEYS_FOR_ONE_ROW = f"{CAUSAL}.index_fill(-2, torch.tensor([1]), 0)"
MASK_SHAPES = [(32,), (1, 32), (2, 1, 1, 32), (2, 1, 32, 32), (4, 32, 32), (1, 4, 1, 32), (3, 1, 1, 32, 32)]
LAYOUTS_BY_LEAST_RANK = {"every other element": 1, "last axes swapped": 2, "heads split off": 3}


def non_contiguous(draft):
    names = draft.named("data", "weight")
    rank = len(draft.inputs[draft.choose(names)].shape)
    layouts = [layout for layout, least in LAYOUTS_BY_LEAST_RANK.items() if least <= rank]
    layout = draft.choose([*layouts, "channels last"] if rank == 4 else layouts)
    change(draft.inputs, [name for name in names if len(draft.inputs[name].shape) == rank], layout=layout)


def other_rank(draft):
    reshape = draft.choose(
        [
            lambda shape: shape[1:],
            lambda shape: shape[-2:],
            lambda shape: shape[-1:],
            lambda shape: (min(shape[0], 2), *shape),
            lambda shape: (shape[0], *shape),
            lambda shape: (1, 1, *shape),
        ]
    )
    _reshape(draft, draft.named("data"), reshape)


def broadcast(draft):
    names = draft.named("data", "weight")
    if len(names) < 2:
        raise Inapplicable
    reshape = draft.choose(
        [
            lambda shape: (1, *shape[1:]),
            lambda shape: (shape[0], 1, *shape[2:]),
            lambda shape: (*shape[:-1], 1),
            lambda shape: (2, *shape[1:]),
            lambda shape: shape[-2:],
            lambda shape: (),
            lambda shape: (1, 1, *shape),
            lambda shape: (3, *shape),
        ]
    )
    name = draft.choose(names)
    partners = {"k": ["k", "v"], "cos": ["cos", "sin"], "sin": ["cos", "sin"]}.get(name, [name])
    _reshape(draft, [partner for partner in partners if partner in names], reshape)


def broadcast_mask(draft):
    name = _mask(draft)
    shape = draft.choose(MASK_SHAPES)
    change(draft.inputs, [name], shape=shape, values=_mask_values(name, SOME_KEYS))
    if name == "kept":
        change(draft.inputs, [name], dtype=draft.choose(["int64", "bool", "uint8"]))
    if draft.chance(0.3):
        # One input meets a batch of masks.
        others = [other for other in draft.named("data") if other != name]
        _reshape(draft, others, lambda shape: (1, *shape[1:]))


def masked_row(draft):
    """A row has nothing in it: no key that it may see, no element that is chosen, or only zeros."""
    if "row_mask" in draft.inputs:
        change(
            draft.inputs, ["row_mask"], values=draft.choose(["torch.zeros({shape})", "torch.ones({shape})"])
        )
    elif draft.named("mask") or "scores" in draft.inputs:
        name = _mask(draft)
        change(draft.inputs, [name], values=_mask_values(name, NO_KEYS_FOR_ONE_ROW))
    else:
        values = "torch.randn({shape}).index_fill(0, torch.tensor([0]), 0)"
        change(draft.inputs, [draft.choose(draft.named("data"))], values=values)


def odd_axis(draft):
    if draft.chance(0.6):
        _resize(draft, 16, draft.choose([1, 3, 3, 15, 17]))
    else:
        _resize(draft, draft.choose([2, 4, 32, 32]), draft.choose([1, 5]))


def empty_axis(draft):
    _resize(draft, draft.choose([2, 2, 3, 4, 16, 32]), 0)


def _mask(draft):
    names = [name for name in ["hidden", "kept"] if name in draft.inputs]
    return draft.choose(names or {"scores"} & draft.inputs.keys())


def _mask_values(name, kept):
    """From ones where a key is kept, the mask in the sense that its name has. `scores` is added."""
    return {"kept": kept, "hidden": f"(1 - {kept})", "scores": f"{kept}.log()"}[name]


def _resize(draft, old, new):
    names = [name for name, made in draft.inputs.items() if old in made.shape]
    _reshape(draft, names, lambda shape: tuple(new if size == old else size for size in shape))


def _reshape(draft, names, reshape):
    shapes = {name: reshape(draft.inputs[name].shape) for name in names}
    if all(shape == draft.inputs[name].shape for name, shape in shapes.items()):
        raise Inapplicable
    for name, shape in shapes.items():
        change(draft.inputs, [name], shape=shape)
