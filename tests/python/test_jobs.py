"""Real jobs go through record, hotspots, check, patch and compare, with no path typed."""

import subprocess
import sys

from running import ENVIRONMENT, manifest, report, run

LLAMA = """\
import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, **sizes))
ids = torch.ones(32, 16, dtype=torch.long)
"""
FINE_TUNE = """
from peft import LoraConfig, get_peft_model
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments("out", max_steps=8, gradient_checkpointing=True, report_to=[], use_cpu=True)
data = [{"input_ids": row, "labels": row} for row in ids]
Trainer(get_peft_model(model, LoraConfig(target_modules=["q_proj"])), arguments, train_dataset=data).train()
"""
LIGHTNING = """\
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(*[torch.nn.Linear(128, 128) for _ in range(8)])

    def training_step(self, x, index):
        return self.net(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(max_steps=8, accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(16, 128), batch_size=2))
"""
ACCUMULATION = """\
import torch

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024))
optimizer = torch.optim.SGD(net.parameters(), 0.01, fused=True)
torch.manual_seed(torch.distributed.get_rank())
for step in range(6):
    for micro in range(4):
        net(torch.randn(1, 1024)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 0 and torch.distributed.get_rank() == 0:
        print("weight", round(net.module.weight[0, 0].item(), 5))
"""


def record(folder, *command, **variables):
    return run(folder, "record", "--", *(command or ["python", "train.py"]), **variables)


def test_a_fine_tune_is_followed_into_its_library_and_patched_there(tmp_path):
    (tmp_path / "train.py").write_text(LLAMA + FINE_TUNE)
    record(tmp_path)
    hotspots = report(tmp_path, "hotspots")
    inclusive = {function["function"]: function["inclusive_us"] for function in hotspots["functions"]}
    assert inclusive["<module>"] >= inclusive["LlamaModel.forward"] >= inclusive["LlamaDecoderLayer.forward"]
    assert hotspots["summary"]["account"]["recomputation"] > 0
    assert any("peft" in site["path"] for site in hotspots["sites"])
    assert not any("/torch/" in site["path"] for site in hotspots["sites"])

    run(tmp_path, "check", "--patch", "--unsafe-fixes", "--select", "unfused-rms-norm")
    recording = tmp_path / record(tmp_path).stdout.strip()
    [process] = manifest(recording)["processes"]
    assert process["patched_functions"] == ["transformers.models.llama.modeling_llama.LlamaRMSNorm.forward"]
    compared = report(tmp_path, "compare")
    [norm] = [row for row in compared["functions"] if row["function"] == "LlamaRMSNorm.forward"]
    assert norm["before_calls"] > norm["after_calls"] > 0 and compared["verdict"] != "not-comparable"

    patches = tmp_path / "hotfuse_patches.py"
    patches.write_text(patches.read_text().replace('"transformers", "', '"transformers", "0.'))
    command = [sys.executable, "-c", "import hotfuse_patches, sys; assert 'transformers' not in sys.modules"]
    upgraded = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert upgraded.returncode == 0 and "are not applied" in upgraded.stderr


def test_generate_gives_a_warm_prefill_and_decode_steps(tmp_path):
    calls = "for _ in range(2):\n    model.generate(ids[:1], max_new_tokens=8, min_new_tokens=8)\n"
    (tmp_path / "train.py").write_text(LLAMA + calls)
    recording = tmp_path / record(tmp_path).stdout.strip()
    phases = report(tmp_path, "hotspots")["summary"]["phases"]
    assert [(phase["kind"], len(phase["steps"])) for phase in phases] == [("prefill", 1), ("decode", 2)]
    assert not manifest(recording)["processes"][0]["starts_cold"]
    assert report(tmp_path, "compare", recording, recording)["period"] == "per decode step"


def test_lightnings_optimizer_has_its_cost_on_the_line_that_makes_it(tmp_path):
    (tmp_path / "train.py").write_text(LIGHTNING)
    record(tmp_path)
    first = report(tmp_path, "check", code=1)["summary"]["first"][0]
    assert (first["rule"], first["path"], first["line"]) == ("optimizer-fused", "train.py", 14)

    # The source does not show this clipping, and the run does.
    clipping = LIGHTNING.replace("max_steps=8", 'max_steps=8, **dict([("gradient_" "clip_val", 1)])')
    (tmp_path / "train.py").write_text(clipping)
    record(tmp_path)
    findings = report(tmp_path, "check", code=1)["findings"]
    assert [found["fix"] for found in findings if found["rule"] == "optimizer-fused"] == [None]


def test_two_ranks_are_told_to_sync_once_and_learn_the_same(tmp_path):
    (tmp_path / "train.py").write_text(ACCUMULATION)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]

    def weight():
        done = record(tmp_path, *launcher, "--nproc-per-node", "2", "train.py", GLOO_SOCKET_IFNAME="lo")
        return next(line for line in done.stderr.splitlines() if line.startswith("weight"))

    before = weight()
    first = report(tmp_path, "hotspots")["summary"]["first"][0]
    assert (first["rule"], first["line"]) == ("missing-no-sync", 10)
    run(tmp_path, "check", "--patch", "--unsafe-fixes", "--select", "missing-no-sync", code=1)
    assert weight() == before
    [row] = [row for row in report(tmp_path, "compare")["operators"] if row["op"] == "gloo:all_reduce"]
    assert row["before_calls"] == 4 * row["after_calls"]
