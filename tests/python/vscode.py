"""Drives real VS Code: code-server on loopback, with the packaged extension, in Chromium."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright
from support import DIST, PATIENCE_S, program, wait_until

expect.set_options(timeout=PATIENCE_S * 1000)

SETTINGS = {
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "extensions.autoCheckUpdates": False,
    "files.autoSave": "off",
    # A stray key must not change a library that all tests share.
    "files.readonlyInclude": {"**/site-packages/**": True},
    "git.enabled": False,
    "security.workspace.trust.startupPrompt": "never",
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "window.autoDetectColorScheme": True,
    "workbench.enableExperiments": False,
    "workbench.preferredDarkColorTheme": "Default Dark Modern",
    "workbench.preferredLightColorTheme": "Default Light Modern",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}
WIDE, NARROW = {"width": 1600, "height": 900}, {"width": 760, "height": 900}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def opened(home, folder, file=None, is_trusted=True, settings=None, other_folder=None):
    """A window on `folder`, after any `other_folder`. VS Code keeps all its own files under `home`."""
    host, data = f"127.0.0.1:{free_port()}", home / "data"
    (data / "User").mkdir(parents=True)
    (data / "User" / "settings.json").write_text(json.dumps(SETTINGS | (settings or {})))
    (home / "config.yaml").write_text(f"bind-addr: {host}\nauth: none\n")
    command = [program("code-server"), "--config", home / "config.yaml", "--user-data-dir", data]
    command += ["--extensions-dir", home / "extensions"]
    environment = os.environ | {
        "EXTENSIONS_GALLERY": "{}",
        "XDG_DATA_HOME": str(home),
        "XDG_CACHE_HOME": str(home),
    }
    (package,) = DIST.glob("*.vsix")
    subprocess.run([*command, "--install-extension", package], env=environment, check=True)
    command += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
    command += ["--disable-workspace-trust"] * is_trusted
    server = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        wait_until(
            lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{host}/healthz"
            )
        )
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            browser = playwright.chromium.launch(
                executable_path=program("chromium", "chromium-browser", "google-chrome"), args=flags
            )
            page = browser.new_page(viewport=WIDE, color_scheme="dark")
            page.set_default_timeout(PATIENCE_S * 1000)
            payload = json.dumps(
                [["openFile", f"vscode-remote://{host}{quote(str(folder / file))}"]] if file else []
            )
            subject = f"folder={quote(str(folder))}"
            if other_folder:
                workspace = home / "both.code-workspace"
                folders = [{"path": str(path)} for path in [other_folder, folder]]
                workspace.write_text(json.dumps({"folders": folders}))
                subject = f"workspace={quote(str(workspace))}"
            page.goto(f"http://{host}/?{subject}&payload={quote(payload)}")
            window = Window(page)
            try:
                yield window
            finally:
                window.screenshot_as_it_is("last")
                browser.close()
    finally:
        # The extension host and the language server outlive the browser.
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def repeat_until_visible(action, element):
    def appears():
        action()
        with contextlib.suppress(PlaywrightTimeout):
            element.wait_for(timeout=5000)
            return True

    wait_until(appears)


class Window:
    def __init__(self, page):
        self.page = page
        self.panel = self.webview("hotfuse.hotfuse")
        self.preview = self.webview("vscode.markdown-language-features")
        self.status = page.locator('.statusbar-item[id*="hotfuse"]')
        self.cursor = page.locator('[id="status.editor.selection"]')
        self.input = page.locator(".quick-input-box input")
        self.heading = self.panel.locator("h1")

    def webview(self, extension):
        outer = self.page.frame_locator(f'iframe.webview[src*="extensionId={extension}"]')
        return outer.frame_locator("#active-frame")

    def run(self, title):
        """Through the command palette."""

        def search():
            # An open palette does not learn of a command that is enabled later, as those that need trust are.
            self.page.keyboard.press("Escape")
            self.status.hover()
            self.page.locator(".command-center-center").click()
            self.input.fill(f">{title}")

        repeat_until_visible(search, self.row(title))
        self.pick(title)

    def quick_fixes(self):
        """Opens the menu at the cursor."""
        menu = self.page.locator(".action-widget").first
        # VS Code asks for actions by itself 250 ms after the cursor moves, and drops a request under way.
        repeat_until_visible(lambda: self.page.keyboard.press("Control+Period"), menu)
        return menu

    def choose_in_tree(self, name, button="left"):
        """Clicks a row of the side bar. A tree that is drawn again hands its elements to other rows."""
        rows = self.page.locator(".part.sidebar")
        row = rows.get_by_role("treeitem", name=name).first

        def click():
            # The menu of another row would cover this one.
            self.page.keyboard.press("Escape")
            row.click(button=button)

        repeat_until_visible(click, row.and_(rows.locator(".focused")))

    def choose_in_menu(self, file, entry):
        """Through the menu of a file in the explorer."""
        self.choose_in_tree(file, button="right")
        self.page.get_by_role("menuitem", name=entry).hover()
        self.page.keyboard.press("Enter")

    def row(self, label):
        return self.page.locator(".quick-input-list .monaco-list-row", has_text=label).first

    def pick(self, label):
        self.row(label).click()

    def line(self, text):
        return self.page.locator(".view-line", has_text=text).first

    def press(self, label):
        self.panel.get_by_role("button", name=label).click()

    def tab_to(self, element):
        """Presses Tab until `element` of the panel has the focus."""

        def is_reached():
            if element.evaluate("it => it === document.activeElement"):
                return True
            if element.evaluate("() => document.hasFocus()"):
                self.page.keyboard.press("Tab")

        wait_until(is_reached)

    def screenshot(self, name):
        """At two widths and in both themes. They are for people to look at; nothing compares them."""
        if "HOTFUSE_SCREENSHOTS" not in os.environ:
            return
        for theme, size in [("light", WIDE), ("light", NARROW), ("dark", NARROW), ("dark", WIDE)]:
            self.page.emulate_media(color_scheme=theme)
            self.page.set_viewport_size(size)
            self.screenshot_as_it_is(f"{name}-{theme}-{size['width']}")

    def screenshot_as_it_is(self, name):
        """For a menu or a hover, which would close if the window changed."""
        if folder := os.environ.get("HOTFUSE_SCREENSHOTS"):
            self.page.wait_for_timeout(1200)
            self.page.screenshot(path=Path(folder) / f"{name}.png")
