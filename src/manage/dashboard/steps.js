// A task's calls of tools, and the question whether to run them.

import { stringify } from "./api";
import { asText, badge, card, el, keyed, onceButtons, span, tone } from "./dom";
import { labelled, longText } from "./parts";

// A question can take the place of another just as that is clicked, or clicked again.
const ARMED_AFTER = 600;

const UNSEEN = /[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x7f-\x9f]/gu;

/**
 * @typedef {import("./api").Step} Step
 * @typedef {import("./api").Approval} Approval
 */

/**
 * JSON in which no character is invisible, or can reorder the others.
 * @param {unknown} value
 */
export function plainJson(value, indent = 2) {
  /** @param {string} unit */
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return stringify(value ?? null, indent).replace(UNSEEN, (character) =>
    character.split("").map(escaped).join(""),
  );
}

/**
 * @param {Step} step
 * @param {boolean} stored
 * @returns {HTMLElement}
 */
function item({ id, tool, outcome, duration_ms, decided_by, args, result, steps }, stored) {
  const state = asText(outcome).replaceAll("_", " ").replace("canceled", "cancelled");
  const notes = [
    stored && decided_by && `${outcome === "declined" ? "declined" : "approved"} by ${asText(decided_by)}`,
    typeof duration_ms === "number" && span(duration_ms),
  ];
  const title = el("div", "actions", el("strong", "mono", asText(tool)), badge(state));
  const body = el(
    "div",
    "turn",
    el("div", "heading", title, el("span", "hint", notes.filter(Boolean).join(" · "))),
    args != null && labelled("arguments", "Arguments", longText(plainJson(args), "mono")),
    list(steps, stored),
    result != null && labelled("result", "Result", longText(asText(result), "mono")),
  );
  return keyed(asText(id), el("li", tone(state), body));
}

/**
 * @param {unknown} steps a skill's metadata may hold anything under this name
 * @param {boolean} stored
 */
function list(steps, stored) {
  const calls = Array.isArray(steps) ? steps.filter((step) => step?.tool !== undefined) : [];
  return calls.length > 0 && el("ol", "timeline steps", calls.map((step) => item(step, stored)));
}

/**
 * @param {unknown} steps
 * @param {boolean} stored whether they are nginx's own record; a service can write the metadata
 * @param {?import("./api").Caller} caller
 */
export function stepsCard(steps, stored, caller) {
  const calls = list(steps, stored);
  const limited = !stored && caller?.scope !== "read" && caller?.scope !== "manage";
  const source = limited ? "Arguments and results need scope read or manage" : "As the skill reported them";
  const more = !stored && el("span", "hint", source);
  const waits = limited && Array.isArray(steps) && steps.some((s) => s?.outcome === "awaiting_approval");
  const how = "Deciding here needs scope manage. A caller answers where it sent the task.";
  return calls && card("Steps", more, el("div", "stack", calls, waits && el("p", "hint", how)));
}

/** @param {Approval["tools"]} tools */
export const askedCalls = (tools) =>
  tools.map(({ name, args }) =>
    el("div", "turn", el("strong", "mono", asText(name)), longText(plainJson(args), "mono")),
  );

/**
 * @param {Approval["tools"]} tools
 * @param {(approved: boolean) => Promise<boolean>} decide says whether the decision was taken
 */
export function decision(tools, decide) {
  const node = onceButtons(asText(tools.map(({ id }) => id)), [
    ["Approve", "primary", () => decide(true)],
    ["Decline", "danger", () => decide(false)],
  ]);

  node.disabled = true;
  setTimeout(() => (node.disabled = false), ARMED_AFTER);
  return node;
}
