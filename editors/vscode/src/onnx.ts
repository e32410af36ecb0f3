/** The panel's pages for an ONNX model. */

import { basename } from "node:path";
import * as vscode from "vscode";
import { Job } from "./job";
import type { Item } from "./pages";
import { counted, type Panel } from "./panel";
import type { OnnxItem, OnnxModel, OnnxResult } from "./protocol";
import type { Server } from "./server";

const MAX_LISTED_CHANGES = 4;

export async function openOnnx(server: Server, panel: Panel, named?: vscode.Uri): Promise<void> {
  const model = named ?? modelInActiveTab() ?? (await browse("Tune", { "ONNX models": ["onnx"] }));
  if (model) {
    await new ModelPages(server, panel, model).check();
  }
}

class ModelPages {
  constructor(
    private readonly server: Server,
    private readonly panel: Panel,
    private readonly model: vscode.Uri,
    private readonly profile?: string,
  ) {}

  async check(): Promise<void> {
    const { server, panel, model, profile } = this;
    const checked = await panel.busy(
      "Checking the model",
      (token) => server.run("onnxItems", profile ? { profile } : {}, model, token),
      // Going back drops the chosen profile, which may be the cause of the failure.
      () => openOnnx(server, panel, model),
    );
    if (checked) {
      this.list(checked);
    }
  }

  private list(checked: OnnxModel): void {
    const tunable = checked.items.filter((item) => item.matches > 0);
    const others = checked.items.filter((item) => item.matches === 0);
    this.panel.show(
      {
        kind: "list",
        title: `Tune ${basename(this.model.fsPath)}`,
        lead: lead(checked),
        items: tunable.map((item) => listed(item, checked)),
        fine: others
          .filter((item) => !item.whyUnchecked)
          .map(({ id, summary }) => ({ name: id, text: summary })),
        unchecked: others.flatMap(({ id, whyUnchecked }) =>
          whyUnchecked ? [{ name: id, text: whyUnchecked }] : [],
        ),
        verb: "Optimise",
        buttons: [
          { label: "Choose a profile", action: "choose" },
          { label: "Check again", action: "tune" },
        ],
      },
      {
        tune: () => this.check(),
        choose: async () => {
          const chosen = await browse("Rank by this profile", {
            "onnxruntime or msprof": ["json", "csv", "db"],
          });
          if (chosen) {
            await new ModelPages(this.server, this.panel, this.model, chosen.fsPath).check();
          }
        },
        apply: (ticked) =>
          this.optimise(
            tunable.filter((_, index) => ticked.includes(index)),
            tunable.filter((_, index) => !ticked.includes(index)),
          ),
        goTo: async (index) => {
          const source = tunable[index]?.sources[0];
          if (source) {
            const start = new vscode.Position(source.line - 1, 0);
            await this.panel.open(new vscode.Location(vscode.Uri.file(source.path), start));
          }
        },
      },
    );
  }

  private async optimise(ticked: OnnxItem[], unticked: OnnxItem[]): Promise<void> {
    const opset = Math.max(0, ...ticked.map((item) => item.needsOpset ?? 0));
    const choice = {
      select: ticked.map((item) => item.id),
      ignore: unticked.map((item) => item.id),
      ...(opset ? { opset } : {}),
    };
    const job = new Job(this.panel, "Optimising the model");
    let result: OnnxResult;
    try {
      result = await this.server.run("tuneOnnx", choice, this.model, job.token);
    } catch (error) {
      return job.fail(error, { back: () => this.check(), retry: () => this.optimise(ticked, unticked) });
    }
    const done = result.passes.filter((pass) => pass.matches > 0);
    job.finish(
      "The model is optimised.",
      {
        kind: "result",
        title: `From ${result.nodesBefore} to ${counted(result.nodesAfter, "node")}`,
        lead: [
          `Wrote \`${basename(result.path)}\`${opset ? `, in opset ${opset},` : ""} beside the model, which is unchanged.`,
          result.verification,
        ],
        done: done.map((pass) => ({ name: pass.name, text: counted(pass.matches, "place") })),
        left: [],
        buttons: [
          { label: "Show the file", action: "reveal", isPrimary: true },
          { label: "Back", action: "tune" },
        ],
      },
      {
        tune: () => this.check(),
        reveal: () => vscode.commands.executeCommand("revealInExplorer", vscode.Uri.file(result.path)),
      },
    );
  }
}

function modelInActiveTab(): vscode.Uri | undefined {
  const input = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
  const uri =
    input instanceof vscode.TabInputText || input instanceof vscode.TabInputCustom ? input.uri : undefined;
  return uri?.path.endsWith(".onnx") ? uri : undefined;
}

async function browse(openLabel: string, filters: Record<string, string[]>): Promise<vscode.Uri | undefined> {
  return (await vscode.window.showOpenDialog({ filters, openLabel }))?.[0];
}

function lead({ nodes, opset, target, profile, warnings }: OnnxModel): string[] {
  return [
    `${counted(nodes, "node")} in opset ${opset}, for ${target}. The result goes to a file beside it.`,
    profile
      ? `Ranked by \`${basename(profile.path)}\`. A cost is that of the nodes concerned, not the gain.`
      : "Costs are not measured: no onnxruntime or msprof profile of this model was found.",
    ...warnings,
  ];
}

function listed(item: OnnxItem, { profile }: OnnxModel): Item {
  const [source] = item.sources;
  const share = profile?.totalUs ? (item.costUs ?? 0) / profile.totalUs : 0;
  const time = (micros: number) =>
    micros < 1000 ? `${micros.toFixed(0)} µs` : `${(micros / 1000).toFixed(1)} ms`;
  const opsetRisk = item.needsOpset === null ? null : `raises the opset to ${item.needsOpset}`;
  const nOthers = item.changes.length - MAX_LISTED_CHANGES;
  const changes = item.changes.slice(0, MAX_LISTED_CHANGES);
  if (nOthers > 0) {
    changes.push(counted(nOthers, "other kind"));
  }
  return {
    title: item.summary,
    operators: [],
    check: item.level === null ? item.id : `${item.id}, level ${item.level}`,
    hasPage: false,
    place: source ? `${basename(source.path)}:${source.line}` : null,
    cost:
      item.costUs === null
        ? null
        : { time: time(item.costUs), percent: `${(100 * share).toFixed(1)}%`, heat: share },
    remedy: {
      title: counted(item.matches, "place"),
      risk: item.isLossy ? "lossy" : opsetRisk,
      isTicked: item.isDefault,
    },
    evidence: [`${changes.join("; ")}.`],
    diff: null,
    drawing: item.drawing,
    canVerify: false,
  };
}
