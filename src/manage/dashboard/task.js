// One task: what was asked and answered, its timeline and how it was routed.

import { manage, messageOf } from "./api";
import { asText, badge, button, card, clock, el, empty, facts, fill, longText } from "./dom";
import { notice, span, tone } from "./dom";
import { costOf, duration, isOpen } from "./tasks";

/**
 * @typedef {import("./api").Task} Task
 * @typedef {import("./api").Part} Part
 */

/** @param {Part} part */
function partText(part) {
  if (part.text !== undefined) return part.text;
  if (part.data !== undefined) return JSON.stringify(part.data, null, 2);
  return `[file: ${part.filename ?? part.mediaType ?? "unnamed"}]`;
}

/** @param {{parts?: Part[]}} holder a message or an artifact */
export const textOf = (holder) => (holder.parts ?? []).map(partText).join("\n");

/**
 * @param {string} kind
 * @param {string} title
 * @param {string | false} time
 * @param {string} [detail]
 */
const step = (kind, title, time, detail) =>
  el(
    "li",
    kind,
    el("div", "heading", el("strong", {}, title), el("span", "hint", time)),
    detail && el("p", "text soft", detail.slice(0, 2000)),
  );

/**
 * @param {Task} task
 * @param {unknown} timestamp
 */
function sinceStart(task, timestamp) {
  const elapsed = Date.parse(asText(timestamp)) - Date.parse(task.createdAt);
  return elapsed >= 0 && `+${span(elapsed)}`;
}

/** @param {Task} task */
function timeline(task) {
  const steps = task.events.map(({ state, timestamp, message }, i) =>
    step(tone(state), state, i ? sinceStart(task, timestamp) : clock(timestamp), message),
  );
  return card("Timeline", null, el("ol", "timeline", ...steps));
}

/**
 * @param {Task} task
 * @param {any} entry of the resilience trace
 */
function attempt(task, entry) {
  const { event, provider, model, timestamp, outcome, latency_ms, status, ...rest } = { ...entry };
  const kind = outcome === "success" ? "good" : outcome && outcome !== "canceled" ? "bad" : "idle";
  const target = [provider, model].map(asText).filter(Boolean).join("/");
  const words = [
    event === "fallback_needed" && "fallback",
    asText(outcome ?? event).replaceAll("_", " "),
    status && `HTTP ${asText(status)}`,
    typeof latency_ms === "number" && span(latency_ms),
  ];
  const others = Object.entries(rest).map(([name, value]) =>
    typeof value === "string" ? value : `${name.replaceAll("_", " ")}: ${asText(value)}`,
  );
  const detail = [words.filter(Boolean).join(" · "), ...others].join("\n");
  return step(kind, target || "unknown", sinceStart(task, timestamp), detail);
}

/** @param {Task} task */
function routing(task) {
  const metadata = task.skillMetadata ?? {};
  const trace = metadata.resilience_trace;
  if (!Array.isArray(trace)) return null;

  const body = el(
    "div",
    "stack",
    el("p", {}, asText(metadata.routing_explanation)),
    el("ol", "timeline", ...trace.map((entry) => attempt(task, entry))),
    facts([
      ["Combo", asText(metadata.confirmed_combo)],
      ["Answered by", asText(metadata.response_model)],
      ["Policy", asText(metadata.policy_verdict?.reason)],
    ]),
  );
  return card("Routing", null, body);
}

/** @param {Task} task */
function conversation(task) {
  /**
   * @param {string} speaker
   * @param {string} text
   */
  const turn = (speaker, text) => el("div", "turn", el("span", "hint", speaker), longText(text));

  const asked = task.input.messages.map((message) =>
    turn(message.role, message.parts ? textOf(message) : message.content),
  );
  const answered = task.artifacts.map(({ type, content, ...file }) =>
    type === "error"
      ? notice("Error.", content)
      : turn("agent", type === "file" ? partText(file) : content),
  );
  const waiting = !answered.length && el("p", "soft", isOpen(task) ? "No output yet." : "No output.");
  return card("Conversation", null, el("div", "stack", ...asked, ...answered, waiting));
}

/** @param {Task} task */
function details(task) {
  const summary = facts([
    ["Skill", task.skill],
    ["Caller", task.owner || "anonymous"],
    ["Created", clock(task.createdAt)],
    ["Took", duration(task)],
    ["Cost", costOf(task.skillMetadata)],
  ]);

  const json = longText(JSON.stringify(task, null, 2), "mono");
  const raw = el("details", "card", el("summary", {}, "As JSON"), json);
  const left = el("div", "stack", conversation(task), raw);
  const right = el("div", "stack", timeline(task), routing(task));
  return [el("div", "card", summary), el("div", "split", left, right)];
}

/**
 * @param {string} id as it stands in the URL
 * @param {() => void} refresh
 * @returns {import("./dom").View}
 */
export function taskView(id, refresh) {
  const route = `tasks/${encodeURIComponent(id)}`;
  const state = el("span", { role: "status" });
  const refusal = el("div", { role: "alert", hidden: "" });
  const body = el("div", "stack");
  let shown = "";

  async function cancelTask() {
    try {
      await manage(`${route}/cancel`, "POST");
    } catch (error) {
      refusal.hidden = false;
      fill(refusal, notice("Not cancelled.", messageOf(error)));
    }
    refresh();
  }

  const cancel = button("Cancel task", cancelTask, "danger");
  const title = el("div", "actions", el("h1", {}, "Task"), el("span", "mono soft", id), state);
  const back = el("div", {}, el("a", { href: "#tasks" }, "← All tasks"));

  return {
    node: el("div", "stack", back, el("div", "heading", title, cancel), refusal, body),

    async refresh() {
      /** @type {{task?: Task}} */
      const { task } = await manage(route).catch((error) => {
        if (error.status === 404) return {};
        throw error;
      });

      // Drawn anew only on a change, so that what was unfolded stays so.
      const now = JSON.stringify(task ?? null);
      if (now === shown) return;
      shown = now;

      const missing = empty("No such task", "It has passed its retention, or it is someone else's.");
      cancel.hidden = !task || !isOpen(task);
      fill(state, task && badge(task.state));
      body.replaceChildren(...(task ? details(task) : [el("div", "card", missing)]));
    },
  };
}
