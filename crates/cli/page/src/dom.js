// Makes elements. A string always becomes a text node, and never markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return fill(element, children);
}

/**
 * Replaces what an element holds.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
  return parent;
}

/**
 * @param {string} text
 * @param {() => void} action
 */
export function button(text, action, className = "") {
  const element = make("button", className, text);
  element.addEventListener("click", action);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * `1 change`, `2,000 changes`.
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}
