//! What a rule returns: the code that it matched, and the replacements that it can offer.
//!
//! Text here is a template. `$7` stands for a value, and is how a [`ValueId`] formats. In code, `F.`, `torch.`
//! and `torch_npu.` stand for those modules, however the file imports them.

use hotfuse_attribution::Freshness;
use hotfuse_python::TextRange;
use hotfuse_python::flow::{Form, Op, ValueId};
use itertools::Itertools;

use crate::body::Body;
use crate::dtypes::{Coverage, Verdict};
use crate::hazards;
use crate::platform::{NpuRelease, Version};
use crate::rewrite::{self, Change, Refusal};

pub(crate) struct Report {
    /// What was found: `Unfused RMSNorm`.
    pub(crate) subject: String,
    /// The operators that it is about.
    pub(crate) values: Vec<ValueId>,
    /// Whether they are a chain that one operator can replace.
    pub(crate) is_chain: bool,
    /// Where to show it, and to count cost, if not at the values.
    pub(crate) range: Option<TextRange>,
    /// Sentences.
    pub(crate) notes: Vec<String>,
    pub(crate) has_low_gain: bool,
    /// The better first.
    pub(crate) offers: Vec<Offer>,
}

/// One replacement, with what is known about its preconditions.
pub(crate) struct Offer {
    pub(crate) title: String,
    /// The function that it brings in: `F.rms_norm`.
    pub(crate) function: Option<String>,
    pub(crate) change: Result<Change, Refusal>,
    /// Clauses that complete "check that ...".
    pub(crate) conditions: Vec<String>,
    /// What the fixed code needs in order to run.
    pub(crate) needs: Vec<String>,
    coverage: Coverage,
}

impl Report {
    pub(crate) fn new(subject: impl Into<String>, values: &[ValueId]) -> Self {
        Self {
            subject: subject.into(),
            values: values.iter().copied().sorted().dedup().collect(),
            is_chain: false,
            range: None,
            notes: Vec::new(),
            has_low_gain: false,
            offers: Vec::new(),
        }
    }

    pub(crate) fn unfused(name: &str, chain: &[ValueId]) -> Self {
        Self { is_chain: true, ..Self::new(format!("Unfused {name}"), chain) }
    }

    pub(crate) fn at(self, range: TextRange) -> Self {
        Self { range: Some(range), ..self }
    }

    pub(crate) fn note(mut self, sentence: impl Into<String>) -> Self {
        self.notes.push(sentence.into());
        self
    }

    /// `reason` completes "Expect little gain: ...".
    pub(crate) fn low_gain<'a>(self, reason: impl Into<Option<&'a str>>) -> Self {
        match reason.into() {
            Some(reason) => {
                Self { has_low_gain: true, ..self.note(format!("Expect little gain: {reason}.")) }
            }
            None => self,
        }
    }

    pub(crate) fn offer(mut self, offer: impl Into<Option<Offer>>) -> Self {
        self.offers.extend(offer.into());
        self
    }

    /// Of the readings that share an operator, keeps the one with the best fix, or else the widest.
    pub(crate) fn best_readings(body: &Body<'_>, mut readings: Vec<Self>) -> Vec<Self> {
        let n_operators = |report: &Self| report.values.iter().filter(|&&id| body.uncast(id) == id).count();
        readings.sort_by_cached_key(|report| {
            let best = report.offers.iter().find(|offer| offer.change.is_ok());
            let coverage = best.map(|offer| offer.coverage.min(Coverage::Uniform));
            std::cmp::Reverse((best.is_some(), n_operators(report), coverage, report.values.len()))
        });
        let mut kept: Vec<Self> = Vec::new();
        for reading in readings {
            if !kept.iter().any(|better| better.overlaps(body, &reading)) {
                kept.push(reading);
            }
        }
        kept
    }

    pub(crate) fn overlaps(&self, body: &Body<'_>, other: &Self) -> bool {
        self.values.iter().any(|&id| body.uncast(id) == id && other.values.contains(&id))
    }
}

impl Offer {
    /// Puts `code` in the place of `root`, which is the last operator of `chain`.
    pub(crate) fn new(body: &Body<'_>, root: ValueId, chain: &[ValueId], code: &str) -> Self {
        Self::with(body, chain, code, rewrite::replace(body, root, chain, code))
    }

    /// Likewise in the place of `range`, which ends with `root`: a helper's call, or a statement.
    pub(crate) fn at(
        body: &Body<'_>,
        root: ValueId,
        range: TextRange,
        chain: &[ValueId],
        code: &str,
    ) -> Self {
        Self::with(body, chain, code, rewrite::replace_at(body, root, range, chain, "", code))
    }

