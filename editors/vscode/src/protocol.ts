/** The server's commands, as docs/protocol.md describes them. */

import type * as lsp from "vscode-languageclient";
import type { Figures, Overview } from "./pages";

export interface Status {
  root: string;
  target: string;
  isLoading: boolean;
  error: string | null;
  /** What `record` runs unless it is given another. */
  command: string | null;
  /** The loaded recording's command, if secrets were taken out of it. */
  redactedCommand: string | null;
  profile: {
    path: string;
    name: string;
    description: string;
    rank: number | null;
    step: number | null;
    steps: number[];
    period: string;
    computeTime: string;
    warnings: string[];
  } | null;
}

/** The data of the error with which `record` asks for a command. */
export interface CommandRequest {
  needsCommand: true;
  redactedCommand?: string;
}

export interface Row {
  name: string;
  place: string;
  location: lsp.Location | null;
  cost: Figures;
  children: Row[];
}

export type Hotspots = Record<"expressions" | "functions" | "modules" | "operators" | "libraries", Row[]>;

export interface TuneItem {
  rule: string;
  severity: string;
  title: string;
  evidence: string | null;
  notes: string[];
  cost: Figures | null;
  place: string | null;
  location: lsp.Location | null;
  isInstalled: boolean;
  verdict: string | null;
  fix: {
    id: string;
    title: string;
    applicability: "safe" | "unsafe" | "changes-results";
    diff: string;
  } | null;
}

export interface OnnxItem {
  id: string;
  summary: string;
  level: number | null;
  matches: number;
  /** Each kind of change with its count, such as `16 × 2 Slice → Slice`. */
  changes: string[];
  isLossy: boolean;
  isDefault: boolean;
  /** Where the model's opset is too old for it. */
  needsOpset: number | null;
  whyUnchecked: string | null;
  costUs: number | null;
  drawing: string | null;
  sources: { path: string; line: number }[];
}

export interface OnnxModel {
  nodes: number;
  opset: number;
  target: string;
  profile: { path: string; totalUs: number; unplacedUs: number } | null;
  warnings: string[];
  items: OnnxItem[];
}

export interface Change {
  before_us_per_step: number;
  after_us_per_step: number;
  within_noise: boolean;
}

export interface Comparison {
  conclusion: string;
  summary: string[];
  warnings: string[];
  period: string;
  operators: (Change & { op: string })[];
  functions: (Change & { function: string })[];
  htmlPath: string;
}

export interface ProfileChoice {
  profile?: string;
  rank?: number;
  step?: number;
}

/** Each command's argument, apart from `uri`, and its result. */
export interface Commands {
  status: [object, Status];
  profiles: [object, { path: string; name: string; rank: number | null; bytes: number; modified: number }[]];
  heat: [object, { version: number; shades: { range: lsp.Range; level: number }[] } | null];
  hotspots: [object, Hotspots | null];
  goToHotspot: [{ range?: lsp.Range; step: number }, lsp.Location | null];
  tune: [
    object,
    {
      overview: (Overview & { first: { location: lsp.Location | null }[] }) | null;
      items: TuneItem[];
      folded: string | null;
      others: { rule: string; summary: string; whyUnchecked: string | null }[];
    },
  ];
  tuneEdit: [{ ids: string[] }, { edit: lsp.WorkspaceEdit; made: string[]; overlapping: string[] }];
  onnxItems: [{ profile?: string }, OnnxModel];
  tuneOnnx: [
    { select?: string[]; ignore?: string[]; opset?: number },
    {
      path: string;
      nodesBefore: number;
      nodesAfter: number;
      verification: string;
      passes: { name: string; matches: number }[];
    },
  ];
  record: [{ command?: string }, { path: string; previous: string | null }];
  verify: [{ rule?: string; line?: number; all?: boolean }, { results: { verdict: string }[] }];
  compare: [{ before?: string; after?: string }, Comparison];
}
