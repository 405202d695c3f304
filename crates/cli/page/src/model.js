// The index with its numbers resolved: objects as a tree, each with its changes and the Events about it.

/** @import { Entry, Index, Lane, Role, Span } from "./data.js" */

/**
 * @typedef {object} Item An object that has a lane in the timeline.
 * @property {Lane} lane
 * @property {Item | undefined} owner
 * @property {Item[]} children
 * @property {Change[]} changes With its Events.
 * @property {Span[]} gaps
 *
 * @typedef {Entry & { item: Item, source: Lane }} Change `source` is the Event itself, or else the item's lane.
 * @typedef {{ tag: string, colour: number }} Badge What stands for a writer in the timeline.
 * @typedef {ReturnType<typeof buildModel>} Model
 */

const COLOURS = 6;
const BULK = 10;

/** @type {Record<Role, number>} Of marks that overlap, the heaviest is drawn. */
export const WEIGHT = { baseline: 0, echo: 1, event: 2, repeat: 3, delete: 4, change: 5, warning: 6 };

/** @param {Index} index */
export function buildModel(index) {
  const gaps = Map.groupBy(index.gaps, (gap) => gap.of);
  /** @param {string | null} name */
  const gapsOf = (name) => gaps.get(name)?.map((gap) => gap.span) ?? [];
  /** @type {Item[]} */
  const items = index.lanes.map((lane) => ({
    lane,
    owner: undefined,
    children: [],
    changes: [],
    gaps: [null, lane.typeName, `${lane.typeName} ${lane.key}`].flatMap(gapsOf),
  }));
  const drawn = items.filter((item) => item.lane.about === null);
  for (const item of drawn) {
    item.owner = item.lane.owner === null ? undefined : items[item.lane.owner];
    item.owner?.children.push(item);
  }
  const changes = index.entries.map((entry) => {
    const source = index.lanes[entry.lane];
    const change = Object.assign(entry, { source, item: items[source.about ?? entry.lane] });
    change.item.changes.push(change);
    return change;
  });
  const findings = index.findings.map((it) => ({ ...it, changes: it.entries.map((at) => changes[at]) }));
  const roots = inOrderOfInterest(
    drawn.filter((item) => !item.owner),
    changes,
  );
  return { ...index, items: drawn, roots, changes, findings, badges: badgesOf(changes) };
}

/** @param {Item} item */
export function rootOf(item) {
  let root = item;
  while (root.owner) root = root.owner;
  return root;
}

/**
 * First the families with a warning or somebody's change, the earliest on top. Then those with a delete.
 * In each rank, a kind that comes in bulk goes last.
 * @param {Item[]} roots
 * @param {Change[]} changes
 */
function inOrderOfInterest(roots, changes) {
  /** @type {Role[][]} */
  const ranks = [["warning", "change", "repeat"], ["delete"], ["event", "echo"]];
  const ordered = new Set(/** @type {Item[]} */ ([]));
  for (const roles of ranks) {
    const rank = [...new Set(changes.filter((it) => roles.includes(it.role)).map((it) => rootOf(it.item)))];
    const byKind = Map.groupBy(rank, (root) => root.lane.kind);
    /** @param {Item} root */
    const isBulk = (root) => Number((byKind.get(root.lane.kind)?.length ?? 0) > BULK);
    for (const root of rank.sort((one, other) => isBulk(one) - isBulk(other))) ordered.add(root);
  }
  for (const root of roots) ordered.add(root);
  return [...ordered];
}

/**
 * Each writer gets letters of its own, so that nobody has to tell the colours apart.
 * @param {Change[]} changes
 */
function badgesOf(changes) {
  /** @type {Map<string, Badge>} */
  const badges = new Map();
  const taken = new Set();
  for (const { role, writers } of changes) {
    if (role !== "change" && role !== "repeat") continue;
    for (const writer of writers.filter((it) => !badges.has(it))) {
      const initials = writer.toUpperCase().match(/(?<![A-Z])[A-Z]/g) ?? [];
      const letters = writer.toLowerCase().match(/[a-z]/g) ?? [];
      const tags = [...initials, ...letters.slice(1).map((it) => `${initials[0]}${it}`)];
      const tag = tags.find((it) => !taken.has(it)) ?? String(badges.size + 1);
      taken.add(tag);
      badges.set(writer, { tag, colour: badges.size % COLOURS });
    }
  }
  return badges;
}

/**
 * It names the time and the object, so it also fits a page of the same recording with other filters.
 * @param {Change} change
 */
export function linkTo(change) {
  const { time, source, item } = change;
  const before = item.changes.slice(0, item.changes.indexOf(change));
  const twins = before.filter((it) => it.time === time && it.source.key === source.key).length;
  const names = [source.kind, ...source.key.split("/")].map(encodeURIComponent);
  return `#${new Date(time).toISOString()}/${names.join("/")}${twins ? `;${twins}` : ""}`;
}

/**
 * @param {Model} model
 * @param {string} link
 */
export function changeAt(model, link) {
  const time = Date.parse(link.slice(1, link.indexOf("/")));
  return model.changes.find((change) => change.time === time && linkTo(change) === link);
}
