"""The commonest job, in VS Code and in Neovim: a script that trains a model from transformers."""

import re
import sys

import pytest
from playwright.sync_api import expect
from running import ENVIRONMENT
from support import ROOT
from test_neovim import in_neovim
from vscode import opened, repeat_until_visible

LLAMA = """\
import os
import time

print("waiting for data")
while os.path.exists("hold"):
    time.sleep(0.1)

import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=64, num_attention_heads=2)
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(20):
    tokens = torch.randint(64, (2, 32))
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "llama").mkdir()
    (folder / "train.py").write_text(LLAMA)
    # No finding may come and go with a recording's timings.
    (folder / "hotfuse.toml").write_text('select = ["unfused-rms-norm"]\nhint-threshold = 0\n')
    return folder


def test_in_neovim(project):
    seen = in_neovim("neovim_library.lua", folder=project, PLUGIN=str(ROOT), PATH=ENVIRONMENT["PATH"])
    classes = ["LlamaForCausalLM", "LlamaModel", "LlamaDecoderLayer", "LlamaRMSNorm"]
    assert seen["walk"] == [f"{name}.forward" for name in classes]
    assert seen["offered"] == "OMP_NUM_THREADS=1 python train.py --token '<redacted>'"
    assert "Step time" in seen["comparison"] and "LlamaRMSNorm.forward" in seen["comparison"]
    assert (project / "train.py").read_text() == LLAMA


def test_in_vs_code_as_the_second_folder_of_a_workspace(project, example, tmp_path):
    settings = {"python.defaultInterpreterPath": sys.executable}
    with opened(tmp_path / "home", project, "train.py", settings=settings, other_folder=example) as window:
        expect(window.status).to_contain_text("No profile")
        window.status.click()
        expect(window.heading).to_have_text("Get a profile")
        window.screenshot("first-run")
        record_after_a_failure_and_a_cancellation(window, project)
        follow_the_hover_into_the_library(window)
        patch_and_compare_by_keyboard(window, project)


def record_after_a_failure_and_a_cancellation(window, project):
    panel, keyboard = window.panel, window.page.keyboard
    (project / "hold").touch()
    window.press("Record a script")
    expect(window.input).to_have_value(re.compile(r"python[\d.]* train.py"))
    window.input.fill("python tarin.py")
    keyboard.press("Enter")
    expect(window.heading).to_have_text("Recording failed")
    expect(panel.locator(".output")).to_contain_text("tarin.py")
    window.screenshot("failed")

    window.press("Change the command")
    expect(window.input).to_have_value("python tarin.py")
    window.input.fill("OMP_NUM_THREADS=1 HF_TOKEN=hunter2 python train.py")
    keyboard.press("Enter")
    expect(panel.locator(".running .output")).to_contain_text("waiting for data")
    expect(panel.locator(".running")).to_contain_text("HF_TOKEN='<redacted>' python train.py")
    window.screenshot("recording")
    window.press("Cancel")
    expect(window.heading).to_have_text("Cancelled")

    window.press("Try again")
    expect(panel.locator(".running .output")).to_contain_text("waiting for data")
    window.run("hotfuse: Tune")
    expect(window.heading).to_have_text("Tune llama")
    window.screenshot("recording-behind")
    window.press("Show the progress")
    expect(window.heading).to_have_text("Recording")
    (project / "hold").unlink()
    expect(window.heading).to_have_text("Recorded")
    expect(window.status).to_contain_text("llama · train.py")
    window.screenshot("recorded")


def follow_the_hover_into_the_library(window):
    page = window.page
    expect(window.line("labels=tokens")).to_contain_text("Σ")
    link = page.locator(".monaco-hover a", has_text="LlamaForCausalLM.forward")

    def hover():
        page.keyboard.press("Escape")
        window.line("labels=tokens").get_by_text("model").click()
        page.keyboard.press("Control+k")
        page.keyboard.press("Control+i")

    repeat_until_visible(hover, link)
    window.screenshot_as_it_is("hover")
    link.click()
    expect(page.locator(".tab.active", has_text="modeling_llama.py")).to_be_visible()
    expect(page.locator(".codelens-decoration").first).to_contain_text(re.compile(r"per\sstep"))
    expect(window.status).to_contain_text("llama · train.py")
    page.locator('.activitybar [aria-label^="hotfuse"]').first.click()
    expect(page.get_by_role("treeitem", name="modeling_llama.py").first).to_be_visible()
    window.screenshot("library")


def patch_and_compare_by_keyboard(window, project):
    panel, keyboard = window.panel, window.page.keyboard

    def operate(element, key):
        window.tab_to(element)
        keyboard.press(key)

    window.run("hotfuse: Tune")
    operate(panel.locator(".item").get_by_role("button", name="Verify"), "Enter")
    expect(panel.locator(".verdict")).to_have_text(re.compile("faster|slower|within noise"))
    operate(panel.get_by_label("Unfused RMSNorm"), "Space")
    window.screenshot("verified")
    keyboard.press("Control+Enter")
    expect(window.heading).to_have_text("Applied 1 fix")
    assert "import hotfuse_patches" in (project / "train.py").read_text()

    operate(panel.get_by_role("button", name="Record again and compare"), "Enter")
    # The recording does not keep the token, and its place is selected.
    expect(window.input).to_have_value("OMP_NUM_THREADS=1 HF_TOKEN='<redacted>' python train.py")
    expect(window.input).to_be_focused()
    keyboard.type("hunter2")
    keyboard.press("Enter")
    expect(window.heading).to_have_text("Before and after")
    expect(panel.locator("tr", has_text="LlamaRMSNorm.forward")).to_contain_text("hotfuse_patches.py")
    changes = panel.locator("table").last.locator("td.better, td.worse").all_inner_texts()
    assert changes == sorted(changes, key=lambda change: change.startswith("+"))
    window.screenshot("compared")
