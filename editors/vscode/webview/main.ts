/** Draws the page that the extension sends. */

import type { Message, Page } from "../src/pages";
import type { RecordingProgress } from "../src/protocol";
import { comparison } from "./comparison";
import { button, type Child, element, output, prose, send } from "./dom";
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

function recording({ command, activity, output: printed }: RecordingProgress): HTMLElement {
  return element(
    "section",
    "running",
    command && element("p", "", element("code", "", command)),
    element("progress", ""),
    element("p", "quiet", `${(activity || "starting").replace(/^./, (first) => first.toUpperCase())}…`),
    printed && output(printed),
  );
}

function content(page: Page, buttons: HTMLElement): Child[] {
  switch (page.kind) {
    case "busy":
      return [element("progress", "")];
    case "message":
      return [page.output && output(page.output)];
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
    case "recording":
      return [recording(page.progress)];
    case "tuned":
      return tuned(page.result);
    case "comparison":
      return page.tables.filter(({ rows }) => rows.length).flatMap(comparison);
  }
}

const jobs = element("aside", "jobs");
let shown: Page | undefined;

function draw(page: Page): void {
  const made = page.buttons.map(({ label, action, isPrimary }) =>
    button(label, isPrimary ? "primary" : "", () => send({ action, ticked: ticked() })),
  );
  // The buttons are at the top, because VS Code's notifications cover the bottom.
  const buttons = element("div", "buttons", ...made);
  const body = content(page, buttons);
  const progress = document.querySelector(".running");
  if (progress && page.kind === shown?.kind) {
    // Progress leaves the rest of its page alone, so that a click on the button is not lost.
    progress.replaceWith(...body.filter((child) => child instanceof Node));
  } else {
    const title = element("h1", "", page.title);
    const lead = page.lead.map((sentence) => element("p", "lead", ...prose(sentence)));
    const refusal = page.refusal && Object.assign(element("p", "worse", page.refusal), { role: "alert" });
    document.body.replaceChildren(element("main", "", jobs, title, ...lead, buttons, refusal, ...body));
    startAt(document.querySelector<HTMLElement>(".sought") ?? title);
  }
  shown = page;
  // The last lines have the error, or the latest news.
  for (const printed of document.querySelectorAll(".output")) {
    printed.scrollTop = printed.scrollHeight;
  }
}

/** With the focus on `start`, a screen reader announces the new page, and Tab goes on from there. */
function startAt(start: HTMLElement): void {
  start.tabIndex = -1;
  start.scrollIntoView({ block: "center" });
  if (document.hasFocus()) {
    start.focus();
  } else {
    window.onfocus = () => document.activeElement === document.body && start.focus({ preventScroll: true });
  }
}

function drawJobs(titles: string[]): void {
  const lines = titles.map((title, job) =>
    element(
      "p",
      "",
      `${title} is under way. `,
      button("Show the progress", "link", () => send({ action: "showJob", job })),
    ),
  );
  jobs.replaceChildren(...lines);
}

window.addEventListener("message", ({ data }: MessageEvent<Message>) =>
  "page" in data ? draw(data.page) : drawJobs(data.jobs),
);
window.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.shiftKey || event.repeat) {
    return;
  } else if (event.key === "z" && shown?.buttons.some(({ action }) => action === "undo")) {
    send({ action: "undo", ticked: [] });
  } else if (event.key === "Enter") {
    document.querySelector<HTMLElement>("#apply")?.click();
  }
});
send({ action: "ready" });
