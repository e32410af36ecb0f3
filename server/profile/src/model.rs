//! The format-neutral profile.

use serde::{Deserialize, Serialize};

use crate::compiler::CompilerNotes;
use crate::details::{Details, StoredTensor, Tensors};
use crate::frame::Frame;
use crate::inputs::{Argument, InputsId, InputsTable};
use crate::memory::Memory;
use crate::signals::Signals;
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;

/// One rank's recording.
#[derive(Debug, Serialize, Deserialize)]
pub struct Profile {
    pub device: Device,
    pub stacks: Stacks,
    pub rank: Option<u32>,
    pub versions: Versions,
    /// The steps in time order. The list is empty when the run did not mark steps.
    pub steps: Vec<Step>,
    pub tasks: Vec<Task>,
    pub signals: Signals,
    pub memory: Memory,
    pub compiler: CompilerNotes,
    /// Whether host and device times are on one clock. A table of operators, for example, gives
    /// only durations.
    pub has_timeline: bool,
    /// Whether the tasks' start times are known. A spreadsheet may have rounded them away.
    pub has_start_times: bool,
    /// `details[i]` describes `tasks[i]`. Only Ascend's tables and databases give details, and only
    /// for the tasks that they list, which come first.
    pub details: Vec<Details>,
    /// Damage that the reader worked around.
    pub warnings: Vec<String>,
    /// Whether the trace ends early.
    pub is_partial: bool,
    /// Whether the trace ends in the middle of its Python events. Python events are written after
    /// all the operators, so the later operators have lost their frames.
    pub lacks_later_calls: bool,
    /// Whether a file of the profile could not be read, for a reason that may be temporary, such as
    /// a lack of memory.
    pub has_unread_files: bool,
    /// Each thread's call tree in preorder, one thread after another.
    pub(crate) spans: Vec<Span>,
    pub(crate) symbols: Symbols,
    pub(crate) inputs: InputsTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    Ascend,
    Cuda,
    Rocm,
    /// An Intel GPU.
    Xpu,
    Cpu,
}

impl Device {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ascend => "Ascend",
            Self::Cuda => "CUDA",
            Self::Rocm => "ROCm",
            Self::Xpu => "Intel GPU",
            Self::Cpu => "CPU",
        }
    }
}

/// How the profile tells which Python code ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stacks {
    None,
    /// Every Python call is an event, whether or not it led to an operator.
    Calls,
    /// Each operator has a call stack. Frames are rebuilt from the stacks, so repeated calls from
    /// one line look like one call, and calls that ran no operator are absent.
    CallSites,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub torch: Option<String>,
    pub torch_npu: Option<String>,
}

/// One training or inference step, as the profiler marked it on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The profiler's own number for the step.
    pub number: u64,
    pub start: Nanos,
    pub end: Nanos,
}

/// Work done on the device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: Symbol,
    /// The name to group this task under when its operator is unknown: CANN's operator type, or
    /// else the task's own name.
    pub family: Symbol,
    pub kind: TaskKind,
    pub start: Nanos,
    pub duration: Nanos,
    /// The [`SpanKind::Launch`] that started the task, if that was recorded.
    pub launch: Option<SpanId>,
    /// Whether the task was launched before the first recorded step, which makes it an earlier
    /// step's work.
    pub is_backlog: bool,
}

impl Task {
    pub(crate) fn new(
        name: Symbol,
        family: Symbol,
        kind: TaskKind,
        start: Nanos,
        duration: Nanos,
    ) -> Self {
        Self {
            name,
            family,
            kind,
            start,
            duration,
            launch: None,
            is_backlog: false,
        }
    }

