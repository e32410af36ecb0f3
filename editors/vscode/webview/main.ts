/** Draws the page that the extension sends. */

import type { Changes, Page } from "../src/pages";
import { bar, button, type Child, element, prose, send } from "./dom";
import { checks, list, ticked } from "./list";
import { running, tuned } from "./tuning";

const BY_HAND = `with torch.profiler.profile(with_stack=True, record_shapes=True) as profiler:
    train_step()
profiler.export_chrome_trace("trace.json")`;

function firstRun(): Child[] {
  const way = (title: string, text: string, code?: string) => [
    element("h2", "", title),
    element("p", "", ...prose(text)),
    code && element("pre", "", code),
  ];
  return [
    ...way(
      "Let hotfuse record it",
      "It runs your script unchanged, records a few steps after the warm-up, and stops it. In a terminal:",
      "hotfuse record -- python train.py",
    ),
    ...way(
      "Or record it yourself",
      "Keep the stacks and the shapes. On Ascend, use `torch_npu.profiler`.",
      BY_HAND,
    ),
    ...way("Already have one?", "Copy it anywhere into this folder. The newest profile loads by itself."),
  ];
}

function comparison({ title, rows }: Changes): Child[] {
  const longest = Math.max(...rows.flatMap((row) => [row.before, row.after]));
  const time = (micros: number) =>
    Math.abs(micros) < 1000 ? `${micros.toFixed(0)} µs` : `${(micros / 1000).toFixed(2)} ms`;
  const head = element(
    "tr",
    "",
    ...["", "Before", "After", "Change", ""].map((name) => element("th", "", name)),
  );
  const body = rows.map(({ name, before, after }) =>
    element(
      "tr",
      "",
      element("td", "", element("code", "", name)),
      element("td", "", time(before)),
      element("td", "", time(after)),
      element(
        "td",
        after > before ? "worse" : "better",
        `${after > before ? "+" : "−"}${time(Math.abs(after - before))}`,
      ),
      element("td", "bars", bar(before / longest, "before"), bar(after / longest)),
    ),
  );
  return [element("h2", "", title), element("table", "", head, ...body)];
}

function content(page: Page, buttons: HTMLElement): Child[] {
  switch (page.kind) {
    case "busy":
      return [element("progress", "")];
    case "message":
      return [page.output && element("pre", "", page.output)];
    case "firstRun":
      return firstRun();
    case "list":
      return list(page, buttons);
    case "result":
      return [
        checks("fine", page.done),
        page.left.length > 0 && element("h2", "", "Left out"),
        checks("unchecked", page.left),
      ];
    case "tuning":
      return [running(page.progress)];
    case "tuned":
      if (page.refusal) {
        buttons.prepend(Object.assign(element("p", "refusal worse", page.refusal), { role: "alert" }));
      }
      return tuned(page.result);
    case "comparison":
      return page.tables.filter(({ rows }) => rows.length).flatMap(comparison);
  }
}

function draw(page: Page): void {
  // Progress leaves the rest of its page alone, so that a click on the button is not lost.
  const progress = document.querySelector(".running");
  if (progress && page.kind === "tuning") {
    progress.replaceWith(running(page.progress));
    return;
  }
  const made = page.buttons.map(({ label, action, isPrimary }) =>
    button(label, isPrimary ? "primary" : "", () => send({ action, ticked: ticked() })),
  );
  const buttons = element("footer", "", ...made);
  const title = element("h1", "", page.title);
  const lead = page.lead.map((sentence) => element("p", "lead", ...prose(sentence)));
  document.body.replaceChildren(element("main", "", title, ...lead, ...content(page, buttons), buttons));
  // With the focus on the title, a screen reader announces the new page, and Tab starts from its top.
  title.tabIndex = -1;
  if (document.hasFocus()) {
    title.focus();
  }
}

window.addEventListener("message", (event: MessageEvent<Page | undefined>) => {
  if (event.data) {
    draw(event.data);
  }
});
send({ action: "ready" });
