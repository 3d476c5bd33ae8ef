// Which models a task was sent to. A skill's metadata may hold anything under these names.

import { asText, card, clock, el, exactDollars, facts, span } from "./dom";

/** @typedef {Record<string, any> | undefined} Metadata */

/** @param {Metadata} metadata */
export const costOf = (metadata) => metadata?.cost_envelope && exactDollars(metadata.cost_envelope.actual);

/**
 * @param {Metadata} metadata
 * @returns {Record<string, unknown>[]}
 */
const traceOf = (metadata) =>
  Array.isArray(metadata?.resilience_trace) ? metadata.resilience_trace.map((entry) => ({ ...entry })) : [];

/** @param {{provider?: unknown, model?: unknown}} entry */
function targetOf({ provider, model }) {
  const [who, what] = [asText(provider), asText(model)];
  return [who !== "unknown" && !what.startsWith(`${who}/`) && who, what].filter(Boolean).join("/") || "unknown";
}

/**
 * The model that was called last, and those that were given up for it.
 * @param {Metadata} metadata
 */
export function routeSummary(metadata) {
  const trace = traceOf(metadata);
  const last = trace.filter(({ outcome }) => outcome).at(-1);
  if (!last) return asText(metadata?.response_model);

  const target = targetOf(last);
  const others = trace.filter(({ outcome, attempts }) => outcome !== "success" && !attempts).map(targetOf);
  const before = [...new Set(others)].filter((other) => other !== target);
  if (before.length) return `${target}, as a fallback from ${before.join(", ")}`;
  return trace.some(({ attempts }) => attempts) ? `${target}, as the gateway's fallback` : target;
}

/**
 * An item of a timeline.
 * @param {string} kind
 * @param {string} title
 * @param {string | false} time
 * @param {string} [detail]
 */
export const moment = (kind, title, time, detail) =>
  el(
    "li",
    `moment ${kind}`,
    el("div", "heading", el("strong", {}, title), el("span", "hint", time)),
    detail && el("p", "text soft", detail.slice(0, 2000)),
  );

/**
 * @param {import("./api").Task} task
 * @param {unknown} timestamp
 */
export function sinceStart(task, timestamp) {
  const elapsed = Date.parse(asText(timestamp)) - Date.parse(task.createdAt);
  return elapsed >= 0 && `+${span(elapsed)}`;
}

/**
 * @param {import("./api").Task} task
 * @param {Record<string, unknown>} entry
 */
function attempt(task, { event, provider, model, timestamp, outcome, latency_ms, status, ...rest }) {
  const kind = outcome === "success" ? "good" : outcome && outcome !== "canceled" ? "bad" : "idle";
  const words = [
    event === "fallback_needed" && outcome && "fallback",
    asText(outcome ?? event).replaceAll("_", " "),
    status && `HTTP ${asText(status)}`,
    typeof latency_ms === "number" && span(latency_ms),
  ];
  const others = Object.entries(rest).map(([name, value]) =>
    typeof value === "string" ? value : `${name.replaceAll("_", " ")}: ${asText(value)}`,
  );
  const detail = [words.filter(Boolean).join(" · "), ...others].join("\n");
  return moment(kind, targetOf({ provider, model }), sinceStart(task, timestamp), detail);
}

/** @param {import("./api").TaskReply} reply */
export function routingCard({ task, calling }) {
  const metadata = task.skillMetadata ?? {};
  const attempts = traceOf(metadata).map((entry) => attempt(task, entry));
  if (calling) attempts.push(moment("busy", targetOf(calling), false, `under way since ${clock(calling.since)}`));

  const explanation = !calling && asText(metadata.routing_explanation);
  if (!attempts.length && !explanation) return null;

  const body = el(
    "div",
    "stack",
    explanation && el("p", {}, explanation),
    el("ol", "timeline", attempts),
    facts([
      ["Combo", asText(metadata.confirmed_combo)],
      ["Answered by", asText(metadata.response_model)],
      ["Policy", asText(metadata.policy_verdict?.reason)],
    ]),
  );
  return card("Routing", null, body);
}
