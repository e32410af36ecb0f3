"""Writes notebooks, and runs their cells in a real ipykernel."""

import contextlib
import json
import os
import sys

from jupyter_client.manager import KernelManager
from support import BINARY, PATIENCE_S, ROOT

IMPORTS = "%config InteractiveShell.cache_size = 0\n!echo 模\nimport torch\nfrom torch import nn"
MODEL = """\
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(64, 256)

    def forward(self, x):
        h = self.up(x)
        return h * torch.sigmoid(h)"""
SET_UP = """\
torch.manual_seed(0)
model = Block()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(256, 64)
"""
TRAINING = """
import hotfuse; hotfuse.record()
for _ in range(8):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
loss.item()"""
CELLS = [IMPORTS, MODEL, SET_UP, TRAINING]


def write(path, sources):
    """Saves a notebook as Jupyter does. A title comes first, so the sources' cells count from 2."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Training"]}]
    for source in sources:
        cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
        cells.append(cell | {"source": source.splitlines(keepends=True)})
    metadata = {"language_info": {"name": "python"}}
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n")


def read(path):
    cells = json.loads(path.read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, *sources, status="ok"):
        """Runs cells, and returns all that the last one showed."""
        for source in sources:
            messages = []
            reply = self.client.execute_interactive(source, timeout=PATIENCE_S, output_hook=messages.append)
            assert reply["content"]["status"] == status, reply["content"]
        contents = [message["content"] for message in messages]
        return "".join(it.get("text") or it.get("data", {}).get("text/plain", "") for it in contents)


@contextlib.contextmanager
def started(home):
    """A kernel that has the checkout's `hotfuse` package and command."""
    packages = home / "packages"
    packages.mkdir()
    for package in ["hotfuse", "hotfuse_record"]:
        (packages / package).symlink_to(ROOT / "server" / "experiment" / "python" / package)
    environment = os.environ | {
        "IPYTHONDIR": str(home),
        "OMP_NUM_THREADS": "1",
        "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": str(packages),
    }
    environment.pop("JPY_SESSION_NAME", None)
    manager = KernelManager(connection_file=str(home / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env=environment, cwd=home)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=PATIENCE_S)
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
