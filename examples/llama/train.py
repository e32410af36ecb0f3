"""Train the model on a counting task for a few steps. With `--out`, write a profile of the last three."""

import argparse
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from model import Config, LanguageModel
from torch import Tensor
from torch.profiler import profile, schedule

N_WARM_UP_STEPS = 3
N_RECORDED_STEPS = 3


def counting_batch(config: Config, size: int = 16, length: int = 64) -> Tensor:
    starts = torch.randint(config.n_tokens, (size, 1))
    return (starts + torch.arange(length + 1)) % config.n_tokens


def train_step(model: LanguageModel, optimizer: torch.optim.Optimizer, tokens: Tensor) -> float:
    logits = model(tokens[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", help="profile by hand, into this file; `hotfuse record` needs none")
    args = parser.parse_args()

    torch.manual_seed(0)
    config = Config()
    model = LanguageModel(config).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    # hotfuse needs the stacks to place costs, and the shapes to prove fixes safe.
    profiler = profile(
        with_stack=True,
        record_shapes=True,
        schedule=schedule(wait=0, warmup=N_WARM_UP_STEPS, active=N_RECORDED_STEPS, repeat=1),
        on_trace_ready=lambda recorded: recorded.export_chrome_trace(args.out),
    )
    with profiler if args.out else nullcontext():
        for step in range(N_WARM_UP_STEPS + N_RECORDED_STEPS):
            loss = train_step(model, optimizer, counting_batch(config).to(args.device))
            print(f"step {step}: loss {loss:.3f}")
            if args.out:
                profiler.step()


if __name__ == "__main__":
    main()
