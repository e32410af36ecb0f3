"""Trains timm's ConvNeXt-T, at half its width and a third of its depth, on noise of ImageNet's size."""

import timm
import torch
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2

N_STEPS = 60
BATCH_SIZE = 4
N_CLASSES = 1000


def main() -> None:
    torch.manual_seed(0)
    model = timm.create_model(
        "convnext_tiny",
        dims=(48, 96, 192, 384),
        depths=(1, 1, 3, 1),
        num_classes=N_CLASSES,
        drop_path_rate=0.1,
    )
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-4, weight_decay=0.05)
    criterion = LabelSmoothingCrossEntropy(smoothing=0.1)

    for step in range(N_STEPS):
        images = torch.randn(BATCH_SIZE, 3, 224, 224)
        classes = torch.randint(N_CLASSES, (BATCH_SIZE,))
        loss = criterion(model(images), classes)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
