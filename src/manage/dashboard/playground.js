// The playground: an A2A 1.0 client that shows a skill's answer as it streams.

import { ApiError, endpointOf, hasKey, messageOf, parse, request } from "./api";
import { asText, badge, button, card, el, empty, fill, notice, select, span } from "./dom";
import { askedCalls, decision } from "./steps";
import { textOf } from "./task";
import { costOf } from "./tasks";

const TASK_NOT_FOUND = -32001;

/** @param {any} reply of JSON-RPC */
function resultOf(reply) {
  if (reply.error) throw new Error(reply.error.message);
  return reply.result;
}

/**
 * The results in a reply, which is plain JSON if the send was refused.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
async function* results(response) {
  if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    yield resultOf(parse(await response.text()));
    return;
  }

  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";

  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const [first, ...others] = chunk.value.split("\n");
    line += first;

    for (const next of others) {
      if (line.startsWith("data:")) yield resultOf(parse(line.slice(5)));
      line = next;
    }
  }
}

/** @param {any} part */
const asksApproval = ({ data }) =>
  data?.type === "tool_approval_request" && Array.isArray(data.tools) && data.tools.every(Boolean);

/** @param {any} status */
const idOf = ({ state, timestamp, message }) => `${state} ${timestamp} ${message?.messageId}`;

/** One answer in the transcript, built up from stream items. */
class Answer {
  taskId = "";
  contextId = "";
  state = "submitted";
  statusId = "";
  started = performance.now();

  /** @type {Record<string, any>} */
  metadata = {};

  /** @type {Map<string, HTMLElement>} */
  blocks = new Map();

  /** @type {import("./api").Approval | undefined} what its latest status asks for */
  approval;

  output = el("div", "turn");
  footer = el("div", { class: "actions hint", role: "status" }, badge(this.state));
  node = el("div", "turn answer", this.output, this.footer);

  /**
   * @param {string} id
   * @param {string} text
   */
  write(id, text, append = false) {
    const block = this.blocks.get(id) ?? this.output.appendChild(el("pre", "text"));
    this.blocks.set(id, block);
    if (append) block.append(text);
    else block.textContent = text;
  }

  /** @param {any} item */
  take({ task, message, statusUpdate, artifactUpdate }) {
    const subject = task ?? message ?? statusUpdate ?? artifactUpdate;
    const status = subject.status;
    this.taskId ||= task?.id ?? subject.taskId ?? "";
    this.contextId ||= subject.contextId ?? "";
    this.metadata = { ...this.metadata, ...subject.metadata };

    for (const artifact of task?.artifacts ?? (artifactUpdate ? [artifactUpdate.artifact] : [])) {
      this.write(`artifact ${artifact.artifactId}`, textOf(artifact), artifactUpdate?.append);
    }

    /** @type {any[] | undefined} */
    const parts = (message ?? status?.message)?.parts;
    const asking = status?.state === "TASK_STATE_INPUT_REQUIRED" ? parts?.find(asksApproval) : undefined;

    if (status) {
      this.approval = asking?.data;
      this.statusId = idOf(status);
    }
    if (parts) this.write("status", textOf({ parts: parts.filter((part) => part !== asking) }));

    if (message || status) {
      const name = status?.state.replace("TASK_STATE_", "") ?? "COMPLETED";
      this.state = name.toLowerCase().replace("_", "-").replace("canceled", "cancelled");
      fill(this.footer, badge(this.state));
    }
  }

  /** Whether the next message is the answer to its question. */
  get waits() {
    return this.state.endsWith("-required") && this.approval?.by !== "manage";
  }

  /** @param {string} [failure] */
  end(failure) {
    const unfinished = ["submitted", "working"].includes(this.state);
    const cause = failure ?? (unfinished && "The stream ended early; the task may be going on.");
    if (cause) this.output.append(notice(this.taskId ? "Interrupted." : "Not sent.", cause));

    const took = span(performance.now() - this.started);
    const cost = costOf(this.metadata);
    const figures = [asText(this.metadata.response_model), cost && `cost ${cost}`, took];
    fill(
      this.footer,
      !cause && badge(this.state),
      !cause && el("span", {}, figures.filter(Boolean).join(" · ")),
      this.taskId && el("a", { href: `#tasks/${encodeURIComponent(this.taskId)}` }, "Open task"),
    );
  }
}

