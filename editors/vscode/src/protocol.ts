// The server's commands, which docs/protocol.md describes.
// This file is generated from the server's types. To write it again:
// UPDATE_PROTOCOL=1 cargo test -p hotfuse-lsp typescript

import type { WorkspaceEdit } from "vscode-languageclient";

/** Each command's arguments, apart from `uri`, and its result. */
export interface Commands {
  selectProfile: { arguments: ProfileChoice; result: null };
  reloadProfile: { arguments: NoArgs; result: null };
  cancel: { arguments: NoArgs; result: null };
  cancelLoad: { arguments: NoArgs; result: null };
  status: { arguments: NoArgs; result: Status };
  profiles: { arguments: NoArgs; result: Array<FoundProfile> };
  heat: { arguments: NoArgs; result: Heat | null };
  hotspots: { arguments: NoArgs; result: HotspotTrees<Location> | null };
  goToHotspot: { arguments: GoToHotspotArgs; result: Location | null };
  tune: { arguments: NoArgs; result: TuneView };
  tuneEdit: { arguments: TuneEditArgs; result: TuneEdit };
  applyTicked: { arguments: TuneEditArgs; result: AppliedView };
  undoTicked: { arguments: NoArgs; result: AppliedView };
  tickedStatus: { arguments: NoArgs; result: AppliedView };
  showReport: { arguments: NoArgs; result: ShownReport | null };
  showRule: { arguments: ShowRuleArgs; result: null };
  writeShapes: { arguments: WriteShapesArgs; result: WrittenShapes | null };
  writePatch: { arguments: WritePatchArgs; result: null };
  record: { arguments: RecordArgs; result: RecordAnswer };
  verify: { arguments: VerifyArgs; result: Verification };
  runTuning: { arguments: RunTuningArgs; result: TuningView };
  applyTuning: { arguments: NoArgs; result: TuningView };
  undoTuning: { arguments: NoArgs; result: TuningView };
  onnxItems: { arguments: OnnxItemsArgs; result: OnnxModel };
  tuneOnnx: { arguments: TuneOnnxArgs; result: OnnxResult };
  compare: { arguments: CompareArgs; result: CompareAnswer };
}

export type AccountText = {
/**
 * The part's name for programs.
 */
key: string, name: string, time: string, percent: string,
/**
 * From 0 to 1.
 */
share: number, };

export type ActionText<L> = { rule: string | null,
/**
 * What was found and what it costs, without a full stop.
 */
problem: string,
/**
 * Whole sentences.
 */
remedy: string,
/**
 * Such as `model.py:12`.
 */
place: string | null, location: L | null, };

/**
 * A problem that the profile shows, and that the checklist has advice for.
 */
export type Advice = { rule: string,
/**
 * What was found.
 */
title: string, };

export type AppliedFile = {
/**
 * The path from the folder's root.
 */
name: string, uri: string | null,
/**
 * False once the file has its old text again.
 */
hasFixes: boolean, };

/**
 * What became of the items that were applied last.
 */
export type AppliedView = {
/**
 * The ids of the fixes that were written.
 */
made: Array<string>,
/**
 * The ids of the fixes that were left out, because each overlaps an earlier one.
 */
overlapping: Array<string>, files: Array<AppliedFile>,
/**
 * What the user still has to do or to know.
 */
warnings: Array<string>, };

export type CandidateJson = { rule: string, path: string, line: number, title: string, kept: boolean, reason: string,
/**
 * What the fix needs, and what the run showed to hold only for its own steps.
 */
open_conditions: Array<string>, };

export type CandidatePlace = {
/**
 * For example `model.py:26`.
 */
label: string, location: Location | null, };

/**
 * The data of the error with which `hotfuse.record` asks for a command.
 */
export type CommandRequest = { needsCommand: true,
/**
 * The last recording's command, if that cannot be run because secrets were taken out of it.
 */
redactedCommand?: string, };

export type CompareAnswer = {
/**
 * The full report as a page, if the cache folder could take it.
 */
htmlPath: string | null, before: ComparedRun, after: ComparedRun, verdict: SpeedVerdict, conclusion: string,
/**
 * What makes the runs unfit to be compared.
 */
differences: Array<string>, totals: Array<ComparedTotal>, summary: Array<string>,
/**
 * What the figures per step cover.
 */
period: string, warnings: Array<string>, operators: Array<ComparedOperator>, functions: Array<ComparedFunction>, sites: Array<ComparedSite>, largest: LargestChanges, };

/**
 * The paths of two profiles, from the folder's root. By default, the two newest are compared.
 */
export type CompareArgs = { before?: string, after?: string, };

