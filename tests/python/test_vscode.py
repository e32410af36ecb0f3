"""The packaged extension, in real VS Code. The example's stored profile has the same figures in every run."""

import json
import re
import shutil

from playwright.sync_api import expect
from support import EXAMPLE, wait_until
from vscode import NARROW, opened


def shell_script(path, code):
    path.write_text(f"#!/bin/sh\n{code}\n")
    path.chmod(0o755)
    return str(path)


def test_costs_hotspots_a_quick_fix_and_the_tune_panel(example, tmp_path):
    # This test is about fused operators. The fixes that compile code would come first in each list.
    with (example / "hotfuse.toml").open("a") as file:
        file.write('ignore = ["fusible-chain", "uncompiled-block"]\n')
    python = shell_script(tmp_path / "python", "echo \"No module named 'torch'\"")
    settings = {"hotfuse.target": "ascend", "python.defaultInterpreterPath": python}
    with opened(tmp_path / "home", example, "model.py", settings=settings) as window:
        see_the_costs(window)
        read_the_list(window)
        verify_without_torch(window)
        apply_a_quick_fix(window, example / "model.py")
        apply_and_undo_ticked_items(window, example / "model.py")
        read_the_pages(window)
        choose_a_step_and_a_profile(window, tmp_path / "home" / "data" / "logs")
        narrow_the_window(window)


def see_the_costs(window):
    page = window.page
    expect(window.status).to_contain_text("profile/trace.json.gz · 3 steps")
    expect(page.locator('.view-overlays [class*="TextEditorDecorationType"]').first).to_be_attached()
    expect(window.line("mean_square =")).to_contain_text(re.compile(r"ms\s·\s\d"))
    expect(page.locator(".codelens-decoration").first).to_contain_text(re.compile(r"per\sstep.*1\sfix"))

    page.locator('.activitybar [aria-label^="hotfuse"]').first.click()
    window.choose_in_tree("self.qkv(x)")
    expect(window.cursor).to_contain_text("Ln 47")
    window.run("hotfuse: Next Hotspot")
    expect(window.cursor).not_to_contain_text("Ln 47")


def read_the_list(window):
    panel = window.panel
    window.run("hotfuse: Tune")
    expect(panel.locator(".parts li").first).to_contain_text("matrix products and attention")
    window.screenshot("overview")
    panel.locator(".first").get_by_role("button", name="model.py:26").click()
    expect(window.cursor).to_contain_text("Ln 26")
    norm = panel.locator(".item", has_text="Unfused RMSNorm")
    norm.get_by_text("See more").click()
    expect(panel.locator(".added:visible", has_text="torch_npu.npu_rms_norm(")).to_have_count(1)
    panel.locator(".item", has_text="Unfused attention").get_by_role("button", name="model.py:50").click()
    expect(window.cursor).to_contain_text("Ln 50")
    window.screenshot("tune")


def verify_without_torch(window):
    toasts = window.page.locator(".notification-toast")
    window.run("hotfuse: Verify the Fixes in This File")
    expect(toasts.filter(has_text="has no torch").first).to_contain_text("Choose the Python")
    assert toasts.filter(has_text=re.compile("torch|executeCommand")).count() <= 1
    window.screenshot_as_it_is("no-torch")
    window.run("Notifications: Clear All Notifications")


def apply_a_quick_fix(window, model):
    expect(window.quick_fixes()).to_contain_text("F.scaled_dot_product_attention")
    window.screenshot_as_it_is("quick-fix")
    window.page.keyboard.press("Enter")
    expect(window.line("scaled_dot_product_attention")).to_be_visible()
    window.page.keyboard.press("Control+s")
    wait_until(lambda: "scaled_dot_product_attention" in model.read_text())


def apply_and_undo_ticked_items(window, model):
    page, panel, before = window.page, window.panel, model.read_text()
    page.keyboard.press("Control+Home")
    expect(window.cursor).to_contain_text("Ln 1,")
    new_import = window.line("torch_npu")
    # The list is outdated now, and must not apply anything.
    panel.get_by_label("Unfused RMSNorm").check()
    window.press("Apply 1 item")
    expect(panel.locator("main")).to_contain_text("has changed since the list was made")
    window.press("Back")
    for title in ["Unfused RMSNorm", "Unfused rotary"]:
        panel.get_by_label(title).check()
    window.press("Apply 2 items")
    expect(window.heading).to_have_text("Applied 2 fixes")
    assert all(call in model.read_text() for call in ["npu_rms_norm", "npu_rotary_mul", "scaled_dot"])
    expect(new_import).to_be_visible()
    window.screenshot("applied")
    page.keyboard.press("Control+z")
    expect(window.heading).to_have_text("Undone")
    assert model.read_text() == before
    expect(new_import).to_have_count(0)
    window.screenshot("undone")

    window.press("Back")
    # The list has kept the ticks.
    window.press("Apply 2 items")
    expect(window.heading).to_have_text("Applied 2 fixes")
    expect(new_import).to_be_visible()
    new_import.get_by_text("torch_npu").click()
    expect(window.cursor).not_to_contain_text("Ln 1,")
    page.keyboard.press("Control+z")
    expect(window.heading).to_have_text("Undone")
    page.keyboard.press("Control+s")
    wait_until(lambda: model.read_text() == before)


