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
  const { phase, revision, message, stages } = rollout;
  const lead = [
    badge(PHASES[phase] ?? ["busy", "…", phase]),
    h("b", {}, `Revision ${revision}`),
    h("span", {}, message),
  ];
  return [h("p.lead", {}, lead), h("ol.stages", {}, stages.filter(({ clusters }) => clusters.length > 0).map(step))];
}

/** @param {Stage} stage */
function step({ name, maxInFlight, soakSeconds, approved, isCurrent, clusters }) {
  const terms = [
    approved !== null && (approved ? "approved" : "needs approval"),
    clusters.length > 1 && `${maxInFlight} at a time`,
    soakSeconds > 0 && `soaks for ${soakSeconds} s`,
  ];
  const members = clusters.map(({ name, revision, state }) => {
    const held = revision ? h("span.quiet", {}, `revision ${revision}`) : null;
    return h(
      "li.heading",
      {},
      h("a", { href: href({ cluster: name }) }, name),
      held,
      badge(PROGRESS[state] ?? ["good", "✓", state]),
    );
  });
  return h(
    "li.card",
    { "aria-current": isCurrent && "step" },
    h("div.heading", {}, h("h3", {}, name), h("span.quiet", {}, terms.filter(Boolean).join(" · "))),
    h("ul", {}, members),
  );
}
