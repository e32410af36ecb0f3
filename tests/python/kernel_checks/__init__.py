"""Checks generated Triton kernels without a device. `scripts/check-kernels` runs the long form."""
