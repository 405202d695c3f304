// The timeline: which lanes there are, which period is in view, and the mouse and the keys that change both.
// Only the rows on the screen exist as elements.

/** @import { Span } from "./data.js" */
/** @import { Change, Item, Model } from "./model.js" */
/** @import { Row } from "./row.js" */
import { byId, control, fill, make } from "./dom.js";
import { changeOfMark, drawRow, placed } from "./row.js";
import { dayOf, ticks, zoneName } from "./time.js";
import { mark } from "./words.js";

/** In pixels, as in the style sheet. */
const ROW_HEIGHT = 30;
const TICK_WIDTH = 95;
const SHORTEST_DRAG = 8;
/** In milliseconds. */
const SHORTEST_VIEW = 10;
const SPARE_ROWS = 5;
/** An owner with more children than this begins folded. */
const MOST_OPEN = 6;

export class Timeline {
  /** @type {Row[]} */
  #rows = [];
  /** @type {Map<number, HTMLElement>} */
  #drawn = new Map();
  /** @type {Map<Item, boolean>} What the reader has opened or folded. */
  #isOpen = new Map();
  /** @type {Change[] | undefined} */
  #matching;
  /** @type {Change | undefined} */
  #selected;
  /** The row that the keys are at. */
  #cursor = 0;
  /** @type {Span} */
  #whole;
  /** @type {Span} */
  #view;
  #width = 1;
  #model;
  #select;
  #lanes = byId("lanes");

