// Markdown as elements. HTML in it stays text, and nothing is loaded.
// The time is linear: nesting is bounded, and no pattern scans the same text from many starts.

import { el } from "./dom";

/** @typedef {(Node | string)[]} Nodes */

const MAX_DEPTH = 8;
const MAX_OPEN_MARKS = 16;

// A browser lays out rows times columns, however short the rows are.
const MAX_COLUMNS = 32;

const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})[ \t]/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|\t|$)/;

const TOKEN = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|<?\bhttps?:\/\/[^\s<>`|[\]]{1,2000}>?/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/**
 * Only an absolute URL of a scheme that runs nothing makes a link. Its label may claim anything,
 * and a phone shows no title, so the style sheet adds where it leads.
 * @param {string} target
 * @param {Nodes} label
 */
export function safeLink(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return null;

  try {
    const { href, host, origin } = new URL(target);
    const anchor = el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
    if (!`${anchor.textContent}/`.startsWith(`${origin}/`)) anchor.dataset.host = host || href.split("?")[0];
    return anchor;
  } catch {
    return null;
  }
}

/**
 * Where the runs of backticks of each length begin, last first.
 * @param {string} text
 */
function backtickRuns(text) {
  /** @type {Map<number, number[]>} */
  const runs = new Map();
  for (const { 0: run, index = 0 } of [...text.matchAll(/`+/g)].reverse()) {
    if (!runs.get(run.length)?.push(index)) runs.set(run.length, [index]);
  }
  return runs;
}

/** The marks within one paragraph, heading or cell. */
class Inline {
  /** @type {Nodes} */
  nodes = [];

  /** @type {{mark: string, at: number}[]} marks that stand in "nodes" as text until they are closed */
  open = [];

  position = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
    this.runs = backtickRuns(text);

    for (;;) {
      TOKEN.lastIndex = this.position;
      const match = TOKEN.exec(text);
      this.nodes.push(text.slice(this.position, match?.index));
      if (!match) break;

      const [token] = match;
      this.position = match.index + token.length;

      if (token[0] === "\\") this.nodes.push(token[1]);
      else if (token[0] === "`") this.code(token);
      else if ("*_~".includes(token[0])) this.emphasis(token, text[match.index - 1] ?? " ");
      else if (token === "]") this.link();
      else if (token === "[" || token === "![") this.begin(token);
      else this.address(token);
    }
  }

  /** @param {string} mark */
  begin(mark) {
    if (this.open.length === MAX_OPEN_MARKS) this.open.shift();
    this.open.push({ mark, at: this.nodes.push(mark) - 1 });
  }

  /** @param {string[]} marks */
  latest(...marks) {
    return this.open.map(({ mark }) => marks.includes(mark)).lastIndexOf(true);
  }

  /**
   * Takes away an open mark, and returns what has followed it.
   * @param {number} index
   */
  close(index) {
    const [{ at }] = this.open.splice(index);
    return this.nodes.splice(at).slice(1);
  }

  /** @param {string} run */
  code(run) {
    const starts = this.runs.get(run.length) ?? [];
    while (starts.length && starts[starts.length - 1] < this.position) starts.pop();

    const end = starts.pop();
    this.nodes.push(end === undefined ? run : el("code", {}, this.text.slice(this.position, end)));
    if (end !== undefined) this.position = end + run.length;
  }

  /**
   * @param {string} run
   * @param {string} before the character
   */
  emphasis(run, before) {
    const after = this.text[this.position] ?? " ";

    // snake_case and 2*3*4 mean what they say.
    const literal =
      run.length > 3 ||
      (run[0] === "~" && run.length !== 2) ||
      (run.length === 1 && /\d/.test(before) && /\d/.test(after));
    const closes = !literal && /\S/.test(before) && !(run[0] === "_" && WORD.test(after));
    const opens = !literal && /\S/.test(after) && !(run[0] === "_" && WORD.test(before));
    const [one, two] = [run[0], run[0].repeat(2)];

    while (closes && run) {
      const index = run.length === 3 ? this.latest(one, two, run) : this.latest(run, one + two);
      if (index < 0) break;

      const { mark } = this.open[index];
      const used = Math.min(mark.length, run.length, 2);
      const inner = this.close(index);
      if (mark.length > used) this.begin(mark.slice(used));
      this.nodes.push(el(one === "~" ? "del" : used === 2 ? "strong" : "em", {}, inner));
      run = run.slice(used);
    }

    if (run && opens) this.begin(run);
    else this.nodes.push(run);
  }

  link() {
    const index = this.latest("[", "![");
    DESTINATION.lastIndex = this.position;
    const match = index < 0 ? null : DESTINATION.exec(this.text);
    const anchor = match && safeLink(match[1], []);

    if (!anchor) {
      if (index >= 0) this.open.splice(index, 1);
      this.nodes.push("]");
      return;
    }

    const image = this.open[index].mark === "![";
    const label = this.close(index);
    anchor.append(el("span", {}, image && "Image: ", label.some(Boolean) ? label : match[1]));
    this.nodes.push(anchor);
    this.position += match[0].length;

    // A link holds no other.
    this.open = this.open.filter(({ mark }) => !mark.endsWith("["));
  }

  /** @param {string} token a URL, bare or in angle brackets */
  address(token) {
    const bracketed = token[0] === "<" && token.endsWith(">");
    const start = token[0] === "<" ? 1 : 0;
    const trailing = `.,;:!?*_~'">${token.includes("(") ? "" : ")"}`;

    let end = token.length - Number(bracketed);
    while (!bracketed && trailing.includes(token[end - 1])) end--;

    const url = token.slice(start, end);
    const anchor = this.latest("[", "![") < 0 ? safeLink(url, [url]) : null;

    if (anchor && bracketed) {
      this.nodes.push(anchor);
    } else {
      this.nodes.push(token.slice(0, start), anchor ?? url);
      this.position -= token.length - end;
    }
  }
}

