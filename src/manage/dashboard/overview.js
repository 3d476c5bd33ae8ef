// The overview: counts, traffic, spend and the state of each provider.

import { manage } from "./api";
import { barChart } from "./chart";
import { card, compact, count, dollars, el, empty, fill, meter } from "./dom";
import { plural, select, span, table } from "./dom";
import { providerSummary } from "./providers";
import { noTasks, taskTable } from "./tasks";

/**
 * @typedef {import("./api").UsageRow} UsageRow
 * @typedef {{requests: number, unpriced: number, tokens: number, cost: ?number}} Sum
 */

const DAY = 86400e3;
const TOP_MODELS = 5;

/**
 * @param {UsageRow[]} rows
 * @returns {Sum} with no cost if none of the rows has one
 */
function addUp(rows) {
  /** @param {(row: UsageRow) => number} figure */
  const total = (figure) => rows.reduce((sum, row) => sum + figure(row), 0);
  const cost = total((row) => row.cost ?? 0);
  const unpriced = total((row) => row.unpriced);
  return {
    requests: total((row) => row.requests),
    tokens: total((row) => row.inputTokens + row.outputTokens),
    cost: cost === 0 && unpriced > 0 ? null : cost,
    unpriced,
  };
}

/**
 * @param {UsageRow[]} rows
 * @param {(row: UsageRow) => string} keyOf
 */
function sumsBy(rows, keyOf) {
  /** @type {Map<string, UsageRow[]>} */
  const groups = new Map(rows.map((row) => [keyOf(row), []]));
  for (const row of rows) groups.get(keyOf(row))?.push(row);
  return new Map([...groups].map(([key, group]) => [key, addUp(group)]));
}

/** @param {Sum} sum */
const calls = ({ requests, unpriced }) =>
  plural(requests, "call") + (unpriced ? `, ${count(unpriced)} unpriced` : "");

/**
 * @param {NonNullable<import("./api").Status["tasks"]>} tasks
 * @param {import("./api").Usage} usage
 */
function tiles({ counts, total, activeStreams }, usage) {
  const today = addUp(usage.usage.filter((row) => row.day === usage.to));
  const waiting = (counts["input-required"] ?? 0) + (counts["auth-required"] ?? 0);
  const failures = total ? `${((100 * counts.failed) / total).toFixed(1)}% of them` : "none so far";

  return [
    ["Running", count(counts.submitted + counts.working), `${count(waiting)} waiting for input`],
    ["Open streams", count(activeStreams), "on this host"],
    ["Completed", count(counts.completed), `of ${count(total)} retained`],
    ["Failed", count(counts.failed), failures],
    [usage.scope === "own" ? "Your spend today" : "Spend today", dollars(today.cost), calls(today)],
  ].map(([name, figure, note]) =>
    el("div", "card", el("dt", {}, name), el("dd", "figure", figure), el("dd", "hint", note)),
  );
}

/** @param {import("./api").Traffic} series */
function trafficBars({ stepSeconds, traffic }) {
  return traffic.map(({ from, tasks, failed }) => {
    const time = new Date(from).toLocaleTimeString("en-GB");
    return {
      label: stepSeconds < 60 ? time : time.slice(0, 5),
      reading: `${time} – ${plural(tasks, "task")}, ${count(failed)} failed`,
      values: [tasks - failed, failed],
    };
  });
}

/** @param {import("./api").Usage} usage */
function spendBars({ from, to, usage }) {
  const days = sumsBy(usage, (row) => row.day);
  const bars = [];

  for (let time = Date.parse(from); time <= Date.parse(to); time += DAY) {
    const day = new Date(time);
    const sum = days.get(day.toISOString().slice(0, 10)) ?? addUp([]);
    const label = day.toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
    bars.push({
      label,
      reading: `${label} – ${dollars(sum.cost)}, ${calls(sum)}`,
      values: [sum.cost ?? 0],
    });
  }

  return bars;
}

/** @param {UsageRow[]} rows */
function modelTable(rows) {
  if (!rows.length) return empty("No model calls in this period");

  const sums = sumsBy(rows, (row) => `${row.provider ?? "unknown"}/${row.model ?? "unknown"}`);
  const models = [...sums].map(([name, sum]) => ({ name, ...sum }));
  models.sort((a, b) => (b.cost ?? 0) - (a.cost ?? 0) || b.requests - a.requests);
  const whole = addUp(rows).cost;

  /** @param {Sum} sum */
  const share = ({ cost }) =>
    whole && cost !== null
      ? meter(cost / whole, `${Math.round((100 * cost) / whole)}% of the spend`, "money")
      : null;

  return table(
    [
      ["Model", "wide", (model) => el("span", { title: model.name }, model.name)],
      ["Calls", "number", (model) => count(model.requests)],
      ["Tokens", "number extra", (model) => compact(model.tokens)],
      ["Share", "extra", share],
      ["Cost", "number", (model) => dollars(model.cost)],
    ],
    models.slice(0, TOP_MODELS),
  );
}

/**
 * @param {() => void} refresh
 * @returns {import("./dom").View}
 */
export function overviewView(refresh) {
  const traffic = barChart({
    title: "Tasks over time",
    nothing: "No tasks in this period",
    series: [
      { name: "Tasks", paint: "tasks" },
      { name: "Failed", paint: "failed" },
    ],
    format: compact,
    leastStep: 1,
  });
  const spend = barChart({
    title: "Spend by day",
    nothing: "No known cost in this period",
    series: [{ name: "US dollars a day (UTC)", paint: "money" }],
    format: dollars,
    leastStep: 0.0001,
  });

  const period = select("Period", [
    ["7", "7 days"],
    ["30", "30 days"],
    ["90", "90 days"],
  ]);
  period.addEventListener("change", refresh);

  const figures = el("dl", "tiles");
  const [step, total] = [el("span", "hint"), el("span", "hint")];
  const [providers, models, recent] = [el("div", {}), el("div", {}), el("div", {})];

  const node = el(
    "div",
    "stack",
    figures,
    el("div", "pair", card("Traffic", step, traffic.node), card("Spend", period, spend.node)),
    el(
      "div",
      "pair",
      card("Providers", el("a", { href: "#providers" }, "Details"), providers),
      card("Top models", total, models),
    ),
    card("Latest tasks", el("a", { href: "#tasks" }, "All tasks"), recent),
  );

  return {
    node,

    async refresh(status) {
      // Asked first and alone, so that a missing key costs one refusal.
      const health = await manage("providers");
      const [series, usage, page] = await Promise.all(
        ["traffic", `usage?days=${period.value}`, "tasks?limit=5"].map((route) => manage(route)),
      );

      if (status.tasks) fill(figures, ...tiles(status.tasks, usage));
      fill(step, `New tasks per ${span(series.stepSeconds * 1000)}`);
      traffic.show(trafficBars(series));
      spend.show(spendBars(usage));

      const { cost } = addUp(usage.usage);
      const spent = `${usage.truncated ? "More than" : "Total"} ${dollars(cost)}`;
      fill(total, `${cost === null ? "No known cost" : spent} in ${period.value} days`);
      fill(providers, providerSummary(health.providers));
      fill(models, modelTable(usage.usage));
      fill(recent, page.tasks.length ? taskTable(page.tasks) : noTasks());
    },
  };
}
