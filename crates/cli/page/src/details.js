// The panel for one change: its difference, the changes around it, and the whole object at that moment.

/** @import { Change, Model } from "./model.js" */
import { objectAt, readPart } from "./data.js";
import { button, byId, fill, make } from "./dom.js";
import { linkTo } from "./model.js";
import { clock, stamp, zoneName } from "./time.js";
import { mark, objectName, plainSummary, summary, writersOf } from "./words.js";

/** The changes that are listed on each side of this one. */
const NEIGHBOURS = 3;
/** @type {Record<string, string | undefined>} By a line's first character. */
const LINE_CLASSES = { "+": "added", "-": "removed", "~": "note" };

/** @param {Change} change */
async function read({ source, lane, version }) {
  const history = (await readPart(source.part))[lane];
  return { ...history[version], lines: objectAt(history, version) };
}

/**
 * @param {string} id
 * @param {string} title
 * @param {import("./dom.js").Child[]} lines
 */
function listing(id, title, lines) {
  return make("section", "", make("h3", "", title), Object.assign(fill(make("pre", ""), lines), { id }));
}

/**
 * @param {Model} model
 * @param {Change} change
 * @param {(change: Change) => void} select
 */
function neighbours(model, change, select) {
  const all = change.item.changes;
  const at = all.indexOf(change);
  const rows = all.slice(Math.max(at - NEIGHBOURS, 0), at + NEIGHBOURS + 1).map((other) => {
    const opener = button("", () => select(other), "entry");
    opener.ariaCurrent = String(other === change);
    const text = make("span", "text", plainSummary(other));
    return make("li", "", fill(opener, [make("time", "", clock(other.time, model.span)), mark(model, other), text]));
  });
  const title = make("h3", "", `Change ${at + 1} of ${all.length} in this lane`);
  return make("section", "", title, make("ol", "entries neighbours", ...rows));
}

/**
 * @param {Model} model
 * @param {Change} change
 * @param {(change: Change | undefined) => void} select
 */
export async function describe(model, change, select) {
  const { item, source, time, role, label } = change;
  const isEvent = source !== item.lane;
  const { notes, diff, lines } = await read(change);
  const isGone = label.startsWith("deleted") || label.startsWith("left");
  const whole = label === "added" ? "+" : isGone && !diff.length ? "-" : "";
  const difference = whole ? lines.map((line) => `${whole} ${line}`) : diff;
  const coloured = difference.map((line) => make("span", LINE_CLASSES[line[0]] ?? "", `${line}\n`));
  const link = Object.assign(make("a", "", "Link to this change"), { href: linkTo(change) });
  const by = role !== "baseline" && (change.writers.length ? `by ${writersOf(change)}` : writersOf(change));

  const earlier = item.changes.slice(0, item.changes.indexOf(change));
  const state = isEvent ? earlier.findLast((it) => it.source === item.lane) : undefined;
  const stateTitle = state && `The ${item.lane.kind}, as of ${clock(state.time, model.span)}`;
  const title = isEvent ? "The Event" : whole === "-" ? "Its last known state" : "The whole object at that moment";
  return [
    make(
      "header",
      "",
      make("h2", "", objectName(item)),
      button("Close", () => select(undefined)),
    ),
    make("p", "facts", make("time", "", `${stamp(time)} ${zoneName(time)}`), by && make("span", "", by), link),
    label && make("p", `lead ${role}`, summary({ ...change, fields: [], others: 0 })),
    ...notes.map((note) => make("p", "lead", note)),
    !isEvent && !whole && diff.length > 0 && listing("diff", "What changed", coloured),
    neighbours(model, change, select),
    state && stateTitle && listing("state", stateTitle, [(await read(state)).lines.join("\n")]),
    listing("object", title, whole && !isEvent ? coloured : [lines.join("\n")]),
  ];
}

/** @param {import("./dom.js").Child[] | undefined} content */
export function showDetails(content) {
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  fill(panel, content ?? []).hidden = !content;
  panel.scrollTop = 0;
  if (hadFocus)
    /** @type {HTMLElement | null} */ (panel.querySelector('[aria-current="true"]'))?.focus({ preventScroll: true });
}
