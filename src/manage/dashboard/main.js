// The frame: picks the view from the URL, keeps it fresh and asks for a key.

import { ApiError, hasKey, manage, messageOf, setKey } from "./api";
import { badge, el, empty, fill, notice } from "./dom";
import { overviewView } from "./overview";
import { playgroundView } from "./playground";
import { providersView } from "./providers";
import { taskView } from "./task";
import { tasksView } from "./tasks";

const REFRESH_EVERY = 5000;

/** @type {Record<string, string>} */
const HEALTH = { ok: "online", degraded: "degraded", unavailable: "store down", disabled: "disabled" };

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const keyField = /** @type {HTMLInputElement} */ (part("key"));
const keepField = /** @type {HTMLInputElement} */ (part("key-keep"));

// Unlike the others, this view keeps its conversation while another is shown.
let playground = playgroundView(askForKey);

/** @type {import("./dom").View} */
let view;
let timer = 0;

// Counts refreshes, so that a slow one cannot overwrite a later one.
let latest = 0;

/** @param {string} reason */
function askForKey(reason, optional = true) {
  fill(part("key-reason"), reason);
  part("key-cancel").hidden = !optional;
  part("view").hidden = true;
  part("key-form").hidden = false;
  keyField.focus();
}

function closeKeyForm() {
  keyField.value = "";
  part("key-form").hidden = true;
  part("view").hidden = false;
  fill(part("key-button"), hasKey() ? "Forget key" : "Use a key");
}

function navigate() {
  const [path, query] = location.hash.slice(1).split("?");
  const [name, id] = path.split("/");
  const section = ["tasks", "providers", "playground"].includes(name) ? name : "overview";

  if (section === "tasks") {
    view = id ? taskView(id, refresh) : tasksView(new URLSearchParams(query), refresh);
  } else if (section === "providers") {
    view = providersView();
  } else {
    view = section === "playground" ? playground : overviewView(refresh);
  }

  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${section}` ? "page" : null;
  }

  closeKeyForm();
  part("view").replaceChildren(el("p", "empty", "Loading…"));
  return refresh();
}

/** @returns {Promise<import("./api").Status>} */
async function readStatus() {
  // The reply for a store that is down is a 503, and still a whole status.
  const status = await manage("status").catch((error) => {
    if (error.body?.status === "unavailable") return error.body;
    fill(part("health"), badge("unreachable"));
    throw error;
  });

  const name = status.agent?.name ?? "A2A agent";
  document.title = `${name} – dashboard`;
  fill(part("agent"), name);
  fill(part("health"), badge(HEALTH[status.status]));
  return status;
}

/**
 * @param {import("./api").Status} status
 * @param {import("./dom").View} shown
 * @returns {Promise<HTMLElement>} what to show
 */
async function load(status, shown) {
  if (status.status === "disabled") {
    const advice = ["Change ", el("code", {}, "a2a off"), " to ", el("code", {}, "a2a on")];
    return el("div", "card", empty("This agent is disabled", ...advice, " and reload nginx."));
  }

  // Provider health lives in nginx, and is most wanted when things are broken.
  if (status.status === "unavailable" && location.hash !== "#providers") {
    throw new ApiError(503, `${status.error}.`);
  }

  await shown.refresh(status);
  return shown.node;
}

/** @param {unknown} error */
function showFailure(error) {
  const status = error instanceof ApiError ? error.status : 0;

  if (status !== 401 && status !== 403) {
    const detail = `${messageOf(error)} Trying again every ${REFRESH_EVERY / 1000} seconds.`;
    fill(part("problem"), notice("Cannot update this page.", detail));
    if (!view.node.isConnected) part("view").replaceChildren();
    part("view").classList.add("stale");
    return;
  }

  fill(part("problem"));
  const hint = error instanceof ApiError && error.body?.error?.hint;
  if (hint) askForKey(hint, false);
  else if (status === 403) askForKey(`This page needs scope read or manage. ${messageOf(error)}`, false);
  else askForKey(hasKey() ? "That key is not valid." : "This agent's tasks are private.", false);
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);

  try {
    if (part("key-form").hidden) {
      const shown = view;
      const status = await readStatus();
      const node = await load(status, shown);
      if (turn !== latest) return;
      if (!node.isConnected) part("view").replaceChildren(node);
      part("view").classList.remove("stale");
      const unsafe = status.status === "degraded";
      fill(part("problem"), unsafe && notice("Budgets are not safe.", `${status.error}.`, "warn"));
    }
  } catch (error) {
    if (turn !== latest) return;
    showFailure(error);
  }

  timer = setTimeout(() => document.hidden || refresh(), REFRESH_EVERY);
}

function navigateAndFocus() {
  // Focus on a section's link stays there; anywhere else it is about to vanish.
  if (!document.activeElement?.closest("nav")) part("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  navigate();
}

part("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(keyField.value, keepField.checked);
  navigateAndFocus();
});

part("key-cancel").addEventListener("click", navigateAndFocus);

part("key-button").addEventListener("click", () => {
  if (!hasKey()) return askForKey("It is sent to this server only.");
  setKey("", false);
  playground = playgroundView(askForKey);
  navigate();
});

addEventListener("hashchange", navigateAndFocus);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
