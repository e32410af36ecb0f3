"""The definitions that the fix of a loop over experts adds to a file, without their `Any`."""

from typing import Any

import torch


class _ExpertProduct(torch.autograd.Function):
    """Multiplies each expert's rows by its matrix. `npu_grouped_matmul` has no backward of its own."""

    @staticmethod
    def multiply(left: Any, right: Any, group_ends: Any, group_type: Any = 0) -> Any:
        return torch.ops.npu.npu_grouped_matmul(
            [left], [right], group_list=group_ends, split_item=2, group_type=group_type
        )[0]

    @staticmethod
    def forward(ctx: Any, rows: Any, weights: Any, group_ends: Any) -> Any:
        ctx.save_for_backward(rows, weights, group_ends)
        return _ExpertProduct.multiply(rows, weights, group_ends)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Any) -> Any:
        rows, weights, group_ends = ctx.saved_tensors
        grad = grad.contiguous()
        grad_rows = grad_weights = None
        if ctx.needs_input_grad[0]:
            grad_rows = _ExpertProduct.multiply(grad, weights.mT, group_ends)
        if ctx.needs_input_grad[1]:
            grad_weights = _ExpertProduct.multiply(rows.mT, grad, group_ends, group_type=2)
        return grad_rows, grad_weights, None


def _expert_product(rows: Any, weights: Any, group_ends: Any) -> Any:
    """`rows @ weights[expert]` for all experts. `weights` is `[experts, in, out]`."""
    # Autocast passes the grouped product by. An empty product shows the dtype that it would choose.
    dtype = (rows[:0] @ weights[0]).dtype
    return _ExpertProduct.apply(rows.to(dtype).contiguous(), weights.to(dtype), group_ends)


def _can_group_experts(tokens: Any, experts: Any, n_experts: Any) -> Any:
    return (
        tokens.device.type == "npu"
        # This operator came with CANN 8.3, as did the gradients of the permutations.
        and hasattr(torch.ops.npu, "npu_moe_token_permute_with_routing_map")
        and tokens.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and tokens.dim() == experts.dim() == 2
        and len(tokens) == len(experts)
        and 0 < experts.numel() < 2**24 - 1
        and experts.shape[1] <= 512
        and n_experts <= 1024
    )


def _sort_by_expert(tokens: Any, experts: Any, n_experts: Any) -> Any:
    """A row for each expert of each token, the way back, and where each expert's rows end."""
    rows, row_order = torch.ops.npu.npu_moe_token_permute(tokens, experts.int())
    numbers = torch.arange(n_experts, device=experts.device)
    return rows, row_order, (experts.reshape(-1, 1) <= numbers).sum(0)


def _sum_by_token(rows: Any, row_order: Any, weights: Any) -> Any:
    dtype = torch.promote_types(rows.dtype, weights.dtype)
    return torch.ops.npu.npu_moe_token_unpermute(rows.to(dtype), row_order, weights.to(dtype))


def _expert_biases(biases: Any, group_ends: Any, n_rows: Any) -> Any:
    """The bias of each row's expert."""
    positions = torch.arange(n_rows, device=group_ends.device)
    return biases.index_select(0, (positions[:, None] >= group_ends).sum(1))


def _stacked_weights(layers: Any) -> Any:
    return torch.stack([layer.weight for layer in layers]).mT