export type ComparedFunction = { path: string, before_path: string | null, cell?: number, line: number | null, before_line: number | null, after_line: number | null, function: string, before_calls: number, after_calls: number, before_us: number, after_us: number, before_us_per_step: number, after_us_per_step: number, change_us_per_step: number, spread_us_per_step: number | null, within_noise: boolean,
/**
 * The figures for memory are null unless both profiles have allocation events.
 */
before_saved_bytes: number | null, after_saved_bytes: number | null, before_peak_bytes: number | null, after_peak_bytes: number | null, };

export type ComparedOperator = { op: string, before_calls: number, after_calls: number, before_us: number, after_us: number, before_us_per_step: number, after_us_per_step: number, change_us_per_step: number, spread_us_per_step: number | null, within_noise: boolean,
/**
 * The figures for memory are null unless both profiles have allocation events.
 */
before_saved_bytes: number | null, after_saved_bytes: number | null, before_peak_bytes: number | null, after_peak_bytes: number | null, };

export type ComparedRun = { profile: string, steps: number, step_us: number | null, step_compute_us: number | null, backlog_us: number | null, rank: number | null, total_us: number, communication_us: number, kernels: number, calls: number, peak_memory_bytes: number | null, };

export type ComparedSite = { op: string, code: string, path: string, before_path: string | null, cell?: number, line: number | null, before_line: number | null, after_line: number | null, function: string, before_calls: number, after_calls: number, before_us: number, after_us: number, before_us_per_step: number, after_us_per_step: number, change_us_per_step: number, spread_us_per_step: number | null, within_noise: boolean,
/**
 * The figures for memory are null unless both profiles have allocation events.
 */
before_saved_bytes: number | null, after_saved_bytes: number | null, before_peak_bytes: number | null, after_peak_bytes: number | null, };

/**
 * The change, its spread and the control's change are fractions of the earlier value.
 */
export type ComparedTotal = { name: string,
/**
 * Null where the earlier value is zero.
 */
change: number | null, spread: number | null, control: number | null, verdict: SpeedVerdict | null, };

/**
 * A cost per step, ready to be shown.
 */
export type CostFigures = {
/**
 * A time, or a number of bytes in a list that is ranked by memory.
 */
time: string, percent: string,
/**
 * From 0 to 1.
 */
heat: number, };

/**
 * Says that costs or findings may have changed in any file. Only clients that ask for it get it.
 */
export type DidChange = Record<string, never>;

/**
 * The flags that a client may set under `capabilities.experimental.hotfuse`.
 */
export type Extensions = {
/**
 * The client wants the `hotfuse/didChange` notification, and shows a status of its own.
 */
didChange: boolean,
/**
 * The client really shows code lenses. Many clients declare lenses, and show none.
 */
codeLenses: boolean,
/**
 * The client wants the `hotfuse/tuningProgress` notification, and shows its announcement.
 */
tuningProgress: boolean,
/**
 * The client wants the `hotfuse/recordingProgress` notification.
 */
recordingProgress: boolean, };

export type FiguresJson = { step_us: number, peak_memory_bytes: number | null,
/**
 * The step time of each run.
 */
runs_us: Array<number>, };

export type FixStatus = "faster" | "within-noise" | "slower" | "equal" | "differs" | "failed" | "unchecked";

/**
 * A profile that the user can choose. Each rank of a run is a profile of its own.
 */
export type FoundProfile = { path: string, name: string, rank: number | null, bytes: number,
/**
 * In seconds since 1970.
 */
modified: number, };

export type GoToHotspotArgs = {
/**
 * The cursor or the selection. Without one, the command goes to the hottest expression.
 */
range?: Range,
/**
 * How many places to move down the ranking. The default is 1, and 0 shows `range` itself.
 */
step?: number, };

export type Goal = "time" | "memory";

export type Heat = {
/**
 * The version of the document that the shades fit.
 */
version: number,
/**
 * The shades do not overlap, and each lies within one line, so their colours never add up.
 */
shades: Array<Shade>, };

export type HotspotRow<L> = { name: string,
/**
 * Such as `model.py:12`. Empty or a remark for a row without a location.
 */
place: string, location: L | null,
/**
 * The compute time, or the memory.
 */
cost: CostFigures,
/**
 * The figure that the list is ranked by: compute, copies, and the time that the device idled.
 */
ranking: CostFigures,
/**
 * What `ranking` consists of, in words.
 */
explanation: string,
/**
 * For an operator, the checklist's advice that concerns it.
 */
advice: Array<Advice>, children: Array<HotspotRow<L>>, };

/**
 * Every list is ranked, as are the children of every row.
 */
