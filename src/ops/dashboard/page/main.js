// Asks for what the address names, again and again while the page is in sight, and draws it. When an answer fails,
// the last good one stays up, under a notice that says why.

import { ask, Failure, signIn } from "./api.js";
import { clustersView } from "./clusters.js";
import { h, render } from "./dom.js";
import { matrixView } from "./matrix.js";
import { badge, blank, code, href, statesOf } from "./parts.js";
import { workloadView } from "./workload.js";

const OVERVIEW_MS = 1000;
/** Longer, since each of these reads from the hub. */
const WORKLOAD_MS = 3000;

/**
 * @template T
 * @typedef {{ value?: T, failure?: Failure, text?: string }} Feed
 */

/** @type {Feed<Overview>} */
const overview = {};
/** @type {Feed<Workload>} */
let workload = {};
/** @type {Record<string, string>} */
let route = {};
/** Counts changes of address, so that a late answer for an earlier one is dropped. */
let visit = 0;
/** Where the page and its matrix stood when this address was left, until they are there again. @type {number[] | null} */
let place = null;
/** Whether this entry of the history was made by typing. Further keys then replace it. */
let isTyping = false;

const [top, alerts, main] = /** @type {[HTMLElement, HTMLElement, HTMLElement]} */ (
  ["top", "alerts", "main"].map((id) => document.getElementById(id))
);

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  [place, isTyping] = [history.state, false];
  navigate();
});
addEventListener("resize", showCues);
addEventListener("scrollend", notePlace, true);
addEventListener("click", notePlace, true);
document.addEventListener("visibilitychange", () => document.hidden || navigate());
main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  route = { ...route, [target.name]: target.value, page: "" };
  const isKey = target instanceof HTMLInputElement;
  history[isKey && isTyping ? "replaceState" : "pushState"](null, "", href(route));
  isTyping = isKey;
  follow();
});
navigate();

async function navigate() {
  await signIn();
  const before = route;
  route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const isNewView = ["view", "namespace", "binding"].some((key) => before[key] !== route[key]);
  if (isNewView) {
    workload = {};
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  if (before.page !== route.page) main.querySelector(".panel")?.scrollTo({ top: 0 });
  follow();
  draw();
}

function notePlace() {
  const panel = main.querySelector(".panel");
  if (!place) history.replaceState([scrollY, panel?.scrollTop ?? 0, panel?.scrollLeft ?? 0], "");
}

function returnToPlace() {
  const [page = 0, top = 0, left = 0] = place ?? [];
  place = null;
  scrollTo(0, page);
  main.querySelector(".panel")?.scrollTo({ top, left });
}

function showCues() {
  for (const cue of main.querySelectorAll(".cue")) {
    const table = cue.nextElementSibling;
    cue.toggleAttribute("hidden", !table || table.scrollWidth <= table.clientWidth);
  }
}

function follow() {
  const { q = "", cluster = "", tone = "", page = "", namespace = "", binding } = route;
  visit += 1;
  poll(overview, OVERVIEW_MS, () => ask("overview", { q, cluster, page, states: statesOf(tone).join() }));
  if (binding) poll(workload, WORKLOAD_MS, () => ask("workload", { namespace, binding }));
}

/**
 * @template T
 * @param {Feed<T>} feed
 * @param {number} pause
 * @param {() => Promise<T>} read
 */
async function poll(feed, pause, read) {
  const mine = visit;
  do {
    const news = await read().then(
      (value) => ({ value, failure: undefined }),
      (error) => ({ failure: error instanceof Failure ? error : new Failure(0, String(error)) }),
    );
    if (mine !== visit) return;
    // With the minute in it, ages such as "2 minutes ago" move on.
    const text = JSON.stringify([news, news.failure?.message, mine, new Date().getMinutes()]);
    if (text !== feed.text) {
      Object.assign(feed, news, { text });
      draw();
    }
    if (place && feed === (route.binding ? workload : overview)) returnToPlace();
    await new Promise((resolve) => setTimeout(resolve, pause));
  } while (mine === visit && !document.hidden);
}

function draw() {
  const isLocked = overview.failure?.status === 401;
  const shown = isLocked ? undefined : overview.value;
  const stale = !isLocked && staleness();
  render(top, header(shown, isLocked ? ["warn", "!", "Locked"] : stale ? ["bad", "✕", "Disconnected"] : null));
  const denials = (shown?.denied ?? []).map((message) => h("p.notice.warn", {}, `Not everything is shown: ${message}`));
  render(alerts, [stale && h("p.notice.bad", {}, stale), ...denials]);
  render(main, isLocked ? [locked()] : shown && !shown.loading ? view(shown) : [stale ? null : blank("Loading…")]);
  main.classList.toggle("stale", Boolean(stale));
  for (const control of main.querySelectorAll("input, select")) {
    if (!(control instanceof HTMLInputElement || control instanceof HTMLSelectElement)) continue;
    if (control.value !== (route[control.name] ?? "")) control.value = route[control.name] ?? "";
  }
  showCues();
  document.title = `${route.binding ? (workload.value?.row.name ?? "Workload") : route.view ? "Clusters" : "Overview"} · flotilla`;
}

/** Why what is shown may be out of date, if it may. */
function staleness() {
  const said = (/** @type {string} */ what, /** @type {string} */ advice) => [
    h("b", {}, `${what}. `),
    `${advice} What you see may be out of date.`,
  ];
  if (overview.failure)
    return said(overview.failure.message, "If it has stopped, start it again and open its new link.");
  if (overview.value?.trouble) return said("The hub cannot be read", `${overview.value.trouble}. Trying again.`);
  const failure = route.binding && workload.failure;
  return failure && failure.status !== 404 && said("This workload cannot be read", `${failure.message}. Trying again.`);
}

/** @param {Overview} shown */
function view(shown) {
  if (!route.binding) return route.view === "clusters" ? clustersView(shown) : matrixView(shown, route);
  if (workload.failure?.status === 404) {
    return [blank("No such workload", "It may have been deleted. ", h("a", { href: "#" }, "See all workloads"))];
  }
  return workload.value ? workloadView(workload.value) : [!workload.failure && blank("Loading…")];
}

function locked() {
  return blank(
    "This page needs a new link",
    "Each link works once. Open the latest that ",
    code("flotilla dashboard"),
    " printed.",
  );
}

/**
 * @param {Overview | undefined} shown
 * @param {import("./parts.js").Look | null} trouble
 */
function header(shown, trouble) {
  const tab = (/** @type {string} */ view, /** @type {string} */ word) =>
    h("a", { href: href({ view }), "aria-current": !route.binding && (route.view ?? "") === view && "page" }, word);
  return [
    h("span.brand", {}, h("img", { src: "/icon.svg", alt: "", width: 26, height: 26 }), "flotilla"),
    h("nav.views", { "aria-label": "Views" }, tab("", "Overview"), tab("clusters", "Clusters")),
    h(
      "span.quiet.hub",
      {},
      shown && [shown.hub, shown.namespace && `namespace ${shown.namespace}`].filter(Boolean).join(" · "),
    ),
    badge(trouble ?? (shown && !shown.loading ? ["good", "●", "Live"] : ["busy", "…", "Loading"])),
  ];
}
