// Who the page is to nginx: the line in the header, and the form that asks for a key.

import { ApiError, hasKey, messageOf, read, setKey, statusOf } from "./api";
import { badge, clock, el, fill, notice, part } from "./dom";

/** @typedef {import("./api").Caller} Caller */

const field = /** @type {HTMLInputElement} */ (part("key"));
const keep = /** @type {HTMLInputElement} */ (part("key-keep"));

/** Whether nginx has accepted the present key. */
let accepted = false;

/**
 * nginx itself answers so, without JSON, to a header that does not fit its buffers.
 * @param {unknown} error
 */
const isOversized = (error) =>
  hasKey() && error instanceof ApiError && [400, 431].includes(error.status) && !error.body;

/** @param {unknown} error */
export const needsKey = (error) => [401, 403].includes(statusOf(error)) || isOversized(error);

/**
 * @param {?Caller} caller
 * @param {import("./dom").Child} [unknown] what to show for a key that names nobody
 */
function show(caller, unknown) {
  const name = caller?.name && `${caller.kind === "jwt" ? "token" : caller.kind} ${caller.name}`;

  fill(part("key-button"), hasKey() ? "Forget key" : "Use a key");
  fill(
    part("caller"),
    name && el("bdi", { title: caller.owner ?? "" }, name),
    name && el("span", { class: "scope", title: "Scope" }, caller.scope),
    caller?.expiresAt && el("span", "hint", `until ${clock(caller.expiresAt)}`),
    !name && (hasKey() ? unknown : el("span", "hint", "No key")),
  );
}

/**
 * A refusal is left for the view to meet, as the playground may do without management.
 * @returns {Promise<?Caller>}
 */
export async function readCaller() {
  const caller = await read("whoami").catch((error) => (needsKey(error) ? null : Promise.reject(error)));
  accepted ||= hasKey() && caller !== null;
  show(caller, badge("key not recognised"));
  return caller;
}

/** @param {unknown} error */
function reasonFor(error) {
  const hint = error instanceof ApiError && error.body?.error?.hint;

  if (hint) return el("p", {}, hint);
  if (isOversized(error)) {
    return notice("That key is too long.", "Raise large_client_header_buffers in nginx.conf.");
  }
  if (statusOf(error) === 403) return notice("This page needs scope read or manage.", messageOf(error));
  if (!hasKey()) return el("p", {}, "This agent needs a key.");

  // For a token, nginx says what is wrong with it, such as that it has expired.
  const cause = /the token.*/.exec(messageOf(error))?.[0].replace("t", "T");
  const noun = cause ? "token" : "key";
  return notice(accepted ? `The ${noun} is no longer valid.` : `That ${noun} is not valid.`, cause ?? "");
}

export const isAsking = () => !part("key-form").hidden;

/**
 * @param {unknown} error the refusal, if there was one
 * @param {boolean} optional
 */
export function askForKey(error, optional) {
  if (error && statusOf(error) !== 403) show(null, badge("key refused"));
  fill(part("key-reason"), error ? reasonFor(error) : el("p", {}, "It is sent to this server only."));
  field.ariaInvalid = String(Boolean(error) && hasKey());
  part("key-cancel").hidden = !optional;
  part("key-form").hidden = false;
  field.focus();
}

export function closeKeyForm() {
  field.value = "";
  part("key-form").hidden = true;
}

export function useTypedKey() {
  setKey(field.value, keep.checked);
  accepted = false;
  show(null);
}

export function forgetKey() {
  setKey("", false);
  show(null);
}
