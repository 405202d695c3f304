// Draws one lane of the timeline: its name, its life, the times in which it was not seen, and its marks.

/** @import { Span } from "./data.js" */
/** @import { Change, Item, Model } from "./model.js" */
import { count, make } from "./dom.js";
import { WEIGHT } from "./model.js";
import { stamp } from "./time.js";
import { mark, objectName, plainSummary, writersOf } from "./words.js";

/**
 * @typedef {object} Row
 * @property {Item} item
 * @property {number} depth
 * @property {boolean | undefined} isOpen `undefined` if it has no children to show.
 * @property {number} hidden How many objects are folded into it.
 * @property {Change[]} changes Those that match, and those of the objects that are folded into it.
 *
 * @typedef {{ model: Model, span: Span, width: number, selected: Change | undefined }} Scene
 */

/** In pixels. Marks that are closer than this are drawn as one. */
const MARK_WIDTH = 19;
const ECHO_WIDTH = 5;
const DEEPEST_INDENT = 8;

/** @type {WeakMap<Element, Change>} */
export const changeOfMark = new WeakMap();

/**
 * Puts an element at a time, or over the part of a period that is in view.
 * @param {HTMLElement} element
 * @param {Span} view
 * @param {number} from
 * @param {number} [to]
 */
export function placed(element, [start, end], from, to) {
  /** @param {number} time */
  const percent = (time) => Math.min(Math.max((time - start) / (end - start), 0), 1) * 100;
  element.style.left = `${percent(from)}%`;
  if (to !== undefined) element.style.width = `${percent(to) - percent(from)}%`;
  return element;
}

/**
 * The selected change, or else the first of the heaviest.
 * @param {Change[]} changes
 * @param {Change | undefined} selected
 */
function foremost(changes, selected) {
  if (selected && changes.includes(selected)) return selected;
  return changes.reduce((best, change) => (WEIGHT[change.role] > WEIGHT[best.role] ? change : best));
}

/**
 * Changes that are too close make a pile, which shows its foremost one. If it has the work of a second writer, as
 * in a fight, that stands beside it.
 * @param {Scene} scene
 * @param {Change[]} changes
 * @param {number} room In pixels.
 */
function marks({ model, span, width, selected }, changes, room) {
  const reach = ((span[1] - span[0]) * room) / width;
  /** @type {Change[][]} */
  const piles = [];
  for (const change of changes) {
    const pile = piles.at(-1);
    if (pile && change.time - pile[0].time < reach) pile.push(change);
    else piles.push([change]);
  }
  return piles.flatMap((pile) => {
    const top = foremost(pile, selected);
    const isWritten = (/** @type {Change} */ it) => it.role === "change" || it.role === "repeat";
    const rival = pile.find((it) => isWritten(it) && (!isWritten(top) || it.writers[0] !== top.writers[0]));
    const drawn = pile.filter((change) => change === top || change === rival);
    const more = pile.length > drawn.length ? `\nand ${count(pile.length - drawn.length, "more change")} here` : "";
    return drawn.map((change, at) => {
      const element = placed(mark(model, change), span, pile[0].time);
      element.classList.toggle("second", at > 0);
      element.classList.toggle("pile", !!more && !rival);
      element.classList.toggle("selected", change === selected);
      element.title = `${stamp(change.time)}, ${writersOf(change)}\n${plainSummary(change)}${more}`;
      changeOfMark.set(element, change);
      return element;
    });
  });
}

/**
 * `undefined` for an object that is only named by others.
 * @param {Item} item
 * @returns {Span | undefined}
 */
function lifeOf({ changes, lane }) {
  const own = changes.filter((it) => it.source === lane);
  const last = own.at(-1);
  if (!last) return undefined;
  const isGone = last.role === "delete" && last.label !== "delete requested" && !last.label.endsWith("again");
  return [own[0].label === "added" ? own[0].time : -Infinity, isGone ? last.time : Infinity];
}

/**
 * @param {Scene} scene
 * @param {Row} row
 */
export function drawRow(scene, { item, depth, isOpen, hidden, changes }) {
  const { span } = scene;
  const toggle = make("span", "toggle", isOpen === undefined ? "" : isOpen ? "▾" : "▸");
  const label = make("div", "label", toggle, objectName(item), hidden > 0 && make("span", "folded", `+${hidden}`));
  label.style.paddingLeft = `${8 + 14 * Math.min(depth, DEEPEST_INDENT)}px`;
  label.title = `${item.lane.kind} ${item.lane.key}`;

  const inView = changes.filter((it) => it.time >= span[0] && it.time <= span[1]);
  const layers = Object.groupBy(inView, ({ role }) => (WEIGHT[role] > WEIGHT.event ? "main" : role));
  const gaps = item.gaps.filter(([from, to]) => to > span[0] && from < span[1]);
  const life = lifeOf(item);
  const track = make(
    "div",
    "track",
    life && placed(make("span", "life"), span, ...life),
    ...gaps.map((gap) => Object.assign(placed(make("span", "gap"), span, ...gap), { title: "Not recorded" })),
    ...marks(scene, layers.baseline ?? [], MARK_WIDTH),
    ...marks(scene, layers.echo ?? [], ECHO_WIDTH),
    ...marks(scene, layers.event ?? [], MARK_WIDTH / 2),
    ...marks(scene, layers.main ?? [], MARK_WIDTH),
  );
  const element = make("div", "row", label, track);
  element.classList.toggle("has-selection", !!scene.selected && changes.includes(scene.selected));
  element.role = "treeitem";
  element.ariaLevel = String(depth + 1);
  element.ariaLabel = `${label.title}, ${count(changes.length, "change")}`;
  if (isOpen !== undefined) element.ariaExpanded = String(isOpen);
  return element;
}
