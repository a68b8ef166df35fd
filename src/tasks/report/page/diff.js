// Shows a patch file by file, with line numbers, and takes comments on its lines.

import { button, element } from "./dom.js";
import { counted, withCommas } from "./words.js";

/** A browser is slow to lay out more lines at once. */
const LINES_AT_ONCE = 1000;
const FILES_AT_ONCE = 200;

/**
 * @param {string} patch
 * @returns {DiffFile[]}
 */
function parsePatch(patch) {
  return patch
    .split(/^diff --git /m)
    .slice(1)
    .map((text) => {
      const [paths, ...lines] = text.replace(/\n$/, "").split("\n");
      const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
      const header = firstHunk < 0 ? lines : lines.slice(0, firstHunk);
      // Unless the file is renamed, the first line has its path twice.
      const renamed = header.find((line) => line.startsWith("rename to "))?.slice("rename to ".length);
      const path = renamed ?? paths.slice(Math.ceil(paths.length / 2)).replace(/^("?)b\//, "$1");
      const notes = header.filter((line) => /^(new|deleted|old|rename from|Binary) /.test(line)).map(noteInWords);
      return { path, notes, lines: parseHunks(lines.slice(header.length)) };
    });
}

/** @param {string} note */
function noteInWords(note) {
  if (note.startsWith("Binary ")) return "binary, and not shown";
  const kinds = { 100644: "plain", 100755: "executable", 120000: "symbolic link", 160000: "submodule" };
  const inWords = Object.entries(kinds).reduce((text, [mode, kind]) => text.replace(` mode ${mode}`, `: ${kind}`), note);
  return inWords.replace("file: plain", "file");
}

/** @param {string[]} texts */
function parseHunks(texts) {
  /** @type {DiffLine[]} */
  const lines = [];
  /** @type {DiffLine[]} */
  let unpaired = [];
  let [oldNumber, newNumber] = [0, 0];
  // A carriage return is shown only in a file of which some lines lack it.
  const hasMixedEndings = texts.some((line) => /^[-+ ]/.test(line) && !line.endsWith("\r"));
  for (const line of texts) {
    const text = hasMixedEndings ? line.slice(1) : line.slice(1).replace(/\r$/, "");
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [oldNumber, newNumber] = [Number(hunk[1]), Number(hunk[2])];
    if (line.startsWith("-")) {
      /** @type {DiffLine} */
      const removed = { kind: "removed", text, oldNumber: oldNumber++ };
      lines.push(removed);
      unpaired.push(removed);
    } else if (line.startsWith("+")) {
      /** @type {DiffLine} */
      const added = { kind: "added", text, newNumber: newNumber++, partner: unpaired.shift() };
      if (added.partner) added.partner.partner = added;
      lines.push(added);
    } else if (line.startsWith(" ")) {
      lines.push({ kind: "same", text, oldNumber: oldNumber++, newNumber: newNumber++ });
      unpaired = [];
    } else {
      lines.push({ kind: "hunk", text: line });
    }
  }
  return lines;
}

/**
 * @param {string} patch
 * @param {Send | undefined} send
 */
export function diffView(patch, send) {
  const view = element("div", { className: "diff" });
  let openLines = 0;
  appendInBatches(view, parsePatch(patch), FILES_AT_ONCE, "file", (file) => {
    const isOpen = openLines < LINES_AT_ONCE;
    openLines += file.lines.length;
    return fileView(file, isOpen, send);
  });
  view.onkeydown = moveAmongLines;
  return view;
}

/**
 * @template Item
 * @param {HTMLElement} parent
 * @param {Item[]} items
 * @param {number} size
 * @param {string} noun
 * @param {(item: Item) => HTMLElement} build
 */
function appendInBatches(parent, items, size, noun, build) {
  parent.append(...items.slice(0, size).map(build));
  const rest = items.slice(size);
  if (rest.length === 0) return;
  const showMore = () => {
    more.remove();
    appendInBatches(parent, rest, size, noun, build);
  };
  const more = button(`Show more: ${counted(rest.length, noun)} not shown`, showMore, "more");
  parent.append(more);
}

/**
 * @param {DiffFile} file
 * @param {boolean} isOpen
 * @param {Send | undefined} send
 */
function fileView(file, isOpen, send) {
  /** @param {string} kind */
  const countOf = (kind) => withCommas(file.lines.filter((line) => line.kind === kind).length);
  const notes = [`+${countOf("added")} −${countOf("removed")}`, ...file.notes].join(" · ");
  const summary = element("summary", {}, element("b", {}, file.path), " ", element("span", { className: "quiet" }, notes));
  const body = element("div", { className: "code" });
  const fill = () => {
    if (body.childElementCount > 0) return;
    appendInBatches(body, file.lines, LINES_AT_ONCE, "line", (line) => lineView(line, file.path, send));
  };
  if (isOpen) fill();
  return element("details", { className: "file", open: isOpen, ontoggle: fill }, summary, body);
}

/**
 * @param {DiffLine} line
 * @param {string} path
 * @param {Send | undefined} send
 */
function lineView(line, path, send) {
  const number = String(line.newNumber ?? line.oldNumber ?? "");
  const view = element("div", { className: `code-line ${line.kind}` });
  const onclick = () => send && openComment(view, line, path, send);
  const label = `Comment on line ${number}`;
  const className = "number";
  const canComment = send && number;
  if (canComment) view.append(element("button", { className, tabIndex: -1, title: label, ariaLabel: label, onclick }, number));
  else view.append(element("span", { className }, number));
  view.append(element("code", {}, ...withChangeMarked(line)));
  return view;
}

/**
 * Marks the part of a line in which it differs from its partner, if the two have enough in common.
 * @param {DiffLine} line
 */
function withChangeMarked({ text, partner }) {
  if (!partner) return [text];
  const [words, others] = [text, partner.text].map((it) => it.match(/\w+|[^]/gu) ?? []);
  const most = Math.min(words.length, others.length);
  let [before, after] = [0, 0];
  while (before < most && words[before] === others[before]) before += 1;
  while (before + after < most && words.at(-1 - after) === others.at(-1 - after)) after += 1;
  const [start, end] = [words.slice(0, before).join(""), words.slice(words.length - after).join("")];
  if (!(start + end).trim()) return [text];
  return [start, element("mark", {}, words.slice(before, words.length - after).join("")), end];
}

/**
 * @param {HTMLElement} view
 * @param {DiffLine} line
 * @param {string} path
 * @param {Send} send
 */
function openComment(view, line, path, send) {
  if (view.nextElementSibling instanceof HTMLFormElement) return view.nextElementSibling.querySelector("textarea")?.focus();
  const where = line.newNumber
    ? `line ${line.newNumber} of ${path}`
    : `line ${line.oldNumber} of ${path}, which you have removed`;
  const box = element("textarea", {
    required: true,
    rows: 3,
    ariaLabel: "Comment",
    placeholder: "What should its agent change?",
  });
  const close = () => {
    form.remove();
    view.querySelector("button")?.focus();
  };
  const submit = element("button", { type: "submit" }, "Send to agent");
  const form = element("form", { className: "comment" }, box, submit, button("Discard", close));
  box.dataset.preface = `A reviewer has commented on ${where}:\n\n> ${line.text.slice(0, 500)}\n\n`;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await send(box.dataset.preface + box.value)) close();
  };
  view.after(form);
  box.focus();
}

/**
 * The arrow keys lead from line to line, so that no line needs a stop for the Tab key.
 * @param {KeyboardEvent} event
 */
function moveAmongLines(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const { target, currentTarget } = event;
  if (!step || !(target instanceof HTMLButtonElement) || !(currentTarget instanceof HTMLElement)) return;
  const buttons = Array.from(currentTarget.querySelectorAll("button")).filter((it) => it.matches("[open] .number, .more"));
  buttons[buttons.indexOf(target) + step]?.focus();
  event.preventDefault();
}
