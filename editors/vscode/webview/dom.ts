/** Builds elements. Strings are always added as text, never parsed as HTML. */

import type { Request } from "../src/pages";

declare function acquireVsCodeApi(): { postMessage(request: Request): void };
const host = acquireVsCodeApi();

export function send(request: Request): void {
  host.postMessage(request);
}

/** A falsy child is left out, so that `condition && element(..)` can stand in a list of children. */
export type Child = Node | string | null | false | undefined;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child): child is Node | string => Boolean(child)));
  return made;
}

export function button(label: string, className: string, onClick: () => void): HTMLButtonElement {
  const made = element("button", className, label);
  made.addEventListener("click", onClick);
  return made;
}

export function ruleLink(rule: string): HTMLButtonElement {
  const link = button(rule, "link", () => send({ action: "showRule", rule }));
  link.title = "Open this rule's page";
  return link;
}

/** What a process printed. */
export function output(text: string): HTMLElement {
  const shown = element("pre", "output", text);
  // The output can scroll, so the keyboard must be able to focus it.
  shown.tabIndex = 0;
  return shown;
}

/** Text in which each part between backticks is shown as code. */
export function prose(text: string): Child[] {
  return text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));
}

export function bar(share: number, className = ""): HTMLElement {
  const filled = element("span", className);
  filled.style.width = `${Math.min(share, 1) * 100}%`;
  return element("span", "bar", filled);
}

/** The hunks of one file's unified diff. */
export function diff(text: string): HTMLElement {
  const kinds: Record<string, string> = { "+": "added", "-": "removed", "@": "gap" };
  // The first line is the header of the first hunk, which says nothing to a reader.
  const lines = text.trimEnd().split("\n").slice(1);
  const shown = element(
    "pre",
    "diff",
    ...lines.map((line) => element("span", kinds[line.charAt(0)] ?? "", line.startsWith("@") ? " ⋯" : line)),
  );
  // The diff can scroll, so the keyboard must be able to focus it.
  shown.tabIndex = 0;
  return shown;
}
