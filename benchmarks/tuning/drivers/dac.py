"""Trains transformers' audio codec DAC, at a quarter of its width, to reconstruct noisy chords."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DacConfig, DacModel

N_STEPS = 60
BATCH_SIZE = 2
N_SAMPLES = 4096


def chords(sampling_rate: int) -> Tensor:
    seconds = torch.arange(N_SAMPLES) / sampling_rate
    pitches = torch.empty(BATCH_SIZE, 3, 1).uniform_(100, 2000)
    tones = torch.sin(2 * math.pi * pitches * seconds).mean(1, keepdim=True)
    return 0.5 * tones + 0.01 * torch.randn_like(tones)


def main() -> None:
    torch.manual_seed(0)
    config = DacConfig(encoder_hidden_size=16, decoder_hidden_size=384)
    model = DacModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.8, 0.99))

    for step in range(N_STEPS):
        audio = chords(config.sampling_rate)
        output = model(audio)
        loss = F.l1_loss(output.audio_values, audio.squeeze(1)) + output.loss.mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
