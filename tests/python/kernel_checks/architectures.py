"""Checks every region of tiny real architectures, on the arguments that the model gives it."""

import contextlib
import inspect
import json
import math
import sys
from collections import Counter

import torch
import transformers
from comparison import randomised
from support import hotfuse, import_file, record
from test_architectures import restored_afterwards

from . import agreement
from .chains import ASKED, DTYPES

NAMES = """
llama gemma2 gpt2 t5 albert apertus bert bitnet bloom codegen cohere convbert deberta deberta-v2
diffllama ernie4_5 exaone4 falcon gemma gemma3_text glm4 gpt_neox gpt_oss gptj granite helium
mistral mixtral modernbert mpt nemotron olmo olmo2 persimmon phi phi3 qwen2 qwen2_moe qwen3 stablelm
starcoder2 xlnet
""".split()  # noqa: SIM905
SIZES = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "embedding_size", "vocab_size"], 48),
    **dict.fromkeys(["intermediate_size", "d_ff", "d_inner", "moe_intermediate_size"], 37),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers", "n_layer", "n_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "num_heads", "n_head", "n_heads"], 4),
    **dict.fromkeys(["num_key_value_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts"], 3),
    **dict.fromkeys(["head_dim", "d_kv", "d_head"], 12),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    "shared_expert_intermediate_size": 21,
    "rotary_dim": 6,
}
OWN_SIZES = {"persimmon": {"hidden_size": 64}, "phi": {"hidden_size": 64}, "stablelm": {"hidden_size": 64}}


def built(name, dtype):
    """A function that runs the model, and the model's file."""
    torch.manual_seed(0)
    known = transformers.AutoConfig.for_model(name).to_dict()
    sizes = {key: size for key, size in SIZES.items() if key in known} | OWN_SIZES.get(name, {})
    config = transformers.AutoConfig.for_model(name, **sizes)
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = randomised(transformers.AutoModel.from_config(config, **eager), dtype).eval()
    tokens = torch.randint(3, 48, (2, 7))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens).tril(5)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens[:, :5]
    return lambda: model(**inputs)[0], inspect.getfile(type(model))


@contextlib.contextmanager
def calls_of(module):
    """Notes each fused function's original and its first arguments, by the function's name."""
    calls, run = {}, module._run

    def noted(in_triton, in_torch, *arguments, **options):
        calls.setdefault("fused" + in_torch.__name__.removesuffix("_in_torch"), (in_torch, arguments))
        return run(in_triton, in_torch, *arguments, **options)

    module._run = noted
    try:
        yield calls
    finally:
        module._run = run


def variants(original, arguments):
    """The arguments as they are, with infinities, and with an empty batch if the original takes one."""
    yield arguments
    tensors = [value for value in arguments if isinstance(value, torch.Tensor) and value.is_floating_point()]
    if not tensors:
        return
    largest = max(tensors, key=torch.numel)
    infinite = largest.detach().clone()
    infinite[(0,) * largest.ndim], infinite[(-1,) * largest.ndim] = math.inf, -math.inf
    yield [
        infinite.requires_grad_(largest.requires_grad) if value is largest else value for value in arguments
    ]

    def emptied(value):
        has_batch = isinstance(value, torch.Tensor) and value.ndim > 1 and len(value) == len(largest)
        return value[:0] if has_batch else value

    empty = [emptied(value) for value in arguments]
    try:
        agreement.results(original, empty)
    except RuntimeError:
        return
    yield empty


def check(name, folder, launches):
    """Counts the regions that ran, by what became of them."""
    run, path = built(name, torch.float32)
    record(lambda: run().sum().backward(), folder / "trace.json")
    flags = [path, "--profile", "trace.json", *ASKED]
    findings = json.loads(hotfuse("check", *flags, "--format", "json", folder=folder))["findings"]
    titles = [(found["fix"] or {}).get("title", "no fix") for found in findings if found["cost_us"]]
    tally = Counter(title for title in titles if "Triton" not in title)
    hotfuse("check", *flags, "--patch", folder=folder)
    for module_path in folder.glob("*_kernels.py"):
        module = sys.modules[module_path.stem] = import_file(module_path)
        has_launched = {}
        for dtype in DTYPES:
            run, _ = built(name, dtype)
            with restored_afterwards(path), calls_of(module) as calls, agreement.Launches().of(module):
                import_file(folder / "hotfuse_patches.py")
                run()
            for function, (original, arguments) in calls.items():
                n_launches = len(launches)
                for variant in variants(original, arguments):
                    with launches.of(module):
                        agreement.compare(
                            original, getattr(module, function), variant, f"{function}, {dtype}"
                        )
                has_launched[function] = has_launched.get(function, True) and len(launches) > n_launches
        for function, always in has_launched.items():
            tally["launched" if always else f"stood aside: {function}"] += 1
    return tally
