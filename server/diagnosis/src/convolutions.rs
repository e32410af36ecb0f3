//! Measures each network's convolutions of images whose channels come first in memory.

use std::collections::BTreeMap;

use hotfuse_attribution::{Cost, Ledger, module_class};
use hotfuse_profile::{Profile, SpanId, SpanKind};
use serde::{Deserialize, Serialize};

/// An outermost module that ran convolutions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConvolutionalNetwork {
    pub class: String,
    /// The cost of the two-dimensional convolutions whose inputs and weights were all contiguous.
    pub cost: Cost,
    /// Whether the network has a three-dimensional convolution.
    pub has_volumes: bool,
}

pub(super) fn find(profile: &Profile, ledger: &Ledger) -> Vec<ConvolutionalNetwork> {
    let mut networks: BTreeMap<&str, ConvolutionalNetwork> = BTreeMap::new();
    for (_, charge) in ledger.spans() {
        let Some(operator) = ledger.owner_of(charge) else {
            continue;
        };
        let is_of_volumes = match profile.name(operator) {
            "aten::conv2d" | "aten::conv_transpose2d" => false,
            "aten::conv3d" | "aten::conv_transpose3d" => true,
            _ => continue,
        };
        let Some(class) = network_around(profile, operator) else {
            continue;
        };
        let network = networks.entry(class).or_default();
        if is_of_volumes {
            network.has_volumes = true;
        } else if !profile.has_strided_tensor(profile.span(operator).inputs) {
            network.cost += ledger.cost_of(charge);
        }
    }
    let named = |(class, network): (&str, _)| ConvolutionalNetwork {
        class: class.to_owned(),
        ..network
    };
    networks.into_iter().map(named).collect()
}

/// The class of the outermost module around `operator`, other than one that distributes a network.
fn network_around(profile: &Profile, operator: SpanId) -> Option<&str> {
    profile
        .ancestors(operator)
        .filter(|&outer| profile.span(outer).kind == SpanKind::Module)
        .map(|outer| module_class(profile.name(outer)))
        .filter(|class| !class.ends_with("DataParallel"))
        .last()
}
