// What matters, above the timeline: causes beside symptoms. Like changes make one row, and echoes are folded away.

/** @import { Role } from "./data.js" */
/** @import { Change, Model } from "./model.js" */
import { button, byId, count, fill, make } from "./dom.js";
import { rootOf } from "./model.js";
import { clock, duration } from "./time.js";
import { mark, objectName, summary, writersOf } from "./words.js";

/**
 * @typedef {{ changes: Change[], label?: string, words?: string }} Group A finding has its own words.
 * @typedef {{ model: Model, select: (change: Change) => void }} Overview
 */

const FIRST_ROWS = 8;
const MORE_ROWS = 100;
/** Changes that lie further apart are separate acts. */
const LONGEST_PAUSE = 60_000;

/**
 * Groups of changes that agree in `likeness`. One that is smaller than `least` is left as single changes.
 * @param {Change[]} changes
 * @param {(change: Change) => unknown[]} likeness
 * @returns {Group[]}
 */
function grouped(changes, likeness, least = 2, longestPause = LONGEST_PAUSE) {
  /** @type {Map<string, Change[]>} */
  const open = new Map();
  const groups = [];
  for (const change of changes) {
    const key = [change.item.lane.kind, change.label, ...likeness(change)].join("\n");
    const group = open.get(key);
    if (group && change.time - group[group.length - 1].time <= longestPause) {
      group.push(change);
    } else {
      groups.push([change]);
      open.set(key, groups[groups.length - 1]);
    }
  }
  const split = groups.flatMap((group) => (group.length < least ? group.map((it) => [it]) : [group]));
  return split.sort((one, other) => one[0].time - other[0].time).map((group) => ({ changes: group }));
}

/** @param {Change} change */
function familyOf({ item }) {
  return item.owner ? [rootOf(item).lane.kind, rootOf(item).lane.key] : [];
}

/** @param {Change} change */
function actOf({ writers, fields }) {
  return [writers, ...fields.map((it) => it.path)];
}

/**
 * @param {Overview} overview
 * @param {Group} group
 * @returns {HTMLElement}
 */
function groupRow(overview, { changes, label, words }) {
  const { model, select } = overview;
  const [first, last] = [changes[0], changes[changes.length - 1]];
  const objects = new Set(changes.map((it) => it.item)).size;
  const hasWriter = !label && (first.writers.length > 0 || first.role === "change");
  const what = label ? make("span", "summary", make("strong", "", `${label}: `), words) : summary(first);
  const isShort = what.textContent === first.label;
  const heading = make(
    "span",
    "heading",
    objectName(first.item),
    objects > 1 && make("strong", "", `and ${(objects - 1).toLocaleString("en")} more`),
    isShort && what,
    hasWriter && make("span", "writer", first.writers.length ? `by ${writersOf(first)}` : writersOf(first)),
  );
  const sign = label ? make("span", "mark finding", label === "Fight" ? "⇄" : "↻") : mark(model, first);
  const opener = button("", () => select(first), "entry");
  const text = make("span", "text", heading, !isShort && what);
  fill(opener, [make("time", "", clock(first.time, model.span)), sign, text]);
  const row = make("li", "", opener);
  if (changes.length > 1) {
    const length = last.time - first.time >= 1000 ? ` in ${duration([first.time, last.time])}` : "";
    const singles = () =>
      groupList(
        overview,
        changes.map((it) => ({ changes: [it] })),
      );
    row.append(folded(`${count(changes.length, objects === changes.length ? "object" : "time")}${length}`, singles));
  }
  return row;
}

/**
 * Its content is made when it is first opened.
 * @param {string} title
 * @param {() => HTMLElement} content
 */
function folded(title, content) {
  const element = make("details", "", make("summary", "", title));
  element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}

/**
 * @param {Overview} overview
 * @param {Group[]} groups
 */
function groupList(overview, groups) {
  const list = make("ol", "entries");
  /** @param {number} number */
  const extend = (number) => {
    const next = groups.slice(list.children.length, list.children.length + number);
    const rows = next.map((group) => groupRow(overview, group));
    list.append(...rows);
    more.textContent = `Show more (${(groups.length - list.children.length).toLocaleString("en")} left)`;
    more.hidden = list.children.length === groups.length;
    return rows;
  };
  const more = button("", () => extend(MORE_ROWS)[0].querySelector("button")?.focus(), "more");
  extend(groups.length > FIRST_ROWS + 2 ? FIRST_ROWS : groups.length);
  return make("div", "", list, more);
}

/**
 * @param {Overview} overview
 * @param {Change[] | undefined} matching
 */
export function showOverview(overview, matching) {
  const { model } = overview;
  const byRole = Map.groupBy(matching ?? model.changes, (change) => change.role);
  /** @param {Role} role */
  const having = (role) => byRole.get(role) ?? [];
  /** @type {(id: string, title: string, groups: Group[]) => HTMLElement | false} */
  const card = (id, title, groups) =>
    groups.length > 0 &&
    Object.assign(make("section", "card", make("h2", "", title), groupList(overview, groups)), { id });

  const matches = new Set(matching);
  const findings = model.findings.filter((it) => !matching || it.changes.some((one) => matches.has(one)));
  // The delete itself stands for its request.
  const lastDeletes = [...new Map(having("delete").map((it) => [it.item, it])).values()];
  const deletes = grouped(
    lastDeletes.sort((one, other) => one.time - other.time),
    familyOf,
  );
  // Those of owned objects mostly follow from others, and must not crowd them out.
  if (deletes.length > FIRST_ROWS) {
    deletes.sort((one, other) => Number(!!one.changes[0].item.owner) - Number(!!other.changes[0].item.owner));
  }
  const causes = [
    card("findings", "Fights and loops", findings),
    card("changes", "Changes by people and tools", grouped(having("change"), actOf, 4)),
  ];
  const symptoms = [
    card("warnings", "Warnings", grouped(having("warning"), familyOf, 2, Infinity)),
    card("deletes", "Deletes", deletes),
  ];
  // Two columns, if there are two cards.
  const [left, right] = [causes, symptoms].map((cards) => cards.filter(Boolean));
  if (!left.length) left.push(right.shift() ?? false);
  else if (!right.length && left.length > 1) right.push(left.pop() ?? false);
  const columns = [left, right].filter((it) => it.some(Boolean)).map((it) => make("div", "column", ...it));

  const rest = (matching ?? model.changes).filter((it) => it.role === "echo" || it.role === "event");
  const title = `${count(rest.length, "echo", "echoes")}: Kubernetes' own changes, status updates and normal Events`;
  const echoes = folded(title, () => make("div", "card", groupList(overview, grouped(rest, actOf, 4))));
  echoes.id = "echoes";
  echoes.open = !!matching && !columns.length;
  const none = `No warning, fight, delete or change by a person or a tool ${matching ? "matches" : "was recorded"}.`;
  fill(byId("overview"), [
    columns.length ? make("div", "columns", ...columns) : make("p", "card nothing", none),
    rest.length > 0 && echoes,
  ]);
}
