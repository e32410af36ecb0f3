"""Sends the standard library's file functions through the layer."""

from __future__ import annotations

import builtins
import errno
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .layer import Layer, error
from .redirection import Redirected, as_path, located, turned_off

READING = ("access", "chdir", "getxattr", "listxattr", "lstat", "readlink", "stat", "statvfs")
CHANGING = ("chmod", "chown", "removexattr", "setxattr", "truncate", "utime")
# The import system and the functions here need the originals that these modules hold.
BUILT_IN_MODULES = ("_io", "nt", "posix")


def install(layer: Layer) -> None:
    handlers = Handlers(layer)
    of_os: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(READING, handlers.read),
        **dict.fromkeys(CHANGING, handlers.change),
        "link": handlers.link,
        "listdir": handlers.listdir,
        "mkdir": handlers.mkdir,
        "open": handlers.open_descriptor,
        "remove": handlers.unlink,
        "rename": handlers.rename,
        "replace": handlers.rename,
        "rmdir": handlers.rmdir,
        "scandir": handlers.scandir,
        "symlink": handlers.symlink,
        "unlink": handlers.unlink,
    }
    stand_ins = [Redirected(os, name, handler) for name, handler in of_os.items() if hasattr(os, name)]
    stand_ins.append(Redirected(io, "open", handlers.open))
    stand_ins.append(Redirected(shutil, "rmtree", handlers.rmtree))
    replace_everywhere(stand_ins)


def replace_everywhere(stand_ins: list[Redirected]) -> None:
    """A module that is imported already may keep a function under a name of its own."""
    by_original = {id(stand_in.original): stand_in for stand_in in stand_ins}
    owners: list[Any] = [module for name, module in sys.modules.items() if name not in BUILT_IN_MODULES]
    # Before Python 3.11, pathlib keeps the functions in a class.
    owners.append(getattr(sys.modules.get("pathlib"), "_NormalAccessor", builtins))
    for owner in owners:
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if id(value) in by_original:
                setattr(owner, name, by_original[id(value)])
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supported.update(stand_in for stand_in in stand_ins if stand_in.original in supported)


