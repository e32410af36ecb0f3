//! Finds the function that each frame is a call of, even if the function has moved since the
//! recording. If several functions fit equally well, none is chosen.

use std::rc::Rc;

use foldhash::HashMap;
use hotfuse_profile::{Nanos, Profile, SpanId, SpanKind, Stacks, Symbol};
use hotfuse_syntax::{Cell, FunctionId, FunctionKind, Module};
use itertools::Itertools;

use crate::align::{Aligner, Alignment, Child, Cut, Events, MovedLine, Origin, Tracing};
use crate::contexts::FunctionKey;
use crate::files::{FileMatch, SourceFile, enclosing_class, spans_line, starts_on};

/// A recorded call, matched with a function of the source.
pub(crate) struct LocatedCall {
    pub(crate) function: FunctionKey,
    /// The origin of each child, or `None` if the function's body has changed since the recording.
    pub(crate) origins: Option<Vec<Origin>>,
}

/// A child of a frame, identified by the call that it belongs to and its position among that call's
/// children.
pub(crate) struct LocatedChild {
    pub(crate) call: Rc<LocatedCall>,
    pub(crate) position: usize,
}

/// Everything that decides how a call is aligned. Calls with equal keys are aligned only once, so
/// eighty layers over a hundred steps cost one search.
#[derive(PartialEq, Eq, Hash)]
struct CallKey<'a> {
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
    /// The operator that ran out of memory. Its exception ended the calls around it.
    failed: Option<SpanId>,
    events: Events<'a>,
    aligners: HashMap<FunctionKey, Rc<Aligner>>,
    /// The aligners of the top levels of the one notebook that ran, by their cells' numbers.
    cell_aligners: HashMap<u32, Aligner>,
    located: HashMap<CallKey<'a>, Option<Rc<LocatedCall>>>,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(
        profile: &'a Profile,
        files: &'a [SourceFile],
        matches: HashMap<Symbol, FileMatch>,
    ) -> Self {
        let mut horizon = None;
        if profile.lacks_later_calls && profile.stacks == Stacks::Calls {
            let python_calls = profile
                .spans()
                .filter(|(_, span)| span.kind.is_python_call());
            horizon = python_calls.map(|(_, span)| span.start).max();
        }
        let operators = profile
            .spans()
            .filter(|(_, span)| span.kind == SpanKind::Operator);
        let failed = profile
            .memory
            .has_run_out
            .then(|| operators.max_by_key(|(_, span)| span.start));
        Self {
            horizon,
            failed: failed.flatten().map(|(id, _)| id),
            profile,
            files,
            matches,
            tracing: Tracing::of(profile),
            events: Events::new(profile),
            aligners: HashMap::default(),
            cell_aligners: HashMap::default(),
            located: HashMap::default(),
        }
    }

    pub(crate) fn is_checked(&self, frame: Symbol) -> bool {
        self.matches.contains_key(&frame)
    }

    /// Locates each child of the frame `id`. The result is empty if the frame's file is not
    /// checked.
    pub(crate) fn locate(&mut self, id: SpanId, has_cost: &[bool]) -> Vec<Option<LocatedChild>> {
        let Some(&file) = self.matches.get(&self.profile.span(id).name) else {
            return Vec::new();
        };
        if self.profile.is_rewritten(id) {
            return self.locate_in_rewritten(id, file);
        }
        let children: Vec<_> = self
            .profile
            .children(id)
            .map(|child| {
                let mut child = self.events.child(child, has_cost);
                child.line = file.line(child.line);
                child
            })
            .collect();
        let mut located = Vec::with_capacity(children.len());
        for children in self.split_calls(id, file, children) {
            let n_children = children.len();
            let call = self.locate_call(id, file, children);
            for position in 0..n_children {
                located.push(call.clone().map(|call| LocatedChild { call, position }));
            }
        }
        located
    }

    /// Locates the children of a frame whose code `torch.compile` has rewritten. Only the calls that
    /// run outside a graph have a true line.
    fn locate_in_rewritten(&self, id: SpanId, file: FileMatch) -> Vec<Option<LocatedChild>> {
        let profile = self.profile;
        let module = &self.files[file.file_idx].module;
        let name = profile
            .frame(profile.span(id).name)
            .map(|frame| frame.source_name());
        let is_graph_call = |child| {
            profile
                .frame(profile.span(child).name)
                .is_some_and(|frame| frame.path.contains("_dynamo"))
        };

        let locate = |child: SpanId| {
            let line = file
                .line(profile.span(child).call_line())
                .filter(|_| file.is_in_place && !is_graph_call(child))?;
            let (id, _) = module.functions().rfind(|(_, function)| {
                Some(&*function.name) == name && spans_line(module, function, line)
            })?;
            let call = LocatedCall {
                function: FunctionKey {
                    file_idx: file.file_idx,
                    id,
                },
                origins: Some(vec![Origin::Line(line)]),
            };
            Some(LocatedChild {
                call: Rc::new(call),
                position: 0,
            })
        };
        profile.children(id).map(locate).collect()
    }

    /// Splits a frame's children among the calls that the frame stands for.
    ///
    /// A frame that was rebuilt from call stacks is known only by its file and its name. So the two
    /// calls in `self.b(self.a(x))` look like one `forward` if both classes are in the same file.
    /// The children's lines tell the two calls apart.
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
    ) -> Option<Rc<LocatedCall>> {
        let profile = self.profile;
        let span = self.profile.span(id);
        // Checkpointing stops a recomputation with an exception, as soon as it has what it needs.
        let is_in_backward = profile
            .ancestors(id)
            .any(|outer| profile.span(outer).kind == SpanKind::Backward);
        let cut = Cut {
            at_start: span.was_running,
            at_end: is_in_backward
                || profile.is_last_on_thread(id)
                || self
                    .failed
                    .is_some_and(|failed| profile.encloses(id, failed)),
        };
        let call = CallKey {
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
        let located = located?;
        if let Some(horizon) = self.horizon
            && horizon <= span.end()
        {
            return Some(Rc::new(self.limit_to_horizon(&located, id, horizon)));
        }
        // torch.compile runs rewritten code under the function's own name. Such a call does not fit
        // the source, but that is no sign of an edit.
        let is_compiled = |inner| profile.span(inner).kind == SpanKind::Compiled;
        if located.origins.is_none() && profile.subtree(id).any(is_compiled) {
            return None;
        }
        Some(located)
    }

    /// Gives the children of the frame `id` that start after `horizon` to the function as a whole.
    ///
    /// Such a child may belong to a nested call whose event is missing. For the same reason, a call
    /// that does not fit is not taken as a sign that the function was edited.
    fn limit_to_horizon(&self, call: &LocatedCall, id: SpanId, horizon: Nanos) -> LocatedCall {
        let children = self.profile.children(id).enumerate();
        let origins = children.map(|(position, child)| match &call.origins {
            Some(origins) if self.profile.span(child).start <= horizon => origins[position],
            _ => Origin::Function,
        });
        LocatedCall {
            function: call.function,
            origins: Some(origins.collect()),
        }
    }

    /// Finds the one function of `file` that can have made `call`.
    fn search(&mut self, call: &CallKey<'_>, file: FileMatch) -> Option<LocatedCall> {
        let frame = self.profile.frame(call.frame)?;
        if let Some(cell) = file.cell.filter(|_| frame.function == "<module>") {
            return self.search_cell(call, file.file_idx, cell.cell);
        }
        let module = &*self.files[file.file_idx].module;
        let namesakes: Vec<_> = module
            .functions()
            .filter(|(_, function)| function.name == frame.function && file.holds(function))
            .map(|(id, _)| id)
            .collect();
        let line = RecordedLine {
            module,
            number: file
                .line(frame.line)
                .or_else(|| call.children.iter().find_map(|child| child.line)),
            is_entry: frame.line.is_some() && !call.cut.at_start,
        };
        let methods = methods_of(module, call.class, &namesakes);
        let candidates = candidates(namesakes, &methods, &line, file);

        let key = |id| FunctionKey {
            file_idx: file.file_idx,
            id,
        };
        let mut fits = Vec::new();
        for &id in &candidates {
            let shift = if file.is_in_place {
                Some(0)
            } else {
                line.shift(id)
            };
            if let Some(alignment) = self.fit(call, key(id), shift) {
                fits.push((id, alignment));
            }
        }
        // Lambdas that share a line are told apart by what they do.
        if file.is_in_place && line.number.is_some() {
            fits = fits
                .into_iter()
                .min_set_by_key(|(_, alignment)| alignment.penalty);
        }
        if let Some((id, alignment)) = fits.into_iter().at_most_one().ok()? {
            return Some(LocatedCall {
                function: key(id),
                origins: Some(alignment.origins),
            });
        }

        // No function fits the call. That shows that the source was edited only if it is certain
        // which function was called. If the module's class is defined elsewhere, it may or may not
        // inherit this file's method.
        let is_class_known = call.class.is_none() || !methods.is_empty();
        match candidates[..] {
            [only] if is_class_known && is_named(module, only) => Some(LocatedCall {
                function: key(only),
                origins: None,
            }),
            _ => None,
        }
    }

    /// Aligns a call with the top level of one cell. IPython runs each statement in a frame of its
    /// own. A frame that fits none is a magic's, and no sign of an edit.
    fn search_cell(
        &mut self,
        call: &CallKey<'_>,
        file_idx: usize,
        cell: Cell,
    ) -> Option<LocatedCall> {
        let module = &self.files[file_idx].module;
        let aligner = self
            .cell_aligners
            .entry(cell.number)
            .or_insert_with(|| Aligner::of_cell(module, cell, self.tracing));
        let alignment = aligner.align(&self.events, &call.children, Some(0), call.cut)?;
        // The top level as a whole spans all cells, so the line that marks this cell stands in.
        let in_cell = |origin| match origin {
            Origin::Function => Origin::Line(module.line(cell.start)),
            origin => origin,
        };
        let id = FunctionId::MODULE;
        Some(LocatedCall {
            function: FunctionKey { file_idx, id },
            origins: Some(alignment.origins.into_iter().map(in_cell).collect()),
        })
    }

    /// Aligns `call` with `function`, which has moved down by `shift` lines if that is known.
    fn fit(
        &mut self,
        call: &CallKey<'_>,
        function: FunctionKey,
        shift: Option<i64>,
    ) -> Option<Alignment> {
        let module = &self.files[function.file_idx].module;
        let aligner = self
            .aligners
            .entry(function)
            .or_insert_with(|| Aligner::new(module, function.id, self.tracing).into());
        let align = |shift| aligner.align(&self.events, &call.children, shift, call.cut);
        let first_child_line = call.children.iter().find_map(|child| child.line);
        if shift.is_some() {
            let alignment = align(shift);
            // If no child has a line, no other shift can do better.
            if alignment.is_some() || first_child_line.is_none() {
                return alignment;
            }
        }

        // Call stacks record little but lines, so every possible shift is tried. If several fit
        // equally well, only the function as a whole is certain.
        if self.profile.stacks == Stacks::CallSites
            && let Some(recorded) = first_child_line
        {
            let mut best = aligner
                .lines()
                .filter_map(|line| align(Some(i64::from(line) - i64::from(recorded))))
                .min_set_by_key(|fit| fit.penalty);
            let mut alignment = best.pop()?;
            if !best.is_empty() {
                alignment.origins.fill(Origin::Function);
            }
            return Some(alignment);
        }

        // Otherwise the order of the events alone decides, and the lines are checked afterwards.
        let alignment = align(None)?;
        let mut lines = alignment.lines.clone();
        let present = module.line(module.function(function.id).range.start);
        if let Some(shift) = shift
            && let Ok(recorded) = u32::try_from(i64::from(present) - shift)
        {
            lines.push(MovedLine { recorded, present });
        }
        only_comments_were_added(module, lines).then_some(alignment)
    }
}

