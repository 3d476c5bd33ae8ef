// A stacked bar chart, drawn at its real size so that its labels stay sharp.

import { el, fill } from "./dom";

/**
 * @typedef {object} Bar
 * @property {string} id the same for as long as it stands for the same time
 * @property {string} label on the axis
 * @property {string} reading what the bar says in words
 * @property {number[]} values one for each series
 *
 * @typedef {object} Options
 * @property {string} title
 * @property {string} nothing what to say when every bar is zero
 * @property {{name: string, paint: string}[]} series
 * @property {(value: number) => string} format
 * @property {number} leastStep the finest distance between grid lines
 */

const HEIGHT = 190;
const TOP = 10;
const BOTTOM = HEIGHT - 24;
const CHARACTER = 7;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}

/**
 * Round values from zero to at least the highest.
 * @param {number} highest
 * @param {number} leastStep
 */
function gridValues(highest, leastStep) {
  const rough = Math.max(highest / 4, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, i) => i * step);
}

/** @param {Options} options */
export function barChart({ title, nothing, series, format, leastStep }) {
  const svg = shape("svg", {
    role: "img",
    tabindex: 0,
    "aria-label": `${title}. The arrow keys read out each bar.`,
  });
  const reading = el("span", { class: "hint", "aria-live": "polite" });
  const legend = series.map(({ name, paint }) => el("span", `legend ${paint}`, name));
  const footer = el("div", "heading", el("span", "actions hint", ...legend), reading);

  /** @type {Bar[]} */
  let bars = [];
  let chosen = -1;
  let left = 0;

  /** @param {number} index */
  function choose(index) {
    chosen = index;
    svg.querySelectorAll(".column").forEach((column, i) => {
      column.classList.toggle("chosen", i === chosen);
    });
    fill(reading, bars[chosen]?.reading);
  }

  function draw() {
    const width = svg.clientWidth;
    if (!width || !bars.length) return;

    const totals = bars.map(({ values }) => values.reduce((sum, value) => sum + value, 0));
    const highest = Math.max(...totals);
    const grid = gridValues(highest, leastStep);
    const scale = (BOTTOM - TOP) / (grid.at(-1) || 1);
    left = Math.max(...grid.map((value) => format(value).length)) * CHARACTER + 10;
    const slot = (width - left) / bars.length;
    const thickness = Math.min(slot * 0.68, 36);
    const labelWidth = bars[0].label.length * CHARACTER;

    // The last label is pushed inwards to fit, and must still clear its neighbour.
    const labelEvery = Math.ceil((labelWidth + 6 + Math.max(labelWidth - slot, 0) / 2) / slot);

    const shapes = bars.map((_, i) => {
      const box = { x: left + i * slot, y: TOP, width: slot, height: BOTTOM - TOP };
      return shape("rect", { ...box, class: "column" });
    });

    for (const value of grid) {
      const y = Math.round(BOTTOM - value * scale) + 0.5;
      shapes.push(
        shape("line", { x1: left, x2: width, y1: y, y2: y, class: value ? "" : "base" }),
        shape("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, format(value)),
      );
    }

    bars.forEach(({ label, values }, i) => {
      const middle = left + (i + 0.5) * slot;
      let y = BOTTOM;

      values.forEach((value, which) => {
        if (value <= 0) return;
        const height = Math.max(value * scale, 1.5);
        y -= height;
        const box = { x: middle - thickness / 2, y, width: thickness, height, rx: 1.5 };
        shapes.push(shape("rect", { ...box, class: series[which].paint }));
      });

      if ((bars.length - 1 - i) % labelEvery === 0) {
        const x = Math.max(labelWidth / 2, Math.min(middle, width - labelWidth / 2));
        shapes.push(shape("text", { x, y: HEIGHT - 6, "text-anchor": "middle" }, label));
      }
    });

    if (highest === 0) {
      const centre = { x: width / 2, y: BOTTOM / 2, "text-anchor": "middle" };
      shapes.push(shape("text", { ...centre, class: "nothing" }, nothing));
    }

    fill(svg, shapes);
    choose(chosen);
  }

  /** @param {MouseEvent} event */
  function point({ clientX }) {
    const box = svg.getBoundingClientRect();
    const share = (clientX - box.left - left) / (box.width - left);
    choose(Math.max(0, Math.min(bars.length - 1, Math.floor(share * bars.length))));
  }

  svg.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(Math.max(0, Math.min(bars.length - 1, chosen + move)));
  });
  svg.addEventListener("focus", () => choose(chosen < 0 ? bars.length - 1 : chosen));
  svg.addEventListener("blur", () => choose(-1));
  svg.addEventListener("pointerdown", point);
  svg.addEventListener("pointermove", point);

  // A finger leaves when it is lifted, which is before the chart gets the focus.
  svg.addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "mouse" && svg !== document.activeElement) choose(-1);
  });

  const plot = el("div", {}, svg);
  new ResizeObserver(draw).observe(plot);

  return {
    node: el("div", "chart", plot, footer),

    /** @param {Bar[]} next */
    show(next) {
      chosen = next.findIndex(({ id }) => id === bars[chosen]?.id);
      bars = next;
      draw();
    },
  };
}