/** @param {string} text */
function parseMetadata(text) {
  let value;
  try {
    value = JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The metadata is not JSON: ${messageOf(error)}`, { cause: error });
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw new Error("The metadata must be a JSON object.");
  }
  return value;
}

/**
 * @param {(reason: string) => void} askForKey
 * @returns {import("./dom").View}
 */
export function playgroundView(askForKey) {
  const skill = select("Skill", []);
  const about = el("p", "hint");
  const model = el("input", { placeholder: "The agent's default", spellcheck: "false" });
  const extra = el("textarea", { class: "mono", rows: "3", placeholder: '{"budget": 0.05}' });
  const text = el("textarea", { "aria-label": "Message", rows: "3", required: "" });
  const welcome = empty("Try a skill", "This sends a real task, and spends what it costs.");
  const transcript = el("div", "stack", welcome);
  const send = el("button", "primary", "Send");
  const stop = button("Stop", cancel, "danger");
  const restart = button("New conversation", forget);

  /** @type {import("./api").Status} */
  let status;

  /** @type {Answer | undefined} the latest that reached the agent */
  let last;

  /** @type {HTMLElement | undefined} for the approval that it asks for */
  let buttons;

  /**
   * @param {string} method
   * @param {object} params
   */
  const call = (method, params) =>
    request(endpointOf(status), {
      method: "POST",
      headers: { "Content-Type": "application/json", "A2A-Version": "1.0" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });

  function forget() {
    last = undefined;
    transcript.replaceChildren(welcome);
  }

  async function cancel() {
    text.focus();
    try {
      resultOf(await (await call("CancelTask", { id: last?.taskId })).json());
    } catch (error) {
      transcript.append(notice("Not cancelled.", messageOf(error)));
    }
  }

  /**
   * If the question was settled elsewhere, shows what has become of its task.
   * A "yes" must not go to the next question, which nobody here has seen.
   * @param {Answer} answer
   * @returns {Promise<boolean>} whether it was
   */
  async function overtaken(answer) {
    if (!last?.waits) return false;

    const reply = parse(await (await call("GetTask", { id: last.taskId, historyLength: 0 })).text());
    const task = reply.error?.code === TASK_NOT_FOUND ? undefined : resultOf(reply);
    if (task && idOf(task.status) === last.statusId) return false;

    buttons?.remove();
    last = task && answer;
    if (!task) resultOf(reply);

    answer.output.append(notice("Not sent.", "The task has gone on without this answer.", "warn"));
    answer.take({ task });
    return true;
  }

  /**
   * @param {Answer} answer
   * @param {object} [data] to send in place of the text
   */
  async function stream(answer, data) {
    const metadata = { ...parseMetadata(extra.value), skill: skill.value };
    if (model.value.trim()) metadata.model = model.value.trim();

    const message = {
      // crypto.randomUUID is missing on a page that came over plain HTTP.
      messageId: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      role: "ROLE_USER",
      parts: [data ? { data } : { text: text.value }],
      contextId: last?.contextId || undefined,
      taskId: last?.waits ? last.taskId : undefined,
    };

    const method = status.capabilities?.streaming ? "SendStreamingMessage" : "SendMessage";

    for await (const item of results(await call(method, { message, metadata }))) {
      answer.take(item);

      // Until now it could be refused, and the text would be needed again.
      if (last !== answer && !data) text.value = "";
      buttons?.remove();
      last = answer;
      stop.hidden = false;
    }
  }

  /**
   * @param {Answer} answer
   * @param {import("./api").Approval} approval
   */
  function ask(answer, { tools }) {
    answer.output.append(...askedCalls(tools));
    if (!answer.waits) return;

    buttons = decision((approved) => {
      const approvals = tools.map(({ id }) => ({ id, approved }));
      return say(approved ? "Approved" : "Declined", { type: "tool_approval_response", approvals });
    });
    answer.output.append(buttons);
  }

  /**
   * @param {string} shown
   * @param {object} [data] to send in place of the text
   * @returns {Promise<boolean>} whether it reached the agent
   */
  async function say(shown, data) {
    if (send.disabled) return false;

    const answer = new Answer();
    welcome.remove();
    transcript.append(el("pre", "text boxed own", shown), answer.node);
    scroller.scrollTop = 0;
    text.focus();
    send.disabled = restart.disabled = true;

    try {
      if (!(await overtaken(answer))) await stream(answer, data);
      answer.end();
      if (answer.approval) ask(answer, answer.approval);
    } catch (error) {
      answer.end(messageOf(error));
      if (error instanceof ApiError && error.status === 401) {
        askForKey(hasKey() ? "That key is not valid." : "This agent needs a key to send.");
      }
    }

    send.disabled = restart.disabled = false;
    stop.hidden = true;
    return last === answer;
  }

  function describe() {
    const chosen = status.skills.find(({ id }) => id === skill.value);
    fill(about, chosen?.description ?? "This agent has no skills.");
    text.placeholder = chosen?.examples?.[0] ?? "Your message";
  }

  const keys = el("span", "hint extra", "Ctrl+Enter sends");
  const actions = el("div", "heading", el("div", "actions", send, stop, keys), restart);
  const scroller = el("div", "transcript", transcript);
  const form = el("form", "card stack", scroller, text, actions);
  const settings = el(
    "div",
    "stack",
    el("label", {}, "Skill", skill),
    about,
    el("label", {}, "Model or combo", model),
    el("label", {}, "Metadata (JSON)", extra),
  );

  stop.hidden = true;
  skill.addEventListener("change", describe);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    say(text.value);
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });

  const columns = el("div", "split playground", form, el("aside", {}, card("Send to", null, settings)));

  return {
    node: el("div", "stack", el("h1", {}, "Playground"), columns),

    async refresh(latest) {
      const chosen = skill.value;
      status = latest;
      fill(skill, ...status.skills.map(({ id, name }) => el("option", { value: id }, name)));
      // The default skill of a2a_pass is not listed: the remote's skills stand for it.
      const ids = status.skills.map(({ id }) => id);
      const wanted = status.defaultSkill ? [chosen, status.defaultSkill, ...ids] : [chosen];
      skill.value = wanted.find((id) => ids.includes(id)) ?? "";
      describe();
    },
  };
}