/// The line that the profile gives for a call, compared with the functions of `module`.
struct RecordedLine<'a> {
    module: &'a Module,
    number: Option<u32>,
    /// Whether `number` is the line on which the frame was entered.
    is_entry: bool,
}

impl RecordedLine<'_> {
    /// Whether the line must be the function's first line. That does not hold for a generator,
    /// which is entered where it last yielded.
    fn is_start_of(&self, id: FunctionId) -> bool {
        self.is_entry && !self.module.function(id).is_generator
    }

    /// Whether the function is still on the recorded line.
    fn agrees_with(&self, id: FunctionId) -> bool {
        let function = self.module.function(id);
        match self.number {
            Some(line) if self.is_start_of(id) => starts_on(self.module, function, line),
            Some(line) => spans_line(self.module, function, line),
            None => false,
        }
    }

    /// How many lines the function has moved down since the recording, if this line shows that.
    fn shift(&self, id: FunctionId) -> Option<i64> {
        if !self.is_start_of(id) {
            return None;
        }
        if self.agrees_with(id) {
            return Some(0);
        }
        let present = self.module.line(self.module.function(id).range.start);
        Some(i64::from(present) - i64::from(self.number?))
    }
}

/// Narrows down the functions that have a frame's name, by the frame's line and by its module's
/// class. `methods` are the functions among `namesakes` that this class defines or inherits, the
/// nearest first.
fn candidates(
    mut namesakes: Vec<FunctionId>,
    methods: &[FunctionId],
    line: &RecordedLine<'_>,
    file: FileMatch,
) -> Vec<FunctionId> {
    let Some(&nearest) = methods.first() else {
        if file.is_in_place && line.number.is_some() {
            namesakes.retain(|&id| line.agrees_with(id));
        }
        return namesakes;
    };
    if let Some(&method) = methods.iter().find(|&&id| line.agrees_with(id)) {
        return vec![method];
    }
    // The class and the line disagree, and either may be right. The class can be wrong because the
    // profiler gives a module the name of a freed module that had the same address.
    namesakes.retain(|&id| file.is_in_place && line.agrees_with(id));
    namesakes.push(nearest);
    namesakes
}

/// Whether comments and blank lines can account for each gap that has grown between recorded lines.
fn only_comments_were_added(module: &Module, lines: Vec<MovedLine>) -> bool {
    let is_code = |line: &u32| {
        let text = module.text()[module.lines().range(*line, module.text())].trim_start();
        !text.is_empty() && !text.starts_with(['#', '"', '\''])
    };
    lines
        .into_iter()
        .sorted()
        .dedup()
        .tuple_windows()
        .all(|(above, below)| {
            let n_code_lines = (above.present + 1..below.present).filter(is_code).count();
            let n_recorded_lines = (below.recorded - above.recorded).saturating_sub(1);
            n_code_lines <= n_recorded_lines as usize
        })
}

/// The members of `functions` that `class` defines or inherits, the nearest first.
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

/// Whether `function` is a `def` or a file's top level, and not a lambda or a comprehension. If a
/// lambda or a comprehension does not fit a call, the profile more likely recorded a different
/// lambda or comprehension than an older version of the same code.
fn is_named(module: &Module, function: FunctionId) -> bool {
    matches!(
        module.function(function).kind,
        FunctionKind::Def | FunctionKind::Module
    )
}