export type HotspotTrees<L> = { expressions: Array<HotspotRow<L>>, functions: Array<HotspotRow<L>>, modules: Array<HotspotRow<L>>, operators: Array<HotspotRow<L>>, libraries: Array<HotspotRow<L>>,
/**
 * What the figures are, if the settings ask for memory.
 */
remark: string | null, };

/**
 * The rows that changed most, and by more than their noise. Regressions come first.
 */
export type LargestChanges = { operators: Array<ComparedOperator>, functions: Array<ComparedFunction>, sites: Array<ComparedSite>, };

export type Location = { uri: string, range: Range, };

/**
 * The project's other ways of running, each as a phrase such as "under bfloat16 autocast".
 */
export type ModeCoverage = {
/**
 * In these modes, both sides ran and agreed.
 */
tried: Array<string>,
/**
 * In these modes, the fix's guard keeps the old code.
 */
guarded: Array<string>,
/**
 * These modes could not be tried.
 */
untried: Array<string>, };

/**
 * The arguments of a command that takes nothing but a `uri`.
 */
export type NoArgs = Record<string, never>;

/**
 * What one pass would change.
 */
export type OnnxItem = { id: string, summary: string, level: number | null, matches: number,
/**
 * Each kind of change with its count, such as `In 16 places: 2 Slice → Slice`.
 */
changes: Array<string>, isLossy: boolean,
/**
 * Whether the pass runs at the default level.
 */
isDefault: boolean,
/**
 * The opset that the pass needs, if the model's is too old.
 */
needsOpset: number | null,
/**
 * Why the pass could not be tried.
 */
whyUnchecked: string | null, costUs: number | null,
/**
 * One change before and after, as SVG.
 */
drawing: string | null, sources: Array<OnnxSource>, };

export type OnnxItemsArgs = {
/**
 * The profile to rank by, absolute or relative to the project's root.
 */
profile?: string, };

/**
 * What can be tuned in a model.
 */
export type OnnxModel = { nodes: number, opset: number, target: string, profile: OnnxProfile | null, warnings: Array<string>,
/**
 * Every pass for the target, the most expensive first.
 */
items: Array<OnnxItem>, };

export type OnnxPassResult = { name: string, matches: number, };

export type OnnxProfile = { path: string, totalUs: number, unplacedUs: number, };

/**
 * A model that has been tuned and written.
 */
export type OnnxResult = { path: string, nodesBefore: number, nodesAfter: number,
/**
 * The outcome of comparing the outputs, in sentences.
 */
verification: string,
/**
 * The passes that ran.
 */
passes: Array<OnnxPassResult>, };

/**
 * A line of Python that made a node.
 */
export type OnnxSource = { path: string,
/**
 * Counted from 1.
 */
line: number, };

/**
 * `L` is how the front end points at source.
 */
export type OverviewText<L> = {
/**
 * How long a step takes, as a sentence.
 */
headline: string,
/**
 * The parts of a step, the largest first.
 */
account: Array<AccountText>,
/**
 * Sentences on the kinds of steps. Empty if all steps are alike.
 */
phases: Array<string>,
/**
 * What to do first.
 */
first: Array<ActionText<L>>, };

/**
 * A place in a text. Both numbers start at 0.
 */
export type Position = { line: number,
/**
 * The column, in the encoding that the editor and the server agreed on.
 */
character: number, };

/**
 * The profile that the user picked, which overrides every setting unless the choice is empty.
 */
export type ProfileChoice = { profile?: string, rank?: number,
/**
 * Without a `profile`, the step holds until a newer profile appears.
 */
step?: number, };

/**
 * The loaded profile.
 */
export type ProfileStatus = { path: string, name: string,
/**
 * Whether this very profile is chosen or set, so that a newer one would not replace it.
 */
isPinned: boolean,
/**
 * When hotfuse recorded the profile, in RFC 3339 form.
 */
recordedAt: string | null,
/**
 * The name of the script that hotfuse recorded.
 */
script: string | null,
/**
 * Such as `CUDA, 5 steps`.
 */
description: string, rank: number | null,
/**
 * The one step that is shown, if the user chose one.
 */
step: number | null, steps: Array<number>,
/**
 * What the times are for, such as `per step`.
 */
period: string, computeTime: string, warnings: Array<string>, };

export type Range = { start: Position, end: Position, };

/**
 * The result of an editor's `hotfuse.record`.
 */
export type RecordAnswer = {
/**
 * The new recording's folder.
 */
path: string,
/**
 * The profile that was loaded before, to compare with.
 */
previous: string | null, };

/**
 * The arguments of an editor's `hotfuse.record`.
 */
