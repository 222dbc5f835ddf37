// One workload: its path from policy to members, the scheduler's reasons, its rollout and its events.

import { h } from "./dom.js";
import { badge, badges, counted, href, kindIn, replicas, STATES, table } from "./parts.js";
import { rolloutPart } from "./rollout.js";

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {Workload} workload */
export function workloadView(workload) {
  const { row, problems } = workload;
  const kind = h("span.quiet", {}, kindIn(row.kind, row.namespace));
  const notices = problems.map(({ reason, message }) => h("p.notice.bad", {}, h("b", {}, `${reason}: `), message));
  return [
    h("div", {}, h("div.heading.title", {}, h("h1", {}, row.name), kind, badges(row)), notices),
    section("From policy to members", [path(workload)]),
    section("Rollout", rolloutPart(workload.rollout)),
    section("Why these clusters", reasons(workload)),
    section("Why this policy", policies(workload)),
    section("Events", events(workload.events)),
  ];
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
function section(title, content) {
  return h("section.card", {}, h("h2", {}, title), content);
}

/** @param {Workload} workload */
function path(workload) {
  const { row, holder, requiredBy, apiVersion, placement } = workload;
  const node = (/** @type {Child} */ name, /** @type {Child[]} */ ...lines) =>
    h(
      "div.node",
      {},
      h("p.name", {}, name),
      lines.map((line) => line && h("p.quiet", {}, line)),
    );
  const sources = [
    holder && node(holder.name, holder.kind),
    ...requiredBy.map((binding) =>
      node(h("a", { href: href({ namespace: row.namespace, binding }) }, binding), "Takes it along as a dependency"),
    ),
  ].filter(Boolean);
  // With many members, the few in trouble must not be out of sight.
  const isWell = (/** @type {Cell} */ cell) => Number(STATES[cell.state][0] === "good");
  const copies = row.cells.toSorted((a, b) => isWell(a) - isWell(b)).map((cell) => copy(cell, workload));
  /** @type {[string, Child[]][]} */
  const steps = [
    ["Policy", sources.length > 0 ? sources : [node("None", "No policy claims it. Its copies stay as they were.")]],
    [
      "Template",
      [node(row.name, `${apiVersion} ${row.kind}`, workload.replicas > 0 && counted(workload.replicas, "replica"))],
    ],
    ["Binding", [node(row.binding, placement?.summary)]],
    ["Members", copies.length > 0 ? copies : [node("None", "No cluster has a copy.")]],
  ];
  const items = steps.map(([title, nodes]) => h("li", {}, h("h3", {}, title), h("div.nodes", {}, nodes)));
  return h("div", {}, h("ol.path", {}, items), unread("Overrides", workload.overrides));
}

/**
 * @param {Cell} cell
 * @param {Workload} workload
 */
function copy(cell, { messages, overrides, evictions }) {
  const { cluster, state } = cell;
  const [count, changedBy] = [replicas(cell), listOf(overrides.value, cluster)];
  const eviction = evictions.find((one) => one.cluster === cluster);
  return h(
    "div.node",
    {},
    h(
      "div.heading",
      {},
      h("a.name", { href: href({ cluster }) }, cluster),
      count && h("span.quiet", {}, `${count} ${cell.ready === null ? "wanted" : "ready"}`),
      badge(STATES[state]),
    ),
    changedBy.length > 0 && h("p.quiet", {}, `Overridden by ${changedBy.join(", ")}`),
    eviction && h("p.quiet", {}, `Being evicted: ${eviction.reason}`),
    listOf(messages, cluster).map((message) => h("p.said", {}, message)),
  );
}

/**
 * A cluster may be named `constructor`.
 * @param {Record<string, string[]> | null | undefined} lists
 * @param {string} cluster
 */
function listOf(lists, cluster) {
  return (lists && Object.hasOwn(lists, cluster) && lists[cluster]) || [];
}

/** @param {Workload} workload */
function reasons({ placement, skipped, scheduled }) {
  const note = skipped && h("p.quiet", {}, `The scheduler leaves the binding alone: ${skipped}.`);
  if (!placement) return [note || h("p", {}, scheduled ?? "Not scheduled yet.")];
  const rank = (/** @type {Placement["clusters"][number]} */ one) => (one.kept ? 0 : one.eligible ? 1 : 2);
  const rows = placement.clusters
    .toSorted((a, b) => rank(a) - rank(b))
    .map(({ name, kept, eligible, replicas, reason }) => [
      name,
      kept ? badge(["good", "✓", "Kept"]) : h("span.quiet", {}, eligible ? "Unused" : "Dropped"),
      kept && placement.replicas > 0 ? String(replicas) : "–",
      reason,
    ]);
  const affinity = placement.placed && placement.affinity ? ` It uses the affinity ${placement.affinity}.` : "";
  return [
    note,
    h("p", {}, `${placement.placed ? "" : "Not placed. "}${placement.summary}.${affinity}`),
    ...(placement.failedAffinities ?? []).map((failure) => h("p.quiet", {}, failure)),
    rows.length > 0 && table("The scheduler's reasons", ["Cluster", "Result", "Replicas", "Why"], rows),
  ];
}

/** @param {Workload} workload */
function policies({ policies }) {
  if (policies.error) return [unread("Policies", policies)];
  if (!policies.value)
    return [h("p.quiet", {}, "The dashboard never reads a Secret. For the reasons, run flotilla explain.")];
  const rows = policies.value.reports.map(({ name, kind, claims, reason }) => [
    name,
    claims ? badge(["good", "✓", "Claims it"]) : h("span.quiet", {}, "Lost"),
    kind,
    reason,
  ]);
  return [
    rows.length > 0
      ? table("Policies", ["Policy", "Result", "Kind", "Why"], rows)
      : h("p.quiet", {}, "No policy selects it."),
    policies.value.deferred && h("p", {}, "The policy is lazy: its present terms apply at the template's next change."),
  ];
}

/** @param {Workload["events"]} events */
function events(events) {
  if (!events.value?.length) return [unread("Events", events) || h("p.quiet", {}, "No recent events.")];
  const rows = events.value.map(({ time, count, warning, reason, about, message }) => [
    h("time", { datetime: time, title: time }, ago(time), count > 1 && ` (×${count})`),
    warning ? badge(["warn", "!", reason]) : reason,
    about,
    message,
  ]);
  return [table("Events", ["Last seen", "Reason", "Object", "Message"], rows)];
}

/**
 * @param {string} what
 * @param {Part<unknown>} part
 */
function unread(what, { error }) {
  return error && h("p.quiet", {}, `${what} are not shown: ${error}`);
}

/** @param {string | null} time */
function ago(time) {
  const seconds = (Date.now() - Date.parse(time ?? "")) / 1000;
  const unit = UNITS.find(([, length]) => seconds >= length);
  if (!unit) return Number.isNaN(seconds) ? "–" : "just now";
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / unit[1]), unit[0]);
}
