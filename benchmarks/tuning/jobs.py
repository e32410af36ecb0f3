"""The jobs of the table, and how each one's project folder is made."""

import array
import ast
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DRIVERS = Path(__file__).with_name("drivers")
N_GPT2_WORDS = 50257


@dataclass(frozen=True)
class Checkout:
    """A project that is no package, so the user has to provide it."""

    folder_name: str
    # Takes the checkout and the project folder, and copies what the job needs.
    copy: Callable[[Path, Path], None]


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    # Our script, in `drivers`. A job without one runs its checkout's own.
    driver: str | None = None
    checkout: Checkout | None = None
    script: str = "train.py"
    arguments: tuple[str, ...] = ()
    step: Literal["update", "generate"] = "update"

    @property
    def command(self) -> list[str]:
        return [self.script, *self.arguments]

    def make_project(self, project: Path, checkouts: Path | None) -> None:
        project.mkdir(parents=True)
        if self.checkout and checkouts:
            self.checkout.copy(checkouts / self.checkout.folder_name, project)
        if self.driver:
            shutil.copy(DRIVERS / self.driver, project / self.script)


def copy_nanogpt(checkout: Path, project: Path) -> None:
    for name in ["train.py", "model.py", "configurator.py"]:
        shutil.copy(checkout / name, project)

    # Words follow Zipf's law, so there is something to learn and a wrong gradient shows in later losses.
    frequencies = [1 / rank for rank in range(1, N_GPT2_WORDS + 1)]
    generator = random.Random(0)
    data = project / "data" / "zipf"
    data.mkdir(parents=True)
    for split in ["train", "val"]:
        words = generator.choices(range(N_GPT2_WORDS), frequencies, k=100_000)
        (data / f"{split}.bin").write_bytes(array.array("H", words).tobytes())


def copy_dit(checkout: Path, project: Path) -> None:
    shutil.copy(checkout / "models.py", project)
    shutil.copytree(checkout / "diffusion", project / "diffusion")
    # DiT's train.py imports diffusers for its VAE, so the one function is lifted out, as it is written.
    update_ema = function_text(checkout / "train.py", "update_ema")
    (project / "ema.py").write_text(f"from collections import OrderedDict\n\nimport torch\n\n\n{update_ema}")


def function_text(path: Path, name: str) -> str:
    source = path.read_text()
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            return "".join(source.splitlines(keepends=True)[first_line - 1 : node.end_lineno])
    raise LookupError(f"{path} has no function {name}")


# GPT-2 with its whole vocabulary, a sixth of its width, and half its layers.
NANOGPT_ARGUMENTS = (
    "--device=cpu",
    "--dtype=float32",
    "--compile=False",
    "--dataset=zipf",
    "--n_layer=6",
    "--n_head=2",
    "--n_embd=128",
    "--block_size=128",
    "--batch_size=2",
    "--gradient_accumulation_steps=1",
    "--max_iters=60",
    "--warmup_iters=5",
    "--lr_decay_iters=60",
    "--eval_iters=1",
)

JOBS = [
    Job("nanogpt", "nanoGPT", checkout=Checkout("nanoGPT", copy_nanogpt), arguments=NANOGPT_ARGUMENTS),
    Job("dit", "DiT", driver="dit.py", checkout=Checkout("DiT", copy_dit)),
    Job("lora", "Trainer with LoRA", driver="lora.py"),
    Job("generate", "`generate`", driver="generate.py", script="infer.py", step="generate"),
    Job("convnext", "timm's ConvNeXt", driver="convnext.py"),
    Job("dac", "DAC, with snake", driver="dac.py"),
]