export type RecordArgs = {
/**
 * A command line. The default is the `command` setting, and then the last recording's command.
 */
command?: string,
/**
 * An ssh host. The default is the `remote` setting, and then the last recording's host.
 */
remote?: string,
/**
 * The interpreter that the user chose in the editor. The `environment` setting overrides it.
 */
python?: string, };

/**
 * All that there is to show of a running recording. Only clients that ask for it get it.
 */
export type RecordingProgress = {
/**
 * The command without its secrets.
 */
command: string,
/**
 * Such as `recording step 2 of 3`.
 */
activity: string,
/**
 * The last lines that the script printed.
 */
output: string, };

/**
 * The arguments of an editor's `hotfuse.runTuning`.
 */
export type RunTuningArgs = {
/**
 * A command line, with the same defaults as for `record`.
 */
command?: string,
/**
 * An ssh host, with the same defaults as for `record`.
 */
remote?: string,
/**
 * The interpreter that the user chose in the editor, as for `record`.
 */
python?: string, goal?: Goal,
/**
 * The most minutes to take.
 */
budget?: number, };

export type Shade = { range: Range,
/**
 * From 1, the coolest, to 4.
 */
level: number, };

export type ShowRuleArgs = { rule: string, };

export type ShownReport = {
/**
 * Where the page was written, if the cache folder could take it.
 */
path: string | null,
/**
 * The page as Markdown.
 */
text: string, };

/**
 * The new code's time, compared with the old code's.
 */
export type Speed = "faster" | "within-noise" | "slower";

export type SpeedVerdict = "faster" | "slower" | "no-change" | "inconclusive" | "not-comparable";

export type Status = { root: string,
/**
 * The hardware that fixes are for.
 */
target: string, isLoading: boolean,
/**
 * Why the profile could not be read.
 */
error: string | null, profile: ProfileStatus | null,
/**
 * What `selectProfile` has chosen for this folder.
 */
choice: ProfileChoice,
/**
 * The command that `record` runs unless it is given another.
 */
command: string | null,
/**
 * The command of the loaded recording, if secrets were taken out of it.
 */
redactedCommand: string | null, };

/**
 * What each timed run consisted of.
 */
export type TimedWork = "forward" | "forward and backward" | "a step";

export type TuneCheck = { rule: string, summary: string,
/**
 * Why the rule could not be checked. Without a reason, it was checked, and all is fine.
 */
whyUnchecked: string | null, };

export type TuneEdit = {
/**
 * The edit for the client to apply.
 */
edit: WorkspaceEdit,
/**
 * The ids of the fixes that the edit makes.
 */
made: Array<string>,
/**
 * The ids of the fixes that were left out, because each overlaps an earlier one.
 */
overlapping: Array<string>, };

export type TuneEditArgs = {
/**
 * The ids of the ticked items' fixes.
 */
ids: Array<string>, };

export type TuneFix = {
/**
 * What `applyTicked` and `tuneEdit` take. It is valid until the file changes.
 */
id: string, title: string, applicability: "safe" | "unsafe" | "changes-results",
/**
 * The change as a unified diff.
 */
diff: string,
/**
 * False for a library's function that cannot go to the patch module, or is there already.
 */
canApply: boolean, };

export type TuneItem = { rule: string, severity: "hint" | "info" | "warning",
/**
 * The name and the operators together, such as `Unfused SiLU (sigmoid, mul)`.
 */
title: string, name: string,
/**
 * The operators of a chain. Other findings have none.
 */
operators: Array<string>,
/**
 * What the profile shows, without a full stop.
 */
evidence: string | null,
/**
 * Whole sentences.
 */
notes: Array<string>, cost: CostFigures | null,
/**
 * Such as `model.py:12`.
 */
place: string | null, location: Location | null,
/**
 * Whether the code is in an installed package, whose fixes go to the patch module.
 */
isInstalled: boolean, fix: TuneFix | null,
/**
 * What `verify` found of the fix, in a word or two.
 */
verdict: string | null,
/**
 * The arguments of `writeShapes`, if the finding is about certain kernels.
 */
shapes: WriteShapesArgs | null, };

/**
 * These mean what they do on the command line, at the default level.
 */
export type TuneOnnxArgs = { select?: Array<string>, ignore?: Array<string>, opset?: number, };

export type TuneView = {
/**
 * Where a step's time goes. There is no overview without a profile.
 */
overview: OverviewText<Location> | null,
/**
 * What is worth tuning: the warnings first, and then by cost.
 */
items: Array<TuneItem>,
/**
 * A sentence on the findings that are only counted.
 */
folded: string | null,
/**
 * The rules that have no finding.
 */
others: Array<TuneCheck>, };

