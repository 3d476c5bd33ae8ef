// The frame: picks the view from the URL, keeps it fresh, and keeps the reader's place in it.

import { ApiError, dropReads, hasKey, messageOf, read } from "./api";
import { approvalsView } from "./approvals";
import { askForKey, closeKeyForm, forgetKey, isAsking, needsKey, readCaller, useTypedKey } from "./credential";
import { badge, el, empty, fill, notice, part } from "./dom";
import { overviewView } from "./overview";
import { savePlace } from "./patch";
import { playgroundView } from "./playground";
import { providersView } from "./providers";
import { taskView } from "./task";
import { tasksView } from "./tasks";

/**
 * @typedef {object} Screen
 * @property {string} name
 * @property {string} hash
 * @property {import("./dom").View} view
 * @property {() => void} [resume] puts the reader back, once it has been shown and left
 */

const REFRESH_EVERY = 5000;
const SECTIONS = ["tasks", "approvals", "providers", "playground"];

/** @type {Record<string, string>} */
const HEALTH = { ok: "online", degraded: "degraded", unavailable: "store down", disabled: "disabled" };

const keyRefused = (/** @type {unknown} */ error) => ask(error, true);
let playground = playgroundView(keyRefused);

/** @type {Map<string, Screen>} the latest of each kind, to come back to */
const screens = new Map();

/** @type {Screen} */
let screen;

/** @type {string | undefined} the owner and scope that the screens were drawn for */
let viewer;
let list = "#tasks";
let timer = 0;
let latest = 0;

function leave() {
  screen.view.pause?.();
  if (screen.view.node.isConnected) screen.resume = savePlace(screen.view.node);
  part("view").replaceChildren();
}

/**
 * @param {unknown} error
 * @param {boolean} optional
 */
function ask(error, optional) {
  dropReads();
  leave();
  fill(part("problem"));
  askForKey(error, optional);
}

/** @returns {Screen} */
function screenFor(hash = location.hash) {
  const [, path, search] = /^#?([^?]*)(.*)$/.exec(hash) ?? [];
  const [first, id] = path.split("/");
  const name = first === "tasks" && id ? "task" : SECTIONS.includes(first) ? first : "overview";
  const query = new URLSearchParams(search);

  /** @type {Record<string, () => import("./dom").View>} */
  const views = {
    overview: () => overviewView(query, refresh),
    tasks: () => tasksView(query, refresh),
    task: () => taskView(id, refresh, () => list),
    approvals: approvalsView,
    providers: providersView,
    playground: () => playground,
  };

  const known = screens.get(name);
  const chosen = known?.hash === hash ? known : { name, hash, view: views[name]() };
  screens.set(name, chosen);
  return chosen;
}

function enter(resuming = true) {
  screen = screenFor();
  const section = screen.name === "task" ? "tasks" : screen.name;

  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${section}` ? "page" : null;
  }

  // Focus on a section's link stays there; anywhere else it has just vanished.
  if (!document.activeElement?.closest("nav")) part("main").focus({ preventScroll: true });
  closeKeyForm();
  scrollTo(0, 0);
  showNode(resuming && screen.resume ? screen.view.node : el("p", "empty", "Loading…"));
  refresh();
}

/** @param {HTMLElement} node */
function showNode(node) {
  if (node.isConnected) return;
  if (screen.view.node.isConnected) leave();
  part("view").replaceChildren(node);
  if (node === screen.view.node) screen.resume?.();
}

/** @returns {Promise<import("./api").Status>} */
async function readStatus() {
  // The reply for a store that is down is a 503, and still a whole status.
  const status = await read("status").catch((error) => {
    if (error.body?.status === "unavailable") return error.body;
    if (error instanceof ApiError) fill(part("health"), badge("unreachable"));
    throw error;
  });

  const name = status.agent?.name ?? "A2A agent";
  document.title = `${name} – dashboard`;
  fill(part("agent"), name);
  fill(part("health"), badge(HEALTH[status.status]));
  return status;
}

/**
 * A renewed token carries on where the old one ended. Nothing is kept for another caller.
 * @param {?import("./api").Caller} caller
 */
function noteViewer(caller) {
  const now = caller ? `${caller.owner} ${caller.scope}` : viewer;

  if (viewer !== undefined && now !== viewer) {
    leave();
    screens.clear();
    playground.forget();
    screen = screenFor();
  }
  viewer = now;
}

/**
 * @param {import("./api").Status} status
 * @returns {Promise<HTMLElement>} what to show
 */
async function load(status) {
  if (status.status === "disabled") {
    const advice = ["Change ", el("code", {}, "a2a off"), " to ", el("code", {}, "a2a on")];
    return el("div", "card", empty("This agent is disabled", ...advice, " and reload nginx."));
  }

  const caller = await readCaller();
  noteViewer(caller);

  // Provider health lives in nginx, and is most wanted when things are broken.
  if (status.status === "unavailable" && screen.name !== "providers") {
    throw new ApiError(503, `${status.error}.`);
  }

  const { view } = screen;
  await view.refresh(status, caller);
  return view.node;
}

/** @param {unknown} error */
function showFailure(error) {
  if (needsKey(error)) return ask(error, false);

  const detail = `${messageOf(error)} Trying again every ${REFRESH_EVERY / 1000} seconds.`;
  fill(part("problem"), notice("Cannot update this page.", detail));
  if (!screen.view.node.isConnected) part("view").replaceChildren();
  part("view").classList.add("stale");
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  dropReads();
  if (isAsking()) return;

  try {
    const status = await readStatus();
    const node = await load(status);
    if (turn !== latest || isAsking()) return;

    showNode(node);
    part("view").classList.remove("stale");
    const unsafe = status.status === "degraded";
    fill(part("problem"), unsafe && notice("Budgets are not safe.", `${status.error}.`, "warn"));
  } catch (error) {
    if (turn !== latest || isAsking()) return;
    showFailure(error);
  }

  timer = setTimeout(() => document.hidden || refresh(), REFRESH_EVERY);
}

part("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useTypedKey();
  screen.hash = location.hash;
  enter(false);
});

part("key-cancel").addEventListener("click", () => {
  screen.hash = location.hash;
  enter();
});

part("key-button").addEventListener("click", ({ detail }) => {
  if (detail > 1) return;
  if (!hasKey()) return ask(null, true);

  forgetKey();
  leave();
  screens.clear();
  playground.forget();
  playground = playgroundView(keyRefused);
  enter();
});

addEventListener("hashchange", ({ oldURL }) => {
  // A view may have written its filters into the URL since it was opened.
  screen.hash = new URL(oldURL).hash;
  if (screen.name === "tasks" || screen.name === "approvals") list = screen.hash;
  leave();
  enter();
});

// A hidden tab must not hold one of the browser's few connections.
document.addEventListener("visibilitychange", () => (document.hidden ? screen.view.pause?.() : refresh()));

history.scrollRestoration = "manual";
enter();
