// Elements and formats. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @typedef {object} View
 * @property {HTMLElement} node
 * @property {(status: import("./api").Status) => Promise<void>} refresh
 */

/** @type {Map<string, string>} */
const TONES = new Map(
  Object.entries({
    good: ["completed", "healthy", "online"],
    busy: ["submitted", "working", "recovering", "running"],
    warn: ["input-required", "auth-required", "degraded", "limited", "awaiting approval", "input required"],
    bad: ["failed", "rejected", "down", "store down", "unreachable", "invalid"],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

const LONG_TEXT = 20000;

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes or just the classes
 * @param {Child[]} children
 */
export function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

/**
 * Replaces the children only if they differ, so that a refresh keeps the
 * selection, and returns the focus to the same link if they do.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const next = /** @type {Element} */ (parent.cloneNode());
  next.append(...present(children));
  if (next.isEqualNode(parent)) return;

  const focused = document.activeElement;
  const href = parent.contains(focused) && focused?.getAttribute("href");
  parent.replaceChildren(...next.childNodes);
  if (href) {
    const links = [...parent.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === href)?.focus({ preventScroll: true });
  }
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
  el("section", "card", el("div", "heading", el("h2", {}, title), aside), ...children);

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
  const items = known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
  return el("dl", "facts", ...items);
}

/**
 * @template Row
 * @param {[title: string, classes: string, cell: (row: Row) => Child][]} columns
 * @param {Row[]} rows
 */
export function table(columns, rows) {
  const head = columns.map(([title, classes]) => el("th", { scope: "col", class: classes }, title));
  const body = rows.map((row) =>
    el("tr", {}, ...columns.map(([, classes, cell]) => el("td", classes, cell(row) || "–"))),
  );
  return el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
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

/**
 * Laying out megabytes would freeze the page, so the rest waits for a click.
 * @param {string} text
 */
export function longText(text, classes = "") {
  const block = el("pre", `text boxed ${classes}`, text.slice(0, LONG_TEXT));
  const more = button(`Show all ${count(text.length)} characters`, () => {
    block.textContent = text;
    more.remove();
  });
  return el("div", "turn", block, text.length > LONG_TEXT && more);
}

/** @param {unknown} value any JSON, since a skill's metadata has no fixed shape */
export const asText = (value) =>
  value == null ? "" : typeof value === "string" ? value : JSON.stringify(value);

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
