// One task: what was asked and answered, its steps, its timeline and how it was routed.

import { isOpen, isRunning, LiveTask, results } from "./a2a";
import { inDoubt, messageOf, post, readTask, statusOf, stringify } from "./api";
import { conversationCard } from "./conversation";
import { asText, badge, card, clock, el, empty, facts, fill, keyed } from "./dom";
import { notice, onceButtons, tone } from "./dom";
import { longText } from "./parts";
import { throttled } from "./patch";
import { costOf, moment, routingCard, sinceStart } from "./routing";
import { askedCalls, decision, stepsCard } from "./steps";
import { callerLink, duration, searchLink } from "./tasks";

/**
 * @typedef {import("./api").Task} Task
 * @typedef {import("./api").TaskReply} TaskReply
 * @typedef {import("./api").Approval} Approval
 */

// How soon the task is read again: after its stream gave a status, and if it has no stream.
const AFTER_STATUS = 250;
const WITHOUT_STREAM = 1000;

/** @param {Task} task */
function timeline(task) {
  const moments = task.events.map(({ state, timestamp, message }, i) =>
    moment(tone(state), state, i ? sinceStart(task, timestamp) : clock(timestamp), message),
  );
  return card("Timeline", null, el("ol", "timeline", moments));
}

/** @param {TaskReply} reply */
const summary = ({ task, canceledBy }) =>
  facts([
    ["Skill", task.skill],
    ["Caller", callerLink(task.owner ?? "anonymous")],
    ["Created", clock(task.createdAt)],
    ["Took", duration(task)],
    ["Cost", costOf(task.skillMetadata)],
    ["Cancelled by", canceledBy === "caller" ? "the caller" : canceledBy],
    ["Context", task.contextId && el("div", "brief", searchLink(task.contextId))],
  ]);

/** @param {Approval} [approval] */
const idsOf = (approval) => approval?.tools.map(({ id }) => id);

/**
 * @param {string} id as it stands in the URL
 * @param {() => Promise<void>} refresh
 * @param {() => string} back the URL of the list that led here
 * @returns {import("./dom").View}
 */
