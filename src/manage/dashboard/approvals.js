// The tasks that wait for an approval, the longest first. The decision is made on a task's page.

import { read } from "./api";
import { asText, clock, count, el, empty, fill, plural, table } from "./dom";
import { plainJson } from "./steps";
import { callerCell, taskLink } from "./tasks";

/** @typedef {import("./api").Task} Task */

// Tasks that wait for other input are read too, so a refresh must end somewhere.
const MOST_PAGES = 5;

/** @param {Task} task */
const askedFor = ({ approval }) =>
  (approval?.tools ?? []).map(({ name, args }) => `${asText(name)} ${plainJson(args, 0)}`).join(", ");

/** @param {Task[]} tasks */
const waitingTable = (tasks) =>
  table(
    [
      ["Calls", "wide", (task) => taskLink(task.id, askedFor(task).slice(0, 300))],
      ["Skill", "soft", (task) => task.skill],
      ["Caller", "soft", callerCell],
      ["Who decides", "soft extra", ({ approval }) => (approval?.by === "manage" ? "management" : "caller or management")],
      ["Since", "number soft", (task) => clock(task.updatedAt)],
    ],
    tasks,
    (task) => task.id,
    "task-list",
  );

async function readWaiting() {
  /** @type {Task[]} */
  const tasks = [];
  let cursor;

  for (let pages = 0; pages < MOST_PAGES && (cursor || !pages); pages++) {
    /** @type {import("./api").Page} */
    const page = await read("tasks", { state: "input-required", limit: 200, cursor });
    tasks.push(...page.tasks);
    cursor = page.nextCursor;
  }

  return { tasks, more: Boolean(cursor) };
}

/** @returns {import("./dom").View} */
export function approvalsView() {
  const total = el("span", "hint");
  const list = el("section", "card");

  return {
    node: el("div", "stack", el("div", "heading", el("h1", {}, "Approvals"), total), list),

    async refresh(_, caller) {
      const { tasks, more } = await readWaiting();
      const waiting = tasks.filter((task) => task.approval);
      waiting.sort((a, b) => a.updatedAt.localeCompare(b.updatedAt));

      const none =
        caller?.scope === "invoke"
          ? empty("Approvals need scope read or manage", "Use a key that has one of them.")
          : empty(more ? "None among the newest" : "Nothing waits for approval");
      const among = more ? `, among the newest ${count(tasks.length)} that wait for input` : "";

      fill(total, (waiting.length > 0 || more) && plural(waiting.length, "task") + among);
      fill(list, waiting.length ? waitingTable(waiting) : none);
    },
  };
}
