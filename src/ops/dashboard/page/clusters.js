// The clusters, as cards with their health and capacity. Those in trouble come first.

import { h } from "./dom.js";
import { badge, blank, code, counted, href, number } from "./parts.js";

const GLANCE = 4;

/** @type {Record<Cluster["state"], import("./parts.js").Look>} */
export const HEALTH = {
  ready: ["good", "✓", "Ready"],
  down: ["bad", "✕", "Not ready"],
  unknown: ["warn", "?", "Unknown"],
  leaving: ["busy", "→", "Unjoining"],
};

/** @type {Record<string, string>} */
const RESOURCES = { cpu: "CPU", memory: "Memory", pods: "Pods" };

/** @param {Overview} overview */
export function clustersView(overview) {
  return [heading("h1", overview), cards(overview, Infinity)];
}

/** The first few, above the matrix. @param {Overview} overview */
export function glance(overview) {
  const { length } = overview.clusters;
  const more = length > GLANCE && h("a", { href: href({ view: "clusters" }) }, `All ${counted(length, "cluster")}`);
  return h("section", {}, heading("h2", overview, more), cards(overview, GLANCE));
}

/**
 * @param {string} level
 * @param {Overview} overview
 * @param {Child} [more]
 */
function heading(level, { clusters }, more) {
  const ready = clusters.filter(({ state }) => state === "ready").length;
  const summary = clusters.length > 0 && h("span.quiet", {}, `${ready} of ${clusters.length} ready`);
  return h("div.heading", {}, h(level, {}, "Clusters"), summary, more);
}

/**
 * @param {Overview} overview
 * @param {number} limit
 */
function cards({ clusters, denied }, limit) {
  if (clusters.length === 0) {
    return denied.length > 0
      ? blank("No clusters that you may see")
      : blank("No cluster has joined", "Add one with ", code("flotilla join NAME --cluster-kubeconfig FILE"));
  }
  const isWell = (/** @type {Cluster} */ { state, held }) => Number(state === "ready" && !held);
  const sorted = clusters.toSorted((a, b) => isWell(a) - isWell(b));
  return h("ul.cards", {}, sorted.slice(0, limit).map(card));
}

/** @param {Cluster} cluster */
function card({ name, state, message, held, version, mode, place, taints, nodes, capacity, workloads }) {
  const counts = [nodes && `${nodes.ready}/${counted(nodes.total, "node")} ready`, counted(workloads, "workload")];
  return h(
    "li.card",
    {},
    h("div.heading", {}, h("a.name", { href: href({ cluster: name }) }, name), badge(HEALTH[state])),
    h("p.quiet", {}, [...place, version, mode].filter(Boolean).join(" · ")),
    message && h("p.said", {}, message),
    held && h("p.said", {}, badge(["warn", "!", "Removals held"]), ` ${held}`),
    capacity.length > 0 ? h("div.meters", {}, capacity.flatMap(meter)) : h("p.quiet", {}, "No capacity reported"),
    h("p.quiet", {}, counts.filter(Boolean).join(" · ")),
    taints.map((taint) => h("code.taint", { title: "Taint" }, taint)),
  );
}

/** @param {Capacity} capacity */
function meter({ name, requested, total }) {
  const [scale, unit] = unitOf(name, total);
  const amount = (/** @type {number} */ value) =>
    number(value >= 100 * scale ? Math.round(value / scale) : value / scale);
  const label = RESOURCES[name] ?? name;
  const limits = { max: total, low: total * 0.75, high: total * 0.9, optimum: 0 };
  return [
    h("span", {}, label),
    h("meter", { ...limits, value: requested, "aria-label": `${label} requested` }),
    h("span.amount", { title: "Requested, of allocatable" }, `${amount(requested)} / ${amount(total)}${unit}`),
  ];
}

/**
 * @param {string} resource
 * @param {number} total
 * @returns {[number, string]}
 */
function unitOf(resource, total) {
  if (resource === "memory") return total >= 2 ** 40 ? [2 ** 40, " TiB"] : [2 ** 30, " GiB"];
  return [resource === "cpu" ? 1000 : 1, ""];
}
