// Talks to `flotilla dashboard`. The key is kept in localStorage, which other ports of this host cannot read.

const KEY = "flotilla-key";
const TIMEOUT_MS = 40_000;

export class Failure extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Trades a token in the address for the key, and takes it out of the address. */
export async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  history.replaceState(null, "", "#");
  try {
    localStorage.setItem(KEY, (await call("POST", "/api/key", token)).key);
  } catch {
    // This browser may hold the key already. If not, the next request says so.
  }
}

/**
 * @param {"overview" | "workload"} what
 * @param {Record<string, string>} query
 */
export function ask(what, query) {
  return call("GET", `/api/${what}?${new URLSearchParams(query)}`, localStorage.getItem(KEY) ?? "");
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string} secret
 */
async function call(method, path, secret) {
  const options = { method, headers: { Authorization: `Bearer ${secret}` }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const silent = () => Promise.reject(new Failure(0, "flotilla dashboard does not answer"));
  const reply = await fetch(path, options).catch(silent);
  const body = await reply.json().catch(silent);
  if (!reply.ok) throw new Failure(reply.status, body.message);
  return body;
}
