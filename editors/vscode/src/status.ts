/** The status bar item, and the picker that it opens. */

import * as vscode from "vscode";
import type { ProfileChoice, ProfileStatus, Status } from "./protocol";
import type { Server } from "./server";

export function showStatus(server: Server): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("hotfuse.profile", vscode.StatusBarAlignment.Right);
  item.name = "hotfuse profile";

  async function refresh(): Promise<void> {
    // Without a folder there is no status until a file is open.
    const status = server.isRunning ? await server.run("status", {}).catch(() => null) : null;
    await vscode.commands.executeCommand("setContext", "hotfuse.isLoading", status?.isLoading);
    if (!status) {
      return item.hide();
    }
    const { profile, error } = status;
    item.text = text(status);
    item.tooltip = error ?? tooltip(status);
    item.backgroundColor = error ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    item.command = profile || error ? "hotfuse.pickProfile" : "hotfuse.openFirstRun";
    item.show();
  }

  return vscode.Disposable.from(
    item,
    server.onDidChange(refresh),
    vscode.window.onDidChangeActiveTextEditor(refresh),
  );
}

function text({ isLoading, error, profile }: Status): string {
  if (isLoading) {
    return "$(loading~spin) Reading the profile";
  } else if (!profile) {
    return error ? "$(flame) Unreadable profile" : "$(flame) No profile";
  }
  const parts = [
    plain(profile.name.split(/[\\/]/).pop() ?? ""),
    profile.rank !== null && `rank ${profile.rank}`,
    shownSteps(profile),
  ];
  return `$(flame) ${parts.filter(Boolean).join(" · ")}`;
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
  return [profile.path, profile.description, `Fixes are for ${target}.`, ...profile.warnings].join("\n");
}

/** Escapes a name for a label, in which `$(name)` would draw an icon. */
function plain(name: string): string {
  return name.replaceAll("$(", "\\$(");
}

type Choice = vscode.QuickPickItem & { choice?: ProfileChoice; browses?: boolean };

export async function pickProfile(server: Server): Promise<void> {
  const [{ profile }, found] = await Promise.all([server.run("status", {}), server.run("profiles", {})]);
  const heading = (label: string): Choice => ({ label, kind: vscode.QuickPickItemKind.Separator });
  const mark = (isCurrent: boolean) => (isCurrent ? "$(check)" : "$(blank)");
  // `undefined` stands for all the steps.
  const steps = profile && profile.steps.length > 1 ? [undefined, ...profile.steps] : [];
  const choices: Choice[] = [
    heading("Profiles and ranks"),
    {
      label: "$(history) The newest",
      description: "and its slowest rank; follows new recordings",
      choice: {},
    },
    ...found.map(({ path, name, rank, bytes, modified }) => ({
      label: `${mark(path === profile?.path)} ${plain(name)}`,
      description: [
        rank !== null && `rank ${rank}`,
        `${(bytes / 1e6).toFixed(1)} MB`,
        new Date(modified * 1000).toLocaleString(),
      ]
        .filter(Boolean)
        .join(" · "),
      choice: { profile: path },
    })),
    { label: "$(folder-opened) Another file or folder…", browses: true },
    heading("Steps"),
    ...steps.map((step) => ({
      label: `${mark((step ?? null) === profile?.step)} ${step === undefined ? "All steps" : `Step ${step}`}`,
      choice: { profile: profile?.path, step },
    })),
  ];
  const picked = await vscode.window.showQuickPick(choices, {
    placeHolder: "The profile, rank or step to show",
  });
  if (picked?.browses) {
    await browse(server);
  } else if (picked?.choice) {
    await server.selectProfile(picked.choice);
  }
}

export async function browse(server: Server): Promise<void> {
  // Only macOS can offer files and folders in one dialog. Elsewhere files are enough, because any
  // file of an Ascend profile stands for its folder.
  const canSelectFolders = process.platform === "darwin";
  const [uri] =
    (await vscode.window.showOpenDialog({
      canSelectFolders,
      canSelectFiles: true,
      openLabel: "Use as Profile",
    })) ?? [];
  if (uri) {
    await server.selectProfile({ profile: uri.fsPath });
  }
}
