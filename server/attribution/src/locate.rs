//! Finds the function that a frame is a call of, even if it has moved, and refuses to guess.

use std::rc::Rc;

use foldhash::HashMap;
use hotfuse_profile::{Nanos, Profile, SpanId, SpanKind, Stacks, Symbol};
use hotfuse_syntax::{FunctionId, FunctionKind, Module};
use itertools::Itertools;

use crate::align::{Aligner, Alignment, Child, Cut, Events, Origin, Tracing};
use crate::files::{FileMatch, SourceFile, enclosing_class, spans_line, starts_on};

pub(crate) struct Located {
    pub(crate) file_idx: usize,
    pub(crate) function: FunctionId,
    /// One for each child; `None` if the function's body has changed since.
    pub(crate) origins: Option<Vec<Origin>>,
}

/// All that is known of one call. Eighty layers times a hundred steps are one of these.
#[derive(PartialEq, Eq, Hash)]
struct Call<'a> {
    frame: Symbol,
    class: Option<&'a str>,
    cut: Cut,
    children: Vec<Child>,
}

pub(crate) struct Locator<'a> {
    profile: &'a Profile,
    files: &'a [SourceFile],
    matches: HashMap<Symbol, FileMatch>,
    tracing: Tracing,
    /// In a partial profile, the time after which Python's events may be missing.
    horizon: Option<Nanos>,
    events: Events<'a>,
    aligners: HashMap<(usize, FunctionId), Rc<Aligner>>,
    located: HashMap<Call<'a>, Option<Rc<Located>>>,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(
        profile: &'a Profile,
        files: &'a [SourceFile],
        matches: HashMap<Symbol, FileMatch>,
    ) -> Self {
        let python_events = profile
            .spans()
            .filter(|(_, span)| span.kind <= SpanKind::Builtin);
        let may_lack_some = profile.lacks_later_calls && profile.stacks == Stacks::Calls;
        Self {
            horizon: may_lack_some
                .then(|| python_events.map(|(_, span)| span.start).max())
                .flatten(),
            profile,
            files,
            matches,
            tracing: Tracing::of(profile),
            events: Events::new(profile),
            aligners: HashMap::default(),
            located: HashMap::default(),
        }
    }

    pub(crate) fn is_checked(&self, frame: Symbol) -> bool {
        self.matches.contains_key(&frame)
    }

    /// For each child of the frame `id`, the call that it belongs to and its position there.
    pub(crate) fn locate(
        &mut self,
        id: SpanId,
        has_cost: &[bool],
    ) -> Vec<Option<(Rc<Located>, usize)>> {
        let Some(&file) = self.matches.get(&self.profile.span(id).name) else {
            return Vec::new();
        };
        let children: Vec<_> = self
            .profile
            .children(id)
            .map(|child| self.events.child(child, has_cost))
            .collect();
        let mut places = Vec::with_capacity(children.len());
        for children in self.split_calls(id, file, children) {
            let n_children = children.len();
            let located = self.locate_call(id, file, children);
            places.extend((0..n_children).map(|position| Some((located.clone()?, position))));
        }
        places
    }

    /// In call stacks, `self.b(self.a(x))` shows as one `forward` if both classes are in one file.
    fn split_calls(&self, id: SpanId, file: FileMatch, children: Vec<Child>) -> Vec<Vec<Child>> {
        if self.profile.stacks != Stacks::CallSites || !file.is_in_place {
            return vec![children];
        }
        let module = &self.files[file.file_idx].module;
        let frame = self.profile.frame(self.profile.span(id).name);
        let namesakes: Vec<_> = module
            .functions()
            .filter(|(_, function)| frame.is_some_and(|frame| function.name == frame.function))
            .collect();
        let owner = |child: &Child| {
            namesakes.iter().rposition(|(_, function)| {
                child
                    .line
                    .is_some_and(|line| spans_line(module, function, line))
            })
        };
        children
            .chunk_by(|a, b| a.line == b.line || owner(a) == owner(b))
            .map(<[_]>::to_vec)
            .collect()
    }

    fn locate_call(
        &mut self,
        id: SpanId,
        file: FileMatch,
        children: Vec<Child>,
    ) -> Option<Rc<Located>> {
        let profile = self.profile;
        let span = self.profile.span(id);
        // Checkpointing stops a recomputation with an exception, as soon as it has what it needs.
        let is_in_backward = profile
            .ancestors(id)
            .any(|outer| profile.span(outer).kind == SpanKind::Backward);
        let cut = Cut {
            at_start: span.was_running,
            at_end: is_in_backward || profile.is_last_on_thread(id),
        };
        let call = Call {
            frame: span.name,
            class: enclosing_class(profile, id),
            cut,
            children,
        };
        let located = match self.located.get(&call) {
            Some(known) => known.clone(),
            None => {
                let located = self.search(&call, file).map(Rc::new);
                self.located.entry(call).or_insert(located).clone()
            }
        };
        if let Some(horizon) = self.horizon.filter(|&horizon| horizon <= span.end()) {
            // Past the horizon a child may belong to a call that is missing, and a misfit is no sign of an edit.
            let located = located?;
            let origin = |(position, child): (usize, SpanId)| {
                let origins = located
                    .origins
                    .as_ref()
                    .filter(|_| profile.span(child).start <= horizon);
                origins.map_or(Origin::Function, |origins| origins[position])
            };
            let origins = Some(profile.children(id).enumerate().map(origin).collect());
            return Some(Rc::new(Located {
                origins,
                ..*located
            }));
        }
        // torch.compile runs rewritten code under the function's own name; the source has not changed.
        let is_rewritten = || {
            profile
                .subtree(id)
                .any(|inner| profile.span(inner).kind == SpanKind::Compiled)
        };
        located.filter(|located| located.origins.is_some() || !is_rewritten())
    }

    fn search(&mut self, call: &Call<'_>, file: FileMatch) -> Option<Located> {
        let frame = self.profile.frame(call.frame)?;
        let module = &*self.files[file.file_idx].module;
        let namesakes = module
            .functions()
            .filter(|(_, function)| function.name == frame.function);
        let namesakes: Vec<_> = namesakes.map(|(id, _)| id).collect();
        let line = frame
            .line
            .or_else(|| call.children.iter().find_map(|child| child.line));
        let is_first_line =
            |id| frame.line.is_some() && !call.cut.at_start && !module.function(id).is_generator;
        let is_in_place = |id: &FunctionId| {
            let test = if is_first_line(*id) {
                starts_on
            } else {
                spans_line
            };
            line.is_some_and(|line| test(module, module.function(*id), line))
        };

        let of_class = methods_of(module, call.class, &namesakes);
        let candidates = match &of_class[..] {
            [] if file.is_in_place && line.is_some() => {
                namesakes.iter().copied().filter(is_in_place).collect()
            }
            [] => namesakes,
            [nearest, ..] => match of_class.iter().copied().find(is_in_place) {
                Some(method) => vec![method],
                // The profiler names a module after a freed one at the same address, so the line may be right.
                None => namesakes
                    .iter()
                    .copied()
                    .filter(|id| file.is_in_place && is_in_place(id))
                    .chain([*nearest])
                    .collect(),
            },
        };
        // A module of a class from elsewhere may inherit this method, or be a stranger to it.
        let is_identified = call.class.is_none() || !of_class.is_empty();
        let mut fits = Vec::new();
        for &id in &candidates {
            let shift = if file.is_in_place || is_in_place(&id) && is_first_line(id) {
                Some(0)
            } else {
                let first_line = i64::from(module.line(module.function(id).range.start));
                line.filter(|_| is_first_line(id))
                    .map(|line| first_line - i64::from(line))
            };
            fits.extend(
                self.fit(call, file.file_idx, id, shift)
                    .map(|alignment| (id, alignment)),
            );
        }
        // Lambdas that share a line are told apart by what they do.
        if file.is_in_place && line.is_some() {
            fits = fits
                .into_iter()
                .min_set_by_key(|(_, alignment)| alignment.penalty);
        }
        let (function, origins) = match (fits.into_iter().at_most_one().ok()?, &candidates[..]) {
            (Some((id, alignment)), _) => (id, Some(alignment.origins)),
            (None, &[only]) if is_identified && is_named(module, only) => (only, None),
            (None, _) => return None,
        };
        Some(Located {
            file_idx: file.file_idx,
            function,
            origins,
        })
    }

    fn fit(
        &mut self,
        call: &Call<'_>,
        file_idx: usize,
        id: FunctionId,
        shift: Option<i64>,
    ) -> Option<Alignment> {
        let module = &self.files[file_idx].module;
        let tracing = self.tracing;
        let aligner = self
            .aligners
            .entry((file_idx, id))
            .or_insert_with(|| Aligner::new(module, id, tracing).into());
        let align = |shift| aligner.align(&self.events, &call.children, shift, call.cut);
        let first_line = call.children.iter().find_map(|child| child.line);
        let at_shift = shift.and_then(|shift| align(Some(shift)));
        match first_line {
            _ if at_shift.is_some() => at_shift,
            None if shift.is_some() => None,
            // Call stacks hold little but lines, so one distance must fit better than any other.
            Some(first_line) if self.profile.stacks == Stacks::CallSites => {
                let shifts = aligner
                    .lines()
                    .map(|line| i64::from(line) - i64::from(first_line));
                let mut best = shifts
                    .filter_map(|shift| align(Some(shift)))
                    .min_set_by_key(|fit| fit.penalty);
                let mut alignment = best.pop()?;
                if !best.is_empty() {
                    alignment.origins.fill(Origin::Function);
                }
                Some(alignment)
            }
            _ => align(None).filter(|alignment| {
                let first_line = module.line(module.function(id).range.start);
                let start = shift.and_then(|shift| {
                    Some((
                        u32::try_from(i64::from(first_line) - shift).ok()?,
                        first_line,
                    ))
                });
                only_comments_were_added(module, alignment.lines.iter().copied().chain(start))
            }),
        }
    }
}