  /**
   * @param {Model} model
   * @param {(change: Change) => void} select
   */
  constructor(model, select) {
    this.#model = model;
    this.#select = select;
    const margin = Math.max((model.span[1] - model.span[0]) / 60, SHORTEST_VIEW);
    this.#view = this.#whole = [model.span[0] - margin, model.span[1] + margin];
    showLegend(model);
    this.#lanes.addEventListener("scroll", () => this.#drawRows());
    this.#lanes.addEventListener("keydown", (event) => this.#onKey(event));
    this.#lanes.addEventListener("pointerdown", (event) => this.#onPress(event));
    this.#lanes.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    byId("zoom-in").addEventListener("click", () => this.#zoom(1 / 2));
    byId("zoom-out").addEventListener("click", () => this.#zoom(2));
    byId("zoom-all").addEventListener("click", () => this.#setView(...this.#whole));
    byId("unchanged").addEventListener("change", () => this.filter(this.#matching));
    new ResizeObserver(() => this.draw()).observe(this.#lanes);
  }

  /** @param {Change[] | undefined} matching */
  filter(matching) {
    this.#matching = matching;
    const byItem = Map.groupBy(matching ?? this.#model.changes, (change) => change.item);
    /** @type {Set<Item>} */
    const shown = new Set();
    const showsAll = matching || control("unchanged").checked;
    for (const [item, changes] of byItem) {
      const isWanted = showsAll || item === this.#selected?.item || changes.some((it) => it.role !== "baseline");
      for (let next = isWanted ? item : undefined; next && !shown.has(next); next = next.owner) shown.add(next);
    }
    /** @param {Item[]} items */
    const onlyShown = (items) => items.filter((item) => shown.has(item));
    const pending = onlyShown(this.#model.roots)
      .map((item) => ({ item, depth: 0 }))
      .reverse();
    this.#rows = [];
    for (let next = pending.pop(); next; next = pending.pop()) {
      const { item, depth } = next;
      const children = onlyShown(item.children);
      const isOpen = children.length ? (this.#isOpen.get(item) ?? children.length <= MOST_OPEN) : undefined;
      const family = [item];
      if (isOpen) for (const child of children.reverse()) pending.push({ item: child, depth: depth + 1 });
      else for (const member of family) for (const child of onlyShown(member.children)) family.push(child);
      const changes = family.flatMap((it) => byItem.get(it) ?? []).sort((one, other) => one.time - other.time);
      this.#rows.push({ item, depth, isOpen, hidden: family.length - 1, changes });
    }
    this.#cursor = Math.max(Math.min(this.#cursor, this.#rows.length - 1), 0);
    byId("rows").style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  /**
   * Marks a change, and brings its lane and its time into view.
   * @param {Change | undefined} change
   */
  reveal(change) {
    this.#selected = change;
    if (change) {
      if (!this.#rows[this.#cursor]?.changes.includes(change)) {
        for (let owner = change.item.owner; owner; owner = owner.owner) this.#isOpen.set(owner, true);
        this.filter(this.#matching);
        this.#moveCursor(this.#rows.findIndex((row) => row.item === change.item));
      }
      const [from, to] = this.#view;
      if (change.time < from || change.time > to) this.#pan(change.time - (from + to) / 2);
    }
    this.draw();
  }

  draw() {
    const view = this.#view;
    byId("axis").style.width = `${this.#lanes.clientWidth}px`;
    this.#width = Math.max(byId("ticks").clientWidth, 1);
    fill(byId("day"), [`${dayOf(view[0])}, ${zoneName(view[0])}`]);
    const times = ticks(view, Math.max(this.#width / TICK_WIDTH, 2));
    const lastLabel = view[1] - ((view[1] - view[0]) * TICK_WIDTH) / 2 / this.#width;
    const labels = times.filter(({ time }) => time < lastLabel);
    fill(
      byId("ticks"),
      labels.map(({ time, label }) => placed(make("span", "tick", label), view, time)),
    );
    const lines = times.map(({ time }) => placed(make("span", "rule"), view, time));
    const now = this.#selected?.time;
    if (now && now >= view[0] && now <= view[1]) lines.push(placed(make("span", "rule now"), view, now));
    this.#drawn.clear();
    fill(byId("rows"), [make("div", "grid", make("div", "label"), make("div", "track", ...lines))]);
    this.#drawRows();
  }

  #drawRows() {
    const { scrollTop, clientHeight } = this.#lanes;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS, this.#rows.length);
    for (const [at, element] of this.#drawn) {
      if (at >= first && at < end) continue;
      element.remove();
      this.#drawn.delete(at);
    }
    const scene = { model: this.#model, span: this.#view, width: this.#width, selected: this.#selected };
    for (let at = first; at < end; at++) {
      if (this.#drawn.has(at)) continue;
      const element = drawRow(scene, this.#rows[at]);
      element.id = `row-${at}`;
      element.style.top = `${at * ROW_HEIGHT}px`;
      element.ariaSelected = String(at === this.#cursor);
      this.#drawn.set(at, byId("rows").appendChild(element));
    }
    this.#lanes.setAttribute("aria-activedescendant", `row-${this.#cursor}`);
  }

  /** @param {number} row */
  #moveCursor(row) {
    this.#cursor = Math.max(Math.min(row, this.#rows.length - 1), 0);
    const [top, lanes] = [this.#cursor * ROW_HEIGHT, this.#lanes];
    lanes.scrollTop = Math.min(Math.max(lanes.scrollTop, top + ROW_HEIGHT - lanes.clientHeight), top);
    this.draw();
  }

  #toggle() {
    const row = this.#rows[this.#cursor];
    if (row?.isOpen === undefined) return;
    this.#isOpen.set(row.item, !row.isOpen);
    this.filter(this.#matching);
  }

  /**
   * Selects the next or the last change in the cursor's row, from the time of the one that is selected.
   * @param {1 | -1} direction
   */
  #step(direction) {
    const changes = this.#rows[this.#cursor]?.changes ?? [];
    const at = this.#selected ? changes.indexOf(this.#selected) : -1;
    const time = this.#selected?.time ?? this.#view[direction > 0 ? 0 : 1];
    const nearest = direction > 0 ? changes.find((it) => it.time >= time) : changes.findLast((it) => it.time <= time);
    const next = at >= 0 ? changes[at + direction] : (nearest ?? changes.at(direction > 0 ? -1 : 0));
    if (next) this.#select(next);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  #setView(from, to) {
    const [start, end] = this.#whole;
    const length = Math.min(Math.max(to - from, SHORTEST_VIEW), end - start);
    const left = Math.min(Math.max(from, start), end - length);
    this.#view = [left, left + length];
    this.draw();
  }

  /** @param {number} by */
  #pan(by) {
    this.#setView(this.#view[0] + by, this.#view[1] + by);
  }

  /**
   * @param {number} factor
   * @param {number} [around] The time that stays in its place.
   */
  #zoom(factor, around = this.#selected?.time) {
    const [from, to] = this.#view;
    const fixed = around !== undefined && around >= from && around <= to ? around : (from + to) / 2;
    this.#setView(fixed - (fixed - from) * factor, fixed + (to - fixed) * factor);
  }

  /** @param {MouseEvent} event */
  #timeAt({ clientX }) {
    const [from, to] = this.#view;
    return from + ((clientX - byId("ticks").getBoundingClientRect().left) / this.#width) * (to - from);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const quarter = (this.#view[1] - this.#view[0]) / 4;
    const screen = Math.floor(this.#lanes.clientHeight / ROW_HEIGHT);
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => this.#moveCursor(this.#cursor - 1),
      ArrowDown: () => this.#moveCursor(this.#cursor + 1),
      PageUp: () => this.#moveCursor(this.#cursor - screen),
      PageDown: () => this.#moveCursor(this.#cursor + screen),
      Home: () => this.#moveCursor(0),
      End: () => this.#moveCursor(Infinity),
      ArrowLeft: () => (event.shiftKey ? this.#pan(-quarter) : this.#step(-1)),
      ArrowRight: () => (event.shiftKey ? this.#pan(quarter) : this.#step(1)),
      Enter: () => (this.#selected ? byId("details").focus() : this.#step(1)),
      " ": () => this.#toggle(),
      "+": () => this.#zoom(1 / 2),
      "=": () => this.#zoom(1 / 2),
      "-": () => this.#zoom(2),
      0: () => this.#setView(...this.#whole),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    // A pinch on a touchpad comes as a wheel with Ctrl.
    if (event.ctrlKey || event.metaKey) this.#zoom(event.deltaY < 0 ? 0.8 : 1.25, this.#timeAt(event));
    else if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    else this.#pan((event.deltaX / this.#width) * (this.#view[1] - this.#view[0]));
    event.preventDefault();
  }

  /**
   * A click selects or folds, and a drag zooms.
   * @param {PointerEvent} press
   */
  #onPress(press) {
    const target = /** @type {Element} */ (press.target);
    const row = target.closest(".row");
    if (!row || press.button !== 0) return;
    const brush = byId("rows").appendChild(make("div", "brush"));
    const pressed = new AbortController();
    const { signal } = pressed;
    signal.addEventListener("abort", () => brush.remove());
    /** @param {PointerEvent} now */
    const onMove = (now) => {
      brush.style.left = `${Math.min(press.clientX, now.clientX) - row.getBoundingClientRect().left}px`;
      brush.style.width = `${Math.abs(now.clientX - press.clientX)}px`;
    };
    /** @param {PointerEvent} release */
    const onRelease = (release) => {
      pressed.abort();
      if (Math.abs(release.clientX - press.clientX) >= SHORTEST_DRAG) {
        const times = [press, release].map((event) => this.#timeAt(event));
        return this.#setView(Math.min(...times), Math.max(...times));
      }
      this.#moveCursor(Number(row.id.slice("row-".length)));
      const change = changeOfMark.get(target);
      if (change) this.#select(change);
      else if (!target.closest(".label")) return;
      else if (target.matches(".toggle, .folded")) this.#toggle();
      else this.#step(1);
    };
    addEventListener("pointermove", onMove, { signal });
    addEventListener("pointerup", onRelease, { signal });
    addEventListener("pointercancel", () => pressed.abort(), { signal });
  }
}

/** @param {Model} model */
function showLegend(model) {
  const MOST_WRITERS = 12;
  const roles = new Set(model.changes.map((change) => change.role));
  const writers = [...model.badges.keys()].slice(0, MOST_WRITERS);
  const hasUnknown = model.changes.some((it) => ["change", "repeat"].includes(it.role) && !it.writers.length);
  const signs = /** @type {const} */ ([
    ["warning", "warning"],
    ["delete", "delete"],
    ["event", "Event"],
    ["echo", "echo"],
    ["baseline", "there at the start"],
  ]).filter(([role]) => roles.has(role));
  fill(byId("legend"), [
    ...writers.map((writer) => make("li", "", mark(model, { role: "change", writers: [writer] }), writer)),
    hasUnknown && make("li", "", mark(model, { role: "change", writers: [] }), "writer unknown"),
    ...signs.map(([role, words]) => make("li", "", mark(model, { role, writers: [] }), words)),
    model.gaps.length > 0 && make("li", "", make("span", "gap"), "not recorded"),
  ]);
}
