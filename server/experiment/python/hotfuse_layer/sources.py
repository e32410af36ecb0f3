"""Makes Python run the layer's version of a source file, under the real file's name."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

from .layer import Layer
from .redirection import located, turned_off


def install(layer: Layer) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def get_layered_code(self: Any, name: str) -> Any:
        # The original would read, and write, the real file's cached bytecode.
        if is_layered(layer, self.path):
            return compiled(self.path)
        return get_code(self, name)

    def find_script(path: str) -> ScriptRunner:
        with turned_off():
            if layer.candidate_for(path) is None:
                raise ImportError
        return ScriptRunner(path)

    loader.get_code = get_layered_code
    sys.meta_path.append(NewModuleFinder(layer))
    sys.path_hooks.insert(0, find_script)


def is_layered(layer: Layer, path: str) -> bool:
    return os.path.abspath(located(layer.to_read, path)) != os.path.abspath(path)


def compiled(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


class NewModuleFinder:
    """Finds a module that exists only in the layer, such as a new patch module."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        file_name = name.rpartition(".")[2] + ".py"
        for folder in path or sys.path:
            file = os.path.abspath(os.path.join(folder, file_name))
            if is_layered(self.layer, file) and os.path.isfile(file):
                return importlib.util.spec_from_file_location(name, file)
        return None


class ScriptRunner:
    """Runs the candidate version of the script itself.

    Python reads its script without the import system. But it first asks the path hooks whether the
    script is an archive, and if one says so, it runs the `__main__` that this finder gives.
    """

    def __init__(self, path: str) -> None:
        self.path = path

    def find_spec(self, name: str, target: Any = None) -> Any:
        if name != "__main__":
            return None
        loader: Any = self
        spec = importlib.machinery.ModuleSpec(name, loader, origin=self.path)
        spec.has_location = True
        return spec

    def get_code(self, name: str) -> types.CodeType:
        return compile("__loader__.run(globals())", "<hotfuse>", "exec")

    def run(self, namespace: dict[str, Any]) -> None:
        """Undoes what Python does differently for an archive, and then runs the script."""
        if sys.path[0] == self.path:
            sys.path[0] = os.path.dirname(os.path.realpath(self.path))
        namespace.update(
            __cached__=None,
            __loader__=importlib.machinery.SourceFileLoader(namespace["__name__"], self.path),
            __package__=None,
            __spec__=None,
        )
        exec(compiled(self.path), namespace)