/** @param {string} text */
const inline = (text) => new Inline(text.trim()).nodes;

/** @param {string} line */
const isRule = (line) => /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));

/**
 * With dir="auto", Chromium looks through all of an element's children for each one added.
 * @param {string} line
 */
const directionOf = (line) => (/^\P{L}*[\p{sc=Hebrew}\p{sc=Arabic}]/u.test(line) ? "rtl" : "ltr");

/** @param {string} line */
const indentOf = (line) => line.length - line.trimStart().length;

/** @param {string} line */
function cellsOf(line) {
  const cells = [""];
  for (const [piece] of line.trim().matchAll(/\\.?|\||[^\\|]+/g)) {
    if (piece === "|" && cells.length <= MAX_COLUMNS) cells.push("");
    else cells[cells.length - 1] += piece === "\\|" ? "|" : piece;
  }
  return cells.slice(cells[0] ? 0 : 1, cells.at(-1) ? undefined : -1);
}

/** The blocks of a document, a quotation or an item of a list. */
class Blocks {
  /** @type {HTMLElement[]} */
  nodes = [];

  position = 0;

  /**
   * @param {string[]} lines
   * @param {number} depth
   */
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;

    while (this.position < lines.length) {
      if (this.line.trim()) this.nodes.push((this.reader() ?? this.paragraph).call(this));
      else this.position++;
    }
  }

  get line() {
    return this.lines[this.position] ?? "";
  }

  /** @returns {(() => HTMLElement) | undefined} for the block that this line begins, if not a paragraph */
  reader() {
    const { line } = this;
    if (FENCE.test(line)) return this.code;
    if (HEADING.test(line)) return this.heading;
    if (isRule(line)) return this.rule;
    if (this.depth < MAX_DEPTH && QUOTE.test(line)) return this.quote;
    if (this.depth < MAX_DEPTH && ITEM.test(line)) return this.list;

    const below = this.lines[this.position + 1] ?? "";
    const marks = line.includes("|") && below.includes("|") ? cellsOf(below) : [];
    return marks.length && marks.every((mark) => /^:?-+:?$/.test(mark.trim())) ? this.table : undefined;
  }

  /** @param {(line: string) => unknown} belongs */
  takeWhile(belongs) {
    const start = this.position;
    while (this.position < this.lines.length && belongs(this.line)) this.position++;
    return this.lines.slice(start, this.position);
  }

  take() {
    return this.lines[this.position++];
  }

  paragraph() {
    const lines = [this.take(), ...this.takeWhile((line) => line.trim() && !this.reader())];
    return el("p", {}, inline(lines.join("\n")));
  }

  code() {
    const fence = FENCE.exec(this.take())?.[1] ?? "";
    const lines = this.takeWhile((line) => !(FENCE.test(line) && line.trim().startsWith(fence)));
    this.position++;
    return el("pre", {}, el("code", {}, lines.join("\n")));
  }

  heading() {
    const line = this.take();
    const [opening, marks] = HEADING.exec(line) ?? ["", ""];

    // The page's own headings take the first two levels.
    const tag = /** @type {"h3"} */ (`h${Math.min(marks.length + 2, 6)}`);
    return el(tag, {}, inline(line.slice(opening.length)));
  }

  rule() {
    this.position++;
    return el("hr", {});
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return el("blockquote", {}, new Blocks(lines, this.depth + 1).nodes);
  }

  list() {
    const start = ITEM.exec(this.line)?.[1];
    const dir = directionOf(this.line);
    const items = [];

    for (let item; (item = ITEM.exec(this.line)) && !item[1] === !start && !isRule(this.line); ) {
      const width = item[0].length;
      const least = indentOf(this.line) + 2;
      const first = this.take().slice(width);
      const rest = this.takeWhile((line) => !line.trim() || indentOf(line) >= least);
      const lines = [first, ...rest.map((line) => line.slice(Math.min(indentOf(line), width)))];
      items.push(el("li", {}, new Blocks(lines, this.depth + 1).nodes));
    }

    return start ? el("ol", { start, dir }, items) : el("ul", { dir }, items);
  }

  table() {
    const head = this.take();
    const aligns = cellsOf(this.take()).map((mark) => (/^-+:$/.test(mark.trim()) ? "number" : ""));

    /**
     * @param {"th" | "td"} tag
     * @param {string} line
     */
    const row = (tag, line) =>
      el("tr", {}, cellsOf(line).map((cell, i) => el(tag, aligns[i] ?? "", inline(cell))));

    const rows = this.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
    return el("div", "grid", el("table", {}, el("thead", {}, row("th", head)), el("tbody", {}, rows)));
  }
}

/** @param {string} text */
export function markdown(text) {
  const lines = text.split(/\r\n?|\n/);
  return el("div", "markdown", new Blocks(lines, 0).nodes);
}
