// The content of messages and artifacts.

import { stringify } from "./api";
import { count, el, keyed } from "./dom";
import { markdown, safeLink } from "./markdown";

/** @typedef {import("./api").Part} Part */

// Laying out megabytes would freeze the page, so what is beyond these waits for a click.
const LONG_TEXT = 20000;
const LONG_MARKDOWN = 100000;

/**
 * @param {string} text
 * @param {number} shown how much of it is
 */
const rest = (text, shown, classes = "") =>
  text.length > shown &&
  el(
    "details",
    {},
    el("summary", {}, `${count(text.length - shown)} more characters`),
    el("pre", `text boxed ${classes}`, text.slice(shown)),
  );

/**
 * Text as it is.
 * @param {string} text
 */
export const longText = (text, classes = "") =>
  el("div", "turn", el("pre", `text boxed ${classes}`, text.slice(0, LONG_TEXT)), rest(text, LONG_TEXT, classes));

/**
 * What an agent wrote. Markdown would take the backslashes out of JSON.
 * @param {string} text
 */
function prose(text) {
  if (/^\s*(\[\s*)?\{\s*"/.test(text)) return longText(text, "mono");

  const start = el("div", "text follow", markdown(text.slice(0, LONG_MARKDOWN)));
  return el("div", "turn", start, rest(text, LONG_MARKDOWN));
}

/**
 * The request for an approval says the same in its text, and so is folded.
 * @param {any} data
 */
function json(data) {
  const block = longText(stringify(data, 2), "mono");
  return data?.type === "tool_approval_request" ? el("details", {}, el("summary", "hint", "As data"), block) : block;
}

/** @param {Part} part */
const fileName = ({ filename, mediaType }) => `File: ${filename ?? mediaType ?? "unnamed"}`;

/**
 * One line that stands for the parts.
 * @param {Part[]} parts
 */
export function preview(parts) {
  const texts = parts.map((part) => part.text ?? stringify(part.data) ?? fileName(part));
  return texts.join(" ").trim().slice(0, 200);
}

/**
 * @param {Part[]} parts
 * @param {boolean} fromAgent a caller's text is shown as it was typed
 */
export function partNodes(parts, fromAgent) {
  return parts.map((part) => {
    const { text, data, url } = part;
    if (text !== undefined) return text && (fromAgent ? prose(text) : longText(text));
    if (data !== undefined) return json(data);
    return el("p", "soft", fileName(part), url && " ", url && (safeLink(url, [url]) ?? url.slice(0, 200)));
  });
}

/**
 * @param {string} key
 * @param {string} label
 * @param {import("./dom").Child[]} content
 */
export const labelled = (key, label, ...content) =>
  keyed(key, el("div", "turn", el("span", "hint", label), content));
