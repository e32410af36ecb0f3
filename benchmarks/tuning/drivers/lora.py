"""Tunes a Llama on instructions with Trainer and LoRA.

The model is SmolLM2-135M with its whole vocabulary, a third of its width, and 8 of its 30 layers.
"""

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

N_STEPS = 60
BATCH_SIZE = 2
LENGTH = 128
N_WORDS = 49152


def examples(count: int) -> list[dict[str, Tensor]]:
    """Words follow Zipf's law. The prompt, which has no labels, is a quarter to three quarters of a text."""
    frequencies = 1 / torch.arange(1, N_WORDS + 1)
    texts = torch.multinomial(frequencies, count * LENGTH, replacement=True).view(count, LENGTH)
    prompt_lengths = torch.randint(LENGTH // 4, 3 * LENGTH // 4, (count, 1))
    labels = texts.masked_fill(torch.arange(LENGTH) < prompt_lengths, -100)
    return [
        {"input_ids": text, "attention_mask": torch.ones_like(text), "labels": label}
        for text, label in zip(texts, labels, strict=True)
    ]


def main() -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=N_WORDS,
        hidden_size=192,
        intermediate_size=512,
        num_hidden_layers=8,
        num_attention_heads=3,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        use_cache=False,
    )
    adapters = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    model = get_peft_model(LlamaForCausalLM(config), adapters)
    arguments = TrainingArguments(
        output_dir="out",
        max_steps=N_STEPS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=2e-4,
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(model=model, args=arguments, train_dataset=examples(N_STEPS * BATCH_SIZE)).train()


if __name__ == "__main__":
    main()
