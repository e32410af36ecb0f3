/** Lets the user choose the profile, the rank and the step, and keeps the choice from one window to the next. */

import { existsSync } from "node:fs";
import * as vscode from "vscode";
import type { ProfileChoice, Status } from "./protocol";
import type { Server } from "./server";

/** Stores each folder's choice under the folder's path. */
export class Choices {
  private areRestored = false;

  constructor(
    private readonly server: Server,
    private readonly storage: vscode.Memento,
  ) {}

  /** Tells a server that has just started what was chosen. */
  async restore(): Promise<void> {
    this.areRestored = false;
    for (const { uri } of vscode.workspace.workspaceFolders ?? []) {
      const { root } = await this.server.run("status", {}, uri);
      const choice = this.storage.get<ProfileChoice>(root);
      // A step without a profile is left out, because the newest profile may be another by now.
      if (choice?.profile && existsSync(choice.profile)) {
        await this.server.run("selectProfile", choice, uri);
      }
    }
    this.areRestored = true;
  }

  /** The server also changes the choice by itself, for example to show a new recording. */
  async store({ root, choice }: Status): Promise<void> {
    if (this.areRestored) {
      await this.storage.update(root, choice);
    }
  }
}

/** Escapes a name for a label, in which `$(name)` would draw an icon. */
export function plain(name: string): string {
  return name.replaceAll("$(", "\\$(");
}

type Choice = vscode.QuickPickItem & { choice?: ProfileChoice; browses?: boolean };

export async function pickProfile(server: Server): Promise<void> {
  const [{ profile, choice }, found] = await Promise.all([
    server.run("status", {}),
    server.run("profiles", {}),
  ]);
  const heading = (label: string): Choice => ({ label, kind: vscode.QuickPickItemKind.Separator });
  const mark = (isCurrent: boolean) => (isCurrent ? "$(check)" : "$(blank)");
  // `undefined` stands for all the steps.
  const steps = profile && profile.steps.length > 1 ? [undefined, ...profile.steps] : [];
  const choices: Choice[] = [
    heading("Profiles and ranks"),
    {
      label: `${mark(!profile?.isPinned)} The newest`,
      description: "and its slowest rank; follows new recordings",
      choice: {},
    },
    ...found.map(({ path, name, rank, bytes, modified }) => ({
      label: `${mark(path === profile?.path && profile.isPinned)} ${plain(name)}`,
      description: [
        path === profile?.path && "shown",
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
      choice: { ...choice, step },
    })),
  ];
  const picked = await vscode.window.showQuickPick(choices, {
    placeHolder: "The profile, rank or step to show",
  });
  if (picked?.browses) {
    await browse(server);
  } else if (picked?.choice) {
    await server.run("selectProfile", picked.choice);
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
    await server.run("selectProfile", { profile: uri.fsPath });
  }
}
