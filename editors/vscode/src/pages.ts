/**
 * What the extension and its panel say to each other.
 * Text here may hold `code` in backticks, and no other markup.
 */

import type { CostFigures, OverviewText, TuningProgress, TuningView } from "./protocol";

/** Something worth tuning. */
export interface Item {
  title: string;
  /** The operators of a chain, which follow the title in a quieter colour. */
  operators: string[];
  /** The id of the rule or the pass. */
  check: string;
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
}

/** Where a step's time goes, and what to do first. */
export type Overview = OverviewText<unknown>;

/** One line in a list of checks or of results. */
export interface Check {
  name: string;
  text: string;
}

/** One table of a comparison. Times are in microseconds. */
export interface Changes {
  title: string;
  rows: { name: string; before: number; after: number }[];
}

export interface Button {
  label: string;
  action:
    | "apply"
    | "cancel"
    | "choose"
    | "openComparison"
    | "record"
    | "reveal"
    | "save"
    | "showResult"
    | "tune"
    | "tuneRun"
    | "undo"
    | "verifyAll";
  isPrimary?: boolean;
}

export type Page = { title: string; lead: string[]; buttons: Button[] } & (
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
  | {
      kind: "tuned";
      result: TuningView;
      /** Why the result could not be applied or undone. */
      refusal?: string;
    }
  | { kind: "comparison"; tables: Changes[] }
);

/** What the panel asks of the extension. Items go by their position in the page's list. */
export type Request =
  | { action: "ready" }
  | { action: Button["action"]; ticked: number[] }
  | { action: "goTo" | "goToFirst" | "verify"; item: number; ticked: number[] };
