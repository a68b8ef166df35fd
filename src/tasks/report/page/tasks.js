// What follows from a task's row. It touches no element.

import { counted, durationInWords, withCommas } from "./words.js";

/** The statuses, in the order in which they need a look. */
export const STATUSES = [
  "running",
  "failed",
  "over-budget",
  "interrupted",
  "skipped",
  "cancelled",
  "completed",
  "pending",
  "not-needed",
];
/** The states that a task can have besides its status. */
export const MARKS = ["to review", "accepted", "rejected", "landed", "not landed", "PR open", "PR merged", "PR closed"];

/** @param {Row} row */
export function isReviewable(row) {
  return row.commit !== null && row.status === "completed" && !row.hasLeftList;
}

/** @param {Row} row */
export function awaitsReview(row) {
  return isReviewable(row) && row.review === null;
}

/**
 * Its status, and those of the marks that it has.
 * @param {Row} row
 */
export function statesOf(row) {
  const marks = [awaitsReview(row) && "to review", row.review, row.landed && "landed", row.isLeftOut && "not landed"];
  marks.push(row.pullRequestState && `PR ${row.pullRequestState}`);
  return [row.status, ...marks.flatMap((mark) => mark || [])];
}

/**
 * The reasons to read its change with more care.
 * @param {Row} row
 */
export function flagsOf(row) {
  return [...row.fileRoles, ...(row.hasWarnings ? ["warning"] : []), ...(row.hasLeftList ? ["not listed"] : [])];
}

/**
 * Tasks with the same key can be reviewed as one.
 * @param {Row} row
 */
export function groupKeyOf(row) {
  return [row.shape?.key, ...flagsOf(row)].join("-");
}

/**
 * Such as "2 files", "+3 −1", "12s" and "1,320 tokens".
 * @param {Row} row
 */
export function figuresOf(row) {
  const figures = [];
  if (row.shape) figures.push(counted(row.fileCount, "file"));
  if (row.shape && row.fileCount) figures.push(`+${withCommas(row.shape.added)} −${withCommas(row.shape.removed)}`);
  if (row.durationMs !== null) figures.push(durationInWords(row.durationMs));
  if (row.tokens) figures.push(`${withCommas(row.tokens)}${row.hasUnknownCost ? "+" : ""} tokens`);
  return figures;
}

/** @type {WeakMap<Row, string>} */
const rowTexts = new WeakMap();

/**
 * All that any list shows of it, in lower case.
 * @param {Row} row
 */
export function textOfRow(row) {
  let text = rowTexts.get(row);
  if (text === undefined) {
    const texts = [
      row.name,
      row.outcome,
      row.branch,
      row.commit,
      row.landed,
      row.pullRequest,
      row.cause?.kind,
      row.shape?.summary,
    ];
    text = [...texts, ...statesOf(row), ...flagsOf(row), ...figuresOf(row)].join("\n").toLowerCase();
    rowTexts.set(row, text);
  }
  return text;
}
