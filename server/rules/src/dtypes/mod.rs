//! Decides for which dtypes a fused call is right, and how a guard can test for those dtypes. A
//! call is right if it returns the chain's dtype and rounds no more than the chain does.

mod scenario;

use std::fmt;

use hotfuse_ops::DType;
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::{Answer, Mode, Truth};
use itertools::Itertools;

pub(crate) use self::scenario::{Autocast, Scenario};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::operator::{AutocastPolicy, FusedOperator};
use crate::platform::{Target, Version};

/// From this version on, `torch.is_autocast_enabled` can be asked about another device than CUDA.
const AUTOCAST_BY_DEVICE_SINCE: Version = Version(2, 4);

/// The usual training dtypes for which a call is right. A greater variant covers more dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coverage {
    Nothing,
    Float32,
    /// The call is right whenever all inputs have the same dtype and autocast is off.
    Uniform,
    Everything,
}

/// For which dtypes a fused call may replace its chain.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DtypeFit {
    pub(crate) coverage: Coverage,
    /// Whether the call is right for the dtypes that the profile saw.
    pub(crate) fits_profile: Truth,
    /// Whether the call is right for every dtype that the source and the settings leave possible.
    is_proved: bool,
    /// The call is right wherever all of these tests pass. The list is empty if the call is proved
    /// right, or if no tests can tell.
    pub(crate) tests: Vec<Test>,
    sources: Vec<ValueId>,
}

/// A chain, and the tensors whose dtypes decide the dtype of every step in the chain.
pub(crate) struct DtypeQuestion<'a> {
    pub(crate) model: &'a FunctionModel<'a>,
    pub(crate) operator: &'static FusedOperator,
    pub(crate) chain: &'a [ValueId],
    pub(crate) sources: Vec<ValueId>,
}

impl DtypeFit {
    /// Judges a call whose `inputs` and result all have one dtype. The tensors in `widened` are
    /// passed as `.float()`.
    pub(crate) fn uniform(
        model: &FunctionModel<'_>,
        operator: &'static FusedOperator,
        root: ValueId,
        chain: &[ValueId],
        inputs: &[ValueId],
        widened: &[ValueId],
    ) -> Self {
        let sources = inputs
            .iter()
            .chain(widened)
            .map(|&input| model.uncast(input))
            .collect();
        DtypeQuestion {
            model,
            operator,
            chain,
            sources,
        }
        .judge(|scenario| {
            let passed = inputs.iter().map(|&input| scenario.dtype(model, input));
            let passed = passed.chain(widened.iter().map(|_| Some(DType::Float32)));
            let dtype = passed
                .map(|dtype| Some(scenario.as_taken_by(operator, dtype?)))
                .all_equal_value();
            let Ok(Some(dtype)) = dtype else {
                return false;
            };
            let is_supported =
                dtype.is_floating() && !(operator.is_for_npu() && dtype == DType::Float64);
            // A call that autocast widens is no worse than a chain that stays in its input's dtype
            // for a while.
            let Some(given) = inputs
                .first()
                .and_then(|&first| scenario.dtype(model, first))
            else {
                return false;
            };
            let precision = if dtype.holds(given) { given } else { dtype };
            is_supported && scenario.returns(model, root, dtype, precision)
        })
    }

    /// Whether the call is right. The answer may depend on dtypes that nothing proves.
    pub(crate) fn is_right(&self) -> Truth {
        if self.coverage == Coverage::Nothing || self.fits_profile.is_no() {
            Truth::No
        } else {
            Truth::yes_if(self.is_proved)
        }
    }

    pub(crate) fn depends_on_autocast(&self) -> bool {
        self.tests
            .iter()
            .any(|test| matches!(test, Test::NoAutocast(_)))
    }
}

/// Prints what must hold for the call to be right, as a clause.
impl fmt::Display for DtypeFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause = |test: &Test| match test {
            Test::DtypeIn(id, dtypes) => format!("`{id}` is {}", dtypes.iter().join(" or ")),
            Test::SameDtype(first, second) => format!("`{second}` has the dtype of `{first}`"),
            Test::SameDtypeOrFloat32(first, second) => {
                format!("`{second}` has the dtype of `{first}` or float32")
            }
            Test::Floating(id) => format!("`{id}` is floating"),
            _ => "autocast is off".to_owned(),
        };
        if self.tests.is_empty() {
            let names = self
                .sources
                .iter()
                .map(|source| format!("`{source}`"))
                .join(" and ");
            write!(f, "the call returns the chain's dtype for {names}")
        } else {
            write!(f, "{}", self.tests.iter().map(clause).join(", and "))
        }
    }
}

