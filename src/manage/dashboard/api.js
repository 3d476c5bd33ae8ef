// The management API and the key. The shapes are those of docs/openapi.yaml.

/**
 * @typedef {object} Status
 * @property {"ok" | "degraded" | "disabled" | "unavailable"} status
 * @property {string} [error]
 * @property {?{counts: Record<string, number>, total: number, activeStreams: number}} tasks
 * @property {?{name: string, url: string}} agent
 * @property {{id: string, name: string, description: string, examples?: string[]}[]} skills
 * @property {?{streaming: boolean}} capabilities
 * @property {?string} defaultSkill
 * @property {{endpoint: string, management: string}} paths
 *
 * @typedef {{text?: string, data?: unknown, filename?: string, mediaType?: string}} Part
 *
 * @typedef {object} Task
 * @property {string} id
 * @property {string} skill
 * @property {string} state
 * @property {string} [owner]
 * @property {{messages: {role: string, content: string, parts?: Part[]}[]}} input
 * @property {{type: string, content: string, filename?: string, mediaType?: string}[]} artifacts
 * @property {{timestamp: string, state: string, message?: string}[]} events
 * @property {Record<string, unknown>} metadata
 * @property {Record<string, any>} [skillMetadata]
 * @property {string} createdAt
 * @property {string} updatedAt
 *
 * @typedef {object} Step
 * @property {string} tool
 * @property {string} outcome
 * @property {?number} [duration_ms]
 * @property {?string} [decided_by]
 * @property {unknown} [args]
 * @property {?string} [result]
 * @property {Step[]} [steps]
 *
 * @typedef {{by: string, tools: {id: string, name: string, args: unknown}[]}} Approval
 *
 * @typedef {{task: Task, steps?: Step[], approval?: Approval}} TaskReply
 *
 * @typedef {{tasks: Task[], total: number}} Page
 *
 * @typedef {{stepSeconds: number, traffic: {from: string, tasks: number, failed: number}[]}} Traffic
 *
 * @typedef {object} UsageRow
 * @property {string} day
 * @property {?string} provider
 * @property {?string} model
 * @property {number} requests
 * @property {number} unpriced
 * @property {number} inputTokens
 * @property {number} outputTokens
 * @property {?number} cost
 *
 * @typedef {{from: string, to: string, scope: string, truncated: boolean, usage: UsageRow[]}} Usage
 *
 * @typedef {{unit: string, limit: ?number, remaining: ?number, resetAt: ?string}} Quota
 *
 * @typedef {object} Model
 * @property {string} name
 * @property {?number} inputPrice
 * @property {?number} outputPrice
 * @property {?number} context
 * @property {number} lockedForMs
 *
 * @typedef {object} Provider
 * @property {string} name
 * @property {string} status
 * @property {string} breaker
 * @property {number} failuresInRow
 * @property {number} retryAfterMs
 * @property {?string} lastFailureAt
 * @property {number} inFlight
 * @property {Record<string, number>} attempts
 * @property {?{p50: number, p95: number}} latencyMs
 * @property {Quota[]} quotas
 * @property {Model[]} models
 */

const STORED_KEY = `a2a key for ${location.pathname}`;
const TIMEOUT = 15000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if nginx did not answer
   * @param {string} message
   * @param {any} [body]
   */
  constructor(status, message, body) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A browser that blocks storage throws; the key then lasts until a reload.
 * @param {(storage: Storage) => string | null | void} use
 */
function withStorage(use) {
  try {
    return use(sessionStorage) ?? "";
  } catch {
    return "";
  }
}

let key = withStorage((storage) => storage.getItem(STORED_KEY));

export const hasKey = () => key !== "";

/**
 * @param {string} typed
 * @param {boolean} keep
 */
export function setKey(typed, keep) {
  key = typed.trim().replace(/^Bearer\s+/i, "");
  withStorage((storage) =>
    keep ? storage.setItem(STORED_KEY, key) : storage.removeItem(STORED_KEY),
  );
}

/**
 * @param {string} url
 * @param {Omit<RequestInit, "headers"> & {headers?: Record<string, string>}} init
 */
export async function request(url, init) {
  /** @type {Record<string, string>} */
  const headers = { ...init.headers };

  // A header takes bytes, and nginx compares those of the key in UTF-8.
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

  const response = await fetch(url, { ...init, headers }).catch(() => {
    throw new ApiError(0, "nginx did not answer.");
  });
  if (response.ok) return response;

  const body = await response.json().catch(() => null);
  const cause = body?.error?.detail ?? body?.error?.message ?? body?.error;
  const message = typeof cause === "string" ? cause : `nginx answered with HTTP ${response.status}`;
  throw new ApiError(response.status, message.replace(/\.?$/, "."), body);
}

/**
 * Where the browser can, an integer too long for a number keeps its digits for
 * JSON.stringify(): whoever approves a call must see the id that it will carry.
 * @param {string} text
 */
export function parse(text) {
  const { rawJSON } = /** @type {any} */ (JSON);

  /** @type {(name: string, value: unknown, context?: {source: string}) => unknown} */
  const exact = (_, value, context) =>
    context && /^-?\d{16,}$/.test(context.source) ? rawJSON(context.source) : value;

  return JSON.parse(text, rawJSON && /\d{16}/.test(text) ? exact : undefined);
}

/**
 * @param {string} route relative to the page, so any management path works
 * @param {object} [body] makes it a POST
 * @returns {Promise<any>}
 */
export async function manage(route, body) {
  const headers = { "Content-Type": "application/json" };
  const post = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await request(route, { ...post, signal: AbortSignal.timeout(TIMEOUT) });
  return parse(await response.text());
}

/**
 * The endpoint on this page's origin, with any prefix that a proxy has added.
 * @param {Status} status
 */
export function endpointOf({ paths, agent }) {
  const page = decodeURI(location.pathname);
  const own = `${paths.management}/dashboard`;
  const path = page.endsWith(own)
    ? encodeURI(page.slice(0, -own.length) + paths.endpoint)
    : new URL(agent?.url ?? paths.endpoint, location.href).pathname;
  return `${location.origin}${path || "/"}`;
}
