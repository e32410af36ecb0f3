/** What the extension and its panel say to each other. Text here may hold `code` in backticks, and no other markup. */

export interface Figures {
  time: string;
  percent: string;
  /** Its share of a step, from 0 to 1. */
  heat: number;
}

/** Something worth tuning. */
export interface Item {
  title: string;
  /** The rule or the pass. */
  check: string;
  place: string | null;
  cost: Figures | null;
  /** What ticking it does; without one it is advice. */
  remedy: { title: string; risk: string | null; isTicked: boolean } | null;
  evidence: string[];
  diff: string | null;
  /** SVG. */
  drawing: string | null;
  canVerify: boolean;
  /** What verifying it found, in a word or two. */
  verdict?: string | null;
}

/** Where a step's time goes, and what to do first. */
export interface Overview {
  headline: string;
  /** `share` is from 0 to 1. */
  account: { key: string; name: string; time: string; percent: string; share: number }[];
  phases: string[];
  first: { problem: string; remedy: string; place: string | null }[];
}

export interface Check {
  name: string;
  text: string;
}

/** Times are in microseconds. */
export interface Changes {
  title: string;
  rows: { name: string; before: number; after: number }[];
}

export interface Button {
  label: string;
  action:
    "apply" | "cancel" | "choose" | "openComparison" | "record" | "reveal" | "save" | "tune" | "verifyAll";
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
  | { kind: "comparison"; tables: Changes[] }
);

/** Items go by their position in the page's list. */
export type Request =
  | { action: "ready" }
  | { action: Button["action"]; ticked: number[] }
  | { action: "goTo" | "goToFirst" | "verify"; item: number; ticked: number[] };
