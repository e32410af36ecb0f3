/** The panel's pages for recording a run, and for comparing it with the one before. */

import * as vscode from "vscode";
import { ResponseError } from "vscode-languageclient/node";
import type { Panel } from "./panel";
import type { Server } from "./server";

const N_ROWS = 12;

export async function recordAndCompare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
): Promise<void> {
  // The script runs from disk.
  await vscode.workspace.saveAll();
  const recorded = await panel.busy("Recording", (token) => record(server, file, token), back);
  if (recorded?.previous) {
    await compare(server, panel, file, back, { before: recorded.previous, after: recorded.path });
  } else if (recorded) {
    const lead = [
      `The profile is in \`${recorded.path}\`. Its costs appear in your source as soon as it has loaded.`,
    ];
    panel.show(
      {
        kind: "message",
        title: "Recorded",
        lead,
        buttons: [{ label: "Tune", action: "tune", isPrimary: true }],
      },
      { tune: back },
    );
  }
}

async function record(server: Server, file: vscode.Uri | undefined, token: vscode.CancellationToken) {
  try {
    return await server.run("record", {}, file, token);
  } catch (error) {
    if (!(
      error instanceof ResponseError && (error.data as { needsCommand?: boolean } | undefined)?.needsCommand
    )) {
      throw error;
    }
  }
  const prompt =
    "The command that trains or runs your model. It is run in the workspace folder, and stopped after a few steps.";
  const command = await vscode.window.showInputBox(
    { title: "Record a profile", prompt, value: "python train.py", ignoreFocusOut: true },
    token,
  );
  if (!command) {
    throw new Error("No command was given.");
  }
  return server.run("record", { command }, file, token);
}

export async function compare(
  server: Server,
  panel: Panel,
  file: vscode.Uri | undefined,
  back: () => unknown,
  pair = {},
): Promise<void> {
  const comparison = await panel.busy("Comparing", (token) => server.run("compare", pair, file, token), back);
  if (!comparison) {
    return;
  }
  const rows = comparison.operators.map(({ op, before_us, after_us }) => ({
    name: op,
    before: before_us,
    after: after_us,
  }));
  const change = (row: (typeof rows)[number]) => row.after - row.before;
  const largest = rows.sort((a, b) => Math.abs(change(b)) - Math.abs(change(a))).slice(0, N_ROWS);
  panel.show(
    {
      kind: "comparison",
      title: "Before and after",
      lead: comparison.summary,
      rows: largest.sort((a, b) => change(b) - change(a)),
      buttons: [
        { label: "Tune further", action: "tune", isPrimary: true },
        { label: "Save the full report…", action: "openComparison" },
      ],
    },
    { tune: back, openComparison: () => saveCopy(vscode.Uri.file(comparison.htmlPath)) },
  );
}

/** The page may be on another machine than the browser. */
async function saveCopy(page: vscode.Uri): Promise<void> {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const copy = await vscode.window.showSaveDialog({
    defaultUri: folder && vscode.Uri.joinPath(folder, "comparison.html"),
  });
  if (copy) {
    await vscode.workspace.fs.copy(page, copy, { overwrite: true });
  }
}
