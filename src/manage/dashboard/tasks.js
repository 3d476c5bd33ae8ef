// The list of tasks, with its search, filters and page in the URL.

import { isOpen, OPEN_STATES } from "./a2a";
import { read, readTask } from "./api";
import { badge, button, clock, dollars, el, empty, fill, plural, select, span, table } from "./dom";
import { preview } from "./parts";
import { inUse } from "./patch";

/**
 * @typedef {import("./api").Task} Task
 * @typedef {import("./api").Page} Page
 * @typedef {Record<string, string | number | null | undefined>} Query
 */

const PAGE_SIZE = 25;
const MOST_GUESSES = 12;
const STATES = [...OPEN_STATES, "completed", "failed", "cancelled"];
const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/i;

/** @param {Task} task */
export const duration = (task) =>
  !isOpen(task) && span(Date.parse(task.updatedAt) - Date.parse(task.createdAt));

/**
 * A token's owner without its issuer, which would fill the column.
 * @param {string} owner
 */
export const shortOwner = (owner) => owner.replace(/^jwt:[^#]*#/, "jwt:");

/** @param {string} text a caller or a context */
export const searchLink = (text, label = text) =>
  el("a", { href: `#tasks?q=${encodeURIComponent(text)}`, title: text }, label);

/** @param {string} name an owner, or a word for tasks that have none of their own */
export const callerLink = (name) => (name.includes(":") ? searchLink(name, shortOwner(name)) : name);

/** @param {Task} task */
export const callerCell = ({ owner }) => owner && el("span", { title: owner }, shortOwner(owner));

/** @param {Task} task */
function opening({ id, input }) {
  const message = input.messages.at(-1);
  return preview(message?.parts ?? [{ text: message?.content ?? "" }]) || id;
}

/**
 * @param {string} id
 * @param {import("./dom").Child[]} label
 */
export const taskLink = (id, ...label) => el("a", { href: `#tasks/${encodeURIComponent(id)}` }, label);

/** @param {Task[]} tasks */
const taskTable = (tasks) =>
  table(
    [
      ["State", "", (task) => badge(task.state)],
      ["Message", "wide", (task) => taskLink(task.id, opening(task))],
      ["Skill", "soft extra", (task) => task.skill],
      ["Caller", "soft", callerCell],
      ["Cost", "number extra", ({ skillMetadata: m }) => m?.cost_envelope && dollars(m.cost_envelope.actual)],
      ["Took", "number extra", duration],
      ["Created", "number soft", (task) => clock(task.createdAt)],
    ],
    tasks,
    (task) => task.id,
    "task-list",
  );

const noTasks = () =>
  empty(
    "No tasks yet",
    "Send one from the ",
    el("a", { href: "#playground" }, "playground"),
    ". Finished tasks stay for ",
    el("code", {}, "a2a_task_retention"),
    ".",
  );

/**
 * A page of tasks that takes in new ones, unless the reader has scrolled into it or would lose a row.
 * @param {() => void} refresh
 */
export function taskList(refresh) {
  const node = el("div", {});

  /** @type {Task[]} */
  let shown = [];
  let asked = "";

  /** @param {Page} page */
  const dropsRowInUse = ({ tasks }) =>
    [...node.querySelectorAll("tbody tr")].some(
      (row) => inUse(row) && !tasks.some(({ id }) => id === row.getAttribute("data-key")),
    );

  /**
   * @param {Task[]} tasks
   * @param {() => HTMLElement} none
   * @param {import("./dom").Child} [above]
   */
  function show(tasks, none, above) {
    shown = tasks;
    fill(node, above, tasks.length ? taskTable(tasks) : none());
  }

  /**
   * @param {Query} query
   * @returns {Promise<Page>}
   */
  async function load(query, none = noTasks) {
    /** @type {Page} */
    const page = await read("tasks", query);
    const newest = asked === JSON.stringify(query) && !query.cursor && shown[0]?.createdAt;
    asked = JSON.stringify(query);

    const scrolled = node.getBoundingClientRect().top < 0;
    const holds = newest && page.tasks[0]?.createdAt > newest && (scrolled || dropsRowInUse(page));

    /** @type {Page} */
    const held = holds ? await read("tasks", { ...query, to: newest }) : page;
    const newer = page.total - held.total;

    if (newer <= 0 || !held.tasks.length) {
      show(page.tasks, none);
      return page;
    }

    const release = button(`Show ${plural(newer, "newer task")}`, () => {
      asked = "";
      refresh();
    });
    show(held.tasks, none, el("div", "newer", release));
    return { ...held, total: page.total };
  }

  return { node, load, show };
}

/**
 * The owners that a name may stand for, the likeliest first. The API takes only whole ones, so
 * issuers and parts of names are looked for among the recent tasks and spending.
 * @param {string} text
 */
async function ownersNamed(text) {
  const [{ tasks }, { usage }] = await Promise.all([
    read("tasks/history", { limit: 500 }),
    read("usage", { by: "owner", days: 2 }),
  ]);

  /** @type {string[]} */
  const known = [...tasks, ...usage].flatMap(({ owner }) => (owner?.includes(":") ? [owner] : []));
  const name = text.replace(/^jwt:/, "");
  const kinds = ["", "key:", "identity:", ...known.flatMap((owner) => /^jwt:[^#]*#/.exec(owner) ?? [])];
  const similar = known.filter((owner) => shortOwner(owner).toLowerCase().includes(text.toLowerCase()));
  const whole = kinds.map((kind) => (kind ? kind + name : text)).filter((owner) => owner.includes(":"));
  return [...new Set([...whole, ...similar])].slice(0, MOST_GUESSES);
}

/**
 * What a search means: a task, or the filters that have tasks.
 * @param {string} text
 * @returns {Promise<{task?: Task, filters: Query[]}>}
 */
async function lookUp(text) {
  const id = UUID.exec(text)?.[0].toLowerCase() ?? text;
  const reply = /^[\w-]+$/.test(id) && (await readTask(id));
  if (reply) return { task: reply.task, filters: [] };

  const owners = /^(key:|identity:|jwt:.*#)/.test(text) ? [text] : await ownersNamed(text);
  const filters = [...owners.map((owner) => ({ owner })), { contextId: text }];
  const pages = await Promise.all(filters.map((filter) => read("tasks/history", { ...filter, limit: 1 })));
  return { filters: filters.filter((_, i) => pages[i].total) };
}

/**
 * @param {URLSearchParams} query
 * @param {() => void} refresh
 * @returns {import("./dom").View}
 */
export function tasksView(query, refresh) {
  const hint = "Task id, context id or caller";
  const search = el("input", { type: "search", "aria-label": "Search", placeholder: hint, maxlength: "1000" });
  const form = el("form", { class: "search", role: "search" }, search, el("button", {}, "Find"));
  const state = select("State", [["", "Any state"]]);
  const skill = select("Skill", [["", "Any skill"]]);
  state.append(...STATES.map((name) => new Option(name, name, false, name === query.get("state"))));
  search.value = query.get("q") ?? "";

  /** @type {string[]} the cursors of the pages before this one */
  let earlier = history.state?.earlier ?? [];
  let next = "";

  /** @type {Query[]} what the search was found to mean */
  let meanings = [];

  /** @param {Record<string, string>} changes */
  function change(changes, cursors = [""]) {
    for (const [name, value] of Object.entries({ ...changes, cursor: cursors.at(-1) })) {
      if (value) query.set(name, value);
      else query.delete(name);
    }

    earlier = cursors.slice(0, -1);
    next = "";
    history.replaceState({ earlier }, "", `#tasks?${query}`);
    if (heading.getBoundingClientRect().top < 0) scrollTo(0, 0);
    refresh();
  }

  function find() {
    meanings = [];
    change({ q: search.value.trim().replace(/^"(.*)"$/, "$1") });
  }

  state.addEventListener("change", () => change({ state: state.value }));
  skill.addEventListener("change", () => change({ skill: skill.value }));
  search.addEventListener("input", () => search.value || find());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    find();
  });

  /** @param {string[]} ids */
  function offerSkills(ids) {
    const offered = new Set([...skill.options].map((option) => option.value));
    const added = [...new Set(ids)].filter((id) => !offered.has(id));
    skill.append(...added.map((id) => new Option(id, id, false, id === query.get("skill"))));
  }

  const newer = button("Newer", () => change({}, earlier));
  const older = button("Older", () => next && change({}, [...earlier, query.get("cursor") ?? "", next]));
  const total = el("span", "hint");
  const pager = el("div", "heading pager", total, el("div", "actions", newer, older));
  const heading = el("div", "heading", el("h1", {}, "Tasks"), el("div", "actions filters", form, state, skill));
  const others = el("p", "actions hint");
  const list = taskList(refresh);

  function none() {
    if (query.has("cursor")) return empty("No older tasks", "They have passed their retention.");
    if (query.has("q")) return empty("No task matches", "Give a whole id, or a caller such as key:support.");
    return state.value || skill.value ? empty("No task matches", "Try another state or skill.") : noTasks();
  }

  /** @returns {Promise<Page>} */
  async function load() {
    const text = query.get("q");

    if (text && !meanings.length) {
      const { task, filters } = await lookUp(text);
      const tasks = task ? [task] : [];
      meanings = filters;

      if (!filters.length) {
        list.show(tasks, none);
        return { tasks, total: tasks.length };
      }
    }

    const filter = { ...meanings[0], state: state.value, skill: skill.value };
    return list.load({ ...filter, limit: PAGE_SIZE, cursor: query.get("cursor") }, none);
  }

  return {
    node: el("div", "stack", heading, others, el("section", "card", list.node, pager)),

    async refresh(status) {
      offerSkills([...status.skills.map(({ id }) => id), query.get("skill") ?? ""]);

      const page = await load();
      const owners = meanings.slice(1).flatMap(({ owner }) => (owner ? [searchLink(String(owner))] : []));
      const whose = meanings[0]?.owner ? ` of ${meanings[0].owner}` : meanings.length ? " in this context" : "";

      next = page.nextCursor ?? "";
      fill(total, plural(page.total, "task") + whose);
      fill(others, "Other callers that match:", owners);
      others.hidden = !owners.length;
      pager.hidden = !page.tasks.length && !query.has("cursor");
      newer.disabled = !query.has("cursor");
      older.disabled = !next;
    },
  };
}
