"use strict";
const table = document.getElementById("tasks");
const filter = document.getElementById("filter");
const statusChoice = document.getElementById("status");
const more = document.getElementById("more");
const pageSize = Number(more.dataset.size);
const collator = new Intl.Collator(undefined, { numeric: true });

// Only a page of the rows is shown, as a browser is slow to lay out thousands.
let limit = pageSize;
const tasks = Array.from(table.tBodies, (body) => {
  const cells = Array.from(body.firstElementChild.children);
  return {
    body,
    values: cells.map((cell) => ("value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent)),
    words: [cells[0].textContent, body.dataset.status, body.dataset.branch, cells.at(-1).textContent].join(" ").toLowerCase(),
  };
});

function show() {
  const words = filter.value.toLowerCase().split(" ");
  let matches = 0;
  for (const task of tasks) {
    const hasStatus = ["", task.body.dataset.status].includes(statusChoice.value);
    const isMatch = hasStatus && words.every((word) => task.words.includes(word));
    matches += isMatch;
    task.body.hidden = !isMatch || matches > limit;
  }
  more.hidden = matches <= limit;
  document.getElementById("shown").value = `${Math.min(matches, limit)} of ${matches} shown`;
}

function sortBy(heading) {
  const isNumber = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const isDescending = before ? before === "ascending" : isNumber;
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");

  const column = heading.cellIndex;
  const compare = isNumber ? (a, b) => a - b : collator.compare;
  tasks.sort((a, b) => (isDescending ? -1 : 1) * compare(a.values[column], b.values[column]));
  const sorted = document.createDocumentFragment();
  sorted.append(table.tHead);
  table.replaceChildren();
  tasks.forEach((task) => sorted.append(task.body));
  table.append(sorted);
  heading.firstElementChild.focus({ preventScroll: true });
  show();
}

function expand(body, isExpanded) {
  body.querySelector("button").setAttribute("aria-expanded", isExpanded);
  body.lastElementChild.hidden = !isExpanded;
  const diff = body.querySelector(".diff");
  if (diff && diff.childElementCount === 0) {
    diff.replaceChildren(...diff.textContent.split(/(?<=\n)/).map(colouredLine));
  }
}

function colouredLine(text) {
  const line = document.createElement("span");
  line.textContent = text;
  line.className = { "+": "added", "-": "removed", "@": "quiet" }[text[0]] ?? "";
  return line;
}

function reveal(hash) {
  const body = document.getElementById(hash.slice(1));
  if (body?.matches("tbody")) {
    body.hidden = false;
    expand(body, true);
    body.scrollIntoView();
  }
}

table.addEventListener("click", ({ target }) => {
  const heading = target.closest("th");
  const summary = target.closest("tbody > :first-child");
  if (heading) {
    sortBy(heading);
  } else if (summary) {
    expand(summary.parentElement, summary.nextElementSibling.hidden);
  }
});
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.getAttribute("href") ?? ""));
for (const control of [filter, statusChoice]) {
  control.addEventListener("input", () => {
    limit = pageSize;
    show();
  });
}
more.addEventListener("click", () => {
  limit += pageSize * 5;
  show();
});
show();
reveal(location.hash);
