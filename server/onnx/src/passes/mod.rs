//! The passes, usually one in each file, and the table of them all.

mod ascend;
mod combine_parallel;
mod common_subexpressions;
mod constant_to_initializer;
mod dynamic_reshape;
mod float16;
mod fold_constants;
mod fold_pad;
mod fold_scale;
mod fold_shapes;
mod freeze_initializers;
mod fuse_activations;
mod fuse_attention;
mod fuse_gelu;
mod fuse_gemm;
mod fuse_group_norm;
mod fuse_norms;
mod fuse_rotary;
mod inline_if;
mod keep_dims;
mod merge_casts;
mod merge_concats;
mod merge_initializers;
mod merge_reshapes;
mod merge_slices;
mod merge_transposes;
mod patterns;
mod region;
mod remove_dead_code;
mod remove_identity;
mod remove_no_ops;

use crate::graph::Graph;
use crate::node::Node;

/// Every pass, in the order in which they run.
pub static PASSES: &[Pass] = &[
    freeze_initializers::PASS,
    constant_to_initializer::PASS,
    remove_dead_code::PASS,
    remove_identity::PASS,
    fold_constants::PASS,
    inline_if::PASS,
    dynamic_reshape::PASS,
    fold_shapes::PASS,
    remove_no_ops::PASS,
    merge_casts::PASS,
    merge_transposes::PASS,
    merge_reshapes::PASS,
    merge_slices::PASS,
    merge_concats::PASS,
    keep_dims::PASS,
    merge_initializers::PASS,
    common_subexpressions::PASS,
    fuse_norms::LAYER_NORM,
    fuse_norms::RMS_NORM,
    fuse_group_norm::PASS,
    fuse_gelu::PASS,
    fuse_activations::HARD_SWISH,
    fuse_activations::MISH,
    fuse_activations::SWISH,
    fuse_rotary::PASS,
    fuse_attention::PASS,
    fuse_gemm::PASS,
    fuse_gemm::TRANSPOSE,
    fold_pad::PASS,
    fold_scale::PASS,
    ascend::bn_folding::PASS,
    combine_parallel::MATMUL,
    combine_parallel::CONV,
    ascend::conv1d_to_conv2d::PASS,
    ascend::transpose_large_input_conv::PASS,
    ascend::split_qkv_matmul::PASS,
    ascend::split_large_kernel_conv::PASS,
    ascend::gather_to_split::PASS,
    ascend::avg_pool_split::PASS,
    ascend::modify_reflection_pad::PASS,
    ascend::empty_slice_fix::PASS,
    ascend::type_cast::PASS,
    ascend::resize_mode_to_nearest::PASS,
    ascend::topk_fix::PASS,
    fuse_gelu::FAST,
    float16::PASS,
];

pub struct Pass {
    pub name: &'static str,
    pub summary: &'static str,
    /// The lowest `--opt-level` that runs the pass. A pass without a level runs only when named.
    pub level: Option<u8>,
    /// Whether the pass may change the model's results or interface, or leave a model that is not
    /// standard ONNX.
    pub is_lossy: bool,
    /// The number and the name of the same pass in Ascend's auto-optimizer, which calls its passes
    /// "knowledges".
    pub knowledge: Option<(u8, &'static str)>,
    pub(crate) targets: Targets,
    /// The first opset that has the operators that the pass emits.
    pub min_opset: i64,
    /// The name of a pass with the opposite effect. This pass does not run if the user asks for the
    /// opposite pass.
    pub(crate) undoes: Option<&'static str>,
    pub(crate) rewrite: Rewrite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Targets {
    All,
    Ascend,
    NotAscend,
}

#[derive(Clone, Copy)]
pub(crate) enum Rewrite {
    /// Tries to rewrite one node, and returns `None` if the node does not match. The function must
    /// not return `None` after it has replaced a value.
    Node(fn(&mut Graph, &Node) -> Option<()>),
    /// Rewrites the whole graph. The function commits each change itself.
    Graph(fn(&mut Graph)),
}

impl Pass {
    /// Finds a pass by its name, or by its name or number in Ascend's auto-optimizer.
    pub fn named(name: &str) -> Option<&'static Self> {
        let plain = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
        let name = plain(name);
        let name = name.strip_prefix("knowledge").unwrap_or(&name);
        let is_knowledge =
            |(number, own): (u8, &str)| plain(own) == name || number.to_string() == name;
        PASSES
            .iter()
            .find(|pass| plain(pass.name) == name || pass.knowledge.is_some_and(is_knowledge))
    }

    pub fn knowledge_name(&self) -> Option<&'static str> {
        self.knowledge.map(|(_, name)| name)
    }

    pub(crate) fn can_run(&self, opset: i64) -> bool {
        opset >= self.min_opset
    }

    /// Whether the pass waits until the passes of levels 0 to 3 have stopped changing the graph.
    pub(crate) fn is_late(&self) -> bool {
        self.level.is_none_or(|level| level > 3)
    }

    /// A pass that runs only when named. Every pass needs at least opset 7, because operators
    /// broadcast by other rules before that.
    const fn by_name(name: &'static str, rewrite: Rewrite, summary: &'static str) -> Self {
        Self {
            name,
            summary,
            level: None,
            is_lossy: false,
            knowledge: None,
            targets: Targets::All,
            min_opset: 7,
            undoes: None,
            rewrite,
        }
    }

    /// A pass that runs from `level` on.
    const fn at(level: u8, name: &'static str, rewrite: Rewrite, summary: &'static str) -> Self {
        Self {
            level: Some(level),
            ..Self::by_name(name, rewrite, summary)
        }
    }

    const fn lossy(name: &'static str, rewrite: Rewrite, summary: &'static str) -> Self {
        Self {
            is_lossy: true,
            ..Self::by_name(name, rewrite, summary)
        }
    }

    const fn since(self, min_opset: i64) -> Self {
        Self { min_opset, ..self }
    }

    const fn known_as(self, number: u8, name: &'static str) -> Self {
        Self {
            knowledge: Some((number, name)),
            ..self
        }
    }

    const fn only(self, targets: Targets) -> Self {
        Self { targets, ..self }
    }
}

impl PartialEq for Pass {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
