"""The operators for mixtures of experts, after op-plugin's manuals and the formulas in its tests."""

import torch

from .kernels import _check_one_dtype
from .releases import require

MAX_TOP_K = 512
# The kernels sort indices as float32.
MAX_INDEX = 2**24 - 1


def npu_moe_token_permute(tokens, indices, num_out_tokens=None, padded_mode=False):
    _check_one_dtype(tokens)
    require(not padded_mode, "padded_mode is not supported")
    require(tokens.dim() == indices.dim() == 2 and len(tokens) == len(indices), "each token has a row")
    require(indices.dtype in (torch.int32, torch.int64), "the indices are int32 or int64")
    require(0 < indices.numel() < MAX_INDEX and indices.shape[1] <= MAX_TOP_K, "too many indices, or none")
    require(indices.min() >= 0 and indices.max() < MAX_INDEX, "an index is out of range")
    order = indices.flatten().argsort(stable=True)
    # Zero stands for all rows.
    kept = order[: num_out_tokens or None]
    return tokens[kept // indices.shape[1]], order.argsort().int()


def npu_moe_token_permute_with_routing_map(
    tokens, routing_map, probs=None, num_out_tokens=None, drop_and_pad=False
):
    _check_one_dtype(tokens)
    require(probs is None and not drop_and_pad, "the stand-in takes no probs, and does not pad")
    require(
        tokens.dim() == routing_map.dim() == 2 and len(tokens) == len(routing_map), "each token has a row"
    )
    require(routing_map.dtype in (torch.bool, torch.int8), "the map is bool or int8")
    top_k = (num_out_tokens or len(tokens)) // len(tokens)
    require(top_k < MAX_TOP_K and (routing_map.sum(1) == top_k).all(), "every row has the same few experts")
    order = routing_map.T.nonzero()[:, 1]
    return tokens[order], tokens.new_empty(0), order.argsort(stable=True).int()


def npu_moe_token_unpermute(rows, sorted_indices, probs=None, padded_mode=False, restore_shape=None):
    require(not padded_mode and restore_shape is None, "padded_mode is not supported")
    require(rows.dim() == 2 and rows.numel() > 0, "the rows have 2 dimensions, and are not empty")
    require(sorted_indices.dtype == torch.int32 and sorted_indices.shape == rows.shape[:1], "one int32 a row")
    probs = rows.new_ones(len(rows), 1) if probs is None else probs
    _check_one_dtype(rows, probs)
    require(probs.dim() == 2 and probs.numel() == len(rows), "probs is [tokens, k]")
    by_token = rows[sorted_indices].view(*probs.shape, -1)
    return (by_token.float() * probs.float()[..., None]).sum(1).to(rows.dtype)


def npu_grouped_matmul(x, weight, group_list=None, split_item=0, group_type=None, group_list_type=0):
    require(len(x) == len(weight) == 1 and split_item in (2, 3), "the stand-in takes one tensor of each")
    [x], [weight] = x, weight
    _check_one_dtype(x, weight)
    require(group_list.dtype == torch.int64 and group_list.dim() == 1, "group_list is a vector of int64")
    require(len(group_list) <= 1024, "there are at most 1024 groups")
    counts = group_list if group_list_type == 1 else group_list.diff(prepend=group_list.new_zeros(1))
    counts = counts.tolist()
    if group_type == 0:
        require(x.is_contiguous() and weight.dim() == 3, "x is not transposed, and the weights are stacked")
        return [torch.cat([rows @ own for rows, own in zip(x.split(counts), weight, strict=True)])]
    require(group_type == 2 and x.mT.is_contiguous() and weight.is_contiguous(), "only x is transposed")
    pairs = zip(x.split(counts, 1), weight.split(counts), strict=True)
    return [torch.stack([left @ right for left, right in pairs])]
