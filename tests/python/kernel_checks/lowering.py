"""Compiles recorded launches for devices that are not here, and prints what is wrong with the code.

Usage: lowering.py {cuda,rocm,ascend} LAUNCHES.json. `ascend` needs triton-ascend in the place of
Triton, and no torch.
"""

import ast
import functools
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TYPES = {
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "bool": "i1",
    "int32": "i32",
    "int64": "i64",
}
BYTES = {"f32": 4, "f16": 2, "bf16": 2, "i1": 1, "i8": 1, "i32": 4, "i64": 8}
# Half of an A2's unified buffer. Double buffering takes the other half.
BUFFER_BYTES = 96 * 1024


@functools.cache
def kernels_of(path, folder):
    """The module's kernels, without the code around them, which needs torch."""
    text = Path(path).read_text()
    lines = text.splitlines()
    kept = ["import triton", "import triton.language as tl"]
    for node in ast.parse(text).body:
        first = node.decorator_list[0].lineno if getattr(node, "decorator_list", None) else node.lineno
        if lines[first - 1].startswith(("@triton.jit", "_COUNTS")):
            kept += lines[first - 1 : node.end_lineno]
    copy = Path(folder, f"kernels_{len(os.listdir(folder))}.py")
    copy.write_text("\n".join(kept) + "\n")
    spec = importlib.util.spec_from_file_location(copy.stem, copy)
    module = sys.modules[copy.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def specialised(kernel, arguments, counts):
    """The types, the constants and the aligned parameters, as a real launch would choose them."""
    types, constants, aligned = {}, {}, []
    for parameter in kernel.params:
        name, value = parameter.name, arguments[parameter.name]
        if isinstance(value, dict) and "pointer" in value:
            types[name] = "*" + TYPES[value["pointer"].removeprefix("torch.")]
            aligned.append(parameter.num)
        elif isinstance(value, dict):
            constants[name] = tl.dtype(value["dtype"])
        elif (
            parameter.is_constexpr or value is None or (type(value), value, name in counts) == (int, 1, False)
        ):
            constants[name] = value
        else:
            types[name] = "fp32" if isinstance(value, float) else "i32"
            if isinstance(value, int) and value % 16 == 0 and name not in counts:
                aligned.append(parameter.num)
    return types, constants, aligned


def for_gpu(kernel, launch, counts, target):
    types, constants, aligned = specialised(kernel, launch["arguments"], counts)
    signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
    attributes = {(position,): [["tt.divisibility", 16]] for position in aligned}
    options = {"num_warps": launch["warps"][str(target.warp_size)], "enable_fp_fusion": False}
    if target.backend == "cuda":
        options["maxnreg"] = launch["max_registers"]
    return triton.compile(ASTSource(kernel, signature, constants, attributes), target=target, options=options)


def can_load_vectors(arguments):
    """Whether a floating operand has aligned rows, in tiles that give each thread a whole vector."""
    names = [name.removesuffix("_KIND").lower() for name, kind in arguments.items() if kind == "tile"]
    return (
        arguments["width"] % 16 == 0
        and arguments["ROWS"] * arguments["BLOCK"] >= 512
        and any(name != "out" and "float" in arguments[f"{name}_ptr"]["pointer"] for name in names)
    )


def cuda(kernel, launch, counts):
    code = for_gpu(kernel, launch, counts, GPUTarget("cuda", 90, 32)).asm
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        Path(binary.name).write_bytes(code["cubin"])
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.run([tool, "-res-usage", binary.name], capture_output=True, text=True, check=True)
    # `sin` and `cos` keep 28 bytes on the stack for huge arguments, which is no spill.
    if int(re.search(r"STACK:(\d+)", usage.stdout)[1]) > (32 if "__cudart_i2opi_f" in code["ptx"] else 0):
        yield "spills registers"
    if can_load_vectors(launch["arguments"]) and not re.search(r"ld\.global\S*\.v4", code["ptx"]):
        yield "has no vector loads"


def rocm(kernel, launch, counts):
    code = for_gpu(kernel, launch, counts, GPUTarget("hip", "gfx942", 64)).asm
    if int(re.search(r"\.vgpr_spill_count:\s*(\d+)", code["amdgcn"])[1]):
        yield "spills registers"
    if can_load_vectors(launch["arguments"]) and "load_dwordx4" not in code["amdgcn"]:
        yield "has no vector loads"


def ascend(kernel, launch, counts):
    from triton._C.libtriton import ir
    from triton.backends.ascend.compiler import AscendBackend

    target = GPUTarget("npu", "Ascend910B3", 0)
    backend, context, stages = AscendBackend(target), ir.context(), {}
    options = backend.parse_options({})
    ir.load_dialects(context)
    types, constants, _ = specialised(kernel, launch["arguments"], counts)
    source = ASTSource(kernel, types, constants)
    module = source.make_ir(options, backend.get_codegen_implementation(), backend.get_module_map(), context)
    backend.add_stages(stages, options)
    metadata = dict(vars(options), target=target)
    code = stages["ttadapter"](stages["ttir"](module, metadata), metadata)
    if "DiscreteMemAccess" in code or "ExtractedLoadOrStore" in code:
        yield "has scattered access"
    if (n_bytes := peak_bytes(code)) > BUFFER_BYTES:
        yield f"holds {n_bytes} bytes at once"


def peak_bytes(code):
    """The most bytes of tiles that are alive at once in the Linalg IR, from definition to last use.

    Constant tiles are left out, because the vector unit takes a scalar operand in their place.
    """
    alive, spans = {}, []
    for number, line in enumerate(code.splitlines()):
        defined = re.match(r"\s*(%\w+)(?::\d+)? = (\S+)", line)
        for name in re.findall(r"%\w+", line[defined.end() if defined else 0 :]):
            if name in alive:
                alive[name][1] = number
        tiles = re.findall(r"(?:tensor|memref)<((?:\d+x)+)(\w+)>", line)
        if (
            defined
            and tiles
            and not re.search("empty|fill|subview|slice|shape|reinterpret|alloc", defined[2])
        ):
            *outer, last = map(int, tiles[-1][0].split("x")[:-1])
            # The last axis is padded to 32 bytes.
            n_bytes = math.prod(outer) * max(32, last * BYTES[tiles[-1][1]])
            alive[defined[1]] = [number, number, n_bytes]
            spans.append(alive[defined[1]])
    return max(sum(size for first, last, size in spans if first <= at <= last) for at, _, _ in spans)


def main():
    check = {"cuda": cuda, "rocm": rocm, "ascend": ascend}[sys.argv[1]]
    launches = json.loads(Path(sys.argv[2]).read_text())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        for launch in launches:
            module = kernels_of(launch["module"], folder)
            for fault in check(getattr(module, launch["kernel"]), launch, module._COUNTS):
                print(f"{launch['kernel']} {fault}: {launch['arguments']}")


if __name__ == "__main__":
    main()
