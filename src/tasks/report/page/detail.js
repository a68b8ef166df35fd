// The task that is open: what it has come to, its change, its check and its conversation.

import { diffView } from "./diff.js";
import { byId, element, showParts, textBlock } from "./dom.js";
import { tagsOf } from "./list.js";
import { figuresOf } from "./tasks.js";
import { counted } from "./words.js";

export const detailScroller = byId("reading", HTMLElement);
export const messageBox = byId("message", HTMLTextAreaElement);
const detailParts = byId("parts", HTMLElement);

/**
 * What the user has typed and not sent, by the name of its task.
 * @type {Map<string, string>}
 */
const drafts = new Map();
let draftOwner = "";

/**
 * @param {string} name
 * @param {TaskView | Error} view
 * @param {Send | undefined} send
 */
export function showDetail(name, view, send) {
  byId("task-name", HTMLElement).replaceChildren(element("span", {}, name));
  byId("task-tags", HTMLElement).replaceChildren(...(view instanceof Error ? [] : tagsOf(view.row)));
  const parts = view instanceof Error ? textParts("Error", view.message, "problem") : partsOf(view, send);
  const comments = Array.from(detailParts.querySelectorAll("textarea"));
  showParts(
    detailParts,
    parts.map((part) => ({ ...part, key: `${part.key} of ${name}` })),
  );
  keepDrafts(name, comments);
}

/**
 * A comment whose line is no longer shown goes into the box for a prompt, and each task has its own text there.
 * @param {string} name
 * @param {HTMLTextAreaElement[]} comments
 */
function keepDrafts(name, comments) {
  for (const { isConnected, value, dataset } of comments) {
    if (!isConnected && value) messageBox.value = `${messageBox.value}\n\n${dataset.preface}${value}`.trim();
  }
  if (name === draftOwner) return;
  drafts.set(draftOwner, messageBox.value);
  messageBox.value = drafts.get(name) ?? "";
  draftOwner = name;
}

/**
 * @param {TaskView} view
 * @param {Send | undefined} send
 * @returns {Part[]}
 */
function partsOf({ row, detail }, send) {
  const facts = [
    row.branch && `${row.branch} at ${row.commit?.slice(0, 12)}`,
    row.landed && `landed as ${row.landed.slice(0, 12)}`,
    ...figuresOf(row),
    detail.attempts,
    detail.worker && `by ${detail.worker}`,
  ];
  const prompt = detail.entries.find((entry) => entry.label === "Prompt")?.text;
  const firstFailure = row.cause && !detail.error?.includes(row.cause.message) && detail.error ? row.cause.message : null;
  return [
    notePart("facts", facts.filter(Boolean).join(" · ")),
    ...pullRequestParts(row),
    ...textParts("Now", row.status === "running" ? row.outcome : null, "prose"),
    ...textParts("Error", [detail.error, firstFailure].filter(Boolean).join("\n"), "problem"),
    ...textParts("Not landed", detail.landingError, "problem"),
    ...textParts("Warnings", detail.warnings.join("\n"), "doubt"),
    ...textParts("Task", prompt, "prose short"),
    ...textParts("Answer", detail.answer, "prose answer"),
    ...changeParts(row, detail, send),
    ...(detail.rounds.length ? [titlePart("Check"), ...detail.rounds.map(roundPart)] : []),
    ...(detail.entries.length ? [titlePart("Conversation"), ...detail.entries.map(entryPart)] : []),
    notePart(
      "cut",
      detail.entriesLeftOut
        ? `${counted(detail.entriesLeftOut, "more step")} left out. \`codex-supervisor log\` prints all.`
        : "",
    ),
    notePart("thread", detail.threadId ? `Conversation ${detail.threadId}` : "It has had no turn."),
  ];
}

/**
 * The address comes from the forge, so only that of a web page becomes a link.
 * @param {Row} row
 * @returns {Part[]}
 */
function pullRequestParts({ pullRequest: href }) {
  if (!href) return [];
  const link = () => (/^https?:\/\//.test(href) ? element("a", { href, target: "_blank", rel: "noreferrer" }, href) : href);
  return [{ key: "pull request", inputs: href, build: () => element("p", { className: "pull-request" }, link()) }];
}

/**
 * @param {string} title
 * @returns {Part}
 */
function titlePart(title) {
  return { key: title, inputs: title, build: () => element("h3", {}, title) };
}

/**
 * @param {string} key
 * @param {string} text
 * @returns {Part}
 */
function notePart(key, text) {
  return { key, inputs: text, build: () => element("p", { className: "quiet", hidden: !text }, text) };
}

/**
 * @param {string} title
 * @param {string | null | undefined} text
 * @param {string} className
 * @returns {Part[]}
 */
function textParts(title, text, className) {
  return text ? [titlePart(title), { key: `${title} text`, inputs: text, build: () => textBlock(text, className) }] : [];
}

/**
 * @param {Row} row
 * @param {Detail} detail
 * @param {Send | undefined} send
 * @returns {Part[]}
 */
function changeParts(row, { diff, isDiffCut }, send) {
  if (!row.commit || (row.status === "running" && !row.fileCount)) return [];
  const title = titlePart("Change");
  if (diff === null) return [title, notePart("diff", "The diff cannot be read from the repository.")];
  if (!row.fileCount) return [title, notePart("diff", "No file has changed.")];
  const cut = isDiffCut ? "This is only the start of the diff. `codex-supervisor diff` prints all of it." : null;
  const view = { key: "diff", inputs: [row.commit, diff.length], build: () => diffView(diff, send) };
  return [title, ...textParts("Cut", cut, "doubt").slice(1), view];
}

/**
 * @param {Round} round
 * @param {number} position
 * @param {Round[]} rounds
 * @returns {Part}
 */
function roundPart(round, position, rounds) {
  const open = position === rounds.length - 1;
  const build = () =>
    element(
      "details",
      { className: "round", open },
      element("summary", { className: round.passed ? "completed" : "failed" }, round.verdict),
      round.command && textBlock(`$ ${round.command}`, "command"),
      textBlock(round.output || "(no output)"),
    );
  return { key: `round ${position}`, inputs: [round, open], build };
}

/**
 * @param {Entry} entry
 * @param {number} position
 * @returns {Part}
 */
function entryPart(entry, position) {
  const label = () => element("span", { className: "quiet" }, entry.label);
  const build = () =>
    entry.kind === "command"
      ? element(
          "details",
          { className: "entry" },
          element("summary", {}, element("code", {}, `$ ${entry.text}`), " ", label()),
          textBlock(entry.output || "(no output)"),
        )
      : element("div", { className: `entry ${entry.kind}` }, label(), textBlock(entry.text, "prose"));
  return { key: `entry ${position}`, inputs: entry, build };
}
