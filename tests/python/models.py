"""Tiny, randomly initialised models of real architectures."""

import inspect

import torch
import transformers

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}


def from_transformers(name, **sizes):
    """The model, a function that runs it, and the file that defines it."""
    config = transformers.AutoConfig.for_model(name, **SIZES, **sizes)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager")
    tokens = torch.randint(3, 64, (2, 8))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens).tril(6)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    return model, lambda: model(**inputs)[0], inspect.getfile(type(model))
