"""A CPU stand-in for torch_npu: the real schemas and the documented limits, but not the NPU's kernels."""

import re
from pathlib import Path

import torch

from . import kernels, optim

__all__ = ["optim"]
__version__ = "2.14.0"

# `scripts/setup torch_npu_schemas` takes this file from the torch-npu wheel.
SCHEMAS = Path(__file__).parents[4] / ".tools" / "torch_npu" / "npu_native_functions_by_codegen.yaml"

_library = torch.library.Library("npu", "DEF")
_schemas = re.findall(
    r"func: ['\"]?(npu_\w+\(.*?\) -> (?:\(.*?\)|\w+))", " ".join(SCHEMAS.read_text().split())
)
for _name, _kernel in vars(kernels).items():
    if _name.startswith("npu_"):
        _library.define(next(schema for schema in _schemas if schema.startswith(f"{_name}(")))
        _library.impl(_name, _kernel, "CompositeImplicitAutograd")
        globals()[_name] = getattr(torch.ops.npu, _name)
