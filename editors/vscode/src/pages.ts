/**
 * What the extension and its panel say to each other.
 * Text here may hold `code` in backticks, and no other markup.
 */

import type { CostFigures, OverviewText, RecordingProgress, TuningProgress, TuningView } from "./protocol";

/** Something worth tuning. */
export interface Item {
  title: string;
  /** The operators of a chain, which follow the title in a quieter colour. */
  operators: string[];
  /** The id of the rule or the pass. */
  check: string;
  /** Whether `check` is a rule, which has a page. */
  hasPage: boolean;
  place: string | null;
  cost: CostFigures | null;
  /** What ticking the item does. An item without a remedy is advice, and has no box. */
  remedy: { title: string; risk: string | null; isTicked: boolean } | null;
  evidence: string[];
  diff: string | null;
  /** A drawing of the change, as SVG. */
  drawing: string | null;
  canVerify: boolean;
  /** What verifying the fix found, in a word or two. */
  verdict?: string | null;
  /** Whether a report for the operator's owner can be written. */
  hasShapes?: boolean;
  /** Whether the user came for this item, so that it is shown open and has the focus. */
  isSought?: boolean;
}

/** Where a step's time goes, and what to do first. */
export type Overview = OverviewText<unknown>;

/** One line in a list of checks or of results. */
export interface Check {
  name: string;
  text: string;
  /** Whether `name` is a rule, which has a page. */
  hasPage?: boolean;
}

/** One table of a comparison. Times are in microseconds. */
export interface Changes {
  title: string;
  rows: { name: string; place: string; before: number; after: number }[];
}

export interface Button {
  label: string;
  action:
    | "apply"
    | "cancel"
    | "changeCommand"
    | "choose"
    | "choosePython"
    | "openComparison"
    | "record"
    | "retry"
    | "reveal"
    | "showResult"
    | "tune"
    | "tuneRun"
    | "undo"
    | "verifyAll";
  isPrimary?: boolean;
}

export type Page = {
  title: string;
  lead: string[];
  buttons: Button[];
  /** Why the last button could not do its work. */
  refusal?: string;
} & (
  | { kind: "busy" }
  | { kind: "message"; output?: string }
  | { kind: "firstRun" }
  | {
      kind: "list";
      overview?: Overview | null;
      items: Item[];
      /** A sentence on the findings that are only counted. */
      folded?: string | null;
      fine: Check[];
      unchecked: Check[];
      verb: string;
    }
  | { kind: "result"; done: Check[]; left: Check[] }
  | { kind: "tuning"; progress: TuningProgress }
  | { kind: "tuned"; result: TuningView }
  | { kind: "recording"; progress: RecordingProgress }
  | { kind: "comparison"; tables: Changes[] }
);

/** What the panel is told: its page, or the titles of the jobs that go on behind that page. */
export type Message = { page: Page } | { jobs: string[] };

export type ItemAction = "goTo" | "goToFirst" | "verify" | "writeShapes";

/** What the panel asks of the extension. Items and jobs go by their positions in their lists. */
export type Request =
  | { action: "ready" }
  | { action: "showRule"; rule: string }
  | { action: "showJob"; job: number }
  | { action: Button["action"]; ticked: number[] }
  | { action: ItemAction; item: number; ticked: number[] };
