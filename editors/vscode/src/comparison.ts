/** The panel's page that compares two runs. */

import { basename } from "node:path";
import * as vscode from "vscode";
import type { Changes, Page } from "./pages";
import type { Handlers, Panel } from "./panel";
import type { CompareAnswer, ComparedFunction, ComparedOperator } from "./protocol";
import type { Server } from "./server";

/** Compares the two newest profiles. `back` leaves the page. */
export async function compareNewest(server: Server, panel: Panel, back: () => unknown): Promise<void> {
  const work = (token: vscode.CancellationToken) => server.run("compare", {}, server.file, token);
  const comparison = await panel.busy("Comparing", work, back);
  if (comparison) {
    panel.update(...comparisonPage(comparison, back));
  }
}

export function comparisonPage(comparison: CompareAnswer, back: () => unknown): [Page, Handlers] {
  const { largest, period, htmlPath } = comparison;
  const functions = largest.functions.map((row) => changeRow(row.function, basename(row.path), row));
  const operators = largest.operators.map((row) => changeRow(row.op, "", row));
  const page: Page = {
    kind: "comparison",
    title: "Before and after",
    lead: [
      comparison.conclusion,
      ...comparison.summary,
      ...comparison.warnings.map((warning) => `Warning: ${warning}.`),
    ],
    tables: [
      { title: `Functions that changed, ${period}`, rows: gainsFirst(functions) },
      { title: `Operators that changed, ${period}`, rows: gainsFirst(operators) },
    ],
    buttons: [
      { label: "Tune further", action: "tune", isPrimary: true },
      { label: "Save the full report…", action: "openComparison" },
    ],
  };
  return [page, { tune: back, openComparison: () => saveCopy(htmlPath) }];
}

type Row = Changes["rows"][number];

function changeRow(name: string, place: string, times: ComparedFunction | ComparedOperator): Row {
  return { name, place, before: times.before_us_per_step, after: times.after_us_per_step };
}

/** The gains and then the losses, each with the largest first. The server gives the largest gain last. */
function gainsFirst(rows: Row[]): Row[] {
  const isGain = (row: Row) => row.after < row.before;
  return [...rows.filter(isGain).reverse(), ...rows.filter((row) => !isGain(row))];
}

/** Saves the report where the user says. Opening it directly would fail over Remote-SSH. */
async function saveCopy(page: string | null): Promise<void> {
  if (page === null) {
    throw new Error("the report cannot be written to your cache folder");
  }
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const copy = await vscode.window.showSaveDialog({
    defaultUri: folder && vscode.Uri.joinPath(folder, "comparison.html"),
  });
  if (copy) {
    await vscode.workspace.fs.copy(vscode.Uri.file(page), copy, { overwrite: true });
  }
}
