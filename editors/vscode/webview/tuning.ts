/** The progress of a tuning, and its result. */

import type { CandidateJson, TuningChart, TuningProgress, TuningView } from "../src/protocol";
import { bar, button, type Child, diff, element, output, prose, ruleLink, send } from "./dom";
import { count } from "./list";

export function running({ command, announcement, lines, percent }: TuningProgress): HTMLElement {
  const spent = element("progress", "");
  Object.assign(spent, { max: 100, value: percent, ariaLabel: "The budget that is spent" });
  return element(
    "section",
    "running",
    command && element("p", "", element("code", "", command)),
    announcement && element("p", "lead", `${announcement.charAt(0).toUpperCase()}${announcement.slice(1)}.`),
    spent,
    element("p", "quiet", `${percent}% of the budget is spent.`),
    lines.length > 0 && output(lines.join("\n")),
  );
}

export function tuned(result: TuningView): Child[] {
  const rows = (isKept: boolean) =>
    result.candidates.flatMap((candidate, item) =>
      candidate.kept === isKept ? [row(candidate, item, result.places[item]?.label ?? "")] : [],
    );
  const group = (title: string, className: string, all: HTMLElement[]) =>
    all.length > 0
      ? [element("h2", "", title, count(all)), element("ul", `judged ${className}`, ...all)]
      : [];
  return [
    ...result.warnings.map((warning) => element("p", "worse", warning)),
    element("div", "charts", ...result.charts.map(chart)),
    ...result.notes.map((note) => element("p", "lead", note)),
    ...group("Kept", "fine", rows(true)),
    result.diff && element("h2", "", "The diff"),
    ...fileDiffs(result),
    ...group("Not kept", "unchecked", rows(false)),
  ];
}

function chart({ title, bars }: TuningChart): HTMLElement {
  const cells = bars.flatMap(({ side, value, share }) => [
    element("span", "quiet", side),
    bar(share, side),
    element("span", "value", value),
  ]);
  return element("div", "chart", element("h2", "", title), ...cells);
}

function row(candidate: CandidateJson, item: number, place: string): HTMLElement {
  const facts = element(
    "div",
    "facts",
    button(place, "link", () => send({ action: "goTo", item, ticked: [] })),
    ruleLink(candidate.rule),
  );
  const conditions = candidate.open_conditions.map((condition) =>
    element("p", "condition", ...prose(`For other uses of this code, check that ${condition}.`)),
  );
  const verdict = candidate.kept ? conditions : [element("p", "", ...prose(candidate.reason))];
  return element(
    "li",
    "",
    element("div", "", element("div", "title", ...prose(candidate.title)), facts, ...verdict),
  );
}

/** The diff has a part for each of the files, in their order. Each part begins with two headings. */
function fileDiffs({ diff: text, files }: TuningView): Child[] {
  const parts = text.split(/^--- .*\n\+\+\+ .*\n(?=@@ )/m).slice(1);
  return parts.flatMap((part, index) => [element("p", "", element("code", "", files[index])), diff(part)]);
}
