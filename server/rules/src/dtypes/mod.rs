//! Decides whether a fused call returns the chain's dtype, and rounds no more than it.

mod scenario;

use hotfuse_profile::DType;
use hotfuse_python::flow::ValueId;
use itertools::Itertools;

pub(crate) use self::scenario::{Scenario, holds, is_half};
use crate::body::Body;
use crate::platform::Target;

/// The dtypes that models are trained in.
const USUAL: [DType; 3] = [DType::Float32, DType::BFloat16, DType::Float16];

/// How autocast bears on a fix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Autocast {
    /// It treats the call as it treats the chain.
    Agrees,
    /// It widens a step of the chain by accident. That counts only where the profile shows it.
    Widens,
    /// It can make the two return different dtypes.
    Differs,
}

/// For which dtypes the call is right, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coverage {
    Nothing,
    Float32,
    /// Any one dtype for the whole model, without autocast.
    Uniform,
    Everything,
}

pub(crate) struct Verdict {
    pub(crate) coverage: Coverage,
    /// Whether it is right for the dtypes that the profile saw; `None` if it saw too little.
    fits_profile: Option<bool>,
    /// The profile saw the inputs, and what it saw of the steps casts doubt on `coverage`.
    is_contradicted: bool,
    sources: Vec<ValueId>,
    autocast: Autocast,
}

/// A chain, and the tensors whose dtypes decide those of all its steps.
pub(crate) struct Question<'a> {
    pub(crate) body: &'a Body<'a>,
    pub(crate) chain: &'a [ValueId],
    pub(crate) sources: Vec<ValueId>,
    pub(crate) autocast: Autocast,
}

impl Verdict {
    /// For a call whose `inputs` and result all have one dtype. Those in `widened` are passed as `.float()`.
    pub(crate) fn uniform(
        body: &Body<'_>,
        root: ValueId,
        chain: &[ValueId],
        inputs: &[ValueId],
        widened: &[ValueId],
        autocast: Autocast,
    ) -> Self {
        let sources = inputs.iter().chain(widened).map(|&input| body.uncast(input)).collect();
        Question { body, chain, sources, autocast }.judge(|scenario| {
            let mut passed = inputs
                .iter()
                .map(|&input| scenario.dtype(body, input))
                .chain(widened.iter().map(|_| Some(DType::Float32)));
            match passed.all_equal_value() {
                Ok(dtype) => {
                    scenario.works_in(body, root, &dtype.filter(|dtype| !matches!(dtype, DType::Other(_)))?)
                }
                Err(_) => Some(false),
            }
        })
    }

    /// For a chain that would itself fail on inputs of different dtypes.
    pub(crate) fn given_one_dtype(mut self) -> Self {
        if self.coverage == Coverage::Uniform {
            self.coverage = Coverage::Everything;
        }
        self
    }

    /// `None` if that depends on dtypes that nothing shows.
    pub(crate) fn is_right(&self) -> Option<bool> {
        self.fits_profile.or(match self.coverage {
            Coverage::Nothing => Some(false),
            Coverage::Everything if self.autocast == Autocast::Agrees || !self.is_contradicted => Some(true),
            _ => None,
        })
    }

    /// What must hold, as a clause.
    pub(crate) fn condition(&self) -> String {
        let mut names = self.sources.iter().map(|source| format!("`{source}`")).collect_vec();
        let (last, is_alone) = (names.pop().unwrap_or_default(), names.is_empty());
        let names = if is_alone { last } else { format!("{} and {last}", names.join(", ")) };
        match self.coverage {
            Coverage::Nothing => "the call returns the dtype that the chain does".to_owned(),
            Coverage::Float32 => format!("{names} {} float32", if is_alone { "is" } else { "are" }),
            _ if is_alone && self.fits_profile == Some(false) => {
                format!("the call returns the chain's dtype for the {names} in the profile")
            }
            _ if is_alone => "it does not run under autocast".to_owned(),
            _ if self.autocast == Autocast::Differs => {
                format!("{names} have the same dtype, and autocast is off")
            }
            _ => format!("{names} have the same dtype"),
        }
    }
}

impl Question<'_> {
    pub(crate) fn judge(mut self, is_right: impl Fn(&Scenario<'_>) -> Option<bool>) -> Verdict {
        self.sources = self.sources.iter().copied().unique().collect();
        let is_right = |scenario: &Scenario<'_>| {
            scenario.has_autocast && self.autocast == Autocast::Agrees || is_right(scenario) == Some(true)
        };
        let mut usual = self.scenarios(|_| USUAL.to_vec());
        usual.retain(|scenario| !scenario.has_autocast || self.autocast == Autocast::Differs);
        let holds_for = |applies: fn(&Scenario<'_>) -> bool| {
            usual.iter().filter(|scenario| applies(scenario)).all(is_right)
        };
        let coverage = if holds_for(|_| true) {
            Coverage::Everything
        } else if holds_for(|scenario| {
            !scenario.has_autocast && scenario.inputs.iter().map(|(_, dtype)| dtype).all_equal()
        }) {
            Coverage::Uniform
        } else if holds_for(|scenario| {
            !scenario.has_autocast && scenario.inputs.iter().all(|(_, dtype)| *dtype == DType::Float32)
        }) {
            Coverage::Float32
        } else {
            Coverage::Nothing
        };

        let mut recorded = self.scenarios(|source| self.seen_dtypes(source));
        let is_recorded = !recorded.is_empty();
        let has_integers = recorded
            .iter()
            .flat_map(|scenario| &scenario.inputs)
            .any(|(_, dtype)| matches!(dtype, DType::Other(_)));
        recorded.retain(|scenario| scenario.fits_profile(self.body));
        // A chain that casts for itself looks the same with and without autocast.
        let is_plain_too = recorded.iter().any(|scenario| !scenario.has_autocast);
        recorded
            .retain(|scenario| !scenario.has_autocast || !is_plain_too || self.autocast == Autocast::Differs);
        let wrong = recorded.iter().filter(|scenario| !is_right(scenario)).collect_vec();
        let is_open = recorded.is_empty()
            || !wrong.is_empty()
                && wrong.iter().all(|scenario| scenario.has_autocast)
                && (is_plain_too || self.autocast == Autocast::Widens);
        Verdict {
            coverage,
            fits_profile: (has_integers || !is_open).then_some(!has_integers && wrong.is_empty()),
            is_contradicted: is_recorded && is_open,
            sources: self.sources.clone(),
            autocast: self.autocast,
        }
    }

    fn seen_dtypes(&self, source: ValueId) -> Vec<DType> {
        self.body.seen_tensors(source).into_iter().map(|tensor| tensor.dtype).unique().collect()
    }

    fn scenarios(&self, dtypes: impl Fn(ValueId) -> Vec<DType>) -> Vec<Scenario<'_>> {
        let choices =
            self.sources.iter().map(|&source| dtypes(source).into_iter().map(move |dtype| (source, dtype)));
        let autocast: &[bool] =
            if self.body.platform.target == Target::Cpu { &[false] } else { &[false, true] };
        let combinations = choices.multi_cartesian_product().cartesian_product(autocast);
        combinations
            .map(|(inputs, &has_autocast)| Scenario { chain: self.chain, inputs, has_autocast })
            .collect()
    }
}