class Handlers:
    """Each method takes the original function, and then that function's arguments."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def held(self, value: Any, folder_descriptor: int | None = None) -> str | None:
        path = as_path(value, folder_descriptor)
        with turned_off():
            return None if path is None else self.layer.held(path)

    def open(self, original: Any, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        # An opener calls `os.open`, which is redirected by itself.
        if keywords.get("opener") is None:
            file = located(locator_for_mode(self.layer, mode), file)
        return original(file, mode, *arguments, **keywords)

    def open_descriptor(
        self, original: Any, path: Any, flags: int, mode: int = 0o777, **keywords: Any
    ) -> Any:
        if flags & os.O_EXCL and flags & os.O_CREAT:
            self.note_if_private(path, mode)
            locate = self.layer.to_create
        elif flags & os.O_TRUNC:
            locate = self.layer.to_overwrite
        elif flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            locate = self.layer.to_change
        else:
            locate = self.layer.to_read
        return original(located(locate, path, keywords.get("dir_fd")), flags, mode, **keywords)

    def mkdir(self, original: Any, path: Any, mode: int = 0o777, **keywords: Any) -> Any:
        self.note_if_private(path, mode)
        return original(located(self.layer.to_create, path, keywords.get("dir_fd")), mode, **keywords)

    def note_if_private(self, value: Any, mode: int) -> None:
        """`tempfile` makes its files and folders for their owner alone."""
        path = as_path(value)
        if path is not None and not mode & 0o077:
            with turned_off():
                self.layer.note_private_entry(path)

    def read(self, original: Any, path: Any = None, *arguments: Any, **keywords: Any) -> Any:
        return original(located(self.layer.to_read, path, keywords.get("dir_fd")), *arguments, **keywords)

    def change(self, original: Any, path: Any, *arguments: Any, **keywords: Any) -> Any:
        held = self.held(path, keywords.get("dir_fd"))
        if held is not None:
            # A folder's mode and times are not worth a copy of the folder.
            if os.path.isdir(held):
                return None
            path = located(self.layer.to_change, held)
        return original(path, *arguments, **keywords)

    def listdir(self, original: Any, path: Any = None) -> Any:
        if self.held(path or os.curdir) is None:
            return original(path)
        return [entry.name for entry in self.scandir(None, path)]

    def scandir(self, original: Any, path: Any = None) -> Any:
        folder = path or os.curdir
        if self.held(folder) is None:
            return original(path)
        with turned_off():
            entries = self.layer.entries(os.fsdecode(folder))
        return Listing(Entry(entry, os.fspath(folder)) for entry in entries)

    def unlink(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        held = self.held(path, dir_fd)
        if held is None:
            original(path, dir_fd=dir_fd)
        elif os.path.isdir(held) and not os.path.islink(held):
            raise error(errno.EISDIR, held)
        else:
            with turned_off():
                self.layer.remove(held)

    def rmdir(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        held = self.held(path, dir_fd)
        if held is None:
            original(path, dir_fd=dir_fd)
        elif os.listdir(held):
            raise error(errno.ENOTEMPTY, held)
        else:
            with turned_off():
                self.layer.remove(held)

    def rmtree(self, original: Any, path: Any, *arguments: Any, **keywords: Any) -> None:
        held = self.held(path, keywords.get("dir_fd"))
        if held is None:
            with turned_off():
                original(path, *arguments, **keywords)
        elif os.path.isdir(held):
            with turned_off():
                self.layer.remove(held)
        else:
            # The original knows how the caller wants to hear of a missing folder.
            original(path, *arguments, **keywords)

    def rename(self, original: Any, src: Any, dst: Any, **keywords: Any) -> None:
        source = as_path(src, keywords.get("src_dir_fd"))
        destination = as_path(dst, keywords.get("dst_dir_fd"))
        if source is None or destination is None or not (self.held(source) or self.held(destination)):
            original(src, dst, **keywords)
        else:
            with turned_off():
                self.layer.move(source, destination)

    def link(self, original: Any, src: Any, dst: Any, **keywords: Any) -> None:
        """Makes a copy, because writing to a hard link would change the real file."""
        source = self.held(src, keywords.get("src_dir_fd"))
        destination = self.held(dst, keywords.get("dst_dir_fd"))
        if source is None and destination is None:
            original(src, dst, **keywords)
        else:
            shutil.copy2(source or src, located(self.layer.to_create, destination or dst))

    def symlink(self, original: Any, src: Any, dst: Any, *arguments: Any, **keywords: Any) -> None:
        held = self.held(dst, keywords.get("dir_fd"))
        if held is not None:
            src = located(self.layer.to_read, os.path.join(os.path.dirname(held), os.fsdecode(src)))
            dst = located(self.layer.to_create, held)
        original(src, dst, *arguments, **keywords)


def locator_for_mode(layer: Layer, mode: str) -> Callable[[str], str]:
    """The layer's method for a file that is opened in `mode`, as `open` spells it."""
    if "x" in mode:
        return layer.to_create
    if "w" in mode:
        return layer.to_overwrite
    if "a" in mode or "+" in mode:
        return layer.to_change
    return layer.to_read


class Entry:
    """An `os.DirEntry` that gives the path which the script expects, wherever its file is."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self.entry = entry
        self.name = os.fsencode(entry.name) if isinstance(folder, bytes) else entry.name
        self.path = os.path.join(folder, self.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.entry, name)

    def __fspath__(self) -> Any:
        return self.path


class Listing:
    """What `os.scandir` returns: an iterator that is also a context manager."""

    def __init__(self, entries: Iterator[Entry]) -> None:
        self.entries = entries

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Entry:
        return next(self.entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        self.entries = iter(())
