// A workload's staged rollout: its stages in order, and which revision each cluster has.

import { h } from "./dom.js";
import { badge, code, STATES } from "./parts.js";

/** @typedef {import("./parts.js").Look} Look */

/** @type {Record<string, Look>} */
const PHASES = {
  Complete: ["good", "✓", "Complete"],
  Progressing: STATES.rolling,
  Soaking: ["busy", "…", "Soaking"],
  AwaitingApproval: STATES.approval,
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

/** @param {Workload} workload */
export function rolloutPart({ rollout, stages }) {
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
  const { phase, revision, message, clusters = [] } = rollout;
  const names = new Set([...(stages ?? []).map(({ name }) => name), ...clusters.map(({ stage }) => stage)]);
  const steps = [...names].map((name) => step(stages?.find((stage) => stage.name === name) ?? { name }, rollout));
  return [
    h(
      "p.lead",
      {},
      badge(PHASES[phase] ?? ["busy", "…", phase]),
      h("b", {}, `Revision ${revision ?? 0}`),
      h("span", {}, message),
    ),
    h("ol.stages", {}, steps),
  ];
}

/**
 * @param {Stage} stage
 * @param {Rollout} rollout
 */
function step({ name, maxInFlight, soakSeconds, requireApproval }, { phase, stage, approvedStages, clusters = [] }) {
  const terms = [
    requireApproval && (approvedStages?.includes(name) ? "approved" : "needs approval"),
    maxInFlight && `${maxInFlight} at a time`,
    soakSeconds && `soaks for ${soakSeconds} s`,
  ];
  const members = clusters
    .filter((cluster) => cluster.stage === name)
    .map(({ name, revision, state }) => {
      const held = revision ? h("span.quiet", {}, `revision ${revision}`) : null;
      return h("li.heading", {}, h("span.name", {}, name), held, badge(PROGRESS[state] ?? ["good", "✓", state]));
    });
  return h(
    "li.card",
    { "aria-current": phase !== "Complete" && name === stage && "step" },
    h("div.heading", {}, h("h3", {}, name), h("span.quiet", {}, terms.filter(Boolean).join(" · "))),
    members.length > 0 ? h("ul", {}, members) : h("p.quiet", {}, "None of its clusters"),
  );
}
