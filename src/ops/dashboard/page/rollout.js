// A workload's staged rollout: its stages in order, and which revision each cluster has.

import { h } from "./dom.js";
import { badge, code, href, STATES } from "./parts.js";

/** @typedef {import("./parts.js").Look} Look */

/** @type {Record<string, Look>} */
const PHASES = {
  Complete: ["good", "✓", "Complete"],
  Progressing: STATES.rolling,
  Soaking: ["busy", "…", "Soaking"],
  AwaitingApproval: STATES.approval,
  AwaitingWindow: ["busy", "…", "Waits for a window"],
  Paused: STATES.paused,
  Failed: STATES.stopped,
  Undone: STATES.undone,
};

/** @type {Record<string, Look>} */
const PROGRESS = {
  Waiting: ["busy", "○", "Waiting"],
  Updating: ["busy", "↻", "Updating"],
  Unhealthy: ["bad", "✕", "Unhealthy"],
};

/** @param {Rollout | null} rollout */
export function rolloutPart(rollout) {
  if (!rollout) {
    return [
      h(
        "p.quiet",
        {},
        "Changes go to all its clusters at once. To stage them, set ",
        code("rollout"),
        " in the policy.",
      ),
    ];
  }
  const { phase, revision, message, stages, next } = rollout;
  const lead = [
    badge(PHASES[phase] ?? ["busy", "…", phase]),
    h("b", {}, `Revision ${revision}`),
    h("span", {}, message),
  ];
  const steps = stages.filter(({ clusters }) => clusters.length > 0).map((stage) => step(stage, phase));
  return [
    h("p.lead", {}, lead),
    ...next.map(([aim, command]) => h("p.next", {}, `${aim}: `, code(command))),
    h("ol.stages", {}, steps),
  ];
}

/**
 * Once a rollout has stopped, no cluster is waiting or updating any more.
 * @param {string} state
 * @param {string} phase
 * @returns {Look}
 */
function progress(state, phase) {
  if (phase === "Undone") return STATES.undone;
  if (phase === "Failed" && state === "Waiting") return ["busy", "○", "Not started"];
  if (phase === "Failed" && state === "Updating") return ["bad", "✕", "Unhealthy"];
  return PROGRESS[state] ?? ["good", "✓", state];
}

/**
 * @param {Stage} stage
 * @param {string} phase
 */
function step({ name, maxInFlight, maxFailures, hasWindows, soakSeconds, approval, isCurrent, clusters }, phase) {
  const terms = [
    approval,
    clusters.length > 1 && `${maxInFlight} at a time`,
    maxFailures && `${maxFailures} may fail`,
    hasWindows && "in each cluster's window",
    soakSeconds > 0 && `soaks for ${soakSeconds} s`,
  ];
  const members = clusters.map(({ name, revision, state, remark }) => {
    const words = [revision && `revision ${revision}`, remark].filter(Boolean).join(" · ");
    const held = words ? h("span.quiet", {}, words) : null;
    return h("li.heading", {}, h("a", { href: href({ cluster: name }) }, name), held, badge(progress(state, phase)));
  });
  return h(
    "li.card",
    { "aria-current": isCurrent && "step" },
    h("div.heading", {}, h("h3", {}, name), h("span.quiet", {}, terms.filter(Boolean).join(" · "))),
    h("ul", {}, members),
  );
}
