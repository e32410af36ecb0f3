/** One table of a comparison. */

import type { Changes } from "../src/pages";
import { bar, type Child, element } from "./dom";

function time(micros: number): string {
  return Math.abs(micros) < 1000 ? `${micros.toFixed(0)} µs` : `${(micros / 1000).toFixed(2)} ms`;
}

export function comparison({ title, rows }: Changes): Child[] {
  const longest = Math.max(...rows.flatMap((row) => [row.before, row.after]));
  // The headings are also the legend of the bars.
  const head = element(
    "tr",
    "",
    element("th", ""),
    element("th", "", element("span", "key before"), "Before"),
    element("th", "", element("span", "key"), "After"),
    element("th", "", "Change"),
    element("th", "bars"),
  );
  const body = rows.map(({ name, place, before, after }) =>
    element(
      "tr",
      "",
      element("td", "", element("code", "", name), place && element("span", "quiet", ` ${place}`)),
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
