"""Continues batches of prompts with `generate`.

The model is Qwen2.5-0.5B with its whole vocabulary, a seventh of its width, and half its layers.
"""

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

N_BATCHES = 60
BATCH_SIZE = 2
PROMPT_LENGTH = 64
N_NEW_TOKENS = 16


def main() -> None:
    torch.manual_seed(0)
    config = Qwen2Config(
        vocab_size=151936,
        hidden_size=128,
        intermediate_size=704,
        num_hidden_layers=12,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=True,
    )
    model = Qwen2ForCausalLM(config).eval()

    for batch in range(N_BATCHES):
        prompts = torch.randint(config.vocab_size, (BATCH_SIZE, PROMPT_LENGTH))
        texts = model.generate(
            prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=N_NEW_TOKENS, do_sample=False
        )
        print(f"batch {batch}: {texts[0, PROMPT_LENGTH:].tolist()}")


if __name__ == "__main__":
    main()
