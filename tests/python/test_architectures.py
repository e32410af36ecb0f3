"""Real architectures from transformers: profiled, fixed through a patch module, and run again."""

import contextlib
import gc
import importlib.metadata
import types

import pytest
import torch
from comparison import assert_same, randomised, results
from models import from_transformers
from support import hotfuse, import_file, record

DECODER = {"intermediate_size": 32, "num_key_value_heads": 1}
SIZES = {
    "bert": {"intermediate_size": 32},
    "gemma2": DECODER | {"head_dim": 16},
    "llama": DECODER,
    "phi3": DECODER | {"pad_token_id": 0},
    "t5": {"d_ff": 32, "num_decoder_layers": 1},
}
FUSED_CALLS = {
    ("bert", "ascend"): ["npu_add_layer_norm"],
    ("gemma2", "ascend"): ["npu_rms_norm", "npu_rotary_mul"],
    ("gemma2", "cuda"): ["rms_norm"],
    ("llama", "ascend"): ["npu_rms_norm", "npu_rotary_mul", "npu_swiglu"],
    ("llama", "cuda"): ["rms_norm"],
    ("phi3", "ascend"): ["npu_rms_norm", "npu_rotary_mul", "npu_swiglu"],
    ("t5", "ascend"): ["npu_rms_norm"],
}


class Model(torch.nn.Module):
    def __init__(self, name, dtype):
        super().__init__()
        torch.manual_seed(0)
        model, self.forward, self.path = from_transformers(name, **SIZES[name])
        self.model = randomised(model, dtype).eval()

    def measured(self):
        """All gradients as one vector: some are zero but for rounding, such as that of a key's bias."""
        output, *gradients = results(self)
        return [output, torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])]

    def write_patches(self, folder, target):
        before = record(self.measured, folder / "trace.json")
        flags = ["--profile", "trace.json", "--target", target, "--unsafe-fixes"]
        hotfuse("check", self.path, "--patch", *flags, folder=folder)
        return before


@contextlib.contextmanager
def restored_afterwards(path):
    functions = [found for found in gc.get_objects() if type(found) is types.FunctionType]
    codes = {function: function.__code__ for function in functions if function.__code__.co_filename == path}
    try:
        yield
    finally:
        for function, code in codes.items():
            function.__code__ = code


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 6e-2)])
@pytest.mark.parametrize(("name", "target"), FUSED_CALLS)
def test_a_patched_model_keeps_its_outputs_and_gradients(name, target, dtype, tolerance, tmp_path):
    model = Model(name, dtype)
    before = model.write_patches(tmp_path, target)
    with restored_afterwards(model.path), torch.profiler.profile() as recorded:
        import_file(tmp_path / "hotfuse_patches.py")
        after = model.measured()
    assert {event.name.split("::")[-1] for event in recorded.events()} >= set(FUSED_CALLS[name, target])
    assert_same(before, after, tolerance, name)


def test_a_patch_stands_aside_under_another_version_of_its_library(tmp_path, monkeypatch):
    Model("llama", torch.float32).write_patches(tmp_path, "cuda")
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "99.0")
    with pytest.warns(UserWarning, match="patches for transformers .* since 99.0 is installed"):
        assert "LlamaRMSNorm" not in vars(import_file(tmp_path / "hotfuse_patches.py"))