export function taskView(id, refresh, back) {
  const node = el("div", "stack");

  /** @type {TaskReply | null} */
  let reply = null;

  /** @type {import("./api").Caller | null} */
  let caller = null;

  /** @type {LiveTask | undefined} */
  let live;

  /** @type {AbortController | undefined} */
  let stream;

  let timer = 0;
  let reading = false;

  /** The delay of a refresh that was called for during another. */
  let again = 0;

  /**
   * What there is to say of an action that failed. It is asked at every drawing, so that it
   * can fall silent when the task shows it to be wrong.
   * @type {(reply: TaskReply) => import("./dom").Child}
   */
  let failure = () => null;

  /**
   * @param {string} action
   * @param {object} body
   * @param {(error: unknown, reply: TaskReply) => import("./dom").Child} explain
   * @returns {Promise<boolean>} whether it was done
   */
  async function act(action, body, explain) {
    let done = true;
    failure = () => null;

    await post(`tasks/${encodeURIComponent(id)}/${action}`, body).catch((error) => {
      done = false;
      failure = (latest) => explain(error, latest);
    });

    await refresh();
    draw();
    return done;
  }

  /**
   * @param {string} refused
   * @param {unknown} error
   */
  const setback = (refused, error) =>
    inDoubt(error)
      ? notice("Not confirmed.", `${messageOf(error)} It is safe to try again.`, "warn")
      : notice(refused, messageOf(error));

  const cancel = () =>
    act("cancel", {}, (error, { task }) => {
      if (isOpen(task)) return setback("Not cancelled.", error);
      return task.state !== "cancelled" && notice("Not cancelled.", `The task ${task.state} first.`, "warn");
    });

  /**
   * @param {boolean} approved
   * @param {string[] | undefined} ids
   */
  const decide = (approved, ids) =>
    act("approve", { approved, ids }, (error, { approval }) => {
      if (asText(idsOf(approval)) === asText(ids)) return setback("Not decided.", error);
      const late = "Those calls no longer waited. Steps shows what became of them.";
      return statusOf(error) === 409 && notice("Already settled.", late, "warn");
    });

  /** @param {Approval} approval as nginx stored it; a message could be forged */
  function question(approval) {
    const buttons =
      caller?.scope === "manage"
        ? decision(approval.tools, (approved) => decide(approved, idsOf(approval)))
        : el("p", "hint", "Deciding needs scope manage.");
    const who = approval.by === "manage" ? "Only management can decide" : "The caller can decide too";
    const calls = el("div", "stack", askedCalls(approval.tools), buttons);
    return card("Waiting for approval", el("span", "hint", who), calls);
  }

  /** @param {Task} task */
  const cancelButton = (task) =>
    isOpen(task) &&
    (caller?.scope === "read"
      ? el("span", "hint", "Cancelling needs scope manage")
      : onceButtons("cancel", [["Cancel task", "danger", cancel]]));

  /** @param {TaskReply} reply */
  function details(reply) {
    const { task, steps, approval } = reply;
    const json = longText(stringify(reply, 2), "mono");
    const raw = el("details", "card", el("summary", {}, "As JSON"), json);
    const calls = stepsCard(steps ?? task.skillMetadata?.steps, Boolean(steps), caller);
    const left = el("div", "stack", conversationCard(reply, live), calls, raw);
    const right = el("div", "stack", timeline(task), routingCard(reply));
    const failed = failure(reply);

    return [
      failed && el("div", { class: "failure", role: "alert" }, failed),
      approval && question(approval),
      keyed("summary", el("div", "card", summary(reply))),
      el("div", "split", left, right),
    ];
  }

  function draw() {
    const state = el("span", { role: "status" }, reply && badge(reply.task.state));
    const title = el("div", "actions", el("h1", {}, "Task"), el("span", "mono soft", id), state);
    const missing = empty("No such task", "It has passed its retention, or it is someone else's.");

    fill(
      node,
      el("div", {}, el("a", { href: back() }, back() === "#approvals" ? "← Approvals" : "← All tasks")),
      el("div", "heading", title, reply && cancelButton(reply.task)),
      reply ? details(reply) : el("div", "card", missing),
    );
  }

  const drawSoon = throttled(draw);

  /**
   * A refresh drops the one before it, so on a slow link a busy stream would let none finish.
   * @param {number} delay
   */
  function refreshIn(delay) {
    if (reading) {
      again = delay;
      return;
    }

    timer ||= setTimeout(async () => {
      timer = again = 0;
      reading = true;
      await refresh();
      reading = false;
      if (again) refreshIn(again);
    }, delay);
  }

  /**
   * The stream brings the output; for all else, it only says when to read the task again.
   * @param {import("./api").Status} status
   * @param {Task} task
   */
  async function follow(status, task) {
    const own = (stream = new AbortController());
    const fresh = new LiveTask();

    try {
      for await (const item of results(status, "SubscribeToTask", { id: task.id }, own)) {
        fresh.take(item);
        live = fresh;
        drawSoon();
        if (item.statusUpdate || fresh.state !== reply?.task.state) refreshIn(AFTER_STATUS);
      }
    } catch {
      // Reading the task again shows the same, only later.
    }

    if (stream !== own) return;
    stream = undefined;
    if (isRunning(task)) refreshIn(WITHOUT_STREAM);
  }

  function pause() {
    stream?.abort();
    stream = undefined;
    clearTimeout(timer);
    timer = again = 0;
  }

  return {
    node,
    pause,

    async refresh(status, latest) {
      const streamed = Boolean(stream);
      reply = await readTask(id);
      caller = latest;

      // A reply that was asked for while the stream ran may have less output than that gave.
      if (!reply || !isOpen(reply.task)) pause();
      if (!stream && !(streamed && reply && isOpen(reply.task))) live = undefined;
      draw();

      // Tabs opened in the background would use up the browser's few connections to nginx.
      if (!reply || !isOpen(reply.task) || stream || document.hidden) return;
      if (status.capabilities?.streaming) follow(status, reply.task);
      else if (isRunning(reply.task)) refreshIn(WITHOUT_STREAM);
    },
  };
}
