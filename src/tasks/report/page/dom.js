// Builds elements. A string only ever becomes text, so nothing that an agent has written can become markup.

import { visible } from "./words.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string | false | null | undefined)[]} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  for (const child of children) {
    if (child) made.append(typeof child === "string" ? visible(child) : child);
  }
  return made;
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} className
 */
export function button(label, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, label);
}

/**
 * A text of any length, which can be scrolled by keyboard too.
 * @param {string} text
 * @param {string} className
 */
export function textBlock(text, className = "") {
  return element("pre", { className, tabIndex: 0 }, text);
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new TypeError(`the page has no ${id}`);
  return found;
}

/** @type {WeakMap<Element, { key: string, inputs: string }>} */
const builtFrom = new WeakMap();

/**
 * Gives an element these children. Those that are as before stay, and with them their scrolling, selection and focus.
 * @param {HTMLElement} parent
 * @param {Part[]} parts
 */
export function showParts(parent, parts) {
  const earlier = new Map(Array.from(parent.children, (child) => [builtFrom.get(child)?.key, child]));
  const focusedKey = document.activeElement && builtFrom.get(document.activeElement)?.key;
  const hadFocus = document.activeElement?.parentElement === parent;
  const children = parts.map(({ key, inputs, build }) => {
    const json = JSON.stringify(inputs);
    const kept = earlier.get(key);
    const child = kept instanceof HTMLElement && builtFrom.get(kept)?.inputs === json ? kept : build();
    builtFrom.set(child, { key, inputs: json });
    return child;
  });
  const wanted = new Set(/** @type {Element[]} */ (children));
  for (const child of Array.from(parent.children)) {
    if (!wanted.has(child)) child.remove();
  }
  children.forEach((child, position) => {
    if (parent.children[position] !== child) parent.insertBefore(child, parent.children[position] ?? null);
  });
  if (hadFocus) children.find((child) => builtFrom.get(child)?.key === focusedKey)?.focus({ preventScroll: true });
}
