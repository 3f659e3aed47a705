// The server's devices, models and jobs.

import { call } from "./api.js";
import { deviceChip } from "./details.js";
import { html, table } from "./dom.js";
import * as words from "./words.js";

const JOBS = 50;
const TONES = { ready: "good", succeeded: "good", failed: "bad", unavailable: "bad" };

export const listModels = () => call("v2/repository/index", { body: "{}" });

const state = (name) =>
  html("span", { class: `chip ${TONES[name.toLowerCase()] ?? ""}` }, name.toLowerCase());
const nothing = (text) => html("p", { class: "faint" }, text);

/** One that fails says why, and leaves the others. */
async function section(title, content) {
  const shown = await content.catch((error) => html("p", { class: "note" }, error.message));
  return html("section", { "aria-label": title }, html("h2", {}, title), shown);
}

export const serverView = (openModel) =>
  Promise.all([
    section("Devices", devices()),
    section("Models", models(openModel)),
    section("Jobs", jobs()),
  ]);

async function devices() {
  const { items, no_gpu } = await call("v1/devices");
  const fault = await call("v2/health/live").then(
    () => null,
    (error) => error.message,
  );
  const rows = items.map((device) => [
    deviceChip(device.name),
    device.model ?? (device.threads && words.plural(device.threads, "thread")),
    device.memory_bytes && words.bytes(device.memory_bytes),
    state(fault && device.type !== "CPU" ? "unavailable" : "ready"),
  ]);
  return [
    table(["Device", "What", "Memory", "State"], rows),
    fault && html("p", { class: "note" }, fault),
    no_gpu && nothing(`No GPU: ${no_gpu}.`),
  ];
}

async function models(open) {
  const rows = (await listModels()).map(({ name, version, state: now, reason }) => [
    now === "READY"
      ? html("button", { class: "link", onclick: () => open(name, version) }, name)
      : name,
    version,
    state(now),
    reason,
  ]);
  if (!rows.length)
    return nothing("None. Start the server with --models DIR to serve a folder of them.");
  return table(["Model", "Version", "State", "Reason"], rows);
}

async function jobs() {
  let [latest, count, after] = [[], 0, 0];
  while (after !== null) {
    const page = await call(`v1/jobs?limit=1000&after=${after}`);
    [latest, count, after] = [
      [...latest, ...page.items].slice(-JOBS),
      count + page.items.length,
      page.next,
    ];
  }
  if (!count) return nothing("None. POST a request to /v1/jobs to run it in the background.");
  const rows = latest
    .reverse()
    .map((job) => [
      job.id,
      new Date(job.created).toLocaleString(),
      state(job.state),
      job.state === "running" ? `${Math.round(100 * job.progress)}% done` : job.error?.error,
    ]);
  return [
    table(["Job", "Submitted", "State", "Detail"], rows),
    count > JOBS && nothing(`The latest ${JOBS} of ${count}.`),
  ];
}
