// The page's state, and what changes it: news from the run, the address, and the user's keys and clicks.
//
// Every choice of the user's goes into the address first, and `show` draws from that. So the controls, the rows and the
// address cannot disagree.

import { Actions, notify, showButtons, unreviewedGroupOf } from "./actions.js";
import { detailScroller, messageBox, showDetail } from "./detail.js";
import { byId } from "./dom.js";
import { VIEWS, countStates, filterBox, jobsBox, showControls, showHeading, sortChoice, statusChoice } from "./heading.js";
import { drawLines, listScroller, rowsInList, scrollToTask, showList } from "./list.js";
import { linkTo, placeInAddress } from "./place.js";
import { ORDERS, failureSections, plainSection, reviewSections } from "./sections.js";
import { findSource } from "./source.js";
import { awaitsReview, groupKeyOf, isReviewable, statesOf, textOfRow } from "./tasks.js";
import { axisOf, inOrderOfWork, ticksOf } from "./timeline.js";
import { counted, withCommas } from "./words.js";

const SCROLL_PAUSE_MS = 150;

const source = findSource();
const actions = source.act && new Actions(source.act, takeReviews);

/** @type {Map<string, Row>} */
const rowsByName = new Map();
/** @type {Heading | undefined} */
let heading;
/** @type {Row[]} */
let rows = [];
let counts = countStates(rows);
let axis = axisOf(rows, 0);
let place = placeInAddress();
/**
 * For each word of the filter, the tasks whose detail has it.
 * @type {Map<string, Set<string>>}
 */
let foundWords = new Map();
/**
 * The rows that pass the filter.
 * @type {Row[]}
 */
let shownRows = [];
/**
 * The open task as it is drawn. A review is of the commit that this has, whatever has happened since.
 * @type {Row | undefined}
 */
let openRow;
let scrollTimer = 0;

function filterWords() {
  return place.filter.toLowerCase().split(/\s+/).filter(Boolean);
}

/** @param {Row} row */
function isShown(row, words = filterWords()) {
  const hasStatus = !place.status || statesOf(row).includes(place.status);
  return hasStatus && words.every((word) => foundWords.get(word)?.has(row.name) || textOfRow(row).includes(word));
}

/** @param {string} view */
function sectionsOfView(view) {
  if (view === "failures") return failureSections(shownRows);
  if (view === "timeline") return plainSection(inOrderOfWork(shownRows));
  if (view === "tasks") return plainSection(shownRows.toSorted(ORDERS[place.sort || "status"]));
  const shown = new Set(shownRows);
  return reviewSections(rows, (row) => shown.has(row));
}

function show() {
  const words = filterWords();
  shownRows = rows.filter((row) => isShown(row, words));
  const sections = sectionsOfView(place.view);
  const isTimeline = place.view === "timeline";
  document.body.classList.toggle("has-task", Boolean(place.task));
  showControls(place, rows, counts);
  const redo = place.view === "failures" ? actions?.redo.bind(actions) : undefined;
  showList(sections, place, { axis: isTimeline ? axis : null, go, redo });
  byId("axis", HTMLElement).hidden = !isTimeline;
  byId("ticks", HTMLElement).replaceChildren(...ticksOf(axis));

  const listed = sections.reduce((sum, section) => sum + section.rows.length, 0);
  const isSearching = words.some((word) => !foundWords.has(word));
  byId("shown", HTMLElement).textContent = isSearching
    ? "Searching…"
    : `${withCommas(listed)} of ${counted(rows.length, "task")}`;
  byId("empty", HTMLElement).hidden = listed > 0 || isSearching;
  byId("next", HTMLButtonElement).hidden = !shownRows.some((row) => awaitsReview(row) && row.name !== place.task);
  byId("undo", HTMLElement).hidden = !actions?.canUndo;
  if (actions) showButtons(actions, openRow?.name === place.task ? openRow : undefined, shownRows);
}

/**
 * Runs the work again if it is asked for while it runs, and never twice at once.
 * @param {() => Promise<void>} work
 */
function oneAtATime(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await work().catch((error) => notify(error.message, true));
    }
    isRunning = false;
  };
}

