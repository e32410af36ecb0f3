"""Real exports, at every level and for both targets.

`HOTFUSE_ONNX_MODELS` names a folder of further models, such as those of scripts/export-onnx-models.
"""

import os
from pathlib import Path

import onnx
import pytest
import torch
import transformers
from onnx_support import assert_same_outputs, tune

FOLDER = os.environ.get("HOTFUSE_ONNX_MODELS")
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
pytestmark = pytest.mark.filterwarnings("ignore::Warning")


class Encoder(torch.nn.Module):
    def __init__(self, name, **options):
        super().__init__()
        config = transformers.AutoConfig.for_model(name, vocab_size=100, use_cache=False, **SIZES, **options)
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def tune_every_way(folder, path):
    """Gives the result at level 3 in a recent opset."""
    ways = [
        ["--opt-level", str(level), "--target", target] for level in range(5) for target in ["cpu", "ascend"]
    ]
    checked = set()
    for arguments in [*ways, ["--opt-level", "3", "--opset", "23"]]:
        tuned = tune(folder, path, *arguments, tolerance=None)
        # Most levels give the same file for both targets.
        if (
            content := hash(tuple(file.read_bytes() for file in sorted(folder.glob("tuned.*"))))
        ) not in checked:
            assert_same_outputs(path, tuned.path)
            checked.add(content)
    return tuned


@pytest.mark.parametrize(
    ("name", "options", "dynamo", "fused"),
    [
        ("bert", {}, False, {"LayerNormalization", "Gelu", "Attention"}),
        ("llama", {"num_key_value_heads": 2}, True, {"RMSNormalization", "RotaryEmbedding", "Attention"}),
    ],
)
def test_a_transformer_keeps_its_outputs_and_fuses(tmp_path, name, options, dynamo, fused):
    torch.manual_seed(0)
    model, ids, path = Encoder(name, **options).eval(), torch.randint(100, (2, 9)), tmp_path / "model.onnx"
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    axes = dict.fromkeys(["input_ids", "attention_mask"], {0: "batch", 1: "length"})
    how = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": axes, "opset_version": 14}
    torch.onnx.export(model, (ids, torch.ones_like(ids)), path, input_names=list(axes), dynamo=dynamo, **how)
    assert fused <= set(tune_every_way(tmp_path, path).ops)


@pytest.mark.parametrize(
    "name", sorted(path.name for path in Path(FOLDER).glob("*.onnx")) if FOLDER else [None]
)
def test_a_third_party_model_keeps_its_outputs(tmp_path, name):
    if name is None:
        pytest.skip("HOTFUSE_ONNX_MODELS names no folder")
    path = Path(FOLDER) / name
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        pytest.skip(f"the model itself is incomplete: {error}")
    tune_every_way(tmp_path, path)
