// The official SDK as a contender. It mirrors src/bin/contender: `contender.mjs WORKLOAD NUMBER...`.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Codex } from "@openai/codex-sdk";

const [workload, ...numbers] = process.argv.slice(2);
const [count, heapMib] = numbers.map(Number);
const cheap = new Codex({ codexPathOverride: process.env.CHEAP_CODEX });
let seen = 0;

async function turn() {
  const { events } = await cheap.startThread().runStreamed("go");
  for await (const _ of events) seen += 1;
}

/**
 * Runs a job that many times, `width` at once, and returns the seconds that it took.
 * @param {number} times @param {number} width @param {() => Promise<void>} job
 */
async function timed(times, width, job) {
  const start = performance.now();
  const worker = async () => {
    while (times-- > 0) await job();
  };
  await Promise.all(Array.from({ length: width }, worker));
  return (performance.now() - start) / 1000;
}

/** @param {string} field */
const status = (field) => Number(readFileSync("/proc/self/status", "utf8").match(`${field}:\\s+(\\d+)`)?.[1]);

/** @type {Record<string, () => Promise<object>>} */
const workloads = {
  async turns() {
    const heap = Array.from({ length: heapMib }, () => Buffer.alloc(1 << 20, 1));
    const seconds = await timed(count, 64, turn);
    assert.deepEqual([seen, heap.length], [7 * count, heapMib]);
    return { rate: count / seconds };
  },
  async events() {
    const seconds = await timed(1, 1, turn);
    assert.equal(seen, Math.ceil(count / 60) * 60 + 3);
    return { rate: seen / seconds };
  },
  async "in-flight"() {
    const gate = spawn("flock", [String(process.env.BENCH_MODE).slice("hold ".length), "sh", "-c", "echo; cat"]);
    await once(gate.stdout, "data");
    const running = timed(count, count, turn);
    while (seen < 2 * count) await sleep(1);
    const result = { rss: status("VmRSS") / 1024, threads: status("Threads") };
    gate.stdin.end();
    await running;
    assert.equal(seen, 3 * count);
    return result;
  },
  async real() {
    const config = { analytics: { enabled: false }, features: { plugins: false } };
    const codex = new Codex({ codexPathOverride: process.env.CODEX_UNDER_TEST, baseUrl: process.env.MODEL_URL, config });
    let number = 0;
    await timed(count, count, async () => {
      const [thread, name] = [codex.startThread({ skipGitRepoCheck: true }), number++];
      for (let turn = 0; turn < Number(numbers[1]); turn++) {
        const prompt = `${name}.${turn}`;
        assert.equal((await thread.run(prompt)).finalResponse, prompt);
      }
    });
    return {};
  },
};
console.log(JSON.stringify(await workloads[workload]()));