    pub fn end(&self) -> Nanos {
        self.start + self.duration
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaskKind {
    Compute,
    /// A kernel on Ascend's AI CPU.
    AiCpu,
    Communication,
    /// A copy or a fill. This is the only kind of task that is not a kernel.
    Copy,
}

impl TaskKind {
    pub fn is_kernel(self) -> bool {
        self != Self::Copy
    }
}

/// Shortens a kernel's name for display. C++ templates make names of a thousand characters.
pub fn short_kernel_name(name: &str) -> String {
    const MAX_LENGTH: usize = 100;
    let name = name
        .trim_start_matches("void ")
        .replace("at::native::", "")
        .replace("(anonymous namespace)::", "");
    match name.char_indices().nth(MAX_LENGTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

/// A span's position in preorder. In that order, a span's descendants come directly after the span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SpanId(pub(crate) u32);

impl SpanId {
    /// The id that means "no span". It is used where an `Option` would make every [`Span`] larger.
    pub(crate) const NONE: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Turns [`Self::NONE`] into `None`.
    pub(crate) fn checked(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

/// What a span stands for. The order of the variants matters. If two spans have the same start and
/// end, the span whose kind is listed earlier is the parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SpanKind {
    /// A call of an `nn.Module`, named by its class and a counter: `Linear_0`.
    Module,
    /// A call of a Python function; see [`Profile::frame`].
    Frame,
    /// A call of a C function from Python, named by the function's bare name, such as `pow`.
    Builtin,
    /// A user's `record_function` or a vendor's marker. Ranges need not nest with frames, so they
    /// are dropped before the tree is built.
    Range,
    /// Time that `torch.compile` spent compiling. What ran inside it is dropped from the tree.
    Compilation,
    /// A call of compiled code: a function's region, or one graph of a region.
    Compiled,
    /// An autograd node, or the engine's wrapper around it; see [`Span::forward`].
    Backward,
    /// The forward call of a custom `autograd.Function`, named by its class.
    Function,
    /// An `aten::` or other registered operator.
    Operator,
    /// The call of a kernel that the compiler generated.
    Generated,
    /// The host call that started device tasks.
    Launch,
}

impl SpanKind {
    /// Whether this is a call that Python's tracer recorded.
    pub fn is_python_call(self) -> bool {
        matches!(self, Self::Module | Self::Frame | Self::Builtin)
    }

    /// Whether this is work of torch or of the device's runtime, which has a cost of its own.
    pub fn is_work(self) -> bool {
        !self.is_python_call() && !matches!(self, Self::Range | Self::Compilation)
    }
}

/// Something that took time on a host thread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub start: Nanos,
    pub duration: Nanos,
    pub name: Symbol,
    pub kind: SpanKind,
    pub inputs: InputsId,
    /// Whether the frame was already running when recording began. Such a frame records the line
    /// that it was executing, and not the line of its `def`.
    pub was_running: bool,
    /// The line of the parent frame that made this call, or zero if the line is unknown. See
    /// [`Self::call_line`].
    pub(crate) call_line: u32,
    pub(crate) parent: SpanId,
    /// The index of the first span after this span's descendants.
    pub(crate) subtree_end: u32,
    pub(crate) forward: SpanId,
    pub(crate) thread: u32,
    /// The call stack as the profiler wrote it, for formats that give each operator a call stack.
    pub(crate) stack: Symbol,
    /// An autograd sequence number, or a launch's index.
    pub(crate) link: u32,
    /// For a backward node, autograd's own number for the thread that made it.
    pub(crate) forward_thread: u8,
}

impl Span {
    pub(crate) const NO_LINK: u32 = u32::MAX;

    pub(crate) fn new(
        kind: SpanKind,
        name: Symbol,
        thread: u32,
        start: Nanos,
        duration: Nanos,
    ) -> Self {
        Self {
            start,
            duration,
            name,
            kind,
            inputs: InputsId::default(),
            was_running: false,
            call_line: 0,
            parent: SpanId::NONE,
            subtree_end: 0,
            forward: SpanId::NONE,
            thread,
            stack: Symbol::EMPTY,
            link: Self::NO_LINK,
            forward_thread: 0,
        }
    }

    /// A launch at the start of this operator. Ascend ties tasks to operators and records no
    /// launches, so the reader creates a launch for the operator.
    pub(crate) fn launch_by(&self) -> Self {
        Self {
            stack: self.stack,
            ..Self::new(
                SpanKind::Launch,
                self.name,
                self.thread,
                self.start,
                Nanos::ZERO,
            )
        }
    }

    pub fn end(&self) -> Nanos {
        self.start + self.duration
    }

    pub fn thread(&self) -> u32 {
        self.thread
    }

    pub fn parent(&self) -> Option<SpanId> {
        self.parent.checked()
    }

    /// The line of the parent frame that made this call, if the profile records it.
    pub fn call_line(&self) -> Option<u32> {
        (self.call_line > 0).then_some(self.call_line)
    }

    /// Autograd's number for a backward node, or for the node that an operator makes next.
    pub fn sequence(&self) -> Option<u32> {
        (self.kind != SpanKind::Launch && self.link != Self::NO_LINK).then_some(self.link)
    }

    /// For a backward node, the forward operator or `autograd.Function` that made it.
    pub fn forward(&self) -> Option<SpanId> {
        self.forward.checked()
    }
}

impl Profile {
    pub fn text(&self, symbol: Symbol) -> &str {
        self.symbols.text(symbol)
    }

    pub fn span(&self, id: SpanId) -> &Span {
        &self.spans[id.index()]
    }

    pub fn name(&self, id: SpanId) -> &str {
        self.text(self.span(id).name)
    }

    /// The frame that the name of a [`SpanKind::Frame`] stands for.
    pub fn frame(&self, name: Symbol) -> Option<Frame<'_>> {
        Frame::parse(self.text(name))
    }

    /// An operator's arguments. The list is empty when shapes were not recorded.
    pub fn arguments(&self, inputs: InputsId) -> Vec<Argument> {
        self.inputs.arguments(inputs, &self.symbols)
    }

    /// Whether the recorded strides show that one of the arguments is not contiguous.
    pub fn has_strided_tensor(&self, inputs: InputsId) -> bool {
        self.inputs.has_strided_tensor(inputs, &self.symbols)
    }

    pub fn tensors(&self, tensors: Tensors) -> Vec<StoredTensor> {
        tensors.parse(&self.symbols)
    }

    /// Every span, parents before children.
    pub fn spans(&self) -> impl ExactSizeIterator<Item = (SpanId, &Span)> {
        self.spans
            .iter()
            .enumerate()
            .map(|(index, span)| (SpanId(index as u32), span))
    }

    pub fn roots(&self) -> impl Iterator<Item = SpanId> {
        self.siblings(0, self.spans.len() as u32)
    }

    pub fn children(&self, id: SpanId) -> impl Iterator<Item = SpanId> {
        self.siblings(id.0 + 1, self.span(id).subtree_end)
    }

    /// The span `id` and all its descendants, in preorder.
    pub fn subtree(&self, id: SpanId) -> impl ExactSizeIterator<Item = SpanId> + use<> {
        (id.0..self.span(id).subtree_end).map(SpanId)
    }

    /// Whether `inner` is `outer` or lies beneath it.
    pub fn encloses(&self, outer: SpanId, inner: SpanId) -> bool {
        (outer.0..self.span(outer).subtree_end).contains(&inner.0)
    }

    /// Whether nothing follows the span on its thread. Recording may have stopped inside such a
    /// span.
    pub fn is_last_on_thread(&self, id: SpanId) -> bool {
        let span = self.span(id);
        self.spans
            .get(span.subtree_end as usize)
            .is_none_or(|next| next.thread != span.thread)
    }

    /// The spans around `id`, from its parent outwards.
    pub fn ancestors(&self, id: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(self.span(id).parent(), |&id| self.span(id).parent())
    }

    /// The outermost operator around `id`.
    pub fn operator_around(&self, id: SpanId) -> Option<SpanId> {
        self.ancestors(id)
            .filter(|&outer| self.span(outer).kind == SpanKind::Operator)
            .last()
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.kind.is_kernel())
    }

    pub fn has_kernels(&self) -> bool {
        self.kernels().next().is_some()
    }

    /// The step that was under way on the host at `time`.
    pub fn step_at(&self, time: Nanos) -> Option<&Step> {
        let n_begun = self.steps.partition_point(|step| step.start <= time);
        self.steps[..n_begun].last().filter(|step| time <= step.end)
    }

    /// When the host launched `task`. If the launch time is unknown, returns the time at which the
    /// task started on the device.
    pub fn launch_time(&self, task: &Task) -> Nanos {
        task.launch
            .filter(|_| self.has_timeline)
            .map_or(task.start, |launch| self.span(launch).start)
    }

    /// Whether `task` waited in the device's queue, which shows that the host was ahead of the
    /// device.
    ///
    /// The answer is always false on Ascend, where a launch only enters another queue on the host.
    pub fn was_queued(&self, task: &Task) -> bool {
        /// The wait above which a task counts as queued. This wait is well above both a launch's
        /// latency and the skew between the host's and the device's clocks.
        const MIN_WAIT: Nanos = Nanos(250_000);
        let launch = task.launch.filter(|_| self.device != Device::Ascend);
        launch.is_some_and(|launch| task.start - self.span(launch).end() > MIN_WAIT)
    }

    fn siblings(&self, first: u32, end: u32) -> impl Iterator<Item = SpanId> {
        let within = move |index: u32| (index < end).then_some(SpanId(index));
        std::iter::successors(within(first), move |&id| within(self.span(id).subtree_end))
    }
}
