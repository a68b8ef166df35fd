// A run of three tasks, one at a time. The agent of the first is held in a command, and that of the second will hang.

import assert from "node:assert/strict";
import { sees, sh, withPage } from "./browser.mjs";

await withPage(process.argv[2], async (page) => {
  const statuses = "#lines .tag";
  await page.getByLabel("Order").selectOption("list");
  await sees(page, statuses, "running", "pending", "pending");
  await sees(page, "#lines .outcome", "$ cargo build");
  await page.keyboard.press("Escape");
  await page.keyboard.press("j");
  await sees(page, ".entry", "Prompt$ touch a", /^\$ cargo build has not ended/);

  await page.getByLabel("Jobs").fill("2");
  await page.keyboard.press("Enter");
  await sees(page, statuses, "running", "running", "pending");
  sh('until [ "$(supervisor log b --json | wc -l)" -ge 2 ]; do sleep 0.05; done');
  await page.getByRole("link", { name: /^b/ }).click();
  await sees(page, "#task-name", "b");
  await page.getByRole("button", { name: "Cancel" }).click();
  await sees(page, statuses, "running", "cancelled", "completed");
  await page.getByRole("button", { name: "Redo" }).click();
  await sees(page, statuses, "running", "completed", "completed");

  // What is being typed outlasts the news, and a command from the shell shows too.
  await page.getByLabel("Prompt").fill("half a thought");
  sh("supervisor accept b");
  await sees(page, "#task-tags .tag", "completed", "accepted");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "half a thought");

  sh("touch $OUTSIDE/go");
  await sees(page, "#liveness", "no run is alive");
  await sees(page, "#lines .outcome", "Built.", "$ touch b", "Done.");
  await sees(page, "#jobs");
  sh("supervisor reject a");
  await sees(page, "#totals a", "3 completed", "1 to review", "1 accepted", "1 rejected");
});
