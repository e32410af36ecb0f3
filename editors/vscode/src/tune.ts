/** The panel's pages for source: the list, and the first run. */

import { basename } from "node:path";
import * as vscode from "vscode";
import { Applier, fixIds } from "./applying";
import { Job } from "./job";
import type { Button, Item, Page } from "./pages";
import { type Handlers, type Panel, sentence } from "./panel";
import { browse } from "./picker";
import { Prompt } from "./prompt";
import type { Location, Status, TuneItem, TuneView, VerifyArgs } from "./protocol";
import { Recorder } from "./recording";
import type { Server } from "./server";
import { runName } from "./status";
import { Tuner } from "./tuning";

const RISKS = { safe: null, unsafe: "unsafe", "changes-results": "changes results" };
const INVITATION =
  "“Tune the run” tries the fixes on your script, and keeps those that make it faster or smaller with the same results.";

/** How a list starts out. */
interface Opening {
  /** The ids of the fixes to tick. */
  ticked?: string[];
  /** The rule whose first item to open. */
  rule?: string;
}

export class Tune implements vscode.Disposable {
  /** The file that picks the workspace folder of the panel's pages. */
  private file?: vscode.Uri;
  /** The last page that is about one profile, or about having none. */
  private shown?: { page: Page; profile: string };
  private readonly tuner: Tuner;
  private readonly recorder: Recorder;
  private readonly applier: Applier;
  private readonly listener: vscode.Disposable;

  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
  ) {
    const prompt = new Prompt(server);
    this.tuner = new Tuner(server, panel, prompt, () => this.check());
    this.recorder = new Recorder(server, panel, prompt, () => this.check());
    this.applier = new Applier(server, panel, {
      list: (ticked) => this.check({ ticked }),
      record: () => this.recorder.again(this.file),
    });
    // If a request fails, the page stays as it is, and its button checks again.
    this.listener = server.onDidChange(() => this.followProfile().catch(() => undefined));
  }

  /** Shows the list for the folder that the user works in. */
  async open(opening?: Opening): Promise<void> {
    this.file = this.server.file;
    await this.check(opening);
  }

  async openFirstRun(): Promise<void> {
    this.file = this.server.file;
    await this.showFirstRun();
  }

  /** Asks for a command, and lets its run judge the fixes. */
  async tuneRun(): Promise<void> {
    this.file = this.server.file;
    await this.tuner.ask(this.file);
  }

  /** Asks for a command, and records it. */
  async record(): Promise<void> {
    this.file = this.server.file;
    await this.recorder.ask(this.file);
  }

  dispose(): void {
    this.listener.dispose();
    this.applier.dispose();
  }

  /** Checks the project, and shows the list. */
  private async check(opening: Opening = {}): Promise<void> {
    const { server, panel, file } = this;
    const check = (token: vscode.CancellationToken) =>
      Promise.all([server.run("status", {}, file), server.run("tune", {}, file, token)]);
    const checked = await panel.busy("Checking the project", check, () => this.check());
    if (checked) {
      panel.update(...this.listPage(...checked, opening));
      // Another profile may have loaded during the check.
      await this.followProfile();
    }
  }

  /** Replaces the page by a new list once another profile, rank or step has loaded. */
  private async followProfile(): Promise<void> {
    const { server, panel, shown, file } = this;
    if (!shown || !panel.isShowing(shown.page)) {
      return;
    }
    const status = await server.run("status", {}, file);
    const awaitsProfile = shown.page.kind === "firstRun" && !status.profile;
    if (status.isLoading || awaitsProfile || identity(status) === shown.profile) {
      return;
    }
    const view = await server.run("tune", {}, file);
    if (panel.isShowing(shown.page)) {
      panel.update(...this.listPage(status, view, {}));
      await this.followProfile();
    }
  }

  private listPage(status: Status, view: TuneView, opening: Opening): [Page, Handlers] {
    const { overview, items, folded, others } = view;
    const canVerify = status.profile !== null && vscode.workspace.isTrusted;
    const at = (positions: number[]) => items.filter((_, index) => positions.includes(index));
    const buttons: Button[] = [{ label: "Check again", action: "tune" }];
    if (!status.profile) {
      buttons.push({ label: "Get a profile", action: "choose" });
    } else if (canVerify && items.some((item) => item.fix)) {
      buttons.unshift({ label: "Verify all", action: "verifyAll" });
    }
    const sought = items.find((item) => item.rule === opening.rule);
    const hasSeveralFolders = (vscode.workspace.workspaceFolders?.length ?? 0) > 1;
    const page: Page = {
      kind: "list",
      title: hasSeveralFolders ? `Tune ${basename(status.root)}` : "Tune",
      lead: [...lead(status), ...invitation()],
      overview,
      folded,
      items: items.map((item) => ({ ...listed(item, canVerify, opening), isSought: item === sought })),
      fine: others
        .filter((other) => !other.whyUnchecked)
        .map(({ rule, summary }) => ({ name: rule, text: summary, hasPage: true })),
      unchecked: others.flatMap(({ rule, whyUnchecked }) =>
        whyUnchecked ? [{ name: rule, text: whyUnchecked, hasPage: true }] : [],
      ),
      verb: "Apply",
      buttons: [...this.tuner.buttons(), ...buttons],
    };
    this.shown = { page, profile: identity(status) };
    const handlers: Handlers = {
      ...this.tuner.handlers(this.file),
      tune: (positions) => this.check({ ticked: fixIds(at(positions)) }),
      choose: () => this.showFirstRun(),
      apply: (positions) => this.applier.apply(at(positions), this.file),
      goTo: (index) => this.goTo(items[index]?.location),
      goToFirst: (index) => this.goTo(overview?.first[index]?.location),
      verify: (index, positions) => this.verifyItem(items[index], fixIds(at(positions))),
      verifyAll: (positions) => this.verify({ all: true }, this.file, fixIds(at(positions))),
      writeShapes: (index) => this.writeShapes(items[index]),
    };
    return [page, handlers];
  }

  private async goTo(location: Location | null | undefined): Promise<void> {
    if (location) {
      await this.panel.open(this.server.client.protocol2CodeConverter.asLocation(location));
    }
  }

  private async writeShapes(item: TuneItem | undefined): Promise<void> {
    const written = item?.shapes && (await this.server.run("writeShapes", item.shapes, this.file));
    if (written) {
      await vscode.commands.executeCommand("revealInExplorer", vscode.Uri.file(written.path));
    }
  }

  private async verifyItem(item: TuneItem | undefined, ticked: string[]): Promise<void> {
    if (item?.location) {
      const { uri, range } = this.server.client.protocol2CodeConverter.asLocation(item.location);
      await this.verify({ rule: item.rule, line: range.start.line + 1 }, uri, ticked);
    }
  }

  /** Verifies fixes, and then shows the list again with the same items ticked. */
  private async verify(what: VerifyArgs, file: vscode.Uri | undefined, ticked: string[]): Promise<void> {
    const back = () => this.check({ ticked, rule: what.rule });
    const job = new Job(this.panel, "Verifying");
    try {
      await this.server.run("verify", what, file, job.token);
    } catch (error) {
      return job.fail(error, { back, retry: () => this.verify(what, file, ticked) });
    }
    if (job.end()) {
      await back();
    }
  }

  private async showFirstRun(): Promise<void> {
    const status = await this.server.run("status", {}, this.file).catch(() => null);
    const buttons: Button[] = [
      { label: "Choose a profile…", action: "choose" },
      { label: "Tune without one", action: "tune" },
    ];
    if (vscode.workspace.isTrusted) {
      buttons.unshift(...this.tuner.buttons(), { label: "Record a script…", action: "record" });
    }
    const lead = [
      "hotfuse shows what each expression cost in a real run. For that it needs a profile of a few steps.",
      ...invitation().map((sentence) => `${sentence} It records the profile by itself.`),
      "In a notebook, start a cell with `import hotfuse; hotfuse.record()`, and run it.",
    ];
    const page: Page = { kind: "firstRun", title: "Get a profile", lead, buttons };
    this.shown = { page, profile: status ? identity(status) : "" };
    this.panel.show(page, {
      ...this.tuner.handlers(this.file),
      record: () => this.recorder.ask(this.file),
      choose: () => browse(this.server),
      tune: () => this.check(),
    });
    await this.followProfile();
  }
}

