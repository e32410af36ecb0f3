/** The Hotspots view. */

import { isDeepStrictEqual } from "node:util";
import * as vscode from "vscode";
import { openPlace } from "./notebook";
import type { Advice, HotspotRow, HotspotTrees, Location } from "./protocol";
import type { Server } from "./server";

type Row = HotspotRow<Location>;
type Trees = HotspotTrees<Location>;

/** The command that opens the Tune panel at the advice of a rule. */
export const SHOW_ADVICE = "hotfuse.showAdvice";
const OPEN_PLACE = "hotfuse.openPlace";

const SECTIONS: [key: Exclude<keyof Trees, "remark">, label: string, description: string][] = [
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
/** A row with at least this share of compute time is not folded, even if waits rank above it. */
const NEVER_FOLDED_SHARE = 0.1;
const WAITS_COUNT = "Each figure adds up compute, copies and the time that the device was idle.";
const TYPING_PAUSE_MS = 800;

class Node extends vscode.TreeItem {
  constructor(
    /** What the row is about, without its figure. */
    readonly name: string,
    readonly children: Node[],
    label = name,
  ) {
    super(
      label,
      children.length ? vscode.TreeItemCollapsibleState.Collapsed : vscode.TreeItemCollapsibleState.None,
    );
  }
}

/** Gives each row an id that outlasts edits and new profiles, so that the row stays open and selected. */
function identify(rows: Node[], parentId: string): void {
  const nNamesakes = new Map<string, number>();
  for (const row of rows) {
    const number = nNamesakes.get(row.name) ?? 0;
    nNamesakes.set(row.name, number + 1);
    row.id = `${parentId}/${JSON.stringify(row.name)}${number}`;
    identify(row.children, row.id);
  }
}

function adviceNode({ rule, title }: Advice): Node {
  const item = new Node(rule, [], title.replaceAll("`", ""));
  item.iconPath = new vscode.ThemeIcon("lightbulb");
  item.command = { title: "Show the advice", command: SHOW_ADVICE, arguments: [rule] };
  return item;
}

export function showHotspots(server: Server): vscode.Disposable {
  function node(row: Row): Node {
    const { percent, time, heat } = row.ranking;
    const advice = row.advice.map(adviceNode);
    // The share leads, so that a narrow view cuts the code and not the figure.
    const item = new Node(row.name, [...advice, ...row.children.map(node)], `${percent}  ${row.name}`);
    const color = new vscode.ThemeColor(heat >= HOT_SHARE ? "hotfuse.hot" : "disabledForeground");
    item.iconPath = new vscode.ThemeIcon(heat >= HOT_SHARE ? "flame" : "circle-small-filled", color);
    item.description = [time, row.place].filter(Boolean).join(" · ");
    item.tooltip = `${row.name}\n${row.explanation}\n${row.place}`.trim();
    if (row.location) {
      const { uri, range } = server.client.protocol2CodeConverter.asLocation(row.location);
      item.command = {
        title: "Open",
        command: OPEN_PLACE,
        arguments: [uri, { selection: new vscode.Range(range.start, range.start) }],
      };
    }
    return item;
  }

  function section(rows: Row[], label: string, description: string): Node {
    const lastLarge = rows.map((row) => row.cost.heat >= NEVER_FOLDED_SHARE).lastIndexOf(true);
    const nShown = Math.max(N_SHOWN, Math.min(lastLarge + 1, 2 * N_SHOWN));
    const shown = rows.slice(0, nShown).map(node);
    // A whole model is a single module, so that row is opened to show its parts.
    if (shown.length === 1 && shown[0]?.children.length) {
      shown[0].collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
    }
    const rest = rows.slice(nShown).map(node);
    if (rest.length > 0) {
      shown.push(new Node("more", rest, `${rest.length} more`));
    }
    const item = new Node(label, shown);
    item.description = description;
    item.collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
    return item;
  }

  const changed = new vscode.EventEmitter<void>();
  /** What the tree is drawn from. There is nothing until VS Code first asks for the rows. */
  let shown: Promise<Trees | null> | undefined;
  let nRefreshes = 0;

  async function request(): Promise<Trees | null> {
    // A request fails only without a folder, or while the server restarts.
    return server.isRunning ? server.run("hotspots", {}).catch(() => null) : null;
  }

  async function roots(): Promise<Node[]> {
    const trees = await (shown ??= request());
    const hasWaits = trees?.operators.some((row) => row.ranking.time !== row.cost.time);
    view.message = trees?.remark ?? (hasWaits ? WAITS_COUNT : undefined);
    const filled = SECTIONS.filter(([key]) => trees?.[key].length);
    const sections = filled.map(([key, label, description]) =>
      section(trees?.[key] ?? [], label, description),
    );
    identify(sections, "");
    return sections;
  }

  /** Draws the tree again only if it has changed, because each drawing makes VS Code replace all rows. */
  async function refresh(): Promise<void> {
    if (!shown || !view.visible) {
      return;
    }
    const number = ++nRefreshes;
    const [old, latest] = await Promise.all([shown, request()]);
    if (number === nRefreshes && !isDeepStrictEqual(latest, old)) {
      shown = Promise.resolve(latest);
      changed.fire();
    }
  }

  const view = vscode.window.createTreeView<Node>("hotfuse.hotspotsView", {
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getTreeItem: (item) => item,
      getChildren: (parent) => parent?.children ?? roots(),
    },
  });
  let timer: NodeJS.Timeout | undefined;
  return vscode.Disposable.from(
    changed,
    view,
    vscode.commands.registerCommand(OPEN_PLACE, openPlace),
    server.onDidChange(refresh),
    view.onDidChangeVisibility(refresh),
    // The tree is that of the active file's folder.
    vscode.window.onDidChangeActiveTextEditor(() => vscode.workspace.workspaceFile && refresh()),
    vscode.workspace.onDidChangeTextDocument((event) => {
      if (event.document.languageId === "python" && event.contentChanges.length) {
        clearTimeout(timer);
        timer = setTimeout(() => void refresh(), TYPING_PAUSE_MS);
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
