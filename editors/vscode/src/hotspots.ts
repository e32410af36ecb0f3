/** The Hotspots view. */

import * as vscode from "vscode";
import type { HotspotRow, HotspotTrees, Location } from "./protocol";
import type { Server } from "./server";

type Row = HotspotRow<Location>;

const SECTIONS: [key: keyof HotspotTrees<Location>, label: string, description: string][] = [
  ["expressions", "Expressions", "by their own cost"],
  ["functions", "Functions", "with what they call"],
  ["modules", "Modules", "with their submodules"],
  ["operators", "Operators", ""],
  ["libraries", "Library files", "open one to see inside"],
];
/** A section shows this many rows, and folds the rest under a last row. */
const N_SHOWN = 8;
/** A row with at least this share of a step gets a flame. */
const HOT_SHARE = 0.03;
const TYPING_PAUSE_MS = 800;

class Node extends vscode.TreeItem {
  constructor(
    label: string,
    readonly children: Node[],
  ) {
    super(
      label,
      children.length ? vscode.TreeItemCollapsibleState.Collapsed : vscode.TreeItemCollapsibleState.None,
    );
  }
}

export function showHotspots(server: Server): vscode.Disposable {
  function node(row: Row): Node {
    // The share leads, so that a narrow view cuts the code and not the figure.
    const item = new Node(`${row.cost.percent}  ${row.name}`, row.children.map(node));
    const color = new vscode.ThemeColor(row.cost.heat >= HOT_SHARE ? "hotfuse.hot" : "disabledForeground");
    item.iconPath = new vscode.ThemeIcon(row.cost.heat >= HOT_SHARE ? "flame" : "circle-small-filled", color);
    item.description = [row.cost.time, row.place].filter(Boolean).join(" · ");
    item.tooltip = `${row.name}\n${row.cost.time}, ${row.cost.percent} of compute time\n${row.place}`.trim();
    if (row.location) {
      const { uri, range } = server.client.protocol2CodeConverter.asLocation(row.location);
      item.command = {
        title: "Open",
        command: "vscode.open",
        arguments: [uri, { selection: new vscode.Range(range.start, range.start) }],
      };
    }
    return item;
  }

  function section(rows: Row[], label: string, description: string): Node {
    const shown = rows.slice(0, N_SHOWN).map(node);
    // A whole model is a single module, so that row is opened to show its parts.
    if (shown.length === 1 && shown[0]?.children.length) {
      shown[0].collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
    }
    const rest = rows.slice(N_SHOWN).map(node);
    if (rest.length > 0) {
      shown.push(new Node(`${rest.length} more`, rest));
    }
    const item = new Node(label, shown);
    item.id = label;
    item.description = description;
    item.collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
    return item;
  }

  async function roots(): Promise<Node[]> {
    const hotspots = server.isRunning ? await server.run("hotspots", {}) : null;
    const filled = SECTIONS.filter(([key]) => hotspots?.[key].length);
    return filled.map(([key, label, description]) => section(hotspots?.[key] ?? [], label, description));
  }

  const changed = new vscode.EventEmitter<void>();
  let timer: NodeJS.Timeout | undefined;
  return vscode.Disposable.from(
    changed,
    vscode.window.registerTreeDataProvider<Node>("hotfuse.hotspotsView", {
      onDidChangeTreeData: changed.event,
      getTreeItem: (item) => item,
      getChildren: (parent) => parent?.children ?? roots(),
    }),
    server.onDidChange(() => changed.fire()),
    vscode.workspace.onDidChangeTextDocument((event) => {
      if (event.document.languageId === "python" && event.contentChanges.length) {
        clearTimeout(timer);
        timer = setTimeout(() => changed.fire(), TYPING_PAUSE_MS);
      }
    }),
  );
}

export async function goToHotspot(server: Server, step: number): Promise<void> {
  const selection = vscode.window.activeTextEditor?.selection;
  await server.run("goToHotspot", {
    range: selection && server.client.code2ProtocolConverter.asRange(selection),
    step,
  });
}