const search = oneAtATime(async () => {
  const words = filterWords();
  if (words.length === 0) return;
  const names = await source.search(words);
  foundWords = new Map(words.map((word, position) => [word, new Set(names[position])]));
  const needsPlace = listScroller.scrollTop !== Number(place.top);
  show();
  if (needsPlace) restoreListScroll();
});

const readOpenTask = oneAtATime(async () => {
  const name = place.task;
  if (!name) return;
  const view = await source.task(name).catch((/** @type {Error} */ error) => error);
  if (name !== place.task) return;
  const isNew = openRow?.name !== name;
  const commitRead = openRow?.fileCount ? openRow.commit : undefined;
  openRow = view instanceof Error ? undefined : view.row;
  if (isNew) actions?.setUnseen(null);
  else if (commitRead && commitRead !== openRow?.commit) actions?.setUnseen(name);
  showDetail(name, view, actions && ((prompt) => actions.send(name, prompt)));
  if (isNew) detailScroller.scrollTop = Number(place.read);
  byId("message-form", HTMLElement).hidden = !actions || !openRow;
  if (actions) showButtons(actions, openRow, shownRows);
});

function restoreListScroll() {
  listScroller.scrollTop = Number(place.top);
  if (!place.top) scrollToTask(place.task);
  drawLines();
}

/** Takes the place from the address. What that lacks, or has wrong, gets its default. */
function followAddress() {
  if (!heading) return;
  const earlier = place;
  place = placeInAddress();
  const open = rowsByName.get(place.task);
  const hasReview = open ? isReviewable(open) : !heading.isLive && rows.some(awaitsReview);
  if (!VIEWS.includes(place.view)) place.view = hasReview ? "review" : "tasks";
  if (!Object.hasOwn(ORDERS, place.sort)) place.sort = "";
  if (!counts.has(place.status)) place.status = "";
  history.replaceState(null, "", linkTo(place));
  if (place.task !== earlier.task) openRow = undefined;
  show();
  restoreListScroll();
  if (openRow) detailScroller.scrollTop = Number(place.read);
  else readOpenTask();
  if (filterWords().some((word) => !foundWords.has(word))) search();
}

/**
 * @param {Partial<Place>} changes
 * @param {boolean} isNewEntry
 */
function go(changes, isNewEntry = true) {
  noteScrolling();
  history[isNewEntry ? "pushState" : "replaceState"](null, "", linkTo({ ...place, ...changes }));
  followAddress();
}

/** A list that is out of sight, as on a phone, keeps the place that it had. */
function noteScrolling() {
  clearTimeout(scrollTimer);
  if (!heading || linkTo(place) !== location.hash) return;
  /** @param {HTMLElement} scroller */
  const offsetOf = (scroller) => (scroller.scrollTop >= 1 ? String(Math.round(scroller.scrollTop)) : "");
  if (listScroller.clientHeight > 0) place.top = offsetOf(listScroller);
  if (openRow) place.read = offsetOf(detailScroller);
  history.replaceState(null, "", linkTo(place));
}

/**
 * @param {Row | undefined} row
 * @param {Partial<Place>} changes
 */
function openTask(row, changes = {}) {
  if (!row) return;
  go({ ...changes, task: row.name, read: "" });
  scrollToTask(row.name);
}

/** Opens the next change that awaits a review, and after the last one the first. */
function openNextToReview() {
  const inOrder = sectionsOfView("review").flatMap((section) => section.rows);
  const position = inOrder.findIndex((row) => row.name === place.task);
  const next = [...inOrder.slice(position + 1), ...inOrder.slice(0, Math.max(position, 0))].find(awaitsReview);
  openTask(next, { view: "review" });
}

/**
 * @param {Row[]} reviewed
 * @param {Review | null} review
 * @param {boolean} isUndo
 */
function takeReviews(reviewed, review, isUndo) {
  const present = reviewed.flatMap(({ name, commit }) => {
    const row = rowsByName.get(name);
    return row?.commit === commit ? { ...row, review } : [];
  });
  takeRows(present);
  if (openRow && present.some((row) => row.name === openRow?.name)) openRow = { ...openRow, review };
  show();
  readOpenTask();
  if (isUndo) openTask(present[0]);
  else if (review && place.view === "review") openNextToReview();
}

/** @param {Row[]} changed */
function takeRows(changed) {
  for (const row of changed) rowsByName.set(row.name, row);
  rows = Array.from(rowsByName.values()).sort(ORDERS.list);
  counts = countStates(rows);
  showTime();
}