/** Differs between any two profiles, ranks and steps, and for a profile that was written again. */
function identity({ profile, isLoading }: Status): string {
  return JSON.stringify(profile ? [profile.path, profile.description, profile.computeTime] : isLoading);
}

/** What the main button does. An untrusted workspace has no such button. */
function invitation(): string[] {
  return vscode.workspace.isTrusted ? [INVITATION] : [];
}

function lead({ profile, target, isLoading }: Status): string[] {
  if (!profile) {
    return [
      `${isLoading ? "The profile is still loading" : "There is no profile"}, so nothing here is measured. Fixes are for ${target}.`,
    ];
  }
  return [
    `${runName(profile)} (${profile.description}): ${profile.computeTime} of compute ${profile.period}. Fixes are for ${target}. A cost is the most that its fix can save.`,
    ...profile.warnings,
  ];
}

function listed(item: TuneItem, canVerify: boolean, { ticked = [] }: Opening): Item {
  const { fix, isInstalled } = item;
  const evidence = item.evidence ? [sentence(item.evidence), ...item.notes] : [...item.notes];
  if (isInstalled && fix?.canApply) {
    evidence.push(
      "Apply writes the fixed function to `hotfuse_patches.py`, and makes your script import that.",
    );
  }
  return {
    title: item.name,
    operators: item.operators,
    check: item.rule,
    hasPage: true,
    place: item.place,
    cost: item.cost,
    remedy: fix?.canApply
      ? {
          title: isInstalled ? `${fix.title}, as a patch` : fix.title,
          risk: RISKS[fix.applicability],
          isTicked: ticked.includes(fix.id),
        }
      : null,
    evidence,
    diff: fix?.diff ?? null,
    drawing: null,
    canVerify: canVerify && fix !== null,
    verdict: item.verdict,
    hasShapes: item.shapes !== null,
  };
}
