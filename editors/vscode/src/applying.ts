/** The panel's page for ticked items that have been applied, with Undo. */

import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { Job } from "./job";
import { isNotebook } from "./notebook";
import type { Button, Check, Page } from "./pages";
import { counted, failurePage, type Handlers, messageOf, type Panel, sentence } from "./panel";
import type { AppliedView, TuneItem } from "./protocol";
import type { Server } from "./server";

const TITLE = "Applying the fixes";
const RUN_CELLS_AGAIN =
  "In the notebook, run the fixed cells and those after them. Then choose “hotfuse: Compare the Last Two Profiles”.";
const OVERLAPS = "It overlaps another fix. Check again to see whether it is still needed.";
/** The server must have the undone text before it is asked about it. */
const UNDO_PAUSE_MS = 200;
/** How often to look whether the editor has read the written files, and how long to wait in between. */
const [N_LOOKS, LOOK_PAUSE_MS] = [30, 100];

/** Where the page's buttons lead. */
interface Exits {
  /** Shows the list, in which the fixes with these ids are ticked. */
  list: (ticked: string[]) => unknown;
  record: () => unknown;
}

export class Applier implements vscode.Disposable {
  private last?: { chosen: TuneItem[]; applied: AppliedView; page: Page };
  /** Set during an undo, so that a second press of its key does nothing. */
  private undoing?: Promise<void>;
  private timer?: NodeJS.Timeout;
  private readonly listener = vscode.workspace.onDidChangeTextDocument(({ reason }) => {
    // Only an undo or a redo has a reason.
    if (reason !== undefined && this.panel.isShowing(this.last?.page)) {
      clearTimeout(this.timer);
      this.timer = setTimeout(
        () => void this.update(() => this.server.run("tickedStatus", {})),
        UNDO_PAUSE_MS,
      );
    }
  });

  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
    private readonly exits: Exits,
  ) {}

  async apply(chosen: TuneItem[], file: vscode.Uri | undefined): Promise<void> {
    const job = new Job(this.panel, TITLE, { kind: "busy", title: TITLE, lead: [], buttons: [] });
    try {
      // The server writes to disk, so unsaved edits must be saved first.
      await vscode.workspace.saveAll();
      const applied = await this.server.run("applyTicked", { ids: fixIds(chosen) }, file);
      await this.untilShown(applied);
      job.finish("The fixes are applied.", ...this.page(chosen, applied));
    } catch (error) {
      job.finish(`${TITLE} failed.`, failurePage(TITLE, error), {
        tune: () => this.exits.list(fixIds(chosen)),
      });
    }
  }

  dispose(): void {
    this.listener.dispose();
  }

  private async undo(): Promise<AppliedView> {
    // A file that the editor's own Undo has restored must be saved, or the editor would see a conflict.
    const { files } = await this.server.run("tickedStatus", {});
    for (const { uri, hasFixes } of files) {
      if (uri && !hasFixes) {
        await vscode.workspace.save(vscode.Uri.parse(uri));
      }
    }
    const undone = await this.server.run("undoTicked", {});
    await this.untilShown(undone);
    return undone;
  }

  /** Waits for the editor to read the written files, since the next check is of the editor's texts. */
  private async untilShown(written: AppliedView): Promise<void> {
    for (let look = 0; look < N_LOOKS; look++) {
      const { files } = await this.server.run("tickedStatus", {});
      if (files.every((file, index) => file.hasFixes === written.files[index]?.hasFixes)) {
        return;
      }
      await sleep(LOOK_PAUSE_MS);
    }
  }

  /** Shows the files as `request` leaves them, or why it failed. */
  private async update(request: () => Promise<AppliedView>): Promise<void> {
    const outcome = await request().catch(messageOf);
    if (this.last && this.panel.isShowing(this.last.page)) {
      const { chosen, applied } = this.last;
      const isRefused = typeof outcome === "string";
      this.panel.update(...(isRefused ? this.page(chosen, applied, outcome) : this.page(chosen, outcome)));
    }
  }

  private page(chosen: TuneItem[], applied: AppliedView, refusal?: string): [Page, Handlers] {
    const made = chosen.filter((item) => applied.made.includes(item.fix?.id ?? ""));
    const hasFixes = applied.files.some((file) => file.hasFixes);
    const line = (item: TuneItem, text = item.fix?.title ?? ""): Check => ({ name: item.place ?? "", text });
    const page: Page = {
      kind: "result",
      ...summary(applied),
      done: hasFixes ? made.map((item) => line(item)) : [],
      left: hasFixes ? chosen.filter((item) => !made.includes(item)).map((item) => line(item, OVERLAPS)) : [],
      buttons: buttons(hasFixes, hasNotebook(applied)),
      refusal,
    };
    this.last = { chosen, applied, page };
    const handlers: Handlers = {
      undo: () => (this.undoing ??= this.update(() => this.undo()).finally(() => delete this.undoing)),
      tune: () => this.exits.list(hasFixes ? [] : fixIds(chosen)),
      record: this.exits.record,
    };
    return [page, handlers];
  }
}

export function fixIds(items: TuneItem[]): string[] {
  return items.flatMap((item) => item.fix?.id ?? []);
}

function summary({ made, files, warnings }: AppliedView): { title: string; lead: string[] } {
  const names = (hasFixes: boolean) =>
    files.flatMap((file) => (file.hasFixes === hasFixes ? [`\`${file.name}\``] : [])).join(", ");
  if (!names(true)) {
    return { title: "Undone", lead: [`The fixes were taken back from ${names(false)}.`] };
  } else if (names(false)) {
    const lead = [`The fixes were taken back from ${names(false)}. Undo takes them from ${names(true)} too.`];
    return { title: "Partly undone", lead };
  }
  const lead = [
    `Saved ${names(true)}. Undo takes all of it back. A new recording shows what the whole step has gained.`,
    ...(hasNotebook({ files }) ? [RUN_CELLS_AGAIN] : []),
    ...warnings.map(sentence),
  ];
  return { title: `Applied ${counted(made.length, "fix", "fixes")}`, lead };
}

function hasNotebook({ files }: Pick<AppliedView, "files">): boolean {
  return files.some((file) => isNotebook(file.name));
}

/** A notebook is recorded in its kernel, and not by a command. */
function buttons(hasFixes: boolean, isInNotebook: boolean): Button[] {
  if (!hasFixes) {
    return [{ label: "Back", action: "tune", isPrimary: true }];
  }
  const record: Button = { label: "Record again and compare", action: "record", isPrimary: true };
  return [
    ...(vscode.workspace.isTrusted && !isInNotebook ? [record] : []),
    { label: "Undo", action: "undo" },
    { label: "Check again", action: "tune" },
  ];
}
