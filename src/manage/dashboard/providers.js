// Providers: health, quotas and models.

import { read } from "./api";
import { badge, card, clock, compact, count, el, empty, exactDollars, facts, fill } from "./dom";
import { meter, notice, span, table } from "./dom";

/**
 * @typedef {import("./api").Provider} Provider
 * @typedef {import("./api").Quota} Quota
 */

const noProviders = () =>
  empty(
    "No providers",
    "Add ",
    el("code", {}, "a2a_gateway"),
    " or ",
    el("code", {}, "a2a_provider"),
    " to route to models.",
  );

/** @param {Quota} quota */
const shareLeft = ({ limit, remaining }) =>
  limit && remaining !== null ? Math.min(remaining / limit, 1) : null;

/** @param {Quota} quota */
function quotaText({ limit, remaining, unit }) {
  const left = remaining === null ? "unknown" : count(remaining);
  return `${left}${limit === null ? "" : ` of ${count(limit)}`} ${unit} left`;
}

/** @param {Quota} quota */
function quotaMeter(quota) {
  const share = shareLeft(quota);
  return share === null ? null : meter(share, quotaText(quota), share <= 0.1 ? "warn" : "");
}

/** @param {Provider} provider */
function tightestMeter({ quotas }) {
  const [tightest] = [...quotas].sort((a, b) => (shareLeft(a) ?? 2) - (shareLeft(b) ?? 2));
  return tightest && quotaMeter(tightest);
}

/** @param {Provider} provider */
const attemptCount = ({ attempts }) => Object.values(attempts).reduce((sum, n) => sum + n, 0);

/** @param {NonNullable<Provider["lastError"]>} error */
const errorText = ({ outcome, status, message }) =>
  message ?? `${outcome.replaceAll("_", " ")}, ${status ? `HTTP ${status}` : "no reply"}`;

/** @param {Provider[]} providers */
export function providerSummary(providers) {
  if (!providers.length) return noProviders();

  return table(
    [
      ["Provider", "", (provider) => provider.name],
      ["Status", "", (provider) => badge(provider.status)],
      ["Last error", "wide soft extra", ({ lastError }) => lastError && `${clock(lastError.at)} ${errorText(lastError)}`],
      ["Calls", "number extra", (provider) => count(attemptCount(provider))],
      ["Median", "number extra", ({ latencyMs }) => latencyMs && span(latencyMs.p50)],
      ["Quota left", "", tightestMeter],
    ],
    providers,
    ({ name }) => name,
  );
}

/** @param {Provider} provider */
function errorNotice({ lastError, lastSuccessAt }) {
  if (!lastError) return null;

  const { at, model } = lastError;
  const past = lastSuccessAt !== null && lastSuccessAt > at;
  const title = `Last error, ${clock(at)}${model ? `, ${model}` : ""}:`;
  return notice(title, errorText(lastError), past ? "idle" : "bad");
}

/** @param {Provider} provider */
function providerCard(provider) {
  const { latencyMs, retryAfterMs, lastSuccessAt, models } = provider;

  const outcomes = Object.entries(provider.attempts)
    .filter(([, n]) => n > 0)
    .map(([outcome, n]) => `${outcome.replaceAll("_", " ")} ${count(n)}`);

  const figures = facts([
    ["Breaker", provider.breaker.toLowerCase().replace("_", "-")],
    ["Next try in", retryAfterMs > 0 && span(retryAfterMs)],
    ["Median, 95th percentile", latencyMs && `${span(latencyMs.p50)}, ${span(latencyMs.p95)}`],
    ["In flight", count(provider.inFlight)],
    ["Calls", outcomes.join(", ") || "none yet"],
    ["Failures in a row", provider.failuresInRow > 0 && count(provider.failuresInRow)],
    ["Last answer", lastSuccessAt && clock(lastSuccessAt)],
  ]);

  const quotas = provider.quotas.map((quota) => {
    const reset = quota.resetAt && el("span", {}, `resets ${clock(quota.resetAt)}`);
    const words = el("div", "heading hint", el("span", {}, quotaText(quota)), reset);
    return el("div", "quota", words, quotaMeter(quota));
  });

  /** @param {import("./api").Model} model */
  const locked = ({ lockedForMs }) => (lockedForMs ? ` (locked for ${span(lockedForMs)})` : "");

  const prices = table(
    [
      ["Model", "wide", (model) => model.name + locked(model)],
      ["Context", "number extra", ({ context }) => context !== null && compact(context)],
      ["In / 1M", "number", (model) => exactDollars(model.inputPrice)],
      ["Out / 1M", "number", (model) => exactDollars(model.outputPrice)],
    ],
    models,
    ({ name }) => name,
  );

  const body = el("div", "stack", errorNotice(provider), figures, quotas, models.length > 0 && prices);
  return card(provider.name, badge(provider.status), body);
}

/** @returns {import("./dom").View} */
export function providersView() {
  const list = el("div", {});
  const scope = el("span", "hint", "As this nginx has seen them since it started");

  return {
    node: el("div", "stack", el("div", "heading", el("h1", {}, "Providers"), scope), list),

    async refresh() {
      const cards = (await read("providers")).providers.map(providerCard);
      fill(list, cards.length ? el("div", "pair", cards) : el("div", "card", noProviders()));
    },
  };
}
