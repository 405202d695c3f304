// How a change is put into words and signs, the same in the overview, the timeline and the details.

/** @import { Field, Role } from "./data.js" */
/** @import { Change, Item, Model } from "./model.js" */
import { make } from "./dom.js";

/** @type {Record<Role, string>} */
const SIGNS = { warning: "!", delete: "×", change: "?", repeat: "?", event: "", echo: "", baseline: "" };

/**
 * Its shape tells the role, and its letters the writer.
 * @param {Model} model
 * @param {Pick<Change, "role" | "writers">} change
 */
export function mark({ badges }, { role, writers }) {
  const badge = role === "change" || role === "repeat" ? badges.get(writers[0]) : undefined;
  const element = make("span", `mark ${role}${badge ? ` colour-${badge.colour}` : ""}`, badge?.tag ?? SIGNS[role]);
  element.ariaHidden = "true";
  return element;
}

/** @param {Item} item */
export function objectName({ lane }) {
  return make("span", "object", make("span", "kind", lane.kind), " ", lane.key);
}

/** @param {Change} change */
export function writersOf({ writers }) {
  return writers.join(", ") || "writer unknown";
}

/** @param {Field} field */
function fieldLine(field) {
  const isRemoved = field.new === undefined;
  return make(
    "span",
    "field",
    make("span", "path", field.path),
    " ",
    field.old !== undefined && make("del", "", field.old),
    field.old === undefined ? "" : isRemoved ? " removed" : " → ",
    !isRemoved && make("ins", "", field.new),
    field.old === undefined && field.new !== "reordered" && " added",
    field.context && make("span", "path", ` where ${field.context}`),
  );
}

/** @param {Change} change */
export function summary({ role, label, message, fields, others }) {
  // A status that reports trouble changes in many fields, which say less than its reason.
  const hasFields = !(label && (role === "warning" || role === "delete"));
  return make(
    "span",
    "summary",
    label && make("strong", "", label),
    label && message && ": ",
    message && make("span", "message", message),
    ...(hasFields ? fields.map(fieldLine) : []),
    hasFields && others > 0 && make("span", "path", `and ${others} more`),
  );
}

/**
 * The same on one line, as plain text.
 * @param {Change} change
 */
export function plainSummary({ label, message, fields }) {
  const changed = fields.map((it) => `${it.path} ${it.old ?? "<none>"} → ${it.new ?? "<none>"}`).join(", ");
  return [label, message || changed].filter(Boolean).join(": ") || "no shown field has changed";
}
