// What the user can do to a run, and the buttons for it.

import { button, byId, showParts } from "./dom.js";
import { awaitsReview, groupKeyOf, isReviewable } from "./tasks.js";
import { counted, visible, withCommas } from "./words.js";

const NOTICE_MS = 8000;
const FOR_NEXT_RUN = "It waits for the next run: codex-supervisor resume";

let noticeTimer = 0;

/**
 * @param {string} text
 * @param {boolean} isProblem
 */
export function notify(text, isProblem = false) {
  const notice = byId("notice", HTMLElement);
  notice.textContent = visible(text);
  notice.className = isProblem ? "failed" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), isProblem ? 3 * NOTICE_MS : NOTICE_MS);
}

export class Actions {
  /** An action is under way, so a second press of a key must not repeat it. */
  #isBusy = false;
  /** @type {Row[]} */
  #lastReviewed = [];
  /** @type {string | null} */
  #unseen = null;
  #act;
  #onReviewed;

  /**
   * @param {(action: Action) => Promise<Effect>} act
   * @param {(rows: Row[], review: Review | null, isUndo: boolean) => void} onReviewed
   */
  constructor(act, onReviewed) {
    this.#act = act;
    this.#onReviewed = onReviewed;
  }

  /**
   * Says how it went, and returns whether it has worked.
   * @param {Action} action
   * @param {string} done
   * @param {string} ifRecorded
   */
  async #perform(action, done, ifRecorded = FOR_NEXT_RUN) {
    if (this.#isBusy) {
      notify("The last action is still under way.", true);
      return false;
    }
    this.#isBusy = true;
    try {
      const effect = await this.#act(action);
      notify(effect === "recorded" ? `${done} ${ifRecorded}`.trim() : done);
      return true;
    } catch (error) {
      notify(error instanceof Error ? error.message : String(error), true);
      return false;
    } finally {
      this.#isBusy = false;
    }
  }

  /**
   * @param {Row[]} rows
   * @param {Review | null} review
   */
  async review(rows, review) {
    if (review && this.#unseen !== null) {
      notify(`${this.#unseen} has a new commit. Read it, and then review it again.`, true);
      this.#unseen = null;
      return;
    }
    if (!(await this.#setReviews(rows, review))) return;
    this.#lastReviewed = rows;
    this.#onReviewed(rows, review, false);
  }

  /** Gives the tasks that were reviewed last the review that they had before, which is the same for all. */
  async undo() {
    const rows = this.#lastReviewed;
    if (rows.length === 0) return notify("There is no review to take back.");
    if (!(await this.#setReviews(rows, rows[0].review))) return;
    this.#lastReviewed = [];
    this.#onReviewed(rows, rows[0].review, true);
  }

  get canUndo() {
    return this.#lastReviewed.length > 0;
  }

  /**
   * The open task has got another commit while it was being read, or with `null` another task has been opened.
   * @param {string | null} name
   */
  setUnseen(name) {
    this.#unseen = name;
    if (name !== null) notify(`${name} has a new commit.`);
  }

  /**
   * @param {Row[]} rows
   * @param {Review | null} review
   */
  #setReviews(rows, review) {
    const commits = Object.fromEntries(rows.map((row) => [row.name, row.commit]));
    const subject = rows.length === 1 ? `${rows[0].name} is` : `${counted(rows.length, "task")} are`;
    const staysLanded = review === "rejected" && rows.some((row) => row.landed);
    const caveat = staysLanded ? "What has landed stays until the next run: codex-supervisor resume" : "";
    const done = `${subject} ${review ?? "to be reviewed again"}.`;
    return this.#perform({ type: "review", review, commits }, done, caveat);
  }

  /**
   * @param {string} name
   * @param {string} prompt
   */
  send(name, prompt) {
    return this.#perform({ type: "send", name, prompt }, `Sent to the agent of ${name}.`);
  }

  /** @param {Row} row */
  async cancel({ name }) {
    if (!confirm(`Cancel ${name}? Only a redo, from its start, takes it up again.`)) return;
    await this.#perform({ type: "cancel", name }, `${name} is cancelled.`, "");
  }

  /** @param {Row[]} rows */
  async redo(rows) {
    const subject = rows.length === 1 ? rows[0].name : counted(rows.length, "task");
    if (!confirm(`Redo ${subject} from the start, and set the work so far aside?`)) return;
    await this.#perform({ type: "redo", names: rows.map((row) => row.name) }, `A redo of ${subject} is asked for.`);
  }

  /** @param {number} jobs */
  setJobs(jobs) {
    return this.#perform({ type: "jobs", jobs }, `The run now does ${counted(jobs, "task")} at once.`);
  }
}

/**
 * The tasks that a review of the open one's group is for. One that has been reviewed by itself keeps that review.
 * @param {Row} open
 * @param {Row[]} shownRows
 */
export function unreviewedGroupOf(open, shownRows) {
  if (!isReviewable(open)) return [];
  const key = groupKeyOf(open);
  return shownRows.filter((row) => awaitsReview(row) && groupKeyOf(row) === key);
}

/**
 * @param {Actions} actions
 * @param {Row | undefined} open
 * @param {Row[]} shownRows
 */
export function showButtons(actions, open, shownRows) {
  /** @type {Part[]} */
  const parts = [];
  /**
   * @param {string} label
   * @param {Row[]} rows
   * @param {() => unknown} onclick
   * @param {string} className
   */
  const add = (label, rows, onclick, className = "") => {
    const inputs = [label, rows.map((row) => [row.name, row.commit, row.landed])];
    parts.push({ key: label.replace(/[\d,]+/, ""), inputs, build: () => button(label, onclick, className) });
  };
  if (open) {
    const group = unreviewedGroupOf(open, shownRows);
    const canReview = isReviewable(open);
    if (canReview && open.review !== "accepted") add("Accept", [open], () => actions.review([open], "accepted"), "good");
    if (canReview && open.review !== "rejected") add("Reject", [open], () => actions.review([open], "rejected"), "bad");
    if (open.review) add("Clear review", [open], () => actions.review([open], null));
    if (group.length > 1) {
      add(`Accept ${withCommas(group.length)} alike`, group, () => actions.review(group, "accepted"), "good");
      add(`Reject ${withCommas(group.length)} alike`, group, () => actions.review(group, "rejected"), "bad");
    }
    if (["running", "pending", "interrupted"].includes(open.status)) add("Cancel", [open], () => actions.cancel(open));
    add("Redo", [open], () => actions.redo([open]));
  }
  showParts(byId("buttons", HTMLElement), parts);
}