/// A scenario, and whether the call is right in it.
struct Judged<'a> {
    scenario: Scenario<'a>,
    is_right: bool,
}

impl<'a> DtypeQuestion<'a> {
    /// Tries the call in each scenario. Where `is_right` cannot tell, it must say false.
    pub(crate) fn judge(mut self, is_right: impl Fn(&Scenario<'_>) -> bool) -> DtypeFit {
        let model = self.model;
        self.sources = self
            .sources
            .iter()
            .copied()
            .unique_by(|&source| model.flow.copies(source)[0])
            .collect();
        let judge = |scenario: Scenario<'a>| {
            // Where the old code raises, the new code may do anything.
            let is_right = scenario.raises(model) || is_right(&scenario);
            Judged { scenario, is_right }
        };

        let mut outcomes = self
            .with_autocasts(self.combinations())
            .map(judge)
            .collect_vec();
        let coverage = coverage(&outcomes);
        let has_floats_only = self
            .sources
            .iter()
            .map(|&source| model.is_floating(source))
            .collect_vec();
        outcomes.retain(|outcome| self.is_possible(&outcome.scenario, &has_floats_only));
        let is_proved = outcomes.iter().all(|outcome| outcome.is_right);
        let tests = if is_proved {
            Vec::new()
        } else {
            self.weakest_tests(&outcomes)
        };
        DtypeFit {
            coverage,
            fits_profile: self.fits_profile(judge),
            is_proved,
            tests,
            sources: self.sources,
        }
    }

    /// Whether the call is right for all the dtypes that the profile saw.
    fn fits_profile(&self, judge: impl Fn(Scenario<'a>) -> Judged<'a>) -> Truth {
        let seen = self
            .sources
            .iter()
            .map(|&source| self.seen_dtypes(source))
            .multi_cartesian_product();
        let by_dtypes = self
            .with_autocasts(seen.collect())
            .filter(|scenario| scenario.fits_profile(self.model))
            .map(judge)
            .into_group_map_by(|outcome| outcome.scenario.inputs.clone());
        // A profile does not show autocast, so its dtypes refute the call only if the call is wrong
        // both with and without autocast.
        Truth::of(by_dtypes.values(), |outcomes| {
            outcomes.iter().any(|outcome| outcome.is_right)
        })
    }

    fn seen_dtypes(&self, source: ValueId) -> Vec<DType> {
        self.model
            .seen_tensors(source)
            .into_iter()
            .map(|tensor| tensor.dtype)
            .unique()
            .collect()
    }

    /// The combinations of dtypes to try. In each combination, at most one source differs in dtype
    /// from the other sources. bfloat16 stands for both half dtypes, and int64 for every dtype that
    /// is not floating.
    fn combinations(&self) -> Vec<Vec<DType>> {
        let kinds = [
            DType::Float32,
            DType::BFloat16,
            DType::Float64,
            DType::Int64,
        ];
        let combination = |(usual, other, position): (&DType, &DType, usize)| {
            (0..self.sources.len())
                .map(|at| if at == position { other } else { usual })
                .cloned()
                .collect_vec()
        };
        itertools::iproduct!(&kinds, &kinds, 0..self.sources.len())
            .map(combination)
            .unique()
            .collect()
    }

    fn with_autocasts(&self, combinations: Vec<Vec<DType>>) -> impl Iterator<Item = Scenario<'a>> {
        // On a CPU, autocast changes only matrix products and losses.
        let autocasts: &[Autocast] = match self.operator.autocast {
            AutocastPolicy::Half | AutocastPolicy::Float32 => {
                &[Autocast::Off, Autocast::Accelerator, Autocast::Cpu]
            }
            _ => &[Autocast::Off, Autocast::Accelerator],
        };
        combinations
            .into_iter()
            .cartesian_product(autocasts)
            .map(|(dtypes, &autocast)| {
                let inputs = self.sources.iter().copied().zip(dtypes).collect();
                Scenario::new(self.chain, inputs, autocast)
            })
    }

