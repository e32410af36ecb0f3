"""The packaged extension, in real VS Code."""

import json
import re
import shutil

from playwright.sync_api import expect
from support import wait_until
from vscode import opened


def test_costs_hotspots_a_quick_fix_and_the_tune_panel(example, tmp_path):
    model, original = example / "model.py", (example / "model.py").read_text()
    # This test is about fused operators. The fixes that compile code would come first in each list.
    with (example / "hotfuse.toml").open("a") as settings:
        settings.write('ignore = ["fusible-chain", "uncompiled-block"]\n')
    with opened(tmp_path / "home", example, "model.py", settings={"hotfuse.target": "ascend"}) as window:
        page, panel = window.page, window.panel
        expect(window.status).to_contain_text("trace.json.gz · 3 steps")
        expect(page.locator('.view-overlays [class*="TextEditorDecorationType"]').first).to_be_attached()
        expect(window.line("mean_square =")).to_contain_text(re.compile(r"ms\s·\s\d"))
        expect(page.locator(".codelens-decoration").first).to_contain_text(re.compile(r"per\sstep.*1\sfix"))

        page.locator('.activitybar [aria-label^="hotfuse"]').first.click()
        window.choose_in_tree("self.qkv(x)")
        expect(page.locator('[id="status.editor.selection"]')).to_contain_text("Ln 47")
        window.run("hotfuse: Next Hotspot")
        expect(page.locator('[id="status.editor.selection"]')).not_to_contain_text("Ln 47")

        window.run("hotfuse: Tune")
        expect(panel.locator(".parts li").first).to_contain_text("matrix products and attention")
        window.screenshot("overview")
        panel.locator(".first").get_by_role("button", name="model.py:26").click()
        expect(page.locator('[id="status.editor.selection"]')).to_contain_text("Ln 26")
        attention = panel.locator(".item", has_text="Unfused attention")
        panel.locator(".item", has_text="Unfused RMSNorm").get_by_text("See more").click()
        expect(panel.locator(".added:visible", has_text="torch_npu.npu_rms_norm(")).to_have_count(1)
        attention.get_by_role("button", name="model.py:50").click()
        expect(page.locator('[id="status.editor.selection"]')).to_contain_text("Ln 50")
        window.screenshot("tune")

        expect(window.quick_fixes()).to_contain_text("F.scaled_dot_product_attention")
        window.screenshot("quick-fix")
        page.keyboard.press("Enter")
        expect(window.line("scaled_dot_product_attention")).to_be_visible()
        page.keyboard.press("Control+s")
        wait_until(lambda: model.read_text() != original)
        after_quick_fix = model.read_text()

        # The list is outdated now, and must not apply anything.
        panel.get_by_label("Unfused RMSNorm").check()
        window.press("Apply 1 item")
        expect(panel.locator("main")).to_contain_text("has changed since the list was made")
        window.press("Back")
        for title in ["Unfused RMSNorm", "Unfused rotary"]:
            panel.get_by_label(title).focus()
            page.keyboard.press("Space")
        window.press("Apply 2 items")
        expect(panel.locator("h1")).to_have_text("Applied 2 fixes")
        window.screenshot("applied")
        window.press("Save")
        wait_until(lambda: "npu_rms_norm" in model.read_text() and "npu_rotary_mul" in model.read_text())
        assert "scaled_dot_product_attention" in model.read_text()

        window.line("scaled_dot_product_attention").click()
        page.keyboard.press("Control+z")
        page.keyboard.press("Control+s")
        wait_until(lambda: model.read_text() == after_quick_fix)

        window.status.click()
        window.screenshot("picker")
        window.pick("Step 4")
        expect(window.status).to_contain_text("step 4")


def test_an_untrusted_folder_without_a_profile(example, tmp_path):
    shutil.move(example / "profile", tmp_path / "elsewhere")
    trap = example / "trap"
    trap.write_text(f"#!/bin/sh\ntouch '{tmp_path}/sprung'\n")
    trap.chmod(0o755)
    (example / ".vscode").mkdir()
    (example / ".vscode" / "settings.json").write_text(json.dumps({"hotfuse.serverPath": str(trap)}))
    light = {"workbench.colorTheme": "Default Light Modern"}
    with opened(tmp_path / "home", example, "model.py", is_trusted=False, settings=light) as window:
        expect(window.status).to_contain_text("No profile")
        window.status.click()
        expect(window.panel.locator("h1")).to_have_text("Get a profile")
        expect(window.panel.get_by_role("button", name="Record")).to_have_count(0)
        expect(window.panel.get_by_role("button", name="Tune the run")).to_have_count(0)
        window.screenshot("first-run")

        shutil.move(tmp_path / "elsewhere", example / "old")
        (example / "broken.pt.trace.json").write_text("{")
        expect(window.status).to_contain_text("Unreadable profile")
        window.choose_in_menu("old", "Use as Profile")
        expect(window.status).to_contain_text("3 steps")
        window.press("Tune without one")
        expect(window.panel.locator(".item").first).to_contain_text("%")
        expect(window.panel.get_by_role("button", name="Verify")).to_have_count(0)
        window.screenshot("light")
        window.run("Preferences: Color Theme")
        expect(window.page.get_by_placeholder("Select Color Theme")).to_be_visible()
        window.page.keyboard.type("Dark High")
        window.pick("Dark High Contrast")
        expect(window.panel.locator("body")).to_have_class(re.compile("vscode-high-contrast"))
        window.panel.get_by_text("Fine:").click()
        window.screenshot("high-contrast")
    assert not (tmp_path / "sprung").exists()
