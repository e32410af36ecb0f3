//! Adds the helpers of `helpers.py` that one fix calls.

use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::{Change, Definer, Refusal};

use crate::function::FunctionModel;

/// A head, followed by one definition for each [`Helper`].
const SOURCE: &str = include_str!("helpers.py");

/// The definitions of [`SOURCE`], in their order there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Helper {
    Function,
    Product,
    CanGroup,
    Sort,
    Sum,
    Biases,
    Stack,
}

impl Helper {
    /// The helper's name, without its underscore.
    pub(super) fn stem(self) -> &'static str {
        match self {
            Self::Function => "ExpertProduct",
            Self::Product => "expert_product",
            Self::CanGroup => "can_group_experts",
            Self::Sort => "sort_by_expert",
            Self::Sum => "sum_by_token",
            Self::Biases => "expert_biases",
            Self::Stack => "stacked_weights",
        }
    }
}

pub(super) struct Definitions<'a> {
    pub(super) definer: Definer<'a>,
    /// What the file writes for `torch.`.
    torch: String,
    names: Vec<(Helper, String)>,
}

impl<'a> Definitions<'a> {
    pub(super) fn new(model: &FunctionModel<'a>) -> Result<Self, Refusal> {
        let mut definer = Definer::new(model)?;
        let tag = definer.spell(Package::Torch, "Tag");
        Ok(Self {
            torch: tag.strip_suffix("Tag").unwrap_or("torch.").to_owned(),
            definer,
            names: Vec::new(),
        })
    }

    /// Defines `helper` unless it is defined, and returns its name.
    pub(super) fn name(&mut self, helper: Helper) -> String {
        if let Some((_, name)) = self.names.iter().find(|(known, _)| *known == helper) {
            return name.clone();
        }
        let all = SOURCE.replace("\r\n", "\n");
        let mut source = all
            .split("\n\n\n")
            .nth(helper as usize + 1)
            .unwrap_or_default()
            .replace(": Any = ", "=")
            .replace(": Any", "")
            .replace(" -> Any", "")
            .replace("torch.", &self.torch);
        let with_name = |source: &str, helper: Helper, name: &str| {
            source.replace(&format!("_{}", helper.stem()), name)
        };
        if helper == Helper::Product {
            source = with_name(&source, Helper::Function, &self.name(Helper::Function));
        }
        let name = self
            .definer
            .shared(helper.stem(), |name| with_name(&source, helper, name));
        self.names.push((helper, name.clone()));
        name
    }

    pub(super) fn finish(self) -> Result<Change, Refusal> {
        self.definer.finish()
    }
}
