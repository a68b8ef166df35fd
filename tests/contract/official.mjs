// Runs the turns that official.rs sends on stdin through the official SDK, and prints what each returned.
import { json } from "node:stream/consumers";
import { Codex } from "@openai/codex-sdk";

/**
 * @typedef {import("@openai/codex-sdk").Input} Input
 * @typedef {import("@openai/codex-sdk").TurnOptions} TurnOptions
 * @typedef {object} Job
 * @property {import("@openai/codex-sdk").CodexOptions} client
 * @property {import("@openai/codex-sdk").ThreadOptions} thread
 * @property {{input: Input, options?: TurnOptions}[]} turns
 */
const job = /** @type {Job} */ (await json(process.stdin));
const thread = new Codex(job.client).startThread(job.thread);
const results = [];
for (const { input, options } of job.turns) {
  results.push(await thread.run(input, options).catch((/** @type {Error} */ error) => ({ error: error.message })));
}
console.log(JSON.stringify(results));
