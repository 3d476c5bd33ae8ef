// One task: what was asked and answered, its steps, its timeline and how it was routed.

import { manage, messageOf } from "./api";
import { asText, badge, button, card, clock, el, empty, facts, fill, longText } from "./dom";
import { notice, span, tone } from "./dom";
import { askedCalls, decision, stepsCard } from "./steps";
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

/** @param {import("./api").TaskReply} reply */
function details({ task, steps }) {
  const summary = facts([
    ["Skill", task.skill],
    ["Caller", task.owner || "anonymous"],
    ["Created", clock(task.createdAt)],
    ["Took", duration(task)],
    ["Cost", costOf(task.skillMetadata)],
  ]);

  const json = longText(JSON.stringify(task, null, 2), "mono");
  const raw = el("details", "card", el("summary", {}, "As JSON"), json);
  const calls = stepsCard(steps ?? task.skillMetadata?.steps, Boolean(steps));
  const left = el("div", "stack", conversation(task), calls, raw);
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

  /**
   * @param {string} action
   * @param {object} request
   * @param {string} failure
   * @returns {Promise<boolean>} whether it was done
   */
  async function act(action, request, failure) {
    const refused = await manage(`${route}/${action}`, request).then(
      () => null,
      (error) => notice(failure, messageOf(error)),
    );
    refusal.hidden = !refused;
    fill(refusal, refused);
    refresh();
    return !refused;
  }

  /** @param {import("./api").Approval} approval as nginx stored it; a message could be forged */
  function question({ by, tools }) {
    const ids = tools.map((tool) => tool.id);
    const buttons = decision((approved) => act("approve", { approved, ids }, "Not decided."));
    const who = by === "manage" ? "Only management can decide" : "The caller can decide too";
    const calls = el("div", "stack", ...askedCalls(tools), buttons);
    return card("Waiting for approval", el("span", "hint", who), calls);
  }

  async function stop() {
    cancel.disabled = true;
    cancel.disabled = await act("cancel", {}, "Not cancelled.");
  }

  const cancel = button("Cancel task", stop, "danger");
  const title = el("div", "actions", el("h1", {}, "Task"), el("span", "mono soft", id), state);
  const back = el("div", {}, el("a", { href: "#tasks" }, "← All tasks"));

  return {
    node: el("div", "stack", back, el("div", "heading", title, cancel), refusal, body),

    async refresh() {
      /** @type {import("./api").TaskReply | null} */
      const reply = await manage(route).catch((error) => {
        if (error.status === 404) return null;
        throw error;
      });

      // Drawn anew only on a change, so that what was unfolded stays so.
      const now = JSON.stringify(reply);
      if (now === shown) return;
      shown = now;

      const missing = empty("No such task", "It has passed its retention, or it is someone else's.");
      cancel.hidden = !reply || !isOpen(reply.task);
      fill(state, reply && badge(reply.task.state));
      body.replaceChildren(...(reply ? details(reply) : [el("div", "card", missing)]));
      if (reply?.approval) body.prepend(question(reply.approval));
    },
  };
}
