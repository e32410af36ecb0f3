"""Keeps experiment trackers from starting a run on their servers."""

from __future__ import annotations

import functools
import os
import pathlib
import sys
from typing import Any

from hotfuse_record.hooks import AfterImport


def install(folder: str) -> None:
    """The trackers keep their offline runs in `folder`."""
    os.makedirs(folder, exist_ok=True)
    local_uri = pathlib.Path(folder, "mlflow").as_uri()
    os.environ.update(
        CLEARML_OFFLINE_MODE="1",
        COMET_MODE="OFFLINE",
        COMET_OFFLINE_DIRECTORY=folder,
        COMET_START_ONLINE="0",
        MLFLOW_ALLOW_FILE_STORE="true",
        MLFLOW_TRACKING_URI=local_uri,
        NEPTUNE_MODE="offline",
        SWANLAB_MODE="offline",
        WANDB_DIR=folder,
        WANDB_MODE="offline",
    )

    # A script's own arguments win over those variables, so they are overruled too.
    def watch_wandb(wandb: Any) -> None:
        overrule(wandb, "init", mode="offline", dir=folder)

    def watch_mlflow(mlflow: Any) -> None:
        mlflow.set_tracking_uri = lambda uri: None

    def watch_neptune(neptune: Any) -> None:
        overrule(neptune, "init_run", mode="offline")

    def watch_swanlab(swanlab: Any) -> None:
        overrule(swanlab, "init", mode="offline")

    watchers = {
        "mlflow": watch_mlflow,
        "neptune": watch_neptune,
        "swanlab": watch_swanlab,
        "wandb": watch_wandb,
    }
    sys.meta_path.insert(0, AfterImport(dict(watchers)))


def overrule(module: Any, name: str, **forced: str) -> None:
    """Makes a function of `module` take the `forced` keywords, whatever its caller passes."""
    # A folder of runs can pass for the tracker's package, and has no such function.
    original = getattr(module, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return original(*arguments, **{**keywords, **forced})

    setattr(module, name, call)
