/** The status bar item, which says which run is shown. */

import { basename } from "node:path";
import * as vscode from "vscode";
import { type Choices, plain } from "./picker";
import type { ProfileStatus, Status } from "./protocol";
import type { Server } from "./server";

/** A profiler's own names are long, and differ at their ends. */
const MAX_NAME_LENGTH = 32;

export function showStatus(server: Server, choices: Choices): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("hotfuse.profile", vscode.StatusBarAlignment.Right);
  item.name = "hotfuse profile";

  let nRefreshes = 0;
  async function refresh(): Promise<void> {
    const number = ++nRefreshes;
    // Without a folder there is no status until a file is open.
    const status = server.isRunning ? await server.run("status", {}).catch(() => null) : null;
    if (number !== nRefreshes) {
      return;
    }
    void vscode.commands.executeCommand("setContext", "hotfuse.isLoading", status?.isLoading);
    if (!status) {
      return item.hide();
    }
    const { profile, error } = status;
    item.text = text(status);
    item.tooltip = error ?? tooltip(status);
    item.backgroundColor = error ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    item.command = profile || error ? "hotfuse.pickProfile" : "hotfuse.openFirstRun";
    item.show();
    await choices.store(status);
  }

  return vscode.Disposable.from(
    item,
    server.onDidChange(refresh),
    vscode.window.onDidChangeActiveTextEditor(refresh),
  );
}

function text({ root, isLoading, error, profile }: Status): string {
  if (isLoading) {
    return "$(loading~spin) Reading the profile";
  } else if (!profile) {
    return error ? "$(flame) Unreadable profile" : "$(flame) No profile";
  }
  const parts = [
    (vscode.workspace.workspaceFolders?.length ?? 0) > 1 && basename(root),
    runName(profile),
    profile.rank !== null && `rank ${profile.rank}`,
    shownSteps(profile),
  ];
  return `$(flame) ${plain(parts.filter(Boolean).join(" · "))}${profile.isPinned ? " $(pinned)" : ""}`;
}

/** A recording goes by its script and its time, and another profile by its folder and its file. */
export function runName({ name, recordedAt, script }: ProfileStatus): string {
  if (recordedAt) {
    const format = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" } as const;
    return `${script ?? "recording"}, ${new Date(recordedAt).toLocaleString(undefined, format)}`;
  }
  const abridged = (part: string) =>
    part.length > MAX_NAME_LENGTH ? `…${part.slice(-MAX_NAME_LENGTH)}` : part;
  return name.split(/[\\/]/).slice(-2).map(abridged).join("/");
}

function shownSteps({ step, steps }: ProfileStatus): string | undefined {
  if (step === null && steps.length > 1) {
    return `${steps.length} steps`;
  }
  const only = step ?? steps[0];
  return only === undefined ? undefined : `step ${only}`;
}

function tooltip({ profile, target }: Status): string {
  if (!profile) {
    return "How to get a profile";
  }
  const following = profile.isPinned
    ? "A newer profile does not replace this one."
    : "This is the newest profile.";
  return [profile.path, profile.description, following, `Fixes are for ${target}.`, ...profile.warnings].join(
    "\n",
  );
}
