// Calling the server that served the page. Paths are relative, so a proxy may add a prefix.

import { parse, pretty } from "./json.js";

const KEY = "flowlane.key";

export const key = () => sessionStorage.getItem(KEY) ?? "";
export const setKey = (value) => sessionStorage.setItem(KEY, value.trim());

const isLongInteger = (token) => /^-?\d{16,}$/.test(token);

/** The reply's JSON. A failure throws an Error with the reply's `code` and `node`. */
export async function call(path, { body, signal } = {}) {
  if (/[^ -~]/.test(key())) throw new Error("An API key is plain ASCII; this one is not.");
  const headers = key() ? { Authorization: `Bearer ${key()}` } : {};
  let reply, text;
  try {
    reply = await fetch(path, {
      method: body === undefined ? "GET" : "POST",
      headers,
      body,
      signal,
    });
    text = await reply.text();
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (reply.ok) return parse(text, isLongInteger);
  const { error, code, node } = failure(text);
  let message = error ?? `The server answered with HTTP ${reply.status}.`;
  if (reply.status === 401 && !key())
    message = "This server needs an API key. Enter it at the top.";
  throw Object.assign(new Error(message), { code, node });
}

function failure(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

/** The key is left to the shell, so that the command is safe to share. */
export function asCurl(request) {
  const url = new URL("v1/run", document.baseURI).href.replaceAll("'", "%27");
  return [
    `curl '${url}' \\`,
    ...(key() ? ['  -H "Authorization: Bearer $FLOWLANE_API_KEY" \\'] : []),
    "  -H 'Content-Type: application/json' --data-binary @- <<'JSON'",
    pretty(request),
    "JSON\n",
  ].join("\n");
}
