"""Python imports this at start-up, because `hotfuse record` puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

import hotfuse_record


def run_the_hidden_sitecustomize() -> None:
    """Runs the environment's own `sitecustomize`, if any, which this file would otherwise hide."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


hotfuse_record.install()
run_the_hidden_sitecustomize()
