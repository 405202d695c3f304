// The data that `src/render/html` packs into the page. Times are milliseconds since 1970.

/**
 * @typedef {[number, number]} Span
 * @typedef {"warning" | "delete" | "change" | "repeat" | "event" | "echo" | "baseline"} Role
 * @typedef {{ path: string, old?: string, new?: string, context?: string }} Field
 *
 * @typedef {object} Entry One change.
 * @property {number} time
 * @property {number} lane
 * @property {number} version Its position in the lane's history.
 * @property {Role} role
 * @property {string[]} writers
 * @property {string} label A reason, or what has become of the object.
 * @property {string} message
 * @property {Field[]} fields
 * @property {number} others How many other fields have changed.
 *
 * @typedef {object} Lane One object.
 * @property {string} kind
 * @property {string} key
 * @property {string} typeName
 * @property {number | null} owner
 * @property {number | null} about For an Event, the lane in which it is drawn.
 * @property {number} part The part of the page that has its history.
 *
 * @typedef {object} Index
 * @property {string} title
 * @property {string[]} filters
 * @property {boolean} isMasked
 * @property {Span} span
 * @property {string[]} notices
 * @property {{ of: string | null, span: Span }[]} gaps When a type, an object or anything was not seen.
 * @property {{ label: string, words: string, entries: number[] }[]} findings Fights and loops.
 * @property {Lane[]} lanes
 * @property {Entry[]} entries In the order of their times.
 *
 * @typedef {object} Version
 * @property {string[]} notes
 * @property {string[]} diff Empty where the difference is the whole object.
 * @property {[number, number, string[]][]} edits A position, how many lines go there, and those that come.
 */

/** @param {string} id */
async function unpack(id) {
  const text = atob(document.getElementById(id)?.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @returns {Promise<Index>} */
export function readIndex() {
  return unpack("index");
}

/** @type {Map<number, Promise<Record<number, Version[]>>>} */
const parts = new Map();

/**
 * The histories in one part of the page, by lane.
 * @param {number} part
 */
export function readPart(part) {
  const histories = parts.get(part) ?? unpack(`part-${part}`);
  parts.set(part, histories);
  return /** @type {Promise<Record<number, Version[]>>} */ (histories);
}

/**
 * The lines of the whole object in one of its versions.
 * @param {Version[]} history
 * @param {number} version
 */
export function objectAt(history, version) {
  /** @type {string[]} */
  let lines = [];
  for (const [position, gone, come] of history.slice(0, version + 1).flatMap((it) => it.edits)) {
    lines = lines.slice(0, position).concat(come, lines.slice(position + gone));
  }
  return lines;
}
