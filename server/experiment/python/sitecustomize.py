"""Python imports this at start-up, because `hotfuse record` puts its folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

import hotfuse_record


def run_the_hidden_sitecustomize() -> None:
    """The environment may have one of its own, which this file stands in front of."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


hotfuse_record.install()
run_the_hidden_sitecustomize()
