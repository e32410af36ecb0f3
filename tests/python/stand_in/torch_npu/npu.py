"""`torch.npu`, for a script that pretends to run on an NPU. Tensors stay on the CPU; figures are made up."""

from . import amp  # noqa: F401


def is_available():
    return True


def is_initialized():
    return True


def synchronize(device=None):
    pass


def device_count():
    return 1


def current_device():
    return 0


def get_device_name(device_name=None):
    return "Ascend910B3 (stand-in)"


def reset_peak_memory_stats(device=None):
    pass


def max_memory_allocated(device=None):
    return 1 << 20


def manual_seed(seed):
    """Seeds the NPU's generator, which no tensor of the stand-in draws from."""
