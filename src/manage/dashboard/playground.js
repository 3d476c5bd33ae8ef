// The playground: sends real tasks, and shows their answers as they stream.

import { call, isRunning, results, TASK_NOT_FOUND } from "./a2a";
import { Answer } from "./answer";
import { inDoubt, messageOf, statusOf } from "./api";
import { button, card, el, empty, fill, notice, onceButtons, select } from "./dom";
import { throttled } from "./patch";
import { decision } from "./steps";

const POLL_EVERY = 500;

// crypto.randomUUID is missing on a page that came over plain HTTP.
const randomId = () => crypto.getRandomValues(new Uint32Array(6)).join("-");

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
 * @param {(error: unknown) => void} refused asks for another key
 * @returns {import("./dom").View & {forget: () => void}}
 */
export function playgroundView(refused) {
  const skill = select("Skill", []);
  const about = el("p", "hint");
  const model = el("input", { placeholder: "The agent's default", spellcheck: "false" });
  const extra = el("textarea", { class: "mono", rows: "3", placeholder: '{"budget": 0.05}' });
  const text = el("textarea", { "aria-label": "Message", rows: "3", dir: "auto", required: "" });
  const welcome = empty("Try a skill", "This sends a real task, and spends what it costs.");
  const transcript = el("div", "stack transcript follow", welcome);
  const send = el("button", "primary", "Send");
  const controls = el("div", "actions");
  const restart = button("New conversation", forget);

  /** @type {import("./api").Status} */
  let status;
  let maySend = true;

  /** @type {Answer[]} */
  let answers = [];

  /** @type {{answer: Answer, stream: AbortController} | undefined} */
  let sending;

  /** A send that got no reply keeps its id, so that to repeat it starts no second task. */
  let unconfirmed = { request: "", id: "" };

  /** Only a message for the same skill answers a question. */
  const questioner = () => answers.filter((answer) => answer.asked && answer.skill === skill.value).at(-1);

  /** @param {Answer} answer */
  const stopButton = (answer) =>
    maySend && answer.open && onceButtons(answer.id, [["Stop", "danger", () => stop(answer)]]);

  /** @param {Answer} answer */
  function drawAnswer(answer) {
    const tools = maySend && answer.waits && answer.approval?.tools;

    /** @param {boolean} approved */
    const decide = (approved) => {
      const approvals = (tools || []).map(({ id }) => ({ id, approved }));
      return say(approved ? "Approved" : "Declined", answer, { type: "tool_approval_response", approvals });
    };

    const buttons = tools && decision(tools, decide);
    fill(answer.node, answer.content(buttons, answer !== answers.at(-1) && stopButton(answer)));
  }

  /** @param {(Answer | undefined)[]} changed */
  function draw(...changed) {
    const last = answers.at(-1);
    for (const answer of changed) if (answer) drawAnswer(answer);

    const hint = !maySend
      ? el("span", "hint", "Sending needs scope invoke or manage")
      : questioner()?.waits
        ? el("span", "hint", "Your message answers the task that waits")
        : el("span", "hint extra", "Ctrl+Enter sends");

    fill(controls, last && stopButton(last), hint);
    send.disabled = !maySend || Boolean(sending);
    restart.disabled = Boolean(sending);
  }

  const drawSoon = throttled(() => draw(sending?.answer));

  function forget() {
    sending?.stream.abort();
    sending = undefined;
    answers = [];
    transcript.replaceChildren(welcome);
    draw();
  }

  /**
   * Reads a task that has no stream, since it may be answered, cancelled or gone by now.
   * @param {Answer} answer
   */
  async function update(answer) {
    const seen = answer.statusId;

    try {
      const task = await call(status, "GetTask", { id: answer.id, historyLength: 0 });
      if (answer.statusId === seen && !answer.closed) answer.take({ task });
    } catch (error) {
      if (/** @type {any} */ (error).body?.error?.code !== TASK_NOT_FOUND) throw error;
      answer.closed = true;
      answer.remark = () => notice("This task is gone.", "It has expired or was removed.", "warn");
    }
  }

  /**
   * @param {Answer} answer
   * @returns {Promise<boolean>} whether it was done
   */
  async function stop(answer) {
    try {
      const task = await call(status, "CancelTask", { id: answer.id });
      if (sending?.answer === answer) sending.stream.abort();
      answer.take({ task });
      answer.asked = "";
      return true;
    } catch (error) {
      const title = inDoubt(error) ? "Not confirmed." : "Not cancelled.";
      answer.remark = () => answer.open && notice(title, messageOf(error));
      if (statusOf(error) === 401) refused(error);
      if (sending?.answer !== answer) await update(answer).catch(() => {});
      if (answer.state === "cancelled") answer.asked = "";
      return false;
    } finally {
      draw(answer);
    }
  }

  /**
   * A "yes" must go neither to a later question nor to a new task.
   * @param {Answer} answer shows what has become of the task, if that has gone on
   * @param {Answer} asker
   * @param {string} question the status that is being answered
   */
  async function overtaken(answer, asker, question) {
    await update(asker);
    if (!asker.closed && asker.statusId === question) return false;

    const cause = asker.closed
      ? "The task that asked is gone. Send again to start a new one."
      : "The task has gone on since it asked.";
    const { id, contextId, state, statusId, message, artifacts, closed } = asker;
    Object.assign(answer, { id, contextId, state, statusId, message, artifacts, closed });
    answer.remark = () => notice("Not sent.", cause, "warn");
    asker.closed = true;
    asker.asked = "";
    return true;
  }

  /**
   * @param {Answer} answer
   * @param {object} part
   */
  function prepare(answer, part) {
    const metadata = { ...parseMetadata(extra.value), skill: answer.skill };
    if (model.value.trim()) metadata.model = model.value.trim();

    const contextId = answer.previous?.contextId ?? answers.find((earlier) => earlier.contextId)?.contextId;
    const message = { role: "ROLE_USER", parts: [part], contextId, taskId: answer.previous?.id };
    const request = JSON.stringify([message, metadata]);
    if (request !== unconfirmed.request) unconfirmed = { request, id: randomId() };

    return { message: { ...message, messageId: unconfirmed.id }, metadata };
  }

  /**
   * @param {Answer} answer
   * @param {ReturnType<typeof prepare>} params
   * @param {AbortSignal} signal
   */
  async function deliver(answer, params, signal) {
    const streams = status.capabilities?.streaming;
    const options = { signal, headers: { "Idempotency-Key": params.message.messageId } };

    // Without a stream, only an early reply names the task in time to stop it.
    const items = streams
      ? results(status, "SendStreamingMessage", params, options)
      : results(status, "SendMessage", { ...params, configuration: { returnImmediately: true } }, options);

    for await (const item of items) {
      answer.take(item);
      unconfirmed = { request: "", id: "" };

      if (answer.previous && !answer.previous.closed) {
        Object.assign(answer.previous, { closed: true, asked: "" });
        drawAnswer(answer.previous);
      }
      drawSoon();
    }

    while (!streams && answer.open && isRunning(answer) && !signal.aborted) {
      await new Promise((resolve) => setTimeout(resolve, POLL_EVERY));
      await update(answer);
      drawSoon();
    }

    if (isRunning(answer) && !answer.closed) throw new Error("The stream ended early.");
    answer.took = performance.now() - answer.started;
  }

  /**
   * @param {Answer} answer
   * @param {unknown} error
   * @param {boolean} posted
   */
  function explain(answer, error, posted) {
    if (answer.statusId) {
      const detail = "The task goes on, and is read again every few seconds.";
      answer.remark = () => answer.open && isRunning(answer) && notice("The stream broke.", detail, "warn");
      return;
    }

    answer.closed = true;
    answer.remark = () =>
      posted && inDoubt(error)
        ? notice("Not confirmed.", `${messageOf(error)} To send it again starts no second task.`, "warn")
        : notice("Not sent.", messageOf(error));
    if (statusOf(error) === 401) refused(error);
  }

  /**
   * @param {string} words
   * @param {Answer} [asker] whose question this answers
   * @param {object} [data] to send in place of the words; it names the calls that it is about
   * @returns {Promise<boolean>} whether it reached the agent
   */
  async function say(words, asker, data) {
    if (send.disabled) return false;

    const answer = new Answer(asker?.skill ?? skill.value, asker);
    const own = (sending = { answer, stream: new AbortController() });
    const before = answers.at(-1);
    let posted = false;

    answers.push(answer);
    welcome.remove();
    transcript.append(el("pre", "text boxed own", words), answer.node);
    if (!data) text.value = "";
    text.focus({ preventScroll: true });
    draw(before, answer);
    transcript.scrollTop = transcript.scrollHeight;

    try {
      if (!asker || !(await overtaken(answer, asker, data ? asker.statusId : asker.asked))) {
        const params = prepare(answer, data ? { data } : { text: words });
        posted = true;
        await deliver(answer, params, own.stream.signal);
      }
    } catch (error) {
      explain(answer, error, posted);
    }

    if (sending !== own) return false;
    sending = undefined;

    const sent = posted && Boolean(answer.statusId);
    if (!sent && !data) text.value ||= words;
    if (answer.waits) answer.asked = answer.statusId;
    draw(asker, answer);
    return sent;
  }

  function describe() {
    const chosen = status.skills.find(({ id }) => id === skill.value);
    fill(about, chosen?.description ?? "This agent has no skills.");
    text.placeholder = chosen?.examples?.[0] ?? "Your message";
    draw();
  }

  const actions = el("div", "heading", el("div", "actions", send, controls), restart);
  const form = el("form", "card stack", transcript, text, actions);
  const settings = el(
    "div",
    "stack",
    el("label", {}, "Skill", skill),
    about,
    el("label", {}, "Model or combo", model),
    el("label", {}, "Metadata (JSON)", extra),
  );

  skill.addEventListener("change", describe);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    say(text.value, questioner());
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });

  const columns = el("div", "split playground", form, el("aside", {}, card("Send to", null, settings)));

  return {
    node: el("div", "stack", el("h1", {}, "Playground"), columns),
    forget,

    async refresh(latest, caller) {
      const chosen = skill.value;
      status = latest;
      maySend = caller?.scope !== "read";
      fill(skill, status.skills.map(({ id, name }) => el("option", { value: id }, name)));

      // The default skill of a2a_pass is not listed: the remote's skills stand for it.
      const ids = status.skills.map(({ id }) => id);
      const wanted = status.defaultSkill ? [chosen, status.defaultSkill, ...ids] : [chosen];
      const value = wanted.find((id) => ids.includes(id)) ?? "";
      if (skill.value !== value) skill.value = value;
      describe();

      for (const answer of answers) {
        if (!answer.open || answer === sending?.answer || answer === sending?.answer.previous) continue;
        await update(answer);

        // What is typed after the end of a task was shown is not meant for it.
        if (answer.waits) answer.asked ||= answer.statusId;
        else if (!answer.open && !text.value) answer.asked = "";
        draw(answer);
      }
    },
  };
}
