"""The arguments of a case, which are made from the names of its parameters."""

from dataclasses import dataclass, replace

RANDOM = "torch.randn({shape})"
CAUSAL = "torch.ones({shape}).tril()"
ALL_BUT_EACH_THIRD = "(torch.arange({shape[0]}) % 3 != 0)"


@dataclass(frozen=True)
class Input:
    # `data`, `weight`, `mask`, `index` or `other`. Only the first two follow the project's dtype.
    role: str
    shape: tuple = ()
    # An expression, in which `{shape}` stands for the shape.
    values: str = RANDOM
    # None for the project's.
    dtype: str | None = None
    # A key of `LAYOUTS`.
    layout: str = "contiguous"

    @property
    def is_numeric(self):
        return self.role in ("data", "weight")

    @property
    def is_floating(self):
        return self.is_numeric and (self.dtype is None or "float" in self.dtype)

    def source(self, project_dtype, needs_gradient):
        if self.role == "other":
            return self.values
        source = self.values.format(shape=self.shape) + f".to(torch.{self.dtype or project_dtype})"
        source += LAYOUTS[self.layout]
        return source + ".requires_grad_()" if needs_gradient and self.is_floating else source


LAYOUTS = {
    "contiguous": "",
    "last axes swapped": ".mT.contiguous().mT",
    "heads split off": ".transpose(-3, -2).contiguous().transpose(-3, -2)",
    "every other element": ".repeat_interleave(2, -1)[..., ::2]",
    "channels last": ".contiguous(memory_format=torch.channels_last)",
}

BY_NAME = {
    **dict.fromkeys(["x", "y"], Input("data", (2, 3, 16))),
    **dict.fromkeys(["weight", "bias"], Input("weight", (16,))),
    **dict.fromkeys(["q", "k", "v"], Input("data", (2, 4, 32, 16))),
    **dict.fromkeys(["cos", "sin"], Input("data", (1, 1, 32, 16))),
    "scores": Input("data", (2, 4, 32, 32)),
    "square": Input("data", (16, 16)),
    "array": Input("other", values="torch.randn(2, 3, 16).numpy()"),
    "device": Input("other", values='torch.device("cpu")'),
    "flag": Input("other", values="True"),
    "flags": Input("mask", (16,), ALL_BUT_EACH_THIRD, "bool"),
    "row_mask": Input("mask", (16,), ALL_BUT_EACH_THIRD, "bool"),
    "hidden": Input("mask", (32, 32), f"(1 - {CAUSAL})", "bool"),
    "kept": Input("mask", (1, 32, 32), CAUSAL, "int64"),
    "index": Input("index", (4,), "torch.randint(16, {shape})", "int64"),
    "target": Input("index", (16,), "torch.randint(16, {shape})", "int64"),
}


def input_named(name):
    """A name that the table lacks is taken for an activation."""
    return BY_NAME.get(name, BY_NAME["x"])


def change(inputs, names, **fields):
    for name in names:
        inputs[name] = replace(inputs[name], **fields)
