// The top of the page: the run's name, its totals, and the controls of the list.

import { byId, element, showParts } from "./dom.js";
import { linkTo } from "./place.js";
import { MARKS, STATUSES, isReviewable, statesOf } from "./tasks.js";
import { counted, durationInWords, timeInWords, visible, withCommas } from "./words.js";

export const VIEWS = ["review", "tasks", "failures", "timeline"];
export const filterBox = byId("filter", HTMLInputElement);
export const statusChoice = byId("status", HTMLSelectElement);
export const sortChoice = byId("sort", HTMLSelectElement);
export const jobsBox = byId("jobs", HTMLInputElement);

/**
 * How many tasks have each status and each mark.
 * @param {Row[]} rows
 */
export function countStates(rows) {
  const counts = new Map([...STATUSES, ...MARKS].map((state) => [state, 0]));
  for (const state of rows.flatMap(statesOf)) counts.set(state, (counts.get(state) ?? 0) + 1);
  return counts;
}

/**
 * @param {Heading} heading
 * @param {Row[]} rows
 * @param {Axis} axis
 * @param {Source} source
 */
export function showHeading(heading, rows, axis, { writtenAtMs, act }) {
  document.title = `${visible(heading.title)} · codex-supervisor`;
  byId("title", HTMLElement).textContent = visible(heading.title);
  Object.assign(byId("prompt", HTMLElement), { textContent: visible(heading.prompt ?? ""), title: heading.prompt ?? "" });

  const activity = heading.isLive ? (heading.otherWork ?? "running") : "no run is alive";
  const inReport = writtenAtMs && `as of ${timeInWords(writtenAtMs)}${heading.isLive ? ", during a run" : ""}`;
  const liveness = byId("liveness", HTMLElement);
  liveness.textContent = inReport || visible(activity);
  liveness.className = `tag ${heading.isLive ? "running" : "pending"}`;
  liveness.title = heading.folder;

  const tokens = rows.reduce((sum, row) => sum + row.tokens, 0);
  const unknown = rows.filter((row) => row.hasUnknownCost && row.status !== "running").length;
  const figures = [
    counted(rows.length, "task"),
    counted(tokens, "token") + (unknown ? `, and an unknown cost in ${counted(unknown, "task")}` : ""),
    durationInWords(axis.lengthMs),
    heading.startedAtMs && `last started ${timeInWords(heading.startedAtMs)}`,
  ];
  byId("figures", HTMLElement).textContent = figures.filter(Boolean).join(" · ");

  byId("jobs-form", HTMLElement).hidden = !act || !heading.isLive;
  if (jobsBox.defaultValue !== String(heading.jobs)) jobsBox.value = jobsBox.defaultValue = String(heading.jobs);
}

/**
 * Has every control show what the address says.
 * @param {Place} place
 * @param {Row[]} rows
 * @param {Map<string, number>} counts
 */
export function showControls(place, rows, counts) {
  const { view, task, filter, status, sort } = place;
  const states = Array.from(counts).filter(([state, count]) => count > 0 || state === status);
  showParts(
    byId("totals", HTMLElement),
    states.map(([state, count]) => {
      const href = linkTo({ view: "tasks", status: state });
      const className = `total ${state.replace(" ", "-")}`;
      const build = () => element("a", { className, href }, element("b", {}, withCommas(count)), ` ${state}`);
      return { key: state, inputs: count, build };
    }),
  );

  const left = counts.get("to review") ?? 0;
  /** @type {Record<string, string>} */
  const notes = {
    review: rows.some(isReviewable) ? `${withCommas(left)} left` : "",
    failures: withCommas(rows.filter((row) => row.cause).length),
  };
  showParts(
    byId("views", HTMLElement),
    VIEWS.map((name) => {
      const href = linkTo({ view: name, task, filter, status, sort });
      const properties = { href, ariaCurrent: name === view ? "page" : null };
      const build = () => element("a", properties, name, " ", element("small", {}, notes[name]));
      return { key: name, inputs: [properties, notes[name]], build };
    }),
  );

  showParts(
    statusChoice,
    ["", ...states.map(([state]) => state)].map((value) => {
      return { key: value, inputs: value, build: () => element("option", { value }, value || "every status") };
    }),
  );
  statusChoice.value = status;
  sortChoice.value = sort || "status";
  sortChoice.hidden = view !== "tasks";
  if (filterBox.value !== filter) filterBox.value = filter;
}
