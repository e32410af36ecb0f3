/** The panel's pages for source: the list, the result, and the first run. */

import * as vscode from "vscode";
import { askForCommand, recordAndCompare } from "./loop";
import type { Button, Check, Item } from "./pages";
import { counted, type Panel } from "./panel";
import type { Commands, Status, TuneItem } from "./protocol";
import type { Server } from "./server";
import { browse } from "./status";

const RISKS = { safe: null, unsafe: "unsafe", "changes-results": "changes results" };

export class Tune {
  /** The editor loses its focus to the panel, so its folder is remembered. */
  private file?: vscode.Uri;

  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
  ) {}

  /** `ticked` holds the ids of the fixes to tick. */
  async open(ticked: string[] = []): Promise<void> {
    const { server, panel } = this;
    const file = (this.file = vscode.window.activeTextEditor?.document.uri ?? this.file);
    const check = (token: vscode.CancellationToken) =>
      Promise.all([server.run("status", {}, file), server.run("tune", {}, file, token)]);
    const checked = await panel.busy("Checking the project", check, () => this.open());
    if (!checked) {
      return;
    }
    const [status, { overview, items, folded, others }] = checked;
    const canVerify = status.profile !== null && vscode.workspace.isTrusted;
    const location = (index: number) =>
      items[index]?.location && server.client.protocol2CodeConverter.asLocation(items[index].location);
    const verify = async (
      what: Commands["verify"][0],
      where: vscode.Uri | undefined,
      positions: number[],
    ) => {
      const back = () => this.open(positions.flatMap((position) => items[position]?.fix?.id ?? []));
      await ((await panel.busy("Verifying", (token) => server.run("verify", what, where, token), back)) &&
        back());
    };
    const buttons: Button[] = [{ label: "Check again", action: "tune" }];
    if (!status.profile) {
      buttons.push({ label: "Get a profile", action: "choose" });
    } else if (canVerify && items.some((item) => item.fix)) {
      buttons.unshift({ label: "Verify all", action: "verifyAll" });
    }
    panel.show(
      {
        kind: "list",
        title: "Tune",
        lead: lead(status),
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
        buttons,
      },
      {
        tune: () => this.open(),
        choose: () => this.openFirstRun(),
        apply: (positions) => this.apply(items.filter((_, index) => positions.includes(index))),
        goTo: async (index) => {
          const place = location(index);
          await (place && panel.open(place));
        },
        goToFirst: async (index) => {
          const place = overview?.first[index]?.location;
          await (place && panel.open(server.client.protocol2CodeConverter.asLocation(place)));
        },
        verify: (index, positions) => {
          const place = location(index);
          return (
            place &&
            verify({ rule: items[index]?.rule, line: place.range.start.line + 1 }, place.uri, positions)
          );
        },
        verifyAll: (positions) => verify({ all: true }, file, positions),
      },
    );
  }

  openFirstRun(): void {
    const buttons: Button[] = [
      { label: "Choose a profile…", action: "choose" },
      { label: "Tune without one", action: "tune" },
    ];
    if (vscode.workspace.isTrusted) {
      buttons.unshift({ label: "Record a script…", action: "record", isPrimary: true });
    }
    const lead = [
      "hotfuse shows what each expression cost in a real run. For that it needs a profile of a few steps.",
    ];
    this.panel.show(
      { kind: "firstRun", title: "Get a profile", lead, buttons },
      { record: () => this.record(), choose: () => browse(this.server), tune: () => this.open() },
    );
  }

  /** Asks what to record. */
  async record(): Promise<void> {
    this.file = vscode.window.activeTextEditor?.document.uri ?? this.file;
    await this.recordAs(await askForCommand(this.server, this.file));
  }

  private async recordAgain(): Promise<void> {
    const { command } = await this.server.run("status", {}, this.file);
    await this.recordAs(command ? {} : await askForCommand(this.server, this.file));
  }

  private async recordAs(choice: Commands["record"][0] | undefined): Promise<void> {
    await (choice && recordAndCompare(this.server, this.panel, this.file, () => this.open(), choice));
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
  const patch =
    isInstalled && fix
      ? ["It is in an installed package. Open it, and its quick fix writes a patch module."]
      : [];
  return {
    title: item.title,
    check: item.rule,
    place: item.place,
    cost: item.cost,
    remedy:
      fix && !isInstalled
        ? { title: fix.title, risk: RISKS[fix.applicability], isTicked: ticked.includes(fix.id) }
        : null,
    evidence: [
      ...(item.evidence ? [`${item.evidence.charAt(0).toUpperCase()}${item.evidence.slice(1)}.`] : []),
      ...item.notes,
      ...patch,
    ],
    diff: fix?.diff ?? null,
    drawing: null,
    canVerify: canVerify && fix !== null,
    verdict: item.verdict,
  };
}
