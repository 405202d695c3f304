// Which changes match the search, the kind and the writer. A search has to find each of its words.

/** @import { Change, Model } from "./model.js" */
import { readPart } from "./data.js";
import { byId, control, make } from "./dom.js";

/** Managers' names have their control characters spelled out, so none is like this. */
const UNKNOWN_WRITER = "\u0001";

/** @type {Promise<string[]> | undefined} All the text of each change. The first search unpacks it. */
let texts;

/** @param {Model} model */
export function offerFilters({ changes, items }) {
  /** @type {(id: string, value: string, text?: string) => void} */
  const offer = (id, value, text = value) => byId(id).append(Object.assign(make("option", "", text), { value }));
  for (const kind of [...new Set(items.map((item) => item.lane.kind))].sort()) offer("kind", kind);
  for (const writer of [...new Set(changes.flatMap((it) => it.writers))].sort()) offer("writer", writer);
  offer("writer", UNKNOWN_WRITER, "(writer unknown)");
}

/** @param {Model} model */
async function readTexts({ changes }) {
  const parts = [];
  for (const part of new Set(changes.map((it) => it.source.part))) parts[part] = await readPart(part);
  const all = [];
  for (const { item, source, lane, version, label, message, writers, fields } of changes) {
    const { diff, edits } = parts[source.part][lane][version];
    const words = [item.lane.kind, item.lane.key, label, message, writers, fields.map((it) => it.path), diff];
    all.push([...words, ...edits.map((edit) => edit[2])].flat().join("\n").toLowerCase());
  }
  return all;
}

/**
 * `undefined` if nothing is asked for.
 * @param {Model} model
 * @returns {Promise<Change[] | undefined>}
 */
export async function matchingChanges(model) {
  const [search, kind, writer] = ["search", "kind", "writer"].map((id) => control(id).value);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length && !kind && !writer) return undefined;
  const text = words.length ? await (texts ??= readTexts(model)) : [];
  /** @param {Change} change */
  const isByWriter = ({ writers, role }) =>
    writer === UNKNOWN_WRITER ? !writers.length && role !== "baseline" : writers.includes(writer);
  return model.changes.filter(
    (change, at) =>
      (!kind || change.item.lane.kind === kind) &&
      (!writer || isByWriter(change)) &&
      words.every((word) => text[at].includes(word)),
  );
}
