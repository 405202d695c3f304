// Starts the page, and keeps its parts in step with the filters, the selected change and the address.

/** @import { Change, Model } from "./model.js" */
import { readIndex } from "./data.js";
import { describe, showDetails } from "./details.js";
import { byId, control, count, fill, make } from "./dom.js";
import { matchingChanges, offerFilters } from "./filter.js";
import { buildModel, changeAt, linkTo } from "./model.js";
import { showOverview } from "./overview.js";
import { dayOf, duration, inChosenZone, stamp, zoneName } from "./time.js";
import { Timeline } from "./timeline.js";

/** @param {Model} model */
function showHeader({ title, span, changes, items, filters, isMasked, notices }) {
  document.title = byId("title").textContent = title;
  const end = stamp(span[1]).slice(dayOf(span[0]) === dayOf(span[1]) ? 11 : 0, 19);
  const number = changes.filter((change) => change.role !== "baseline").length;
  fill(byId("facts"), [
    span[1] > 0 &&
      make("span", "", `${stamp(span[0]).slice(0, 19)} to ${end} ${zoneName(span[0])} (${duration(span)})`),
    make("span", "", `${count(number, "change")}, ${count(items.length, "object")}`),
    filters.length > 0 && make("span", "", "Only ", make("code", "", filters.join(" "))),
    isMasked
      ? make("span", "", "Secrets are masked")
      : make("strong", "", "Made with --show-secrets: it may hold credentials"),
  ]);
  const list = make("ul", "", ...notices.map((notice) => make("li", "", inChosenZone(notice))));
  fill(byId("notices"), [make("h2", "", "What the recording could not see"), list]).hidden = !notices.length;
}

/** @param {Model} model */
async function start(model) {
  /** @type {Change | undefined} */
  let selected;
  /** @type {Element | null} Where the focus returns when the panel closes. */
  let opener = null;
  let latestFilter = 0;

  /** @param {Change | undefined} change */
  async function select(change) {
    opener?.classList.remove("opener");
    if (change && !byId("details").contains(document.activeElement)) opener = document.activeElement;
    opener?.classList.toggle("opener", !!change);
    selected = change;
    history.replaceState(null, "", change ? linkTo(change) : "#");
    timeline.reveal(change);
    const content = change && (await describe(model, change, select));
    if (selected !== change) return;
    showDetails(content);
    if (!(opener instanceof HTMLElement) || opener === document.body) return;
    // The panel takes its room from the page, which moves everything.
    opener.scrollIntoView({ block: "nearest" });
    if (!change) opener.focus();
  }

  /** @param {Change} change */
  async function selectAndFocus(change) {
    await select(change);
    byId("details").focus();
  }

  async function applyFilters() {
    const mine = ++latestFilter;
    byId("matches").textContent = "Searching";
    const matching = await matchingChanges(model);
    if (mine !== latestFilter) return;
    showOverview({ model, select: selectAndFocus }, matching);
    timeline.filter(matching);
    byId("matches").textContent = matching ? count(matching.length, "match", "matches") : "";
  }

  async function followLink() {
    const change = changeAt(model, location.hash);
    if (change) await selectAndFocus(change);
    else if (location.hash) byId("matches").textContent = "The change of this link is not on this page";
  }

  const timeline = new Timeline(model, select);
  offerFilters(model);
  for (const id of ["search", "kind", "writer"]) byId(id).addEventListener("input", applyFilters);
  byId("theme").addEventListener("input", () => (document.documentElement.style.colorScheme = control("theme").value));
  byId("zone").addEventListener("input", async () => {
    showHeader(model);
    await applyFilters();
    if (selected) await select(selected);
  });
  addEventListener("hashchange", followLink);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && selected) select(undefined);
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  showHeader(model);
  await applyFilters();
  await followLink();
}

try {
  await start(buildModel(await readIndex()));
} catch (error) {
  byId("title").textContent = "This page cannot be read";
  byId("facts").textContent = `The file may be damaged, or the browser older than 2024. ${error}`;
}
document.documentElement.dataset.ready = "";
