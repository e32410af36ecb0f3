"""Sends through the layer the library functions that open a file in native code."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from hotfuse_record.hooks import AfterImport

from .functions import locator_for_mode
from .layer import Layer
from .redirection import located


class PathTaker(NamedTuple):
    """A function or method that takes a path."""

    # The dotted name within its module.
    name: str
    # The path's position among the arguments, and its keyword.
    position: int
    keyword: str
    # How the file is opened, as `open` spells it. With `None`, the next argument is the mode.
    mode: str | None


PATH_TAKERS = {
    "torch": [
        PathTaker("save", 1, "f", "w"),
        PathTaker("load", 0, "f", "r"),
        PathTaker("serialization.save", 1, "f", "w"),
        PathTaker("serialization.load", 0, "f", "r"),
        PathTaker("jit.load", 0, "f", "r"),
        PathTaker("jit.RecursiveScriptModule.save", 1, "f", "w"),
        PathTaker("jit.ScriptFunction.save", 1, "filename", "w"),
    ],
    "safetensors": [
        PathTaker("serialize_file", 1, "filename", "w"),
        PathTaker("safe_open", 0, "filename", "r"),
    ],
    "tokenizers": [PathTaker("Tokenizer.save", 1, "path", "w")],
    "cv2": [PathTaker("imwrite", 0, "filename", "w"), PathTaker("imread", 0, "filename", "r")],
    "h5py": [PathTaker("File.__init__", 1, "name", None)],
    "pyarrow": [PathTaker("memory_map", 0, "path", None)],
    "pyarrow.parquet": [PathTaker("ParquetWriter.__init__", 1, "where", "w")],
    "soundfile": [PathTaker("SoundFile.__init__", 1, "file", None)],
    "sqlite3.dbapi2": [PathTaker("connect", 0, "database", "a")],
}
# Names that some of those functions take in place of a path.
NO_FILE = (":memory:", "file:")


def install(layer: Layer) -> None:
    watchers: dict[str, Callable[[Any], None]] = {
        name: functools.partial(redirect_all, layer, takers) for name, takers in PATH_TAKERS.items()
    }
    sys.meta_path.insert(0, AfterImport(watchers))


def redirect_all(layer: Layer, takers: list[PathTaker], module: Any) -> None:
    for taker in takers:
        *owner_names, name = taker.name.split(".")
        # Another version of the library may lack the function, or keep it in an immutable class.
        with contextlib.suppress(AttributeError, TypeError):
            owner = functools.reduce(getattr, owner_names, module)
            setattr(owner, name, redirected(layer, taker, getattr(owner, name)))


def redirected(layer: Layer, taker: PathTaker, original: Any) -> Any:
    def locate(path: Any, mode: str) -> Any:
        if isinstance(path, str) and (path.startswith(NO_FILE) or "://" in path):
            return path
        return located(locator_for_mode(layer, mode), path)

    @functools.wraps(original, updated=())
    def call(*given: Any, **keywords: Any) -> Any:
        arguments = list(given)
        following = arguments[taker.position + 1 :]
        mode = taker.mode or (following[0] if following else keywords.get("mode")) or "r"
        if taker.position < len(arguments):
            arguments[taker.position] = locate(arguments[taker.position], mode)
        elif taker.keyword in keywords:
            keywords[taker.keyword] = locate(keywords[taker.keyword], mode)
        return original(*arguments, **keywords)

    return call
