"""Teaches a little language model to answer prompts. Only the answers' tokens count towards the loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

N_WORDS = 32_000
WIDTH = 128
PROMPT_LENGTH = 96
ANSWER_LENGTH = 32
IGNORED = -100


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(N_WORDS, WIDTH)
        self.positions = nn.Embedding(PROMPT_LENGTH + ANSWER_LENGTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, N_WORDS, bias=False)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        length = tokens.size(1)
        mask = nn.Transformer.generate_square_subsequent_mask(length, device=tokens.device)
        hidden = self.words(tokens) + self.positions.weight[:length]
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits = self.head(hidden)
        return F.cross_entropy(logits.view(-1, N_WORDS), labels.view(-1), ignore_index=IGNORED)


def batch(size: int = 4) -> tuple[Tensor, Tensor]:
    """A prompt is random words, and its answer counts on from the last of them."""
    prompts = torch.randint(100, (size, PROMPT_LENGTH))
    answers = prompts[:, -1:] + torch.arange(1, ANSWER_LENGTH + 1)
    tokens = torch.cat([prompts, answers], dim=1)
    labels = torch.cat([torch.full_like(prompts, IGNORED), answers], dim=1)
    return tokens[:, :-1], labels[:, 1:].contiguous()


def main() -> None:
    torch.manual_seed(0)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(60):
        tokens, labels = batch()
        loss = model(tokens, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
