// Spells times in the chosen zone, and finds round ones for the axis.

/** @import { Span } from "./data.js" */
import { control } from "./dom.js";

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TICK_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((it) => it * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((it) => it * MINUTE),
  ...[1, 2, 3, 6, 12].map((it) => it * HOUR),
  ...[1, 2, 7, 30].map((it) => it * DAY),
];

/** @param {number} time */
function offsetAt(time) {
  return control("zone").value === "UTC" ? 0 : -new Date(time).getTimezoneOffset() * MINUTE;
}

/**
 * `2026-01-05 10:00:04.120`
 * @param {number} time
 */
export function stamp(time) {
  return new Date(time + offsetAt(time)).toISOString().slice(0, -1).replace("T", " ");
}

/**
 * Spells again the times in a notice, which are in UTC.
 * @param {string} words
 */
export function inChosenZone(words) {
  return words.replace(/\d{4}-\d\d-\d\dT[\d:.]{12}Z/g, (time) => stamp(Date.parse(time) || 0).slice(0, 19));
}

/** @param {number} time */
export function dayOf(time) {
  return stamp(time).slice(0, 10);
}

/**
 * `10:00:04`, after the month and the day if `span` has several.
 * @param {number} time
 * @param {Span} span
 */
export function clock(time, [from, to]) {
  return stamp(time).slice(dayOf(from) === dayOf(to) ? 11 : 5, 19);
}

/** @param {number} time */
export function zoneName(time) {
  const offset = offsetAt(time);
  return offset ? `UTC${offset < 0 ? "-" : "+"}${new Date(Math.abs(offset)).toISOString().slice(11, 16)}` : "UTC";
}

/** @param {Span} span */
export function duration([from, to]) {
  const length = to - from;
  if (length < 2 * MINUTE) return `${Math.round(length / SECOND)} s`;
  if (length < 2 * HOUR) return `${Math.round(length / MINUTE)} min`;
  return length < 2 * DAY ? `${Math.round(length / HOUR)} h` : `${Math.round(length / DAY)} days`;
}

/**
 * At most `most` round times, each with its label.
 * @param {Span} span
 * @param {number} most
 */
export function ticks([from, to], most) {
  const least = (to - from) / most;
  const step = TICK_STEPS.find((it) => it >= least) ?? Math.ceil(least / DAY) * DAY;
  const start = dayOf(from) === dayOf(to) || step < MINUTE ? 11 : 5;
  const end = step < SECOND ? 23 : step < MINUTE ? 19 : 16;
  const found = [];
  const offset = offsetAt(from);
  for (let time = Math.ceil((from + offset) / step) * step - offset; time <= to; time += step) {
    found.push({ time, label: stamp(time).slice(start, end) });
  }
  return found;
}
