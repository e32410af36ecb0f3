"""A copy-on-write layer over the file system, which all processes of a job share.

A path that the script writes to has a twin under `files`. A path that it removes has a mark under
`removed`, which also hides everything below that path. The real files are only ever read.

The methods here use the real file functions, so they must be called with the redirection off.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import threading
from collections.abc import Iterator

from .open_folders import caches, resolved_folder, temporary_folders

# torch keeps compiled code in a folder of this name, inside the temporary folder.
COMPILE_CACHE_PREFIX = "torchinductor_"


class Marks:
    """A set of paths that is kept on disk."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def is_empty(self) -> bool:
        return not os.path.exists(self.folder)

    def add(self, path: str) -> None:
        os.makedirs(self.folder, exist_ok=True)
        open(self.file_of(path), "w").close()

    def __contains__(self, path: str) -> bool:
        return os.path.exists(self.file_of(path))

    def file_of(self, path: str) -> str:
        return os.path.join(self.folder, hashlib.sha256(os.fsencode(path)).hexdigest())


class Layer:
    def __init__(self, scratch: str, root: str, open_folders: list[str], sources: dict[str, str]) -> None:
        self.files = os.path.join(os.path.realpath(scratch), "files")
        os.makedirs(self.files, exist_ok=True)
        self.removed = Marks(os.path.join(scratch, "removed"))
        self.temporaries = Marks(os.path.join(scratch, "temporaries"))
        self.root = root
        # The script writes straight to these folders, and to the caches.
        self.open_folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in open_folders)
        # The file that holds each candidate source, by the real path that it stands in for.
        self.sources = sources
        self.source_names = {os.path.basename(path) for path in sources}

    def held(self, path: str) -> str | None:
        """The resolved form of `path`, or `None` if the script may change it for real."""
        path = resolved(path)
        # The script learns a twin's path from `file.name`, or by changing into a new folder.
        if self.is_twin(path):
            return path[len(self.files) :] or os.sep
        is_open = os.path.join(path, "").startswith(self.open_folders + caches(self.root))
        return None if is_open or self.is_temporary(path) else path

    def is_twin(self, path: str) -> bool:
        return os.path.join(path, "").startswith(self.files + os.sep)

    def is_temporary(self, path: str) -> bool:
        for folder in temporary_folders():
            if path.startswith(folder + os.sep):
                name = path[len(folder) + 1 :].split(os.sep)[0]
                if name.startswith(COMPILE_CACHE_PREFIX) or os.path.join(folder, name) in self.temporaries:
                    return True
        return False

    def note_private_entry(self, path: str) -> None:
        """Lets the script have a real temporary file or folder, since native code often uses it."""
        path = resolved(path)
        folder = os.path.dirname(path)
        if folder in temporary_folders() and os.path.isdir(folder) and not os.path.lexists(path):
            self.temporaries.add(path)

    def twin(self, path: str) -> str:
        return self.files + os.path.splitdrive(path)[1]

    def is_hidden(self, path: str) -> bool:
        """Whether the script has removed the real `path`, or a folder above it."""
        return not self.removed.is_empty() and any(ancestor in self.removed for ancestor in lineage(path))

    def candidate_for(self, path: str) -> str | None:
        if os.path.basename(path) not in self.source_names:
            return None
        return self.sources.get(os.path.realpath(path))

    def to_read(self, given: str) -> str:
        """Where the content is that the script expects at `given`."""
        path = self.held(given)
        if path is None:
            return given
        twin = self.twin(path)
        if self.is_hidden(path):
            return twin
        if os.path.lexists(twin) and not (os.path.isdir(twin) and os.path.isdir(path)):
            return twin
        # The script's own spelling shows in messages, so it is kept unless it leads into the layer.
        return self.candidate_for(path) or (path if self.is_twin(os.path.abspath(given)) else given)

    def to_overwrite(self, given: str) -> str:
        """Where to write a file whose old content is not needed."""
        path = self.held(given)
        if path is None:
            return given
        twin = self.new_entry(path)
        # A link that the script has made may lead out of the layer.
        target = os.path.realpath(twin)
        if target != twin and not self.is_twin(target):
            return self.to_overwrite(target)
        current = self.to_read(path)
        is_special = os.path.exists(current) and not os.path.isfile(current)
        # A device or a pipe has no content to protect, and opening a folder has to fail.
        return current if is_special else twin

    def to_change(self, given: str) -> str:
        """Where to write a file that keeps its content."""
        current = self.to_read(given)
        target = self.to_overwrite(given)
        if os.path.isfile(current) and not os.path.exists(target):
            # Workers may open one file at the same moment. None may see half a copy, or its own copy.
            partial = f"{self.files}.{os.getpid()}.{threading.get_ident()}"
            shutil.copy2(current, partial)
            with contextlib.suppress(FileExistsError):
                os.link(partial, target)
            os.unlink(partial)
        return target

    def to_create(self, given: str) -> str:
        """Where to make an entry that must not exist yet."""
        path = self.held(given)
        if path is None:
            return given
        if os.path.lexists(self.to_read(path)):
            raise error(errno.EEXIST, given)
        return self.to_overwrite(path)

    def new_entry(self, path: str) -> str:
        """The twin of `path`, in a folder that exists if the script can see the folder of `path`."""
        folder, name = os.path.split(path)
        # A link that the script has made may lead out of the layer.
        twin_folder = os.path.realpath(self.twin(folder))
        if not self.is_twin(twin_folder):
            return self.new_entry(os.path.join(twin_folder, name))
        if os.path.isdir(self.to_read(folder)):
            os.makedirs(twin_folder, exist_ok=True)
        return os.path.join(twin_folder, name)

    def entries(self, given: str) -> list[os.DirEntry[str]]:
        """What the script sees in a folder."""
        # The folder itself may be a link.
        path = self.held(os.path.join(given, os.curdir))
        found = {entry.name: entry for entry in os.scandir(self.to_read(given))}
        if path is None:
            return list(found.values())
        found = {name: entry for name, entry in found.items() if os.path.join(path, name) not in self.removed}
        if os.path.isdir(self.twin(path)):
            found.update((entry.name, entry) for entry in os.scandir(self.twin(path)))
        return list(found.values())

    def remove(self, path: str) -> None:
        """Removes the file or the whole folder at the held `path`."""
        if not os.path.lexists(self.to_read(path)):
            raise error(errno.ENOENT, path)
        twin = self.new_entry(path)
        if is_folder(twin):
            shutil.rmtree(twin)
        elif os.path.lexists(twin):
            os.unlink(twin)
        self.removed.add(path)

    def move(self, source: str, destination: str) -> None:
        held_source = self.held(source)
        held_destination = self.held(destination)
        if held_source is not None:
            source = self.copy_into_layer(held_source)
        if held_destination is not None:
            if is_folder(self.to_read(destination)) and self.entries(destination):
                raise error(errno.ENOTEMPTY, destination)
            destination = self.new_entry(held_destination)
        try:
            os.replace(source, destination)
        except OSError as failure:
            # The layer may lie on another disk than an open folder.
            if failure.errno != errno.EXDEV:
                raise
            shutil.move(source, destination)
        # The new entry replaces the real one, and does not merge with it.
        if held_destination is not None and os.path.isdir(held_destination):
            self.removed.add(held_destination)
        if held_source is not None:
            self.removed.add(held_source)

    def copy_into_layer(self, path: str) -> str:
        """Gives the held `path`, and all that the script sees below it, a twin."""
        current = self.to_read(path)
        twin = self.new_entry(path)
        if is_folder(current):
            os.makedirs(twin, exist_ok=True)
            for entry in self.entries(path):
                self.copy_into_layer(os.path.join(path, entry.name))
        elif not os.path.lexists(twin):
            shutil.copy2(current, twin, follow_symlinks=False)
        return twin


def resolved(path: str) -> str:
    """The absolute form of `path`, with every link resolved except the entry itself."""
    if not os.path.isabs(path):
        path = os.path.join(os.getcwd(), path)
    folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
    if name in ("", os.curdir, os.pardir):
        return resolved_folder(path)
    return os.path.join(resolved_folder(folder), name)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def lineage(path: str) -> Iterator[str]:
    """`path`, and each folder above it."""
    while os.path.dirname(path) != path:
        yield path
        path = os.path.dirname(path)


def error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
