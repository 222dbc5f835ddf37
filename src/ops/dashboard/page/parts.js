// The words, signs and small pieces that the views share. No state is told by its colour alone.

import { h } from "./dom.js";

/** @typedef {readonly [tone: Tone, sign: string, word: string]} Look */

/** The states of ../row.rs. @satisfies {Record<string, Look>} */
export const STATES = /** @type {const} */ ({
  healthy: ["good", "✓", "Healthy"],
  applied: ["good", "•", "Applied"],
  paused: ["busy", "‖", "Paused"],
  leaving: ["busy", "→", "Leaving"],
  pending: ["busy", "…", "Pending"],
  staged: ["busy", "○", "Awaits its stage"],
  rolling: ["busy", "↻", "Rolling out"],
  approval: ["warn", "‖", "Awaits approval"],
  undone: ["warn", "↺", "Rolled back"],
  orphaned: ["warn", "∅", "No policy"],
  drifted: ["warn", "≠", "Drifted"],
  unready: ["warn", "!", "Not ready"],
  unreachable: ["warn", "?", "Cluster away"],
  held: ["bad", "‖", "Held back"],
  unplaced: ["bad", "∅", "Not placed"],
  stopped: ["bad", "■", "Rollout stopped"],
  failed: ["bad", "✕", "Failed"],
});

/** @type {Record<Tone, string>} */
export const TONES = { good: "Healthy", busy: "In progress", warn: "Degraded", bad: "Failing" };

/** @param {string} tone */
export function statesOf(tone) {
  if (tone === "approval") return /** @type {State[]} */ (["approval"]);
  return /** @type {State[]} */ (Object.keys(STATES)).filter((state) => STATES[state][0] === tone);
}

/** @param {Look} look */
export function badge([tone, sign, word]) {
  return h(`span.badge.${tone}`, {}, h("span.sign", { "aria-hidden": true }, sign), word);
}

/** A workload's state, and that of its rollout if it waits for a person. @param {Row} row */
export function badges({ state, staging }) {
  const waits = staging !== state && ["approval", "paused", "stopped", "undone"].includes(staging);
  return [badge(STATES[state]), waits && " ", waits && badge(STATES[staging])];
}

/**
 * The address of a view. It is always a fragment, so no value can make it lead elsewhere.
 * @param {Record<string, string>} route
 */
export function href(route) {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value !== ""))}`;
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: 1 });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {string} kind
 * @param {string} namespace
 */
export function kindIn(kind, namespace) {
  return namespace ? `${kind} in ${namespace}` : kind;
}

/** Such as `3/4`, or nothing for an object that runs no pods. @param {Cell} cell */
export function replicas({ ready, replicas }) {
  return [ready, replicas].filter((count) => count !== null).join("/");
}

/**
 * What fills a view that has nothing to show.
 * @param {string} title
 * @param {Child[]} advice
 */
export function blank(title, ...advice) {
  return h("div.blank", {}, h("h2", {}, title), advice.length > 0 && h("p", {}, advice));
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, text);
}

/**
 * @param {string} label
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(label, columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col" }, column));
  const cell = (/** @type {Child} */ content) => h("td", {}, content);
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", {}, cue(), h("div.scroll", { role: "region", "aria-label": label, tabindex: 0 }, whole));
}

/** Comes before a table, and is shown if that is too wide. */
export function cue() {
  return h("p.quiet.cue", { hidden: true }, "Scroll sideways for more columns →");
}
