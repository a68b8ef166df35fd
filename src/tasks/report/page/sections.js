// Sorts the rows into the sections of each view. It touches no element.

import { STATUSES, awaitsReview, flagsOf, groupKeyOf, isReviewable } from "./tasks.js";
import { counted, withCommas } from "./words.js";

const NAME_ORDER = new Intl.Collator(undefined, { numeric: true });

/** @type {Record<string, (one: Row, other: Row) => number>} */
export const ORDERS = {
  status: (one, other) => STATUSES.indexOf(one.status) - STATUSES.indexOf(other.status),
  list: (one, other) => one.position - other.position,
  name: (one, other) => NAME_ORDER.compare(one.name, other.name),
  time: (one, other) => (other.durationMs ?? 0) - (one.durationMs ?? 0),
  tokens: (one, other) => other.tokens - one.tokens,
  files: (one, other) => other.fileCount - one.fileCount,
};

/**
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 */
function groupsOf(rows, keyOf) {
  /** @type {Map<string, Row[]>} */
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!groups.get(key)?.push(row)) groups.set(key, [row]);
  }
  return Array.from(groups, ([key, members]) => ({ key, members }));
}

/**
 * @param {Row[]} rows
 * @returns {Section[]}
 */
export function plainSection(rows) {
  return [{ key: "", title: "", note: "", rows, isGroup: false }];
}

/**
 * Within each status, the largest group comes first.
 * @param {Row[]} rows
 * @returns {Section[]}
 */
export function failureSections(rows) {
  const failed = rows.filter((row) => row.cause);
  const groups = groupsOf(failed, (row) => row.cause?.key ?? "");
  groups.sort((a, b) => ORDERS.status(a.members[0], b.members[0]) || b.members.length - a.members.length);
  return groups.map(({ key, members }) => ({
    key,
    title: `${counted(members.length, "task")}: ${members[0].cause?.kind}`,
    note: members[0].cause?.message ?? "",
    rows: members,
    isGroup: false,
  }));
}

/**
 * The changes that need most care come first, and then the smallest groups. What is odd is decided among all rows, so
 * that a filter makes no change seem so.
 * @param {Row[]} allRows
 * @param {(row: Row) => boolean} isShown
 * @returns {Section[]}
 */
export function reviewSections(allRows, isShown) {
  const groups = groupsOf(allRows.filter(isReviewable), groupKeyOf);
  groups.sort((one, other) => one.members.length - other.members.length);
  /** @param {boolean} areFlagged */
  const sectionsOf = (areFlagged) => {
    const chosen = groups.filter(({ members }) => flagsOf(members[0]).length > 0 === areFlagged);
    const odd = chosen.flatMap(({ members }) => (members.length === 1 ? members.filter(isShown) : []));
    const alike = chosen.filter(({ members }) => members.length > 1);
    return [oddSection(odd, areFlagged), ...alike.map(({ key, members }) => groupSection(key, members.filter(isShown)))];
  };
  const [flaggedOdd, ...flaggedGroups] = sectionsOf(true);
  const [otherOdd, ...otherGroups] = sectionsOf(false);
  return [flaggedOdd, ...flaggedGroups, otherOdd, ...otherGroups].filter((section) => section.rows.length > 0);
}

/**
 * @param {Row[]} rows
 * @param {boolean} areFlagged
 */
function oddSection(rows, areFlagged) {
  return {
    key: areFlagged ? "flagged" : "odd",
    title: `${areFlagged ? "Read closely" : "One of a kind"}: ${counted(rows.length, "change")}${leftIn(rows)}`,
    note: areFlagged ? "Tests, CI, manifests or a warning." : "No other task has made the same edits.",
    rows,
    isGroup: false,
  };
}

/**
 * @param {string} key
 * @param {Row[]} rows
 */
function groupSection(key, rows) {
  const flags = rows.slice(0, 1).flatMap(flagsOf);
  return {
    key,
    title: `${withCommas(rows.length)} alike${flags.length ? ` (${flags.join(", ")})` : ""}${leftIn(rows)}`,
    note: rows[0]?.shape?.summary || "No file has changed.",
    rows,
    isGroup: true,
  };
}

/** @param {Row[]} rows */
function leftIn(rows) {
  const left = rows.filter(awaitsReview).length;
  return left ? `, ${withCommas(left)} left` : ", all reviewed";
}
