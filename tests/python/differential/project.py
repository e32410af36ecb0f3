"""A generated project, and the folder in which a failing one is kept."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

Files = dict[str, str]


@dataclass(frozen=True)
class Machine:
    """What a project runs on."""

    # `main.py`, or `light.py` on a machine without torch.
    script: str = "main.py"
    # The release of torch_npu that is installed, if any.
    release: str | None = None
    # Whether tensors pass for an NPU's.
    is_on_npu: bool = False

    def __str__(self):
        if self.script != "main.py":
            return "without torch"
        if self.release is None:
            return "without torch_npu"
        return f"on the {'NPU' if self.is_on_npu else 'CPU'}, with torch_npu {self.release}"


@dataclass
class Project:
    name: str
    rule: str
    case: str
    kinds: list[str]
    machines: list[Machine]
    is_discrete: bool
    files: Files
    # The files as they were when train.py was profiled. Empty if there is no profile.
    profiled_files: Files

    def keep(self, folder, fixed_files, failure):
        shutil.rmtree(folder, ignore_errors=True)
        facts = asdict(self)
        write(folder / "before", facts.pop("files"))
        write(folder / "profiled", facts.pop("profiled_files"))
        write(folder / "after", fixed_files)
        write(folder, {"project.json": json.dumps(facts, indent=2) + "\n", "failure.txt": failure + "\n"})

    @classmethod
    def kept_in(cls, folder):
        facts = json.loads((folder / "project.json").read_text())
        facts["machines"] = [Machine(**machine) for machine in facts["machines"]]
        return cls(**facts, files=read(folder / "before"), profiled_files=read(folder / "profiled"))


def write(folder: Path, files: Files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".toml"))
    return {str(path.relative_to(folder)): path.read_text() for path in paths}
