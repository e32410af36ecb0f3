"""Reduces a tensor to a few numbers, by which two runs can be compared.

Each element is added to one of the numbers, with a fixed random sign. The distance between two such
sketches is then close to the distance between the tensors, whichever elements differ.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

LENGTH = 32
# A tensor is read in pieces of this many elements, so that sketching takes little memory.
PIECE = 1 << 18
# A mask often uses the lowest number of its dtype, which would drown all other elements.
MAX_ORDINARY = 1e30


class Sketch(NamedTuple):
    # The root mean square of these numbers estimates that of the tensor.
    values: list[float]
    # How many elements are infinite, not a number, or beyond `MAX_ORDINARY`. They count as zeros.
    n_extreme: int

    def times(self, factor: float) -> Sketch:
        return Sketch([value * factor for value in self.values], self.n_extreme)


class Sketcher:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.signs_by_device: dict[Any, Any] = {}

    def signs(self, device: Any) -> Any:
        if device not in self.signs_by_device:
            # A generator of our own leaves the script's random numbers as they are.
            generator = self.torch.Generator("cpu").manual_seed(0)
            bits = self.torch.randint(2, (PIECE,), generator=generator, dtype=self.torch.int8, device="cpu")
            self.signs_by_device[device] = (2 * bits - 1).to(device)
        return self.signs_by_device[device]

    def sketch(self, tensor: Any) -> Sketch:
        torch = self.torch
        elements = plain(torch, tensor).reshape(-1)
        # Not every accelerator has float64.
        dtype = torch.float64 if elements.device.type in ("cpu", "cuda") else torch.float32
        sums = torch.zeros(LENGTH, dtype=dtype, device=elements.device)
        n_extreme = torch.zeros((), dtype=torch.int64, device=elements.device)
        for piece in elements.split(PIECE):
            piece = piece.to(dtype)
            is_ordinary = piece.abs() < MAX_ORDINARY
            n_extreme += (~is_ordinary).sum()
            signed = torch.where(is_ordinary, piece, 0.0) * self.signs(piece.device)[: len(piece)]
            sums += torch.nn.functional.pad(signed, (0, -len(signed) % LENGTH)).view(-1, LENGTH).sum(0)
        n_values = min(len(elements), LENGTH)
        scale = math.sqrt(n_values / max(len(elements), 1))
        return Sketch([value * scale for value in sums.tolist()[:n_values]], int(n_extreme))


def plain(torch: Any, tensor: Any) -> Any:
    """This rank's elements of any kind of tensor, as a dense and real one."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.is_nested:
        tensor = torch.cat([part.reshape(-1) for part in tensor.unbind()])
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
