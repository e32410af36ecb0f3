"""The definitions that the direct fix of `unfused-loss-head` copies into the user's file.

Each definition reads only torch and the definitions above it, and runs on Python 3.8. The copy has
no annotations of `Any`, which it would have to import.
"""

# mypy: disable-error-code="attr-defined, no-any-return, no-untyped-call, override"
from typing import Any

import torch
import torch.nn.functional as F


def _loss_and_grads(hidden: Any, weight: Any, bias: Any, labels: Any, needs_grad: Any) -> Any:
    """The summed cross entropy of a projection and its gradients, a chunk of logits at a time."""
    grad_hidden, grad_weight, grad_bias = grads = [
        tensor.new_zeros(tensor.shape, dtype=torch.float32) if needs else None
        for tensor, needs in zip((hidden, weight, bias), needs_grad)
    ]
    # A chunk needs enough rows to repay its pass over the weight.
    n_logits, min_rows = (1 << 22, 128) if hidden.is_cpu else (1 << 26, 512)
    n_rows = min(max(n_logits // len(weight), min_rows), len(hidden))
    buffer = hidden.new_empty(n_rows, len(weight))
    loss = hidden.new_zeros((), dtype=torch.float32)
    for start in range(0, len(hidden), n_rows):
        rows, label = hidden[start : start + n_rows], labels[start : start + n_rows, None]
        logits = torch.mm(rows, weight.t(), out=buffer[: len(rows)]).float()
        if bias is not None:
            logits += bias
        margin = logits.amax(1, keepdim=True) - logits.gather(1, label)
        probs = torch.softmax(logits, 1, out=logits if logits.is_cpu else None)
        # The label's own probability may have underflowed, but the largest one cannot.
        loss += (margin - probs.amax(1, keepdim=True).log()).sum()
        grad = probs.scatter_(1, label, probs.gather(1, label) - 1).to(hidden.dtype)
        if grad_hidden is not None:
            grad_hidden[start : start + n_rows] = grad @ weight
        if grad_weight is not None and grad.dtype == torch.float32:
            grad_weight.addmm_(grad.t(), rows)
        elif grad_weight is not None:
            grad_weight += grad.t() @ rows
        if grad_bias is not None:
            grad_bias += probs.sum(0)
    return loss, grads


class _HeadLoss(torch.autograd.Function):
    """Computes the gradients in forward, while it has the logits. Backward only scales them."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, bias: Any, labels: Any, wants_grad: bool) -> Any:
        ctx.save_for_backward(hidden, weight, bias, labels)
        needs_grad = [wants_grad and needs for needs in ctx.needs_input_grad]
        loss, ctx.grads = _loss_and_grads(hidden, weight, bias, labels, needs_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("the chunked cross entropy has no second derivative")
        # The gradients are scaled in place, so a second backward pass computes them again.
        grads, ctx.grads = ctx.grads, None
        if grads is None:
            hidden, weight, bias, labels = ctx.saved_tensors
            _, grads = _loss_and_grads(hidden, weight, bias, labels, ctx.needs_input_grad)
        return (*(None if grad is None else grad.mul_(scale) for grad in grads), None, None)


def _can_skip_call(head: Any, hidden: Any, labels: Any) -> bool:
    """Whether `head` is a plain `nn.Linear`, and runs eagerly on plain tensors."""
    hooks = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and type(head) is torch.nn.Linear
        and not {"forward", "_is_fsdp_managed_module"} & vars(head).keys()
        and not any(getattr(head, n) or getattr(torch.nn.modules.module, f"_global{n}") for n in hooks)
        and all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in (head.weight, hidden, labels))
        and hidden.device.type in ("cpu", "cuda", "npu")
        and not (hidden.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _head_cross_entropy(
    head: Any,
    hidden: torch.Tensor,
    labels: torch.Tensor,
    n_classes: Any = None,
    tokens: Any = None,
    upcast: bool = False,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> torch.Tensor:
    """The cross entropy of `tokens(head(hidden))`. Projects only the tokens that have a label."""
    if _can_skip_call(head, hidden, labels) and hidden.dim() >= (3 if tokens else 2):
        rows = (tokens(hidden) if tokens else hidden).flatten(0, -2)
        # Empty tensors show the dtypes that autocast chooses.
        empty = rows.new_empty(0, 1) @ head.weight.new_empty(1, 1)
        if (
            n_classes in (None, len(head.weight))
            and (labels.dtype, labels.shape) == (torch.int64, rows.shape[:1])
            # Float16 gradients would underflow without the loss scale, which only backward knows.
            and empty.dtype in (torch.float32, torch.bfloat16)
            and len(kept := (labels != ignore_index).nonzero().squeeze(1)) > 0
        ):
            rows, weight = rows.index_select(0, kept).to(empty.dtype), head.weight.to(empty.dtype)
            loss = _HeadLoss.apply(rows, weight, head.bias, labels[kept], torch.is_grad_enabled())
            dtype = F.cross_entropy(empty.float() if upcast else empty, labels[:0]).dtype
            return (loss / len(kept) if reduction == "mean" else loss).to(dtype)
    logits = tokens(head(hidden)) if tokens else head(hidden)
    logits = (logits.float() if upcast else logits).reshape(-1, n_classes or logits.size(-1))
    return F.cross_entropy(logits, labels, ignore_index=ignore_index, reduction=reduction)
