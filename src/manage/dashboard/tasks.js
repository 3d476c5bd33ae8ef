// The list of tasks, with its filters in the URL.

import { manage } from "./api";
import { badge, button, clock, count, dollars, el, empty, fill } from "./dom";
import { select, span, table } from "./dom";

/** @typedef {import("./api").Task} Task */

const PAGE_SIZE = 25;
const OPEN_STATES = ["submitted", "working", "input-required", "auth-required"];
const STATES = [...OPEN_STATES, "completed", "failed", "cancelled"];

/** @param {Task} task */
export const isOpen = (task) => OPEN_STATES.includes(task.state);

/** @param {Task} task */
export const duration = (task) =>
  !isOpen(task) && span(Date.parse(task.updatedAt) - Date.parse(task.createdAt));

/** @param {Record<string, any> | undefined} metadata a skill's */
export const costOf = (metadata) => metadata?.cost_envelope && dollars(metadata.cost_envelope.actual);

export const noTasks = () =>
  empty(
    "No tasks yet",
    "Send one from the ",
    el("a", { href: "#playground" }, "playground"),
    ". Finished tasks stay for ",
    el("code", {}, "a2a_task_retention"),
    ".",
  );

/** @param {Task} task */
function link({ id, input }) {
  const opening = input.messages.at(-1)?.content.trim().slice(0, 200);
  return el("a", { href: `#tasks/${encodeURIComponent(id)}` }, opening || id);
}

/** @param {Task[]} tasks */
export function taskTable(tasks) {
  const node = table(
    [
      ["State", "", (task) => badge(task.state)],
      ["Message", "wide", link],
      ["Skill", "soft extra", (task) => task.skill],
      ["Caller", "soft extra", (task) => task.owner],
      ["Cost", "number extra", (task) => costOf(task.skillMetadata)],
      ["Took", "number extra", duration],
      ["Created", "number soft", (task) => clock(task.createdAt)],
    ],
    tasks,
  );
  node.className = "task-list";
  return node;
}

/**
 * @param {URLSearchParams} query
 * @param {() => void} refresh
 * @returns {import("./dom").View}
 */
export function tasksView(query, refresh) {
  const state = select("State", [["", "Any state"]]);
  const skill = select("Skill", [["", "Any skill"]]);
  state.append(...STATES.map((name) => new Option(name, name, false, name === query.get("state"))));

  // A page of large tasks may come back short, so each page's start is kept.
  let starts = [0];
  let shown = 0;

  /** @param {number[]} pages */
  function turnTo(pages) {
    starts = pages;
    refresh();
  }

  const offset = () => starts[starts.length - 1];
  const newer = button("Newer", () => turnTo(starts.length > 1 ? starts.slice(0, -1) : starts));
  const older = button("Older", () => turnTo([...starts, offset() + shown]));
  const position = el("span", "hint");
  const pager = el("div", "heading pager", position, el("div", "actions", newer, older));
  const list = el("div", {});

  for (const [name, field] of Object.entries({ state, skill })) {
    field.addEventListener("change", () => {
      if (field.value) query.set(name, field.value);
      else query.delete(name);
      history.replaceState(null, "", `#tasks?${query}`);
      turnTo([0]);
    });
  }

  /** @param {string[]} ids */
  function offerSkills(ids) {
    const offered = new Set([...skill.options].map((option) => option.value));
    const added = [...new Set(ids)].filter((id) => !offered.has(id));
    skill.append(...added.map((id) => new Option(id, id, false, id === query.get("skill"))));
  }

  const heading = el("div", "heading", el("h1", {}, "Tasks"), el("div", "actions", state, skill));

  return {
    node: el("div", "stack", heading, el("section", "card", list, pager)),

    async refresh(status) {
      offerSkills([...status.skills.map(({ id }) => id), query.get("skill") ?? ""]);

      const route = () =>
        `tasks?limit=${PAGE_SIZE}&offset=${offset()}&state=${state.value}` +
        `&skill=${encodeURIComponent(skill.value)}`;
      const asked = route();

      /** @type {import("./api").Page} */
      const { tasks, total } = await manage(asked);
      if (asked !== route()) return;
      if (!tasks.length && offset() > 0) return turnTo([0]);

      const none =
        state.value || skill.value
          ? empty("No task matches", "Try another state or skill.")
          : noTasks();

      shown = tasks.length;
      fill(list, shown ? taskTable(tasks) : none);
      fill(position, `${count(offset() + 1)}–${count(offset() + shown)} of ${count(total)}`);
      pager.hidden = !shown;
      newer.disabled = offset() === 0;
      older.disabled = offset() + shown >= total;
    },
  };
}
