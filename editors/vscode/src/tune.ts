/** The panel's pages for source: the list, the result, and the first run. */

import * as vscode from "vscode";
import { askForCommand, recordAndCompare } from "./loop";
import type { Button, Check, Item } from "./pages";
import { counted, type Panel } from "./panel";
import type { Location, RecordArgs, Status, TuneItem, TuneView, VerifyArgs } from "./protocol";
import type { Server } from "./server";
import { browse } from "./status";
import { Tuner } from "./tuning";

const RISKS = { safe: null, unsafe: "unsafe", "changes-results": "changes results" };
const INVITATION =
  "“Tune the run” tries the fixes on your script, and keeps those that make it faster or smaller with the same results.";

export class Tune {
  /** The file that was last active. It picks the workspace folder once the panel has the focus. */
  private file?: vscode.Uri;
  private readonly tuner: Tuner;

  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
  ) {
    this.tuner = new Tuner(server, panel, () => this.open());
  }

  /** Checks the project, and shows the list. `ticked` holds the ids of the fixes to tick. */
  async open(ticked: string[] = []): Promise<void> {
    const { server, panel } = this;
    const file = this.rememberFile();
    const check = (token: vscode.CancellationToken) =>
      Promise.all([server.run("status", {}, file), server.run("tune", {}, file, token)]);
    const checked = await panel.busy("Checking the project", check, () => this.open());
    if (checked) {
      this.list(...checked, ticked);
    }
  }

  private list(status: Status, { overview, items, folded, others }: TuneView, ticked: string[]): void {
    const canVerify = status.profile !== null && vscode.workspace.isTrusted;
    const fixIds = (positions: number[]) => positions.flatMap((position) => items[position]?.fix?.id ?? []);
    const buttons: Button[] = [{ label: "Check again", action: "tune" }];
    if (!status.profile) {
      buttons.push({ label: "Get a profile", action: "choose" });
    } else if (canVerify && items.some((item) => item.fix)) {
      buttons.unshift({ label: "Verify all", action: "verifyAll" });
    }
    this.panel.show(
      {
        kind: "list",
        title: "Tune",
        lead: [...lead(status), ...invitation()],
        overview,
        folded,
        items: items.map((item) => listed(item, canVerify, ticked)),
        fine: others
          .filter((other) => !other.whyUnchecked)
          .map(({ rule, summary }) => ({ name: rule, text: summary })),
        unchecked: others.flatMap(({ rule, whyUnchecked }) =>
          whyUnchecked ? [{ name: rule, text: whyUnchecked }] : [],
        ),
        verb: "Apply",
        buttons: [...this.tuner.buttons(), ...buttons],
      },
      {
        ...this.tuner.handlers(this.file),
        tune: () => this.open(),
        choose: () => this.openFirstRun(),
        apply: (positions) => this.apply(items.filter((_, index) => positions.includes(index))),
        goTo: (index) => this.goTo(items[index]?.location),
        goToFirst: (index) => this.goTo(overview?.first[index]?.location),
        verify: (index, positions) => this.verifyItem(items[index], fixIds(positions)),
        verifyAll: (positions) => this.verify({ all: true }, this.file, fixIds(positions)),
      },
    );
  }

  private rememberFile(): vscode.Uri | undefined {
    this.file = vscode.window.activeTextEditor?.document.uri ?? this.file;
    return this.file;
  }

  private async goTo(location: Location | null | undefined): Promise<void> {
    if (location) {
      await this.panel.open(this.server.client.protocol2CodeConverter.asLocation(location));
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
    const back = () => this.open(ticked);
    const work = (token: vscode.CancellationToken) => this.server.run("verify", what, file, token);
    if (await this.panel.busy("Verifying", work, back)) {
      await back();
    }
  }

  openFirstRun(): void {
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
    ];
    this.panel.show(
      { kind: "firstRun", title: "Get a profile", lead, buttons },
      {
        ...this.tuner.handlers(this.rememberFile()),
        record: () => this.record(),
        choose: () => browse(this.server),
        tune: () => this.open(),
      },
    );
  }

  /** Asks for a command, and lets its run judge the fixes. */
  async tuneRun(): Promise<void> {
    await this.tuner.ask(this.rememberFile());
  }

  /** Asks for a command, and records it. */
  async record(): Promise<void> {
    await this.recordAs(await askForCommand(this.server, this.rememberFile()));
  }

  private async recordAgain(): Promise<void> {
    const { command } = await this.server.run("status", {}, this.file);
    await this.recordAs(command ? {} : await askForCommand(this.server, this.file));
  }

  private async recordAs(choice: RecordArgs | undefined): Promise<void> {
    if (choice) {
      await recordAndCompare(this.server, this.panel, this.file, () => this.open(), choice);
    }
  }

  private async apply(chosen: TuneItem[]): Promise<void> {
    const ids = chosen.flatMap((item) => item.fix?.id ?? []);
    const planned = await this.panel.busy(
      "Applying the fixes",
      (token) => this.server.run("tuneEdit", { ids }, this.file, token),
      () => this.open(),
    );
    if (!planned) {
      return;
    }
    const edit = await this.server.client.protocol2CodeConverter.asWorkspaceEdit(planned.edit);
    const isApplied = await vscode.workspace.applyEdit(edit);
    const made = isApplied ? planned.made : [];
    const line = (item: TuneItem, text = item.fix?.title ?? ""): Check => ({ name: item.place ?? "", text });
    const done = chosen.filter((item) => made.includes(item.fix?.id ?? ""));
    const reason = isApplied
      ? "It overlaps another fix. Check again to see whether it is still needed."
      : "The editor refused the edit.";
    const save = () => Promise.all(edit.entries().map(([uri]) => vscode.workspace.save(uri)));
    const record: Button[] = vscode.workspace.isTrusted
      ? [{ label: "Record again and compare", action: "record", isPrimary: true }]
      : [];
    this.panel.show(
      {
        kind: "result",
        title: `Applied ${counted(done.length, "fix", "fixes")}`,
        lead: [
          "It is one edit, so one Undo takes it all back. A new recording shows what the whole step has gained.",
        ],
        done: done.map((item) => line(item)),
        left: chosen.filter((item) => !done.includes(item)).map((item) => line(item, reason)),
        buttons: [...record, { label: "Save", action: "save" }, { label: "Check again", action: "tune" }],
      },
      { save, tune: () => this.open(), record: () => this.recordAgain() },
    );
  }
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
    `\`${profile.name}\` (${profile.description}): ${profile.computeTime} of compute ${profile.period}. Fixes are for ${target}.`,
    "A cost is the most that its fix can save.",
    ...profile.warnings,
  ];
}

function listed(item: TuneItem, canVerify: boolean, ticked: string[]): Item {
  const { fix, isInstalled } = item;
  const evidence = [...item.notes];
  if (item.evidence) {
    evidence.unshift(`${item.evidence.charAt(0).toUpperCase()}${item.evidence.slice(1)}.`);
  }
  if (isInstalled && fix) {
    evidence.push("This code is in an installed package. Open it, and its quick fix writes a patch module.");
  }
  return {
    title: item.name,
    operators: item.operators,
    check: item.rule,
    place: item.place,
    cost: item.cost,
    remedy:
      fix && !isInstalled
        ? { title: fix.title, risk: RISKS[fix.applicability], isTicked: ticked.includes(fix.id) }
        : null,
    evidence,
    diff: fix?.diff ?? null,
    drawing: null,
    canVerify: canVerify && fix !== null,
    verdict: item.verdict,
  };
}