    fn with(body: &Body<'_>, chain: &[ValueId], code: &str, change: Result<Change, Refusal>) -> Self {
        let function = code.split_once('(').map(|(callee, _)| {
            callee.rsplit_once('$').map_or(callee, |(_, method)| {
                method.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.')
            })
        });
        let title = function.map_or("Remove it".to_owned(), |function| format!("Replace with {function}"));
        let mut offer = Self::of(title, change);
        offer.function = function.map(str::to_owned);
        if code.starts_with("torch_npu.") {
            offer = offer.on_npu(body);
        }
        let hazard = hazards::find(body, chain, offer.function.as_deref().unwrap_or_default());
        offer = offer.refuse_if(hazard.is_some(), hazard.unwrap_or_default());
        let helper = |&id: &ValueId| {
            if let Form::Inlined(helper) = body.flow.value(id).form { Some(helper) } else { None }
        };
        for id in chain.iter().filter_map(helper).unique() {
            let Some(class) = body.module.function(id).class else { continue };
            offer = match body.module.function(id).name.as_str() {
                "forward" => offer.assume(format!(
                    "the `{}` has no hooks, which the call bypasses",
                    body.module.class(class).name
                )),
                name => offer.require(
                    body.function_cost(id)
                        .map(|_| true)
                        .or((body.freshness() == Some(Freshness::Current)).then_some(false)),
                    format!("no subclass overrides `{name}`"),
                ),
            };
        }
        offer
    }

    pub(crate) fn of(title: impl Into<String>, change: Result<Change, Refusal>) -> Self {
        Self {
            title: title.into(),
            function: None,
            change,
            conditions: Vec::new(),
            needs: Vec::new(),
            coverage: Coverage::Everything,
        }
    }

    pub(crate) fn titled(self, title: &str) -> Self {
        Self { title: title.to_owned(), function: None, ..self }
    }

    /// What goes for every operator of torch_npu.
    pub(crate) fn on_npu(mut self, body: &Body<'_>) -> Self {
        self.needs = vec!["an NPU".to_owned()];
        let is_derived_twice = body.module.mentions("create_graph").next().is_some();
        self.refuse_if(
            is_derived_twice,
            "this file uses `create_graph`, and torch_npu's operators have no second derivative",
        )
    }

    /// `holds` is `None` where neither the source nor the profile tells.
    pub(crate) fn require(self, holds: Option<bool>, condition: impl Into<String>) -> Self {
        match holds {
            Some(holds) => self.refuse_if(
                !holds,
                format!("it would be right only if {}, which is not so here", condition.into()),
            ),
            None => self.assume(condition),
        }
    }

    /// A condition that nothing can prove.
    pub(crate) fn assume(mut self, condition: impl Into<String>) -> Self {
        let condition = condition.into();
        if !self.conditions.contains(&condition) {
            self.conditions.push(condition);
        }
        self
    }

    pub(crate) fn refuse_if(mut self, applies: bool, reason: impl Into<Refusal>) -> Self {
        if applies && self.change.is_ok() {
            self.change = Err(reason.into());
        }
        self
    }

    pub(crate) fn dtypes(self, verdict: &Verdict) -> Self {
        // Code that casts was written for half precision, where such a fix would be wrong.
        let is_doubtful = verdict.coverage == Coverage::Float32 && verdict.is_right().is_none();
        Self { coverage: verdict.coverage, ..self }
            .refuse_if(
                is_doubtful,
                format!("it would be right only if {}, which no profile shows", verdict.condition()),
            )
            .require(verdict.is_right(), verdict.condition())
    }

    /// For a call that takes the parameters of the submodule that `call` called, and so skips its hooks.
    pub(crate) fn bypassing(self, body: &Body<'_>, call: ValueId) -> Self {
        const SIGNS: [&str; 5] =
            ["register_forward", "register_full_backward", "FSDP", "fully_shard", "deepspeed"];
        let text = body.module.text();
        let Some(layer) =
            body.flow.value(call).layer.filter(|_| SIGNS.iter().any(|sign| text.contains(sign)))
        else {
            return self;
        };
        let is_hooked = matches!(body.op(layer), Op::Attribute(_, name) if SIGNS.iter().any(|sign| text.contains(&format!(".{name}.{sign}"))));
        self.require(is_hooked.then_some(false), format!("`{layer}` has no hooks, which the call bypasses"))
    }

    /// Ascend's operators take nothing wider than float32.
    pub(crate) fn not_for_float64(self, body: &Body<'_>, x: ValueId) -> Self {
        self.refuse_if(body.is_float64(x), format!("`{x}` is float64"))
    }

    pub(crate) fn since_torch(mut self, body: &Body<'_>, since: Version) -> Self {
        // Nobody needs to be told of a version that old.
        const OLDEST_IN_USE: Version = Version(2, 0);
        match body.platform.torch {
            Some(torch) => {
                self.refuse_if(torch < since, format!("it needs torch {since}, and this is {torch}"))
            }
            None => {
                self.needs.extend((since >= OLDEST_IN_USE).then(|| format!("torch {since} or later")));
                self
            }
        }
    }

    pub(crate) fn since_npu(mut self, body: &Body<'_>, since: NpuRelease) -> Self {
        let needed = format!("the torch_npu of {} or later", since.as_str());
        match body.platform.torch_npu {
            Some(release) => self.refuse_if(release < since, format!("it needs {needed}")),
            None => {
                self.needs.push(needed);
                self
            }
        }
    }

    pub(crate) fn since_a2(self, body: &Body<'_>) -> Self {
        self.refuse_if(body.platform.chip.is_first_generation(), "it needs an A2 chip or later")
    }
}
