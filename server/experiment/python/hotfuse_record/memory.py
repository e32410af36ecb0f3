"""Facts about memory that a profiler's allocation events cannot show."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import importlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

# What the allocators of CUDA, Ascend and the CPU say when they are full.
OUT_OF_MEMORY_WORDS = ("out of memory", "can't allocate memory", "not enough memory")


def cpu_storages(torch: Any) -> list[Any]:
    """The CPU's storages that Python can reach, gradients included, each once."""
    tensors = [found for found in gc.get_objects() if issubclass(type(found), torch.Tensor)]
    storages = {}
    with warnings.catch_warnings():
        # Asking a tensor that is no leaf for its gradient warns.
        warnings.simplefilter("ignore")
        for tensor in tensors:
            # Sparse, lazy and fake tensors have no storage to ask for.
            with contextlib.suppress(Exception):
                for part in (tensor, tensor.grad):
                    storage = part.untyped_storage()
                    if storage.device.type == "cpu":
                        storages[storage.data_ptr()] = storage
    return list(storages.values())


class Watched:
    """A storage whose release can be noticed, and is not delayed."""

    def __init__(self, storage: Any) -> None:
        self.n_bytes: int = storage.nbytes()
        self.reference = importlib.import_module("torch.multiprocessing.reductions").StorageWeakRef(storage)

    def is_alive(self) -> bool:
        return not self.reference.expired()


class SavedTensor(NamedTuple):
    storage: Watched
    # How many autograd nodes were made after the tensor's own, up to the loss.
    n_later_nodes: int | None


class OutlivingTensors:
    """Finds the tensors that autograd saves, and that a variable keeps beyond the backward pass.

    In a profile, such a tensor looks as if only the variable held it. The search walks the graph,
    which takes time, so it runs in a step of the warm-up.
    """

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.original_backward: Any = None
        self.passes: list[list[SavedTensor]] = []

    def start(self) -> None:
        if self.original_backward is not None:
            return
        original = self.original_backward = self.torch.autograd.backward
        # `torch.compile` must not trace the search if it has compiled the whole training step.
        search = getattr(getattr(self.torch, "compiler", None), "disable", lambda own: own)(self.saved_by)

        @functools.wraps(original)
        def backward(tensors: Any, *arguments: Any, **keywords: Any) -> Any:
            saved = search(tensors)
            result = original(tensors, *arguments, **keywords)
            self.passes.append([tensor for tensor in saved if tensor.storage.is_alive()])
            return result

        self.torch.autograd.backward = backward

    def stop(self) -> None:
        if self.original_backward is not None:
            self.torch.autograd.backward = self.original_backward
            self.original_backward = None

    def saved_by(self, loss: Any) -> list[SavedTensor]:
        found: dict[int, SavedTensor] = {}
        # Older versions of torch cannot show a saved tensor without running its hooks.
        with contextlib.suppress(Exception):
            for node, name, tensor in self.raw_saved_tensors(loss.grad_fn):
                maker = node if name.startswith("_raw_saved_result") else tensor.grad_fn
                n_later_nodes = (
                    None if maker is None else max(loss.grad_fn._sequence_nr() - maker._sequence_nr(), 0)
                )
                storage = tensor.untyped_storage()
                found[storage.data_ptr()] = SavedTensor(Watched(storage), n_later_nodes)
        return list(found.values())

    def raw_saved_tensors(self, root: Any) -> Iterator[tuple[Any, str, Any]]:
        seen, pending = {root}, [root]
        while pending:
            node = pending.pop()
            for name in saved_names(node.__class__):
                value = getattr(node, name)
                for saved in value if isinstance(value, (list, tuple)) else [value]:
                    tensor = getattr(saved, "data", None)
                    if (
                        tensor is not None
                        and type(tensor) is self.torch.Tensor
                        and tensor.layout is self.torch.strided
                    ):
                        yield node, name, tensor
            following = {next_node for next_node, _ in node.next_functions if next_node is not None} - seen
            seen |= following
            pending += following

    def report(self) -> list[dict[str, int | None]]:
        """Leaves out the tensors that are still alive steps later, such as weights."""
        counts: collections.Counter[tuple[int, int | None]] = collections.Counter()
        for tensors in self.passes:
            released = (tensor for tensor in tensors if not tensor.storage.is_alive())
            counts |= collections.Counter(
                (tensor.storage.n_bytes, tensor.n_later_nodes) for tensor in released
            )
        return [{"n_bytes": n_bytes, "n_later_nodes": n_later} for n_bytes, n_later in counts.elements()]


@functools.lru_cache(maxsize=None)
def saved_names(node_class: type) -> list[str]:
    return [name for name in dir(node_class) if name.startswith("_raw_saved_")]


def out_of_memory_cause(error: BaseException | None) -> BaseException | None:
    """The failed allocation behind `error`, which a framework may have wrapped in its own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        has_words = isinstance(error, RuntimeError) and any(
            words in str(error) for words in OUT_OF_MEMORY_WORDS
        )
        if has_words or isinstance(error, MemoryError):
            return error
        error = error.__cause__ or error.__context__
    return None
