// Lays out what each task did when.

import { element } from "./dom.js";
import { durationInWords } from "./words.js";

const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 86_400];
const MAX_TICKS = 4;
const PHASE_NAMES = { waiting: "waiting", preparing: "set-up and Git", turn: "turn", check: "check" };

/**
 * The axis leaves out the gaps between runs, which can be days long.
 * @param {Row[]} rows
 * @param {number} nowMs
 * @returns {Axis}
 */
export function axisOf(rows, nowMs) {
  const bars = rows.flatMap((row) => row.lanes.flat()).sort((one, other) => one[1] - other[1]);
  /** @type {{ startMs: number, beforeMs: number }[]} */
  const stretches = [];
  let lengthMs = 0;
  let coveredUntilMs = 0;
  for (const [, startMs, endMs] of bars) {
    if (startMs > coveredUntilMs) {
      stretches.push({ startMs, beforeMs: lengthMs });
      coveredUntilMs = startMs;
    }
    const untilMs = Math.max(coveredUntilMs, endMs ?? nowMs);
    lengthMs += untilMs - coveredUntilMs;
    coveredUntilMs = untilMs;
  }
  /** @param {number} atMs */
  const percentOf = (atMs) => {
    const stretch = stretches.findLast(({ startMs }) => startMs <= atMs);
    return stretch ? (100 * (stretch.beforeMs + atMs - stretch.startMs)) / Math.max(lengthMs, 1) : 0;
  };
  return { lengthMs, nowMs, percentOf };
}

/**
 * The rows in the order in which their work began.
 * @param {Row[]} rows
 */
export function inOrderOfWork(rows) {
  const keyed = rows.map((row) => ({ row, startMs: workOf(row)[0]?.[1] ?? Number.MAX_VALUE }));
  return keyed.sort((one, other) => one.startMs - other.startMs).map(({ row }) => row);
}

/** @param {Row} row */
function workOf(row) {
  return row.lanes.flat().filter(([phase]) => phase !== "waiting");
}

/** @param {Axis} axis */
export function ticksOf({ lengthMs }) {
  const stepMs = TICK_SECONDS.map((seconds) => seconds * 1000).find((ms) => ms * MAX_TICKS >= lengthMs);
  const times = Array.from({ length: MAX_TICKS }, (_, number) => number * (stepMs ?? lengthMs / MAX_TICKS));
  return times
    .filter((ms) => ms < lengthMs * 0.9)
    .map((ms) => {
      const tick = element("span", {}, ms ? durationInWords(ms) : "0");
      tick.style.left = `${(100 * ms) / lengthMs}%`;
      return tick;
    });
}

/**
 * A task's name, its bars and its time. Its candidates lie one below the other.
 * @param {Row} row
 * @param {Axis} axis
 */
export function timelineCells(row, axis) {
  const track = element("span", { className: "track" });
  row.lanes.forEach((lane, number) => {
    for (const [phase, startMs, endMs] of lane) {
      const untilMs = endMs ?? axis.nowMs;
      const title = `${PHASE_NAMES[phase]}: ${durationInWords(untilMs - startMs)}`;
      const bar = element("span", { className: `bar ${phase}`, title });
      bar.style.left = `${axis.percentOf(startMs)}%`;
      bar.style.width = `${axis.percentOf(untilMs) - axis.percentOf(startMs)}%`;
      bar.style.top = `${(100 * number) / row.lanes.length}%`;
      bar.style.height = `${100 / row.lanes.length}%`;
      track.append(bar);
    }
  });
  const runningSinceMs = row.status === "running" ? row.lanes.flat().findLast(([it]) => it === "waiting")?.[2] : null;
  const durationMs = runningSinceMs ? Math.max(axis.nowMs - runningSinceMs, 0) : row.durationMs;
  const hasFailed = row.status === "failed" || row.status === "over-budget";
  return [
    element("span", { className: `name ${row.status}` }, hasFailed && "✕ ", row.name),
    track,
    element("span", { className: "figures" }, durationMs === null ? row.status : durationInWords(durationMs)),
  ];
}
