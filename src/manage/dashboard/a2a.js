// An A2A 1.0 client for the agent's own endpoint, and a task as its stream builds it up.

import { ApiError, endpointOf, parse, request } from "./api";

/**
 * @typedef {import("./api").Part} Part
 * @typedef {import("./api").Status} Status
 */

export const TASK_NOT_FOUND = -32001;

const RUNNING_STATES = ["submitted", "working"];
export const OPEN_STATES = [...RUNNING_STATES, "input-required", "auth-required"];

/** @param {{state: string}} task */
export const isRunning = ({ state }) => RUNNING_STATES.includes(state);

/** @param {{state: string}} task */
export const isOpen = ({ state }) => OPEN_STATES.includes(state);

/** @param {string} text of a JSON-RPC reply */
function resultOf(text) {
  const reply = parse(text);
  if (reply.error) throw new ApiError(200, reply.error.message, reply);
  return reply.result;
}

/**
 * The results of a call: one, or those of a stream.
 * @param {Status} status
 * @param {string} method
 * @param {object} params
 * @param {{signal?: AbortSignal, headers?: Record<string, string>}} options
 * @returns {AsyncGenerator<any>}
 */
export async function* results(status, method, params, { signal, headers }) {
  const response = await request(endpointOf(status), {
    method: "POST",
    headers: { "Content-Type": "application/json", "A2A-Version": "1.0", ...headers },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal,
  });

  if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    yield resultOf(await response.text());
    return;
  }

  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";

  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const [first, ...others] = chunk.value.split("\n");
    line += first;

    for (const next of others) {
      if (line.startsWith("data:")) yield resultOf(line.slice(5));
      line = next;
    }
  }
}

/**
 * @param {Status} status
 * @param {string} method one that does not stream
 * @param {object} params
 */
export async function call(status, method, params) {
  const signal = AbortSignal.timeout(15000);
  return (await results(status, method, params, { signal }).next()).value;
}

export class LiveTask {
  id = "";
  contextId = "";
  state = "submitted";

  /** Tells one status from another of the same state. */
  statusId = "";

  /** @type {Part[]} of the status, or of a bare message */
  message = [];

  /** @type {Map<string, Part[]>} */
  artifacts = new Map();

  /** @type {Record<string, any>} */
  metadata = {};

  /**
   * @param {{artifactId: string, parts?: Part[]}} artifact
   * @param {boolean} [append]
   */
  write({ artifactId, parts = [] }, append) {
    const all = (append && this.artifacts.get(artifactId)) || [];
    this.artifacts.set(artifactId, all);

    for (const part of parts) {
      const last = all.at(-1);
      if (append && last?.text !== undefined && part.text !== undefined) last.text += part.text;
      else all.push({ ...part });
    }
  }

  /** @param {any} item of a stream */
  take({ task, message, statusUpdate, artifactUpdate }) {
    const subject = task ?? message ?? statusUpdate ?? artifactUpdate;
    const { status } = subject;

    this.id ||= task?.id ?? subject.taskId ?? "";
    this.contextId ||= subject.contextId ?? "";
    this.metadata = { ...this.metadata, ...subject.metadata };

    for (const artifact of task?.artifacts ?? []) this.write(artifact);
    if (artifactUpdate) this.write(artifactUpdate.artifact, artifactUpdate.append);

    if (message || status) {
      const name = status?.state.replace("TASK_STATE_", "") ?? "COMPLETED";
      this.state = name.toLowerCase().replace("_", "-").replace("canceled", "cancelled");
      this.statusId = `${name} ${status?.timestamp} ${status?.message?.messageId}`;
      this.message = (message ?? status.message)?.parts ?? [];
    }
  }
}
