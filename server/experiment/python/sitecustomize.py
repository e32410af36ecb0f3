"""Python imports this at start-up, because hotfuse puts its folder first on PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def install_packages() -> None:
    """`packages.json` names the packages that this job needs, each with its options."""
    with open(os.path.join(HERE, "packages.json"), encoding="utf-8") as file:
        packages = json.load(file)
    for name, options in packages.items():
        importlib.import_module(name).install(options, os.environ["HOTFUSE_OUT"])


def run_the_hidden_sitecustomize() -> None:
    """Runs the environment's own `sitecustomize`, if any, which this file would otherwise hide."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


install_packages()
run_the_hidden_sitecustomize()
