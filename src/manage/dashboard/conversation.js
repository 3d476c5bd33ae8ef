// A task's messages and its output, in order.

import { isRunning } from "./a2a";
import { parse } from "./api";
import { card, clock, el, notice } from "./dom";
import { labelled, partNodes } from "./parts";

/**
 * @typedef {import("./api").Part} Part
 * @typedef {import("./api").Turn} Turn
 */

// The messages of these states are nginx's words more often than the agent's.
const ENDINGS = ["failed", "rejected", "cancelled", "canceled"];

/**
 * @param {import("./api").Task["artifacts"][number]} artifact
 * @returns {Part}
 */
function asPart({ type, content, ...file }) {
  if (type === "text") return { text: content };
  if (type === "json") return { data: parse(content) };
  return { ...file, [type === "url" ? "url" : "raw"]: content };
}

/** @param {Part[]} parts */
const contentOf = (parts) => JSON.stringify(parts.map(({ text, data, url, raw }) => text ?? url ?? raw ?? data));

/**
 * @param {import("./api").Task} task
 * @param {Part[]} last the message of its status, which the API repeats as output
 */
function storedOutput({ artifacts }, last) {
  const parts = artifacts.filter(({ type }) => type !== "error").map(asPart);
  const start = Math.max(parts.length - last.length, 0);
  return contentOf(parts.slice(start)) === contentOf(last) ? parts.slice(0, start) : parts;
}

/**
 * @param {Turn} turn
 * @param {number} index
 */
function turnNode({ role, state, by, timestamp, message }, index) {
  const fromAgent = role === "agent" || role === "assistant";
  const nodes = partNodes(message.parts, fromAgent);
  const content = fromAgent ? [el("div", "turn answered", nodes)] : nodes;

  // A caller chooses the roles of its messages, and could name an operator or the agent.
  const author = by ?? (state || role === "user" ? role : `caller, as ${JSON.stringify(role)}`);
  return labelled(`turn ${index}`, `${author} · ${clock(timestamp)}`, ...content);
}

/**
 * @param {import("./api").TaskReply} reply
 * @param {import("./a2a").LiveTask} [live] has later output than the reply
 */
export function conversationCard({ task, conversation }, live) {
  const turns = conversation.filter(({ state }) => !ENDINGS.includes(state ?? ""));
  const closing = !isRunning(task) && turns.at(-1)?.state === task.state ? turns.at(-1) : undefined;
  const parts = live ? [...live.artifacts.values()].flat() : storedOutput(task, closing?.message.parts ?? []);
  const output = partNodes(parts, true).filter(Boolean);
  const error = task.artifacts.find(({ type }) => type === "error");

  /** @type {import("./dom").Child[]} */
  const nodes = turns.map(turnNode);
  const answer = output.length
    ? labelled("output", "output", el("div", "turn answered", output))
    : !closing && !error && el("p", "soft", isRunning(task) ? "No output yet." : "No output.");

  nodes.splice(closing ? -1 : nodes.length, 0, answer);
  return card("Conversation", null, el("div", "stack", nodes, error && notice("Error.", error.content)));
}