def read_the_pages(window):
    window.press("Back")
    norm = window.panel.locator(".item", has_text="Unfused RMSNorm")
    norm.get_by_text("See more").click()
    norm.get_by_role("button", name="unfused-rms-norm").click()
    expect(window.preview.locator("h1")).to_contain_text("unfused-rms-norm")
    window.screenshot("rule")
    window.run("hotfuse: Show the Report")
    expect(window.preview.locator("h1")).to_have_text("hotfuse report")
    expect(window.preview.get_by_role("link", name="model.py:").first).to_be_visible()
    window.screenshot("report")
    window.page.locator(".tab", has_text="Tune").click()


def choose_a_step_and_a_profile(window, logs):
    window.status.click()
    window.screenshot_as_it_is("picker")
    window.pick("Step 4")
    expect(window.status).to_contain_text("step 4")
    expect(window.panel.locator(".lead").first).to_contain_text("step 4")
    pin = window.status.locator(".codicon-pinned")
    expect(pin).to_have_count(0)

    window.status.click()
    window.pick("trace.json.gz")
    expect(pin).to_be_visible()
    window.run("hotfuse: Restart the Server")
    wait_until(lambda: any("process exited" in log.read_text() for log in logs.rglob("*hotfuse*.log")))
    expect(window.status).to_contain_text("3 steps")
    expect(pin).to_be_visible()


def narrow_the_window(window):
    """An item's figure goes beneath its title, which keeps the whole width."""

    def has_the_width():
        item = window.panel.locator(".item").first
        title, whole = item.evaluate("it => [it.querySelector('.about').offsetWidth, it.offsetWidth]")
        return 0 < whole < 440 and title > whole - 30

    window.page.set_viewport_size(NARROW)
    wait_until(has_the_width)


def test_an_untrusted_folder_that_begins_with_only_a_profile(tmp_path):
    folder = tmp_path / "r[1] 模"
    shutil.copytree(EXAMPLE / "profile", folder / "old")
    trap = shell_script(folder / "trap", f"touch '{tmp_path}/sprung'")
    (folder / ".vscode").mkdir()
    (folder / ".vscode" / "settings.json").write_text(json.dumps({"hotfuse.serverPath": trap}))
    contrast = {"window.autoDetectColorScheme": False, "workbench.colorTheme": "Default High Contrast"}
    with opened(tmp_path / "home", folder, is_trusted=False, settings=contrast) as window:
        expect(window.status).to_contain_text("old/trace.json.gz")
        (folder / "old" / "trace.json.gz").unlink()
        shutil.copy(EXAMPLE / "model.py", folder)
        expect(window.status).to_contain_text("No profile")
        window.status.click()
        expect(window.heading).to_have_text("Get a profile")
        expect(window.panel.locator("body")).to_have_class(re.compile("vscode-high-contrast"))
        expect(window.panel.get_by_role("button", name="Record")).to_have_count(0)
        expect(window.panel.get_by_role("button", name="Tune the run")).to_have_count(0)
        window.screenshot_as_it_is("first-run-in-high-contrast")

        # The broken profile is the newer one.
        shutil.copy2(EXAMPLE / "profile" / "trace.json.gz", tmp_path)
        (folder / "broken.pt.trace.json").write_text("{")
        expect(window.status).to_contain_text("Unreadable profile")
        shutil.move(tmp_path / "trace.json.gz", folder / "old")
        window.choose_in_menu("old", "Use as Profile")
        expect(window.status).to_contain_text("3 steps")
        expect(window.panel.locator(".item").first).to_contain_text("%")
        expect(window.panel.get_by_role("button", name="Verify")).to_have_count(0)
        window.screenshot_as_it_is("list-in-high-contrast")
    assert not (tmp_path / "sprung").exists()
