"""Trains a tiny real architecture, and writes down what its first forward pass leaves in memory.

Usage: `memory_truth.py NAME TRUTH.json`. No profiler is involved: a dispatch mode sees every new
storage, and saved-tensor hooks see what autograd keeps.
"""

import functools
import inspect
import json
import sys
import weakref
from collections import Counter
from pathlib import Path

import torch
import transformers
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SIZES = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "word_embed_proj_dim"], 64),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 128),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers", "n_layer"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_key_value_heads"], 2),
    **dict.fromkeys(["num_attention_heads", "num_heads", "n_head", "num_local_experts"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "d_kv"], 16),
    "vocab_size": 512,
    "pad_token_id": 0,
    "image_size": 64,
}


def build(name):
    """The model and its inputs."""
    known = transformers.AutoConfig.for_model(name).to_dict()
    config = transformers.AutoConfig.for_model(name, **{key: SIZES[key] for key in SIZES.keys() & known})
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").train()
    if model.main_input_name == "pixel_values":
        return model, {"pixel_values": torch.randn(2, 3, 64, 64)}
    tokens = torch.randint(3, 512, (2, 32))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens).tril(28)}
    return model, inputs | ({"decoder_input_ids": tokens} if config.is_encoder_decoder else {})


def storages(values):
    return [leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


@functools.cache
def positions(code):
    return list(code.co_positions())


class Allocations(TorchDispatchMode):
    """Notes each new storage, with the last line of the innermost expression in `path`."""

    def __init__(self, path):
        super().__init__()
        self.path, self.blocks = path, {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        given = {StorageWeakRef(storage) for storage in storages([arguments, keywords])}
        # `torch.tensor` allocates by itself, and then passes its result through this operator.
        is_fresh = operator is torch.ops.aten.lift_fresh.default
        for storage in storages(result):
            if is_fresh or StorageWeakRef(storage) not in given:
                self.blocks.setdefault(StorageWeakRef(storage), (self.line(), storage.nbytes()))
        return result

    def line(self):
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename != self.path:
            frame = frame.f_back
        return frame and positions(frame.f_code)[frame.f_lasti // 2][1]

    def alive_by_line(self):
        lines = Counter()
        for block, (line, n_bytes) in self.blocks.items():
            if line and not block.expired():
                lines[line] += n_bytes
        return lines


class Saved:
    """Lives for as long as autograd keeps its tensor."""

    def __init__(self, tensor, everyone):
        self.tensor = tensor.detach()
        everyone.add(self)


def truth(forward, path):
    kept = weakref.WeakSet()
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: Saved(tensor, kept), lambda own: own.tensor
    )
    with Allocations(path) as allocations, hooks:
        loss = forward()
    saved = {StorageWeakRef(own.tensor.untyped_storage()) for own in kept}
    found = {
        "path": path,
        "lines": allocations.alive_by_line(),
        "saved": sum(n_bytes for block, (_, n_bytes) in allocations.blocks.items() if block in saved),
    }
    loss.backward()
    return found


def main(name, out):
    model, inputs = build(name)

    def forward():
        return model(**inputs)[0].square().mean()

    Path(out).write_text(json.dumps(truth(forward, inspect.getfile(type(model)))))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(8):
        forward().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main(*sys.argv[1:])
