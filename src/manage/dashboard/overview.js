// The overview: counts, traffic, spend and the state of each provider.

import { read } from "./api";
import { barChart } from "./chart";
import { card, compact, count, dollars, el, empty, fill, meter } from "./dom";
import { plural, select, span, table } from "./dom";
import { providerSummary } from "./providers";
import { callerLink, shortOwner, taskList } from "./tasks";

/**
 * @typedef {import("./api").UsageRow} UsageRow
 * @typedef {{requests: number, unpriced: number, estimated: number, tokens: number, cost: ?number}} Sum
 * @typedef {import("./api").Usage & {todayTruncated: boolean}} Usage
 */

const DAY = 86400e3;
const LEAST_BARS = 7;
const TOP_ROWS = 5;
const MOST_ROWS = 500;

const PERIODS = new Map([
  ["1", "Today"],
  ["7", "7 days"],
  ["30", "30 days"],
  ["90", "90 days"],
]);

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
    estimated: total((row) => row.estimated),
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

/**
 * The dearest first.
 * @param {UsageRow[]} rows
 * @param {(row: UsageRow) => string} keyOf
 */
const ranking = (rows, keyOf) =>
  [...sumsBy(rows, keyOf)]
    .map(([name, sum]) => ({ name, ...sum }))
    .sort((a, b) => (b.cost ?? 0) - (a.cost ?? 0) || b.requests - a.requests);

/** @param {UsageRow} row */
const callerOf = ({ owner }) => owner ?? "anonymous";

/** @param {UsageRow} row */
const modelOf = ({ provider, model }) => `${provider ?? "unknown"}/${model ?? "unknown"}`;

/** @param {Sum} sum */
const calls = ({ requests, unpriced, estimated }) =>
  plural(requests, "call") +
  (unpriced ? `, ${count(unpriced)} unpriced` : "") +
  (estimated ? `, ${count(estimated)} estimated` : "");

/**
 * A cost is only a lower bound if calls have no price, or rows are missing.
 * One that includes estimates is marked as approximate.
 * @param {Sum} sum
 * @param {boolean} truncated
 */
function spent({ cost, unpriced, estimated }, truncated, bound = "At least") {
  const amount = (estimated ? "≈" : "") + dollars(cost);
  if (!truncated && !unpriced) return amount;
  return cost ? `${bound} ${amount}` : "unknown";
}

/**
 * @param {NonNullable<import("./api").Status["tasks"]>} tasks
 * @param {Usage} usage
 */
function tiles({ counts, total, activeStreams }, usage) {
  const rows = usage.usage.filter((row) => row.day === usage.to);
  const today = addUp(rows);
  const [top] = ranking(rows, callerOf);
  const most = usage.scope === "all" && top?.cost ? `most by ${shortOwner(top.name)}` : calls(today);
  const note = usage.todayTruncated ? "some usage is missing" : most;
  const waiting = (counts["input-required"] ?? 0) + (counts["auth-required"] ?? 0);
  const failures = total ? `${((100 * counts.failed) / total).toFixed(1)}% of those retained` : "none so far";

  return [
    ["Running", count(counts.submitted + counts.working), `${count(waiting)} waiting for input`],
    ["Open streams", count(activeStreams), "on this host"],
    ["Completed", count(counts.completed), `of ${count(total)} retained`],
    ["Failed", count(counts.failed), failures],
    [usage.scope === "own" ? "Your spend today" : "Spend today", spent(today, usage.todayTruncated), note],
  ].map(([name, figure, hint]) =>
    el("div", "card", el("dt", {}, name), el("dd", "figure", figure), el("dd", "hint", hint)),
  );
}

/** @param {import("./api").Traffic} series */
function trafficBars({ stepSeconds, traffic }) {
  return traffic.map(({ from, tasks, failed }) => {
    const time = new Date(from).toLocaleTimeString("en-GB");
    return {
      id: from,
      label: stepSeconds < 60 ? time : time.slice(0, 5),
      reading: `${time} – ${plural(tasks, "task")}, ${count(failed)} failed`,
      values: [tasks - failed, failed],
    };
  });
}

/** @param {Usage} usage */
function spendBars({ from, to, usage, truncated, todayTruncated }) {
  const days = sumsBy(usage, (row) => row.day);
  const bars = [];

  for (let time = Date.parse(from); time <= Date.parse(to); time += DAY) {
    const day = new Date(time);
    const sum = days.get(day.toISOString().slice(0, 10)) ?? addUp([]);
    const label = day.toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
    const partial = time === Date.parse(to) ? todayTruncated : truncated;
    bars.push({
      id: label,
      label,
      reading: `${label} – ${spent(sum, partial, "at least")}, ${partial ? "some usage is missing" : calls(sum)}`,
      values: [sum.cost ?? 0],
    });
  }

  return bars;
}

