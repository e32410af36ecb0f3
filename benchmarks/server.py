"""The server in a workspace with many data files, and under keys that cancel requests."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.editor import Client, position
from benchmarks.measure import HOTFUSE, ROOT, Row, duration

EXAMPLE = ROOT / "examples" / "llama"
N_FOLDERS = 1000
FILES_PER_FOLDER = 100
# Time for the first search and the first reading of the project to end.
SETTLING_SECONDS = 10
IDLE_SECONDS = 30
N_KEYS = 30
KEY_INTERVAL_SECONDS = 0.05
N_LINES = 600


class SourceClient(Client):
    """Has one file with the given text open in hotfuse's server."""

    def __init__(self, folder: Path, text: str) -> None:
        path = folder / "model.py"
        path.write_text(text)
        environment = os.environ | {"XDG_CACHE_HOME": str(folder.parent / "cache")}
        pipes: dict[str, Any] = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.process = subprocess.Popen([HOTFUSE, "server"], cwd=folder, env=environment, **pipes)
        self.uri = path.as_uri()
        self.version = self.n_requests = 0
        self.request("initialize", {"rootUri": folder.as_uri(), "capabilities": {}})
        self.send({"method": "initialized", "params": {}})
        document = {"uri": self.uri, "languageId": "python", "version": 0, "text": text}
        self.send({"method": "textDocument/didOpen", "params": {"textDocument": document}})
        self.wait_for_diagnostics()

    def wait_for_diagnostics(self) -> None:
        self.wait(lambda message: message.get("params", {}).get("version") == self.version)

    def type_key(self) -> None:
        """Adds a digit to the number that ends the third line, and asks for the code actions there."""
        self.version += 1
        cursor = {"start": position(2, 999), "end": position(2, 999)}
        change = {
            "textDocument": {"uri": self.uri, "version": self.version},
            "contentChanges": [{"range": cursor, "text": "1"}],
        }
        self.send({"method": "textDocument/didChange", "params": change})
        self.send({"method": "$/cancelRequest", "params": {"id": self.n_requests}})
        self.n_requests += 1
        request = {"textDocument": {"uri": self.uri}, "range": cursor, "context": {"diagnostics": []}}
        self.send({"id": self.n_requests, "method": "textDocument/codeAction", "params": request})

    def cpu_seconds(self) -> float:
        """The processor time that the server has used so far. This needs Linux."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = fields[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def data_rows(folder: Path) -> Iterator[Row]:
    # Half of the files are JSON, which is the worst case: any of those could be a trace.
    for folder_number in range(N_FOLDERS):
        shard = folder / "data" / f"{folder_number:04}"
        shard.mkdir(parents=True)
        for number in range(FILES_PER_FOLDER // 2):
            (shard / f"{number}.json").write_text('{"label": 1}')
            (shard / f"{number}.jpg").touch()
    workspace = f"{N_FOLDERS * FILES_PER_FOLDER:,} data files in {N_FOLDERS:,} folders"

    client = SourceClient(folder, (EXAMPLE / "model.py").read_text())
    while client.command("status", {})["isLoading"]:
        time.sleep(0.1)
    time.sleep(SETTLING_SECONDS)
    before = client.cpu_seconds()
    time.sleep(IDLE_SECONDS)
    share = (client.cpu_seconds() - before) / IDLE_SECONDS
    yield Row(f"idle, with {workspace}", f"{share:.2%} of a core", "", "", "")

    began = time.perf_counter()
    shutil.copytree(EXAMPLE / "profile", folder / "runs" / "new", copy_function=shutil.copyfile)
    while not client.profile():
        time.sleep(0.05)
    seconds = time.perf_counter() - began
    client.close()
    yield Row(f"a new profile found and loaded, with {workspace}", duration(seconds), "", "", "")


def cancelling_rows(folder: Path) -> Iterator[Row]:
    folder.mkdir()
    body = "    x = x * torch.sigmoid(x)\n    x = x @ w\n" * (N_LINES // 2)
    client = SourceClient(
        folder, f"import torch\ndef f(x, w):\n    x = x * torch.sigmoid(x) + 1\n{body}    return x\n"
    )

    def delay_after(n_keys: int) -> float:
        for _ in range(n_keys):
            time.sleep(KEY_INTERVAL_SECONDS)
            client.type_key()
        last_key = time.perf_counter()
        client.wait_for_diagnostics()
        return time.perf_counter() - last_key

    after_one = delay_after(1)
    after_many = delay_after(N_KEYS)
    client.close()
    work = f"diagnostics after {N_KEYS} keys in a {N_LINES}-line function, each cancelling a code action"
    yield Row.cost(work, after_many, "after one key", after_one)


def rows(scratch: Path) -> Iterator[Row]:
    yield from data_rows(scratch / "data_project")
    yield from cancelling_rows(scratch / "long_function")