function showTime() {
  axis = axisOf(rows, source.writtenAtMs ?? Date.now());
  if (heading) showHeading(heading, rows, axis, source);
}

/** @param {Update} update */
function takeUpdate(update) {
  const isFirst = !heading;
  heading = update.heading;
  if (update.replacesAll) rowsByName.clear();
  takeRows(update.rows);
  if (isFirst) return followAddress();
  show();
  if (update.rows.length > 0) search();
  if (update.rows.some((row) => row.name === place.task)) readOpenTask();
}

/** @param {number} step */
function openNeighbour(step) {
  const listed = rowsInList();
  openTask(listed[listed.findIndex((row) => row.name === place.task) + step]);
}

/**
 * @param {Review} review
 * @param {boolean} isForGroup
 */
function reviewOpenTask(review, isForGroup = false) {
  if (!openRow || !isReviewable(openRow)) return;
  const reviewed = isForGroup ? unreviewedGroupOf(openRow, shownRows) : [openRow];
  if (reviewed.length > 0) actions?.review(reviewed, review);
  else notify("All that are like it are reviewed already.");
}

function startComment() {
  const line = document.querySelector("[open] .added button, [open] .removed button");
  (line instanceof HTMLElement ? line : messageBox).focus();
}

/** @type {Record<string, () => unknown>} */
const KEYS = {
  j: () => openNeighbour(1),
  k: () => openNeighbour(-1),
  n: openNextToReview,
  a: () => reviewOpenTask("accepted"),
  r: () => reviewOpenTask("rejected"),
  u: () => actions?.undo(),
  A: () => reviewOpenTask("accepted", true),
  R: () => reviewOpenTask("rejected", true),
  o: () => openRow && go({ group: place.group === groupKeyOf(openRow) ? "" : groupKeyOf(openRow) }),
  c: startComment,
  m: () => messageBox.focus(),
  "/": () => filterBox.focus(),
  Escape: () => place.task && go({ task: "", read: "" }),
};

document.onkeydown = (event) => {
  const { target, key, ctrlKey, metaKey, altKey, repeat } = event;
  if (target instanceof HTMLTextAreaElement && key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
  if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
    if (key !== "Escape") return;
    event.preventDefault();
    return target.blur();
  }
  // A key that is held down may move through the list, but must not review what nobody has seen.
  if (ctrlKey || metaKey || altKey || !Object.hasOwn(KEYS, key) || (repeat && !"jk".includes(key))) return;
  event.preventDefault();
  KEYS[key]();
};

listScroller.onclick = (event) => {
  const name = event.target instanceof Element && event.target.closest("a")?.dataset.task;
  if (!name || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  openTask(rowsByName.get(name));
};
for (const scroller of [listScroller, detailScroller]) {
  scroller.addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(noteScrolling, SCROLL_PAUSE_MS);
  });
}
listScroller.onscroll = drawLines;
new ResizeObserver(drawLines).observe(listScroller);
window.onpopstate = followAddress;
window.onbeforeunload = noteScrolling;

filterBox.oninput = () => go({ filter: filterBox.value, top: "" }, !place.filter || !filterBox.value);
statusChoice.onchange = () => go({ status: statusChoice.value, top: "" });
sortChoice.onchange = () => go({ sort: sortChoice.value, top: "" });
byId("next", HTMLElement).onclick = openNextToReview;
byId("undo", HTMLElement).onclick = KEYS.u;
byId("close", HTMLElement).onclick = KEYS.Escape;
byId("jobs-form", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  actions?.setJobs(jobsBox.valueAsNumber);
};
byId("message-form", HTMLFormElement).onsubmit = async (event) => {
  event.preventDefault();
  if (openRow && (await actions?.send(openRow.name, messageBox.value))) messageBox.value = "";
};
document.body.classList.toggle("is-report", !actions);

setInterval(() => {
  if (!heading?.isLive || source.writtenAtMs) return;
  showTime();
  if (place.view === "timeline") show();
}, 1000);

for await (const update of source.updates()) {
  const problem = update instanceof Error ? update.message : update.heading.problem;
  byId("problem", HTMLElement).textContent = problem;
  if (!(update instanceof Error)) takeUpdate(update);
}
