// Elements and formats. Strings only ever become text nodes, never markup.

import { stringify } from "./api";
import { patch } from "./patch";

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @typedef {object} View
 * @property {HTMLElement} node
 * @property {(status: import("./api").Status, caller: ?import("./api").Caller) => Promise<void>} refresh
 * @property {() => void} [pause] it is out of sight until the next refresh
 */

/** @type {Map<string, string>} */
const TONES = new Map(
  Object.entries({
    good: ["completed", "healthy", "online"],
    busy: ["submitted", "working", "recovering", "running"],
    warn: ["input-required", "auth-required", "degraded", "limited", "awaiting approval", "input required", "key not recognised"],
    bad: ["failed", "rejected", "down", "store down", "unreachable", "invalid", "key refused"],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

/**
 * @template {ParentNode} Parent
 * @param {Parent} parent
 * @param {(Child | Child[])[]} children
 */
function adopt(parent, children) {
  let text = "";

  // Adjacent strings make one node, which a longer text then only extends.
  for (const child of children.flat()) {
    if (typeof child === "string") {
      text += child;
    } else if (child) {
      if (text) parent.append(text);
      parent.append(child);
      text = "";
    }
  }

  if (text) parent.append(text);
  return parent;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes or just the classes
 * @param {(Child | Child[])[]} children
 */
export function el(tag, attributes, ...children) {
  const node = adopt(document.createElement(tag), children);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) node.setAttribute(name, value);
  return node;
}

/** @param {string} id of an element in page.html */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes these the parent's content, keeping the nodes that are there already; see patch.js.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children newly made
 */
export const fill = (parent, ...children) => patch(parent, adopt(new DocumentFragment(), children));

/**
 * Names a node, so that fill() finds it again wherever it moves among its siblings.
 * @template {Element} Keyed
 * @param {string} key
 * @param {Keyed} node
 */
export function keyed(key, node) {
  node.setAttribute("data-key", key);
  return node;
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => void} action
 */
export function button(label, action, classes = "") {
  const node = el("button", { type: "button", class: classes }, label);
  node.addEventListener("click", action);
  return node;
}

/**
 * Buttons that change something, of which one works, once. They work again only if it failed.
 * @param {string} subject what they act on; another subject gets new buttons
 * @param {[label: string, classes: string, act: () => Promise<boolean>][]} choices
 */
export function onceButtons(subject, choices) {
  const node = el("fieldset", { class: "actions", "data-keep": "" });

  for (const [label, classes, act] of choices) {
    /** @param {MouseEvent} event */
    const click = async ({ detail }) => {
      if (detail > 1) return;
      node.disabled = true;
      node.disabled = await act();
    };
    node.append(button(label, click, classes));
  }

  return keyed(subject, node);
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} options
 */
export function select(label, options) {
  const nodes = options.map(([value, text]) => el("option", { value }, text));
  return el("select", { "aria-label": label }, ...nodes);
}

/**
 * @param {string} title
 * @param {Child} aside stands opposite the title
 * @param {Child[]} children
 */
export const card = (title, aside, ...children) =>
  keyed(title, el("section", "card", el("div", "heading", el("h2", {}, title), aside), children));

/** @param {string} word a task's state, a step's outcome or a provider's status */
export const tone = (word) => TONES.get(word) ?? "idle";

/** @param {string} word */
export const badge = (word) => el("span", `badge ${tone(word)}`, word);

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => el("p", "empty", el("strong", {}, title), ...advice);

/**
 * @param {string} title
 * @param {string} detail
 */
export const notice = (title, detail, kind = "bad") =>
  el("p", `notice ${kind}`, el("strong", {}, title), " ", detail);

/** @param {[name: string, value: Child][]} pairs those without a value are left out */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  const items = known.map(([name, value]) =>
    keyed(name, el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );
  return el("dl", "facts", items);
}

/**
 * A click anywhere in a row follows its link, unless it selected text.
 * @param {MouseEvent} event
 */
function followRow(event) {
  const target = /** @type {Element} */ (event.target);
  const link = target.closest("tr")?.querySelector("a");
  if (!link || event.button > 1 || target.closest("a") || !getSelection()?.isCollapsed) return;

  link.focus({ preventScroll: true });
  if (event.button || event.ctrlKey || event.metaKey) open(link.href);
  else link.click();
}

/**
 * @template Row
 * @param {[title: string, classes: string, cell: (row: Row) => Child][]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 */
export function table(columns, rows, keyOf, classes = "") {
  const head = columns.map(([title, kind]) => el("th", { scope: "col", class: kind }, title));

  /** @param {Row} row */
  const cells = (row) =>
    columns.map(([, kind, cell]) => el("td", kind, el("div", { dir: "auto" }, cell(row) || "–")));

  const body = el("tbody", {}, rows.map((row) => keyed(keyOf(row), el("tr", {}, cells(row)))));
  body.addEventListener("click", followRow);
  body.addEventListener("auxclick", followRow);
  return el("table", `list ${classes}`, el("thead", {}, el("tr", {}, head)), body);
}

/**
 * @param {number} share from 0 to 1
 * @param {string} label
 */
export function meter(share, label, classes = "") {
  const level = el("span", {});
  level.style.width = `${(share * 100).toFixed(1)}%`;
  return el("span", { class: `meter ${classes}`, role: "img", "aria-label": label }, level);
}

/** @param {unknown} value any JSON, since a skill's metadata has no fixed shape */
export const asText = (value) =>
  value == null ? "" : typeof value === "string" ? value : stringify(value);

/** @param {number} n */
export const count = (n) => n.toLocaleString("en-US");

/** @param {number} n */
export const compact = (n) =>
  n.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {unknown} amount */
export function dollars(amount) {
  if (typeof amount !== "number") return "unknown";
  const digits =
    amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2 };
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/**
 * Unrounded, for a price or the cost of one task.
 * @param {unknown} amount
 */
export const exactDollars = (amount) =>
  typeof amount === "number"
    ? amount.toLocaleString("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 12 })
    : "unknown";

/** @param {number} ms */
export function span(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60e3) return `${Number((ms / 1000).toFixed(1))} s`;
  if (ms < 3600e3) return `${Number((ms / 60e3).toFixed(1))} min`;
  return `${Number((ms / 3600e3).toFixed(1))} h`;
}

/**
 * Local time, with the date unless it is today's.
 * @param {string} iso
 */
export function clock(iso) {
  const time = new Date(iso);
  const today = time.toDateString() === new Date().toDateString();
  const date = time.toLocaleDateString("en-US", { month: "short", day: "numeric" });
  return `${today ? "" : `${date}, `}${time.toLocaleTimeString("en-GB")}`;
}