/// Whether comments and blank lines can account for each gap that has grown between recorded lines.
fn only_comments_were_added(module: &Module, lines: impl Iterator<Item = (u32, u32)>) -> bool {
    let is_inert = |line: &u32| {
        let text = module.text()[module.lines().range(*line, module.text())].trim_start();
        text.is_empty() || text.starts_with(['#', '"', '\''])
    };
    lines
        .sorted()
        .dedup()
        .tuple_windows()
        .all(|((old_above, above), (old_below, below))| {
            (above + 1..below).filter(|line| !is_inert(line)).count()
                < (old_below - old_above).max(1) as usize
        })
}

/// Those of `functions` that `class` defines or inherits, the nearest first.
fn methods_of(module: &Module, class: Option<&str>, functions: &[FunctionId]) -> Vec<FunctionId> {
    let classes = module
        .classes()
        .filter(|(_, defined)| Some(defined.name.as_str()) == class);
    let defined_in = |owner| {
        functions
            .iter()
            .copied()
            .filter(move |&id| module.function(id).class == Some(owner))
    };
    classes
        .flat_map(|(id, _)| module.lineage(id))
        .flat_map(defined_in)
        .collect()
}

/// A lambda or a comprehension that does not fit is most likely another one.
fn is_named(module: &Module, function: FunctionId) -> bool {
    matches!(
        module.function(function).kind,
        FunctionKind::Def | FunctionKind::Module
    )
}
