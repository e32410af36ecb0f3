"""Synchronises the accelerators that the script uses, and reads their peak memory."""

from __future__ import annotations

from typing import Any


def accelerator(torch: Any) -> Any:
    """The module `torch.npu`, `torch.cuda` or `torch.xpu`, if the script uses one."""
    for name in ("npu", "cuda", "xpu"):
        module = getattr(torch, name, None)
        if module is not None and module.is_available() and module.is_initialized():
            return module
    return None


def in_use(module: Any) -> list[int]:
    """The indices of the current device and of those that hold memory.

    Synchronising any other device would create a context there, which takes memory.
    """
    count = getattr(module, "device_count", lambda: 0)()
    holding = (index for index in range(count) if module.max_memory_allocated(index) > 0)
    return sorted({module.current_device(), *holding})


def begin_steps(module: Any) -> None:
    """Waits for the devices' queued work, so that none of it falls into the recorded steps."""
    for index in in_use(module):
        module.synchronize(index)
        module.reset_peak_memory_stats(index)


def end_steps(module: Any) -> dict[int, int]:
    """Waits for the recorded steps' work, and returns each device's peak memory by its index."""
    indices = in_use(module)
    for index in indices:
        module.synchronize(index)
    return {index: int(module.max_memory_allocated(index)) for index in indices}
