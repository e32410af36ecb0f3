//! One function as a rule sees it: the facts of its source, its platform, and what the profile saw.

mod beliefs;
mod evidence;

use std::any::{Any, TypeId};
use std::cell::OnceCell;
use std::ops::Deref;

use elsa::FrozenMap;
use hotfuse_attribution::{CompiledCode, FileCosts};
use hotfuse_diagnosis::Check;
use hotfuse_kernels::{KernelHome, KernelHomes};
pub(crate) use hotfuse_ops::Element;
use hotfuse_rewrite::Refusal;
use hotfuse_semantic::flow::{Flow, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_semantic::{ProjectView, Truth};
use hotfuse_syntax::{Module, TextRange};

use crate::measure::Diagnosed;
use crate::platform::{Platform, Target};
use crate::rule_set::RuleSet;

/// Adds the platform and the profile to [`FunctionFacts`], to which it dereferences.
pub struct FunctionModel<'a> {
    facts: FunctionFacts<'a>,
    pub platform: Platform,
    costs: Option<&'a FileCosts>,
    /// The rules that run. `None` if the function is only inspected, and the built-in rules do not
    /// run on this model.
    rules: Option<&'a RuleSet>,
    kernel_homes: Option<&'a dyn KernelHomes>,
    diagnosed: Option<Diagnosed<'a>>,
    trust: Trust,
    places: OnceCell<evidence::PlaceIndex>,
    /// The results that [`Self::memoised`] has cached, keyed by the type of each result.
    analyses: FrozenMap<TypeId, Box<dyn Any>>,
}

/// What the profile may say of a value. A profile saw only one way of running the code, so it
/// proves nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    /// The profile may only show that something does not hold.
    Refutes,
    /// The profile may also show that something holds. Every fix that is found in this way is
    /// unsafe.
    Suggests,
}

impl<'a> Deref for FunctionModel<'a> {
    type Target = FunctionFacts<'a>;

    fn deref(&self) -> &Self::Target {
        &self.facts
    }
}

impl<'a> FunctionModel<'a> {
    pub fn new(
        module: &'a Module,
        project: &'a ProjectView<'a>,
        flow: &'a Flow,
        platform: Platform,
        costs: Option<&'a FileCosts>,
    ) -> Self {
        Self::of_facts(FunctionFacts::new(module, project, flow), platform, costs)
    }

    fn of_facts(
        facts: FunctionFacts<'a>,
        platform: Platform,
        costs: Option<&'a FileCosts>,
    ) -> Self {
        Self {
            facts,
            platform,
            costs,
            rules: None,
            kernel_homes: None,
            diagnosed: None,
            trust: Trust::Refutes,
            places: OnceCell::new(),
            analyses: FrozenMap::new(),
        }
    }

    /// Adds which rules run, and what the profile's own checks found.
    pub(crate) fn with_settings(
        self,
        rules: &'a RuleSet,
        diagnosed: Option<Diagnosed<'a>>,
    ) -> Self {
        Self {
            rules: Some(rules),
            diagnosed,
            ..self
        }
    }

    pub(crate) fn with_kernel_homes(self, homes: &'a dyn KernelHomes) -> Self {
        Self {
            kernel_homes: Some(homes),
            ..self
        }
    }

    /// The module that this function's kernels go into.
    pub(crate) fn kernel_home(&self) -> Result<KernelHome<'a>, Refusal> {
        let homes = self.kernel_homes.ok_or("the function is in no project")?;
        homes.kernel_home()
    }

    pub(crate) fn rule_set(&self) -> Option<&'a RuleSet> {
        self.rules
    }

    /// Returns a model that treats the ranks and dtypes in the profile as facts.
    pub(crate) fn trusting_the_profile(self) -> Self {
        Self {
            facts: self.facts.assuming(self.observations()),
            trust: Trust::Suggests,
            analyses: FrozenMap::new(),
            ..self
        }
    }

    /// Runs an analysis once and caches the result, so that several rules can share it. The type
    /// `T` identifies the analysis.
    pub(crate) fn memoised<T: Any>(&self, analyse: impl FnOnce() -> T) -> &T {
        let key = TypeId::of::<T>();
        let analysis = match self.analyses.get(&key) {
            Some(analysis) => analysis,
            None => self.analyses.insert(key, Box::new(analyse())),
        };
        analysis
            .downcast_ref()
            .expect("an analysis is kept under its own type")
    }

    /// Filters the profile's answer to whether something holds. A "no" is always kept. A "yes" is
    /// kept only if this model trusts the profile.
    pub(crate) fn by_profile(&self, holds: Truth) -> Truth {
        if self.trust == Trust::Suggests {
            holds
        } else {
            Truth::no_if(holds.is_no())
        }
    }

    /// Asks for a fact that only the profile shows, if this model trusts the profile.
    pub(crate) fn suggested<T>(&self, ask: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.trust == Trust::Suggests {
            ask()
        } else {
            None
        }
    }

    pub(crate) fn is_for_ascend(&self) -> bool {
        self.platform.target == Target::Ascend
    }

    pub(crate) fn diagnosed(&self) -> Option<Diagnosed<'a>> {
        self.diagnosed
    }

    pub(crate) fn file_costs(&self) -> Option<&'a FileCosts> {
        self.costs
    }

    /// What `torch.compile` made of this file in the profile.
    pub(crate) fn compiled_code(&self) -> Option<&'a CompiledCode> {
        Some(&self.costs?.compiled)
    }

    /// The run's peak in bytes, if the profile shows where memory was allocated.
    pub(crate) fn peak_memory(&self) -> Option<u64> {
        self.costs?.peak_memory
    }

    /// From 0 to 1, and 0 without a profile that shows memory.
    pub(crate) fn share_of_peak(&self, n_bytes: u64) -> f64 {
        self.peak_memory()
            .map_or(0.0, |peak| (n_bytes as f64 / peak.max(1) as f64).min(1.0))
    }

    pub(crate) fn is_diagnosed(&self, check: &Check) -> bool {
        self.diagnosed()
            .is_some_and(|diagnosed| diagnosed.diagnoses.by(check).next().is_some())
    }

    /// Whether the settings let this rule run.
    pub(crate) fn runs(&self, rule: &str) -> bool {
        self.rules.is_some_and(|rules| rules.includes(rule))
    }

    /// Whether `select` names this rule.
    pub(crate) fn is_asked_for(&self, rule: &str) -> bool {
        self.rules.is_some_and(|rules| rules.names(rule))
    }

    /// The model of another function of the same file.
    pub(crate) fn of_other<'b>(&'b self, flow: &'b Flow) -> FunctionModel<'b> {
        FunctionModel::new(self.module, self.project, flow, self.platform, self.costs)
    }

    /// Asks about the value that `__init__` gave to the attribute `id`.
    pub(crate) fn ask_definition<T>(
        &self,
        id: ValueId,
        ask: impl FnOnce(&FunctionModel<'_>, ValueId) -> Option<T>,
    ) -> Option<T> {
        let (init, value) = self.assignment(id)?;
        ask(&Self::of_facts(init, self.platform, None), value)
    }

    /// Whether `range` is under a visible `no_grad` or `inference_mode`, or the settings say that
    /// all code runs only for inference.
    pub fn is_without_gradients(&self, range: TextRange) -> bool {
        self.platform.is_inference || self.is_under_no_grad(range)
    }
}
