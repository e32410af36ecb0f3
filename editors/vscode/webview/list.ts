/** The list of what is worth tuning, with the button that applies the ticked items. */

import type { Check, Item, Page } from "../src/pages";
import { bar, button, type Child, diff, element, prose, ruleLink, send } from "./dom";
import { overview } from "./overview";

type List = Extract<Page, { kind: "list" }>;

/** The positions of the ticked items of the page that is shown. */
export function ticked(): number[] {
  return [...document.querySelectorAll(".item")].flatMap((item, index) =>
    item.querySelector("input:checked") ? [index] : [],
  );
}

export function list(page: List, buttons: HTMLElement): Child[] {
  const boxes = new Map<number, HTMLInputElement>();
  const main = buttons.querySelector(".primary");
  const apply = button("", main ? "" : "primary", () => send({ action: "apply", ticked: ticked() }));
  Object.assign(apply, { id: "apply", title: "Ctrl+Enter" });
  const update = () => {
    const count = [...boxes.values()].filter((box) => box.checked).length;
    apply.textContent = count ? `${page.verb} ${count} ${count === 1 ? "item" : "items"}` : page.verb;
    apply.disabled = !count;
  };
  const hottest = Math.max(...page.items.map((item) => item.cost?.heat ?? 0));
  const rows = page.items.map((item, index) => {
    const box = item.remedy && element("input", "");
    if (box) {
      Object.assign(box, {
        type: "checkbox",
        id: `item${index}`,
        checked: item.remedy?.isTicked,
        onchange: update,
      });
      boxes.set(index, box);
    }
    return row(item, index, box, hottest);
  });
  const safe = [...boxes].filter(([index]) => !page.items[index]?.remedy?.risk);
  const tickSafe = button("Tick the safe ones", "", () => {
    for (const [, box] of safe) {
      box.checked = true;
    }
    update();
  });
  if (safe.some(([, box]) => !box.checked)) {
    buttons.prepend(tickSafe);
  }
  if (boxes.size > 0) {
    buttons.prepend(apply);
  }
  if (main) {
    buttons.prepend(main);
  }
  update();
  return [
    ...(page.overview ? overview(page.overview, ticked) : []),
    element(
      "h2",
      "",
      rows.length ? "Worth tuning" : "Nothing is worth tuning",
      rows.length > 0 && count(rows),
    ),
    element("ul", "items", ...rows),
    page.folded && element("p", "lead", page.folded),
    group("Fine: looked for, and not found", "fine", page.fine),
    group("Not checked", "unchecked", page.unchecked),
  ];
}

export function count(all: unknown[]): HTMLElement {
  return element("span", "count", String(all.length));
}

function row(item: Item, index: number, box: HTMLInputElement | null, hottest: number): HTMLElement {
  const { cost, remedy } = item;
  const chain = item.operators.length > 0 && element("span", "quiet", ` (${item.operators.join(", ")})`);
  const title = element("label", "title", ...prose(item.title), chain);
  title.htmlFor = box?.id ?? "";
  const facts = element(
    "div",
    "facts",
    item.place && button(item.place, "link", () => send({ action: "goTo", item: index, ticked: ticked() })),
    element("span", "", ...prose(remedy?.title ?? "Advice")),
    remedy?.risk && element("span", "risk", remedy.risk),
    item.verdict && element("span", `verdict ${tone(item.verdict)}`, item.verdict),
    item.canVerify &&
      button("Verify", "link", () => send({ action: "verify", item: index, ticked: ticked() })),
    item.hasShapes &&
      button("Write a report for the operator's owner", "link", () =>
        send({ action: "writeShapes", item: index, ticked: [] }),
      ),
  );
  const more = element(
    "details",
    "",
    element("summary", "", "See more"),
    ...item.evidence.map((sentence) => element("p", "", ...prose(sentence))),
    item.diff && diff(item.diff),
    item.drawing && drawing(item.drawing),
    element("p", "quiet", ...(item.hasPage ? ["Rule: ", ruleLink(item.check)] : [item.check])),
  );
  more.open = item.isSought ?? false;
  const figure =
    cost &&
    element(
      "div",
      "cost",
      element("strong", "", cost.percent || cost.time),
      cost.percent && cost.time,
      cost.heat > 0 && bar(cost.heat / hottest),
    );
  return element(
    "li",
    item.isSought ? "item sought" : "item",
    box ?? element("span", ""),
    element("div", "about", title, facts),
    figure,
    more,
  );
}

/** The class that gives a verdict its colour. */
function tone(verdict: string): string {
  if (/failed|slower/.test(verdict)) {
    return "worse";
  }
  return /faster/.test(verdict) ? "better" : "";
}

function drawing(svg: string): HTMLElement {
  return element("div", "drawing", new DOMParser().parseFromString(svg, "text/html").querySelector("svg"));
}

export function checks(className: string, all: Check[]): HTMLElement {
  return element(
    "ul",
    `checks ${className}`,
    ...all.map(({ name, text, hasPage }) =>
      element(
        "li",
        "",
        element("span", "name", hasPage ? ruleLink(name) : name),
        element("span", "", ...prose(text)),
      ),
    ),
  );
}

function group(title: string, className: string, all: Check[]): Child {
  return (
    all.length > 0 &&
    element(
      "details",
      "group",
      element("summary", "", element("h2", "", title, count(all))),
      checks(className, all),
    )
  );
}
