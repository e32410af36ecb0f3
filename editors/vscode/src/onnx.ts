/** The panel's pages for an ONNX model. */

import { basename } from "node:path";
import * as vscode from "vscode";
import type { Item } from "./pages";
import { counted, type Panel } from "./panel";
import type { OnnxItem } from "./protocol";
import type { Server } from "./server";

export async function openOnnx(server: Server, panel: Panel, named?: vscode.Uri): Promise<void> {
  const model =
    named ??
    (await vscode.window.showOpenDialog({ filters: { "ONNX models": ["onnx"] }, openLabel: "Tune" }))?.[0];
  const again = () => openOnnx(server, panel, model);
  const checked =
    model &&
    (await panel.busy("Checking the model", (token) => server.run("onnxItems", {}, model, token), again));
  if (!model || !checked) {
    return;
  }
  const tunable = checked.items
    .filter((item) => item.matches > 0)
    .sort((a, b) => (b.costUs ?? 0) - (a.costUs ?? 0) || b.matches - a.matches);

  async function optimise(ticked: number[]): Promise<void> {
    const select = tunable.filter((_, index) => ticked.includes(index)).map((item) => item.id);
    const result = await panel.busy(
      "Optimising the model",
      (token) => server.run("tuneOnnx", { select }, model, token),
      again,
    );
    if (result) {
      const done = result.passes.filter((pass) => pass.matches > 0);
      panel.show(
        {
          kind: "result",
          title: `From ${result.nodesBefore} to ${counted(result.nodesAfter, "node")}`,
          lead: [
            `Wrote \`${basename(result.path)}\` beside the model, which is unchanged.`,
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
          tune: again,
          reveal: () => vscode.commands.executeCommand("revealInExplorer", vscode.Uri.file(result.path)),
        },
      );
    }
  }

  panel.show(
    {
      kind: "list",
      title: `Tune ${basename(model.fsPath)}`,
      lead: [`${counted(checked.nodes, "node")}. The result goes to a new file.`],
      items: tunable.map(listed),
      fine: checked.items
        .filter((item) => item.matches === 0)
        .map((item) => ({ name: item.id, text: item.summary })),
      unchecked: [],
      verb: "Optimise",
      buttons: [{ label: "Check again", action: "tune" }],
    },
    {
      tune: again,
      apply: optimise,
      goTo: async (index) => {
        const source = tunable[index]?.sources[0];
        await (source &&
          panel.open(
            new vscode.Location(vscode.Uri.file(source.path), new vscode.Position(source.line - 1, 0)),
          ));
      },
    },
  );
}

function listed(item: OnnxItem): Item {
  const [source] = item.sources;
  return {
    title: item.summary,
    check: item.id,
    place: source ? `${basename(source.path)}:${source.line}` : null,
    cost: item.costUs === null ? null : { time: `${item.costUs.toFixed(0)} µs`, percent: "", heat: 0 },
    remedy: {
      title: counted(item.matches, "place"),
      risk: item.isLossy ? "changes results" : null,
      isTicked: item.isDefault && !item.isLossy,
    },
    evidence: item.level === null ? [] : [`It is part of level ${item.level}.`],
    diff: null,
    drawing: item.drawing,
    canVerify: false,
  };
}
