// One page of workloads by clusters, with its filters. The filters live in the address, so Back and links work.

import { glance, HEALTH } from "./clusters.js";
import { h } from "./dom.js";
import { badges, blank, code, cue, href, kindIn, number, replicas, STATES, statesOf, TONES } from "./parts.js";

/** With more clusters than this, a cell is only a sign. */
const ROOMY = 10;

/** @typedef {Record<string, string>} Route */

/**
 * @param {Overview} overview
 * @param {Route} route
 */
export function matrixView(overview, route) {
  const heading = h("div.heading", {}, h("h2", {}, "Workloads"));
  const body = overview.total === 0 ? [empty()] : [filters(overview, route), ...results(overview, route)];
  return [h("h1.unseen", {}, "Overview"), glance(overview), h("section", {}, heading, body)];
}

function empty() {
  return blank("Nothing is propagated yet", "Apply a workload and a policy, as in ", code("examples/shop.yaml"));
}

/**
 * @param {Overview} overview
 * @param {Route} route
 */
function filters({ counts, awaiting, clusters }, route) {
  const tab = (/** @type {string[]} */ [tone = "", word]) => {
    const each = tone ? statesOf(tone).map((state) => counts[state] ?? 0) : Object.values(counts);
    const count = tone === "approval" ? awaiting : each.reduce((sum, one) => sum + one, 0);
    const attributes = { href: href({ ...route, tone, page: "" }), "aria-current": (route.tone ?? "") === tone };
    return h(
      "a",
      attributes,
      `${word} `,
      h(count > 0 && tone ? `b.${tone === "approval" ? "warn" : tone}` : "b", {}, number(count)),
    );
  };
  const approval = awaiting > 0 || route.tone === "approval" ? [["approval", "Awaits approval"]] : [];
  const names = new Set([...clusters.map(({ name }) => name), route.cluster ?? ""]);
  const options = [...names].filter(Boolean).map((name) => h("option", { value: name }, name));
  const hint = "Search by kind, namespace or name";
  return h(
    "div.filters",
    {},
    h("nav.tabs", { "aria-label": "Filter by state" }, [["", "All"], ...Object.entries(TONES), ...approval].map(tab)),
    h("input", { name: "q", type: "search", placeholder: hint, "aria-label": hint, autocomplete: "off" }),
    h("select", { name: "cluster", "aria-label": "Cluster" }, h("option", { value: "" }, "Any cluster"), options),
  );
}

/**
 * @param {Overview} overview
 * @param {Route} route
 */
function results(overview, route) {
  const { rows } = overview;
  if (rows.length === 0) return [blank("No workload matches", h("a", { href: "#" }, "Clear the filters"))];
  const columns = columnsOf(overview, route);
  const health = new Map(overview.clusters.map(({ name, state }) => [name, state]));
  const head = h(
    "tr",
    {},
    ["Workload", "State"].map((title) => h("th", { scope: "col" }, title)),
    columns.map((name) => columnHead(name, health.get(name))),
  );
  const body = rows.map((row) => line(row, columns));
  const matrix = h(
    columns.length > ROOMY ? "table.matrix.dense" : "table.matrix",
    {},
    h("thead", {}, head),
    h("tbody", {}, body),
  );
  return [
    cue(),
    h("div.scroll.panel", { role: "region", "aria-label": "Workloads by clusters", tabindex: 0 }, matrix),
    h("div.foot", {}, legend(rows), pager(overview, route)),
  ];
}

/**
 * Every cluster. In a large fleet, a filter leaves only those that its rows reach.
 * @param {Overview} overview
 * @param {Route} route
 */
function columnsOf({ clusters, rows }, { q, cluster, tone }) {
  const known = clusters.length > ROOMY && (q || cluster || tone) ? [] : clusters.map(({ name }) => name);
  const reached = rows.flatMap(({ cells }) => cells.map((cell) => cell.cluster));
  const names = [...new Set([...known, ...reached])].sort(new Intl.Collator("en", { numeric: true }).compare);
  return cluster ? [cluster, ...names.filter((name) => name !== cluster)] : names;
}

/**
 * @param {string} name
 * @param {Cluster["state"]} state
 */
function columnHead(name, state = "ready") {
  const [tone, sign, word] = HEALTH[state];
  const mark = state !== "ready" && h(`span.mark.${tone}`, { role: "img", "aria-label": word, title: word }, sign);
  return h("th.cluster", { scope: "col" }, h("span", {}, mark, name));
}

/**
 * @param {Row} row
 * @param {string[]} columns
 */
function line(row, columns) {
  const { namespace, binding, kind, name, cells } = row;
  const byCluster = new Map(cells.map((one) => [one.cluster, one]));
  const title = [h("span.name", { title: name }, name), " ", h("span.quiet", {}, kindIn(kind, namespace))];
  return h(
    "tr",
    { "data-key": `${namespace}/${binding}` },
    h("th", { scope: "row" }, h("a", { href: href({ namespace, binding }) }, title)),
    h("td", {}, badges(row)),
    columns.map((cluster) => cell(byCluster.get(cluster), columns.length <= ROOMY)),
  );
}

/**
 * @param {Cell | undefined} copy
 * @param {boolean} isRoomy
 */
function cell(copy, isRoomy) {
  if (!copy) return h("td.cell");
  const [[tone, sign, word], count] = [STATES[copy.state], replicas(copy)];
  const label = count ? `${word}, ${count} pods ${copy.ready === null ? "wanted" : "ready"}` : word;
  const attributes = { role: "img", "aria-label": label, title: `${copy.cluster}: ${label}` };
  return h("td.cell", {}, h(`span.chip.${tone}`, attributes, isRoomy && count ? `${sign} ${count}` : sign));
}

/** Only the signs that are on this page. @param {Row[]} rows */
function legend(rows) {
  const seen = new Set(rows.flatMap(({ cells }) => cells.map(({ state }) => String(state))));
  const looks = Object.entries(STATES).filter(([state]) => seen.has(state));
  const items = looks.map(([, [tone, sign, word]]) => h("li", {}, h(`span.chip.${tone}`, {}, sign), ` ${word}`));
  const counts = rows.some(({ cells }) => cells.some(({ replicas }) => replicas !== null));
  return h("ul.legend", { "aria-hidden": true }, items, counts && h("li", {}, "3/4 means 3 pods ready, of 4 wanted"));
}

/**
 * @param {Overview} overview
 * @param {Route} route
 */
function pager({ page, pages, skipped, found, rows }, route) {
  const step = (/** @type {string} */ word, /** @type {number} */ to) =>
    pages > 1 && h("a.button", to >= 1 && to <= pages ? { href: href({ ...route, page: String(to) }) } : {}, word);
  const range = `${number(skipped + 1)}–${number(skipped + rows.length)} of ${number(found)}`;
  const parts = [h("span", { role: "status" }, range), step("Previous", page - 1), step("Next", page + 1)];
  return h("nav.pager", { "aria-label": "Pages" }, parts);
}