    /// Whether the source and the settings leave the scenario possible.
    fn is_possible(&self, scenario: &Scenario<'_>, has_floats_only: &[bool]) -> bool {
        let declared = self.model.platform.declared;
        // The setting is out of date if the project visibly turns autocast on.
        let is_visible = || matches!(self.model.project.runs_in(Mode::Autocast), Answer::Yes(_));
        let may_autocast = declared
            .autocast
            .is_none_or(|dtypes| !dtypes.is_empty() || is_visible());
        let is_declared = |dtype: &DType| {
            declared.dtypes.is_none_or(|dtypes| match dtype {
                // Any code may widen its tensors for a while.
                DType::Float32 => true,
                DType::BFloat16 | DType::Float16 => {
                    may_autocast || dtypes.iter().any(DType::is_half)
                }
                DType::Float64 => dtypes.iter().contains(&DType::Float64),
                _ => false,
            })
        };
        let mut inputs = scenario.inputs.iter().zip(has_floats_only);
        (scenario.autocast == Autocast::Off || may_autocast)
            && inputs.all(|((_, dtype), has_floats_only)| {
                is_declared(dtype) && (dtype.is_floating() || !has_floats_only)
            })
    }

    /// Finds the tests that a guard needs. Starts from the strictest tests, which only float32
    /// without autocast passes, and removes each test that is not needed.
    fn weakest_tests(&self, outcomes: &[Judged<'_>]) -> Vec<Test> {
        let mut tests = self.strictest_tests();
        let is_sound = |tests: &[Test]| {
            let passes = |scenario: &Scenario<'_>| {
                tests
                    .iter()
                    .all(|test| scenario.passes(test, self.model.platform.target))
            };
            outcomes
                .iter()
                .all(|outcome| outcome.is_right || !passes(&outcome.scenario))
        };
        if !is_sound(&tests) {
            return Vec::new();
        }
        let mut next = 0;
        while next < tests.len() {
            let test = tests.remove(next);
            if !is_sound(&tests) {
                tests.insert(next, test);
                next += 1;
            }
        }
        tests
    }

    /// Every test that a guard could make. The tests that exclude the most come first.
    fn strictest_tests(&self) -> Vec<Test> {
        let platform = self.model.platform;
        let Some((&first, others)) = self.sources.split_first() else {
            return Vec::new();
        };
        let last_first = || self.sources.iter().rev().copied();
        let mut narrow = vec![DType::Float32, DType::Float16];
        if !(self.operator.is_for_npu() && platform.chip.is_first_generation()) {
            narrow.push(DType::BFloat16);
        }
        let mut tests = last_first()
            .map(|source| Test::DtypeIn(source, vec![DType::Float32]))
            .collect_vec();
        if platform.target != Target::Ascend
            || platform
                .torch
                .is_some_and(|torch| torch >= AUTOCAST_BY_DEVICE_SINCE)
        {
            tests.push(Test::NoAutocast(first));
        }
        tests.extend(others.iter().map(|&other| Test::SameDtype(first, other)));
        tests.extend(last_first().map(|source| Test::DtypeIn(source, narrow.clone())));
        tests.extend(
            others
                .iter()
                .map(|&other| Test::SameDtypeOrFloat32(first, other)),
        );
        tests.extend(last_first().map(Test::Floating));
        tests
    }
}

fn coverage(outcomes: &[Judged<'_>]) -> Coverage {
    let is_usual = |scenario: &Scenario<'_>| {
        scenario
            .dtypes()
            .all(|dtype| dtype.is_half() || dtype == DType::Float32)
    };
    let holds_where = |applies: &dyn Fn(&Scenario<'_>) -> bool| {
        outcomes
            .iter()
            .filter(|outcome| is_usual(&outcome.scenario) && applies(&outcome.scenario))
            .all(|outcome| outcome.is_right)
    };
    let is_uniform = |scenario: &Scenario<'_>| {
        scenario.autocast == Autocast::Off && scenario.dtypes().all_equal()
    };
    if holds_where(&|_| true) {
        Coverage::Everything
    } else if holds_where(&is_uniform) {
        Coverage::Uniform
    } else if holds_where(&|scenario| {
        is_uniform(scenario) && !scenario.dtypes().any(DType::is_half)
    }) {
        Coverage::Float32
    } else {
        Coverage::Nothing
    }
}
