//! The tree of `nn.Module` calls, taken from the flame graph.

use hotfuse_attribution::{Cost, Flame, FlameKind};

use super::{HotExpression, Hotspots, ranked};

/// A module is listed only if it takes at least this share of a step, or of the peak.
const MIN_MODULE_SHARE: f64 = 0.001;

pub struct HotModule<'a> {
    pub class: &'a str,
    /// The module's cost, including the cost of the modules inside it.
    pub cost: Cost,
    /// The expression that calls the module, or `None` if the call is not in the checked files.
    pub call: Option<HotExpression<'a>>,
    /// The modules inside this module, ranked.
    pub children: Vec<HotModule<'a>>,
}

impl Hotspots<'_> {
    /// The outermost modules, ranked.
    pub fn modules(&self) -> Vec<HotModule<'_>> {
        self.modules_beneath(&self.attribution.flame)
    }

    fn modules_beneath<'a>(&'a self, parent: &'a Flame) -> Vec<HotModule<'a>> {
        let mut modules = Vec::new();
        for node in &parent.children {
            if self.scale.heat(&node.cost) < MIN_MODULE_SHARE {
                continue;
            }
            let beneath = self.modules_beneath(node);
            if node.kind == FlameKind::Module {
                modules.push(HotModule {
                    class: &node.name,
                    cost: node.cost,
                    call: self.call_of(node),
                    children: beneath,
                });
            } else {
                modules.extend(beneath);
            }
        }
        ranked(self.scale, modules, |module| module.cost)
    }

    /// The expression that calls the module of `node`. The flame graph's ranges do not follow
    /// edits, so this takes the nearest call with the same code.
    fn call_of(&self, node: &Flame) -> Option<HotExpression<'_>> {
        let (file_idx, range) = node.caller?;
        let file = &self.files[file_idx];
        let code = &file.attributed.text()[range];
        file.expressions()
            .filter(|expression| expression.code() == code)
            .min_by_key(|expression| expression.place.range.start.abs_diff(range.start))
    }
}
