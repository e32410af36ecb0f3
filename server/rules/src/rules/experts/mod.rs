//! Mixtures of experts: the loop over experts, and the sorting of tokens by expert.

mod definitions;
mod grouped;
mod permute;
mod products;
mod routing;
mod rows;
mod unpermute;

use hotfuse_rewrite::code::torch_npu;

use crate::function::FunctionModel;
use crate::matches::Match;
use crate::operator::{FusedOperator, NPU, Saved, since_npu};
use crate::registry::{Tier, rule};
use crate::release::NpuRelease;
use crate::rules::search::{each_statement, each_value};

rule! {
    /// A Python loop over the experts of a mixture.
    ///
    /// Each expert costs a wait for its tokens and a few small products. The fix sorts the tokens by expert with
    /// `npu_moe_token_permute`, runs each product for all experts with `npu_grouped_matmul`, and adds the weighted
    /// results up with `npu_moe_token_unpermute`. It adds an `autograd.Function`, since the grouped product has no
    /// backward. The loop stays for other devices, for float64, and for releases before CANN 8.3.
    ///
    /// The loop must find its tokens with `torch.where`, in a one-hot mask or by comparing the indices, and add
    /// the weighted results to zeros. Between those, it may use:
    ///
    /// - `F.linear(rows, weights[expert])` and `rows @ weights[expert]`, with or without a bias;
    /// - a module of an `nn.ModuleList`, whose class is in the same file and has `nn.Linear` layers without a bias;
    /// - activations, arithmetic, clamps, casts, and cuts of the last axis.
    ///
    /// Any other loop gets advice and no fix.
    ///
    /// ## Fix safety
    ///
    /// The fix is always unsafe. Parameters and checkpoints stay as they are, so the weights of an `nn.ModuleList`
    /// are stacked at each call, which costs a copy. Those layers are no longer called, so their hooks and adapters
    /// are skipped. One of those experts that gets no token has a gradient of zeros, where it had none.
    NPU_GROUPED_MATMUL {
        id: "npu-grouped-matmul",
        is_for_ascend: true,
        tier: Tier::Block,
        check: expert_loops,
    }
}

rule! {
    /// Tokens that are sorted by expert, or added up again, with an index.
    ///
    /// | Code | Becomes |
    /// |---|---|
    /// | rows picked by `argsort(experts, stable=True) // k` | `npu_moe_token_permute` |
    /// | rows picked by the positions in a map of tokens and experts | `npu_moe_token_permute_with_routing_map` |
    /// | rows added into zeros by `index_add_` or `scatter_add_` | `npu_moe_token_unpermute` |
    ///
    /// Each fix keeps the meaning of your indices, so it can be applied alone. The operators' own indices are the
    /// inverse of yours. To gain more, pass those from the first operator to the last, and delete yours.
    ///
    /// ## Fix safety
    ///
    /// The fixes are unsafe, because their conditions depend on the values in a tensor. The last two need every
    /// token to go to the same number of experts. For a map in which that number varies, another fix calls
    /// `npu_moe_token_permute`. All need an A2 or later, and CANN 8.3, in which the operators got their backward.
    NPU_MOE_PERMUTE {
        id: "npu-moe-permute",
        is_for_ascend: true,
        tier: Tier::Compound,
        check: moved_tokens,
        anchor: permute::is_anchor,
    }
}

/// A token may go to at most this many experts.
const MAX_TOP_K: i64 = 512;

// This operator and `UNPERMUTE` exist in CANN 8.2 too, where they drop their gradients.
const PERMUTE: FusedOperator = FusedOperator {
    callee: torch_npu("npu_moe_token_permute"),
    returns_tuple: true,
    saves: Saved::Nothing,
    origin: since_npu(NpuRelease::Cann83, NpuRelease::Cann83),
    ..NPU
};
const PERMUTE_BY_MAP: FusedOperator = FusedOperator {
    callee: torch_npu("npu_moe_token_permute_with_routing_map"),
    ..PERMUTE
};
const UNPERMUTE: FusedOperator = FusedOperator {
    callee: torch_npu("npu_moe_token_unpermute"),
    returns_tuple: false,
    saves: Saved::Inputs,
    ..PERMUTE
};

fn expert_loops(model: &FunctionModel<'_>) -> Vec<Match> {
    each_statement(model, grouped::expert_loop)
}

fn moved_tokens(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_value(model, permute::sorted_tokens);
    matches.extend(each_statement(model, unpermute::summed_rows));
    matches
}

/// Whether the function's names suggest that it routes tokens to experts.
fn routes_tokens(model: &FunctionModel<'_>) -> bool {
    struct RoutesTokens(bool);

    let is_telling = |name: &str| {
        let name = name.to_lowercase();
        ["expert", "permuted", "routing", "topk", "top_k"]
            .iter()
            .any(|word| name.contains(word))
    };
    let names = || model.module.names(model.function().range);
    model.memoised(|| RoutesTokens(names().any(is_telling))).0
}
