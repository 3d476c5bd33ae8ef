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
 * @typedef {object} Caller
 * @property {?string} owner
 * @property {"key" | "identity" | "jwt" | "bearer" | "none"} kind
 * @property {?string} name
 * @property {?string} expiresAt
 * @property {"invoke" | "read" | "manage"} scope
 *
 * @typedef {object} Part
 * @property {string} [text]
 * @property {any} [data]
 * @property {string} [url]
 * @property {string} [raw]
 * @property {string} [filename]
 * @property {string} [mediaType]
 *
 * @typedef {object} Task
 * @property {string} id
 * @property {string} skill
 * @property {string} state
 * @property {string} [owner]
 * @property {string} contextId
 * @property {{messages: {role: string, content: string, parts?: Part[]}[]}} input
 * @property {{type: string, content: string, filename?: string, mediaType?: string}[]} artifacts
 * @property {{timestamp: string, state: string, message?: string}[]} events
 * @property {Record<string, unknown>} metadata
 * @property {Record<string, any>} [skillMetadata]
 * @property {string} createdAt
 * @property {string} updatedAt
 * @property {Approval} [approval] in a list
 *
 * @typedef {object} Step
 * @property {string} [id]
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
 * @typedef {{timestamp: string, role: string, state?: string, by?: string, message: {parts: Part[]}}} Turn
 *
 * @typedef {object} TaskReply
 * @property {Task} task
 * @property {Turn[]} conversation
 * @property {Step[]} [steps]
 * @property {Approval} [approval]
 * @property {string} [canceledBy]
 * @property {{provider: string, model?: string, since: string}} [calling]
 *
 * @typedef {{tasks: Task[], total: number, nextCursor?: string}} Page
 *
 * @typedef {{stepSeconds: number, traffic: {from: string, tasks: number, failed: number}[]}} Traffic
 *
 * @typedef {object} UsageRow
 * @property {string} day
 * @property {?string} owner
 * @property {?string} provider
 * @property {?string} model
 * @property {number} requests
 * @property {number} unpriced
 * @property {number} estimated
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
 * @property {?string} lastSuccessAt
 * @property {?{at: string, outcome: string, status: ?number, model: ?string, message: ?string}} lastError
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

/** @param {unknown} error */
export const statusOf = (error) => (error instanceof ApiError ? error.status : 0);

/**
 * Whether a request that failed may have been carried out all the same.
 * @param {unknown} error
 */
export const inDoubt = (error) => statusOf(error) === 0 || statusOf(error) >= 500;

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
 * Takes a key or a token as it is commonly copied: as a header, or wrapped over lines.
 * @param {string} typed
 * @param {boolean} keep
 */
export function setKey(typed, keep) {
  key = typed.trim().replace(/^(Authorization:\s*)?Bearer\s+/i, "");
  if (/^["']?eyJ[^.]*\.[^.]*\.[^.]*$/.test(key)) key = key.replace(/[\s"']/g, "");

  withStorage((storage) =>
    keep ? storage.setItem(STORED_KEY, key) : storage.removeItem(STORED_KEY),
  );
}

/** @returns {never} */
function noReply() {
  throw new ApiError(0, "nginx did not answer.");
}

/**
 * @param {string} url
 * @param {Omit<RequestInit, "headers"> & {headers?: Record<string, string>}} init
 */
export async function request(url, init, secret = key) {
  /** @type {Record<string, string>} */
  const headers = { ...init.headers };

  // A header takes bytes, and nginx compares those of the key in UTF-8.
  const bytes = Array.from(new TextEncoder().encode(secret), (byte) => String.fromCharCode(byte));
  if (secret) headers.Authorization = `Bearer ${bytes.join("")}`;

  const response = await fetch(url, { ...init, headers }).catch(noReply);
  if (response.ok) return response;

  const body = await response.json().catch(() => null);
  const cause = body?.error?.detail ?? body?.error?.message ?? body?.error;
  const message = typeof cause === "string" ? cause : `nginx answered with HTTP ${response.status}`;
  throw new ApiError(response.status, message.replace(/\.?$/, "."), body);
}

const { rawJSON } = /** @type {any} */ (JSON);

/** @type {WeakMap<object, Map<string, string>>} numbers that would be written otherwise, by their parent */
const spellings = new WeakMap();

/**
 * @this {object}
 * @param {string} name
 * @param {unknown} value
 * @param {{source: string}} [context]
 */
function noteSpelling(name, value, context) {
  if (context && typeof value === "number" && String(value) !== context.source) {
    spellings.set(this, (spellings.get(this) ?? new Map()).set(name, context.source));
  }
  return value;
}

/** @param {string} text */
export const parse = (text) => JSON.parse(text, rawJSON && noteSpelling);

/**
 * @this {object}
 * @param {string} name
 * @param {unknown} value
 */
function respell(name, value) {
  const source = spellings.get(this)?.get(name);
  return source ? rawJSON(source) : value;
}

/**
 * Where the browser can, what parse() read keeps the digits of its numbers:
 * whoever approves a call must see the id or the amount that it will carry.
 * @param {unknown} value
 */
export const stringify = (value, indent = 0) => JSON.stringify(value, respell, indent);

/**
 * @param {string} route relative to the page, so any management path works
 * @param {Parameters<typeof request>[1]} init
 * @returns {Promise<any>}
 */
async function manage(route, init, secret = key) {
  const response = await request(route, { ...init, signal: AbortSignal.timeout(TIMEOUT) }, secret);
  return parse(await response.text().catch(noReply));
}

let generation = 0;

/** Makes the reads under way fail, so that a slow one cannot overwrite a later one. */
export const dropReads = () => generation++;

/**
 * @param {string} route
 * @param {Record<string, string | number | null | undefined>} query
 */
export async function read(route, query = {}) {
  const asked = generation;

  // URLSearchParams would write a space as "+", which the API takes as it stands.
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    value ? [`${name}=${encodeURIComponent(value)}`] : [],
  );

  // The status is public, and tells whether nginx is there whatever is wrong with the key.
  const target = pairs.length ? `${route}?${pairs.join("&")}` : route;

  // A late refusal is dropped too, since some callers go on after one.
  return manage(target, {}, route === "status" ? "" : key).finally(() => {
    if (asked !== generation) throw new Error("A later refresh has begun.");
  });
}

/**
 * @param {string} route
 * @param {object} body
 */
export const post = (route, body) =>
  manage(route, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/**
 * @param {string} id
 * @returns {Promise<TaskReply | null>}
 */
export const readTask = (id) =>
  read(`tasks/${encodeURIComponent(id)}`).then(
    (reply) => (reply.task ? reply : null),
    (error) => (error.status === 404 ? null : Promise.reject(error)),
  );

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
