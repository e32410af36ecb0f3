"""Trains DiT-S/2, at half its width and a third of its depth, on random latents of 256 × 256 images."""

import copy

import torch
from diffusion import create_diffusion
from ema import update_ema
from models import DiT

N_STEPS = 60
BATCH_SIZE = 4
N_CLASSES = 1000


def main() -> None:
    torch.manual_seed(0)
    model = DiT(input_size=32, patch_size=2, hidden_size=192, num_heads=3, depth=4, num_classes=N_CLASSES)
    average = copy.deepcopy(model).requires_grad_(False).eval()
    diffusion = create_diffusion(timestep_respacing="")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0)

    for step in range(N_STEPS):
        latents = torch.randn(BATCH_SIZE, 4, 32, 32)
        classes = torch.randint(N_CLASSES, (BATCH_SIZE,))
        times = torch.randint(diffusion.num_timesteps, (BATCH_SIZE,))
        loss = diffusion.training_losses(model, latents, times, {"y": classes})["loss"].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        update_ema(average, model)
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
