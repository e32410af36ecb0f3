/** Where a step's time goes, and what to do first. */

import type { Overview } from "../src/pages";
import { button, type Child, element, prose, ruleLink, send } from "./dom";

export function overview({ headline, account, phases, first }: Overview, ticked: () => number[]): Child[] {
  const segments = account.map(({ key, share }) => {
    const segment = element("span", `part ${key}`);
    segment.style.width = `${share * 100}%`;
    return segment;
  });
  const parts = account.map(({ key, name, time, percent }) =>
    element(
      "li",
      "",
      element("span", `part ${key}`),
      `${name} `,
      element("span", "quiet", `${time}, ${percent}`),
    ),
  );
  const actions = first.map(({ problem, remedy, place, rule }, item) =>
    element(
      "li",
      "",
      element("div", "", ...prose(`${problem}.`)),
      element(
        "div",
        "quiet",
        ...prose(`${remedy} `),
        place && button(place, "link", () => send({ action: "goToFirst", item, ticked: ticked() })),
        // Advice without a place has only its rule's page to go on with.
        !place && rule && ruleLink(rule),
      ),
    ),
  );
  return [
    element("h2", "", headline),
    segments.length > 0 && element("div", "account", ...segments),
    element("ul", "parts", ...parts),
    ...phases.map((sentence) => element("p", "lead", ...prose(sentence))),
    actions.length > 0 && element("h2", "", "Do first"),
    element("ol", "first", ...actions),
  ];
}