/**
 * @param {string} title of the first column
 * @param {UsageRow[]} rows
 * @param {(row: UsageRow) => string} keyOf
 * @param {(name: string) => import("./dom").Child} label
 * @param {boolean} truncated
 */
function spendTable(title, rows, keyOf, label, truncated) {
  const missing = truncated && el("p", "hint", "Some usage is missing, so the figures and their order may be off.");
  if (!rows.length) return [missing || empty("No model calls in this period")];

  const all = ranking(rows, keyOf);
  const whole = addUp(rows).cost;

  /** @param {Sum} sum */
  const share = ({ cost }) =>
    whole && cost !== null
      ? meter(cost / whole, `${Math.round((100 * cost) / whole)}% of the spend`, "money")
      : null;

  /** @param {typeof all} some */
  const list = (some) =>
    table(
      [
        [title, "wide", ({ name }) => label(name)],
        ["Calls", "number", ({ requests }) => count(requests)],
        ["Tokens", "number extra", ({ tokens }) => compact(tokens)],
        ["Share", "extra", share],
        ["Cost", "number", (sum) => spent(sum, truncated, "≥")],
      ],
      some,
      ({ name }) => name,
    );

  const others = all.slice(TOP_ROWS, MOST_ROWS);
  const more = `${count(others.length)} more${all.length > MOST_ROWS ? `, of ${count(all.length)} in all` : ""}`;
  return [
    list(all.slice(0, TOP_ROWS)),
    others.length > 0 && el("details", {}, el("summary", {}, more), list(others)),
    missing,
  ];
}

/**
 * A period may have more rows than one reply takes. Today is then read by itself, to be whole.
 * @param {number} days
 * @returns {Promise<Usage>}
 */
async function readUsage(days) {
  /** @type {import("./api").Usage} */
  const usage = await read("usage", { by: "owner", days });
  if (!usage.truncated) return { ...usage, todayTruncated: false };

  const today = await read("usage", { by: "owner", from: usage.to, to: usage.to });
  const rows = usage.usage.filter(({ day }) => day !== usage.to).concat(today.usage);
  return { ...usage, usage: rows, todayTruncated: today.truncated };
}

/**
 * @param {URLSearchParams} query
 * @param {() => void} refresh
 * @returns {import("./dom").View}
 */
export function overviewView(query, refresh) {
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

  const period = select("Period", [...PERIODS]);
  period.value = [query.get("days") ?? "", "7"].find((days) => PERIODS.has(days)) ?? "";
  period.addEventListener("change", () => {
    history.replaceState(null, "", `#overview?days=${period.value}`);
    refresh();
  });

  const figures = el("dl", "tiles");
  const [step, total] = [el("span", "hint"), el("span", "hint")];
  const [providers, callers, models] = [el("div", {}), el("div", {}), el("div", {})];
  const recent = taskList(refresh);

  const node = el(
    "div",
    "stack",
    figures,
    el("div", "pair", card("Traffic", step, traffic.node), card("Spend", null, spend.node)),
    el("div", "pair", card("Top callers", period, callers), card("Top models", total, models)),
    card("Providers", el("a", { href: "#providers" }, "Details"), providers),
    card("Latest tasks", el("a", { href: "#tasks" }, "All tasks"), recent.node),
  );

  return {
    node,

    async refresh(status) {
      const days = Number(period.value);

      // Asked first and alone, so that a missing key costs one refusal.
      const health = await read("providers");

      /** @type {[import("./api").Traffic, Usage, unknown]} */
      const [series, usage] = await Promise.all([
        read("traffic"),
        readUsage(Math.max(days, LEAST_BARS)),
        recent.load({ limit: 5 }),
      ]);

      if (status.tasks) fill(figures, tiles(status.tasks, usage));
      fill(step, `New tasks per ${span(series.stepSeconds * 1000)}`);
      traffic.show(trafficBars(series));
      spend.show(spendBars(usage));

      const rows = usage.usage.filter(({ day }) => days > 1 || day === usage.to);
      const truncated = days > 1 ? usage.truncated : usage.todayTruncated;
      const amount = spent(addUp(rows), truncated).replace(/^≈?\$/, "Total $&").replace("unknown", "No known cost");
      fill(total, `${amount} ${days > 1 ? `in ${days} days` : "today (UTC)"}`);
      fill(callers, spendTable("Caller", rows, callerOf, callerLink, truncated));
      fill(models, spendTable("Model", rows, modelOf, (name) => el("span", { title: name }, name), truncated));
      fill(providers, providerSummary(health.providers));
    },
  };
}
