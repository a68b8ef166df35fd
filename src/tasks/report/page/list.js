// The list of the present view. Only the lines in sight are elements, so it is as quick for 10,000 tasks as for ten.

import { button, byId, element, showParts } from "./dom.js";
import { linkTo } from "./place.js";
import { awaitsReview, figuresOf, flagsOf, statesOf } from "./tasks.js";
import { timelineCells } from "./timeline.js";
import { withCommas } from "./words.js";

const HEADING_HEIGHT = 58;
const LONG_NOTE_HEIGHT = 78;
/** A longer note gets two lines. */
const SHORT_NOTE_CHARS = 45;
const ROW_HEIGHT = 52;
const TIMELINE_ROW_HEIGHT = 28;
/** This much is drawn above and below what is in sight, so that the Tab key finds the next line. */
const MARGIN_HEIGHT = 300;

export const listScroller = byId("list", HTMLElement);
const listLines = byId("lines", HTMLElement);

/** @type {(Line & { top: number })[]} */
let laidOut = [];

/**
 * @param {Section[]} sections
 * @param {Place} place
 * @param {{ axis: Axis | null, go(changes: Partial<Place>): void, redo?(rows: Row[]): void }} tools
 */
export function showList(sections, place, tools) {
  let top = 0;
  const lines = sections.flatMap((section) => [
    ...(section.title ? [headingLine(section, place, tools)] : []),
    ...listedRows(section, place).map((row) => rowLine(row, place, tools.axis)),
  ]);
  laidOut = lines.map((line) => Object.assign(line, { top: (top += line.height) - line.height }));
  listLines.style.height = `${top}px`;
  drawLines();
}

/** The rows that are listed, in order. */
export function rowsInList() {
  return laidOut.flatMap((line) => line.row ?? []);
}

/** @param {string} name */
export function scrollToTask(name) {
  const line = laidOut.find(({ row }) => row?.name === name);
  if (!line) return;
  const lowest = line.top + line.height - listScroller.clientHeight;
  listScroller.scrollTop = Math.min(Math.max(listScroller.scrollTop, lowest), line.top - LONG_NOTE_HEIGHT);
  drawLines();
}

export function drawLines() {
  const { scrollTop, clientHeight } = listScroller;
  // The heading of the rows at the top stays in sight.
  const pinned = laidOut.findLast((line) => !line.row && line.top <= scrollTop);
  const [from, to] = [scrollTop - MARGIN_HEIGHT, scrollTop + clientHeight + MARGIN_HEIGHT];
  const inSight = laidOut.filter((line) => line === pinned || (line.top >= from && line.top < to));
  showParts(listLines, inSight);
  inSight.forEach((line, position) => {
    const child = listLines.children[position];
    if (!(child instanceof HTMLElement)) return;
    child.classList.toggle("pinned", line === pinned);
    child.style.top = line === pinned ? "0" : `${line.top}px`;
    child.style.height = `${line.height}px`;
  });
}

/**
 * @param {Section} section
 * @param {Place} place
 */
function isFolded(section, place) {
  return section.isGroup && place.group !== section.key && !place.filter;
}

/**
 * @param {Section} section
 * @param {Place} place
 */
function listedRows(section, place) {
  const { rows } = section;
  if (!isFolded(section, place)) return rows;
  return [rows.find((row) => row.name === place.task) ?? rows.find(awaitsReview) ?? rows[0]];
}

/**
 * @param {Section} section
 * @param {Place} place
 * @param {{ go(changes: Partial<Place>): void, redo?(rows: Row[]): void }} tools
 * @returns {Line}
 */
function headingLine(section, place, { go, redo }) {
  const { key, title, note, rows } = section;
  const canFold = section.isGroup && !place.filter;
  const folded = isFolded(section, place);
  const failed = redo ? rows.filter((row) => row.status === "failed") : [];
  const build = () =>
    element(
      "div",
      { className: "line heading" },
      element("h2", {}, title),
      canFold && button(folded ? "List all" : "Fold", () => go({ group: folded ? key : "" })),
      failed.length > 0 && button(`Redo ${withCommas(failed.length)}`, () => redo?.(failed)),
      element("span", { className: "outcome", title: note }, note),
    );
  const inputs = [title, note, canFold, folded, failed.map((row) => row.name)];
  const height = note.length > SHORT_NOTE_CHARS ? LONG_NOTE_HEIGHT : HEADING_HEIGHT;
  return { key: `section ${key}`, height, inputs, build };
}

/**
 * @param {Row} row
 * @param {Place} place
 * @param {Axis | null} axis
 * @returns {Line}
 */
function rowLine(row, place, axis) {
  const { view, filter, status, sort, group } = place;
  const isOpen = row.name === place.task;
  const build = () => {
    const href = linkTo({ view, task: row.name, filter, status, sort, group });
    const properties = { className: axis ? "line timed" : "line", href, ariaCurrent: isOpen ? "true" : null };
    const link = element("a", properties, ...(axis ? timelineCells(row, axis) : cellsOf(row)));
    link.dataset.task = row.name;
    return link;
  };
  const inputs = [row, isOpen, view, filter, status, sort, group, axis?.lengthMs];
  return { key: `task ${row.name}`, height: axis ? TIMELINE_ROW_HEIGHT : ROW_HEIGHT, inputs, build, row };
}

/** @param {Row} row */
function cellsOf(row) {
  return [
    element("span", { className: "name" }, row.name),
    element("span", { className: "tags" }, ...tagsOf(row)),
    element("span", { className: "outcome" }, row.outcome),
    element("span", { className: "figures" }, ...figuresOf(row).map((figure) => element("span", {}, figure))),
  ];
}

/** @param {Row} row */
export function tagsOf(row) {
  const states = statesOf(row).filter((state) => state !== "to review");
  return [
    ...flagsOf(row).map((flag) => element("span", { className: "tag flag" }, flag)),
    ...states.map((state) => element("span", { className: `tag ${state.replace(" ", "-")}` }, state)),
  ];
}