export type TuningBar = { side: "before" | "after",
/**
 * The figure with its unit.
 */
value: string,
/**
 * The bar's length, as a fraction of the chart's longest.
 */
share: number, };

export type TuningChart = { title: string,
/**
 * There is no bar for "after" if nothing was kept.
 */
bars: Array<TuningBar>, };

/**
 * All that there is to show of a running tuning. Only clients that ask for it get it.
 */
export type TuningProgress = {
/**
 * The command without its secrets.
 */
command: string,
/**
 * How often the script will start, and which of its effects are held back.
 */
announcement: string,
/**
 * A line for each start of the script so far. An indented line says how the start ended.
 */
lines: Array<string>,
/**
 * How much of the budget is spent.
 */
percent: number, };

/**
 * The command line's JSON, and what an editor needs to display it.
 */
export type TuningView = {
/**
 * The place of each of the `candidates`, in their order.
 */
places: Array<CandidatePlace>, charts: Array<TuningChart>,
/**
 * The files that the diff changes or creates, by their paths from the folder.
 */
files: Array<string>,
/**
 * What went wrong beside the result.
 */
warnings: Array<string>,
/**
 * The result in one sentence.
 */
conclusion: string, goal: Goal, baseline: FiguresJson,
/**
 * The same as `baseline` if nothing was kept.
 */
tuned: FiguresJson,
/**
 * How much the baseline's runs differ from each other, as a fraction of a step.
 */
noise: number,
/**
 * How much longer the tuned script takes to start, if a kept fix compiles code.
 */
compile_us: number | null,
/**
 * After how many steps the time saved equals `compile_us`.
 */
steps_to_repay: number | null, candidates: Array<CandidateJson>,
/**
 * The kept fixes as a unified diff. Empty if nothing was kept.
 */
diff: string,
/**
 * Whether the diff was written to the files.
 */
applied: boolean,
/**
 * How often the script was started.
 */
starts: number,
/**
 * Whether the search ran to its end.
 */
complete: boolean, notes: Array<string>, };

/**
 * The JSON report of `verify`, for the command line and for editors.
 */
export type Verification = { results: Array<VerifiedFix>, };

export type VerifiedFix = {
/**
 * The result in a few sentences.
 */
verdict: string, rule: string,
/**
 * The file's path as the user spelled it, for display.
 */
path: string,
/**
 * In a notebook, the cell that `line` counts in.
 */
cell?: number, line: number,
/**
 * The fix's title.
 */
fix: string, applicability: "safe" | "unsafe" | "changes-results", status: FixStatus,
/**
 * Whether both sides gave the same results. Null if they could not be compared.
 */
equal: boolean | null, max_abs_error: number | null, before_us: number | null, after_us: number | null,
/**
 * How the results differ, or why they could not be compared.
 */
reason: string | null, max_gradient_error: number | null, checked_gradients: boolean, timed: TimedWork | null, speed: Speed | null,
/**
 * Whether a kernel ran in Triton's interpreter, where it is not timed.
 */
is_interpreted: boolean, before_peak_bytes: number | null, after_peak_bytes: number | null, device: string | null, torch_version: string | null,
/**
 * The name, dtype and shape of each input.
 */
inputs: Array<string>,
/**
 * The values that had to be guessed, because neither the source nor the profile has them.
 */
assumed: Array<string>,
/**
 * Differences that are not in the values, such as a result that shares an input's memory.
 */
caveats: Array<string>, modes: ModeCoverage, };

/**
 * The arguments of an editor's `hotfuse.verify`.
 */
export type VerifyArgs = {
/**
 * Verify only the fixes of this rule.
 */
rule?: string,
/**
 * Verify only the fixes of the findings that cover this line, which counts from 1.
 */
line?: number,
/**
 * Verify the fixes of the whole project, instead of one file's.
 */
all?: boolean,
/**
 * An ssh host. The default is the `remote` setting, and then the host of the recording.
 */
remote?: string,
/**
 * The interpreter that the user chose in the editor. The `environment` setting overrides it,
 * and so does the interpreter that made the recording.
 */
python?: string, };

/**
 * Names one finding in one version of a document.
 */
export type WritePatchArgs = { version: number, rule: string,
/**
 * The byte offset at which the finding ends.
 */
offset: number, };

export type WriteShapesArgs = {
/**
 * The diagnosis whose kernels to report. By default, the report covers all the kernels.
 */
diagnosis?: number, };

export type WrittenShapes = {
/**
 * The folder that holds the report.
 */
path: string,
/**
 * How many operators the report has.
 */
operators: number, };
