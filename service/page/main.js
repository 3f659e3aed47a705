// Connects the controls to what they do.

import { call, key, setKey } from "./api.js";
import { byId, html, show } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { listModels, serverView } from "./server.js";
import * as workbench from "./workbench.js";

const TYPING_MS = 400;
const REFRESH_MS = 3000;
const SUGGESTIONS = 30;

const on = (id, event, handler) => byId(id).addEventListener(event, handler);
let hasGpu = false;
let typing, refresh;

async function meetServer() {
  // Any failure here is also the first plan's, which shows it.
  const [devices, models] = await Promise.allSettled([call("v1/devices"), listModels()]);
  const names = devices.value?.items.map((device) => device.name) ?? [];
  workbench.setDevices(names);
  hasGpu = names.some((name) => name.includes("GPU"));
  const ready = new Set(
    models.value?.filter(({ state }) => state === "READY").map(({ name }) => name),
  );
  const picked = byId("pick").value;
  show(
    byId("models"),
    [...ready].map((name) => html("option", { value: `model ${name}` }, name)),
  ).hidden = !ready.size;
  byId("pick").value = picked;
}

function pick() {
  const { value } = byId("pick");
  const example = EXAMPLES[value];
  byId("machine").value = example?.wantsGpu && !hasGpu ? "cpu,gpu" : "";
  workbench.open(example?.request ?? { model: value.replace("model ", "") });
}

function openModel(model, version) {
  location.hash = "#graph-view";
  showView();
  [byId("pick").value, byId("machine").value] = [`model ${model}`, ""];
  workbench.open({ model, version });
}

async function showView() {
  const isServer = location.hash === "#server-view";
  for (const [id, shown] of [
    ["graph", !isServer],
    ["server", isServer],
  ]) {
    byId(id).hidden = !shown;
    byId(`to-${id}`).setAttribute("aria-current", shown && "page");
  }
  if (isServer && !document.hidden) {
    const fresh = html("div", {}, await serverView(openModel));
    // Redrawing what has not changed would lose the focus and the selection.
    if (fresh.textContent !== byId("server").textContent) show(byId("server"), [...fresh.children]);
  }
  clearTimeout(refresh);
  if (isServer) refresh = setTimeout(showView, REFRESH_MS);
}

function setTheme(scheme) {
  document.documentElement.style.colorScheme = byId("theme").value = scheme;
  localStorage.setItem("flowlane.theme", scheme);
}

function matches() {
  const wanted = byId("find").value.toLowerCase();
  const found = [...workbench.nodeNames()].filter((name) => name.toLowerCase().includes(wanted));
  return found.sort((a, b) => a.length - b.length).slice(0, SUGGESTIONS);
}

function find() {
  if (!byId("find").value) return;
  const [best] = matches();
  if (best === undefined) workbench.say("No node in the plan has such a name");
  else workbench.go(best);
}

/** A plan that is still due would drop the run's result. */
function run() {
  if (typing) replan();
  workbench.run();
}

function replan() {
  typing = clearTimeout(typing);
  workbench.plan();
}

function upload([file]) {
  if (!file) return;
  byId("machine").value = "";
  workbench.upload(file);
  byId("file").value = "";
}

on("pick", "change", pick);
on("machine", "change", replan);
on("request", "input", () => {
  workbench.nameSource("Your own request");
  clearTimeout(typing);
  typing = setTimeout(replan, TYPING_MS);
});
on("upload", "click", () => byId("file").click());
on("file", "change", () => upload(byId("file").files));
on(
  "graph",
  "dragover",
  (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
);
on("graph", "drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  upload(event.dataTransfer.files);
});
on("run", "click", run);
on("curl", "click", workbench.copyAsCurl);
on("graph", "keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  if (event.key === "Escape") workbench.go(null);
});
on("find", "input", () =>
  show(
    byId("names"),
    matches().map((value) => html("option", { value })),
  ),
);
on("find", "change", find);
on("zoom-in", "click", () => workbench.drawing.zoom(1.25));
on("zoom-out", "click", () => workbench.drawing.zoom(0.8));
on("zoom-fit", "click", () => workbench.drawing.fit());
on("theme", "change", () => setTheme(byId("theme").value));
on("status", "animationend", () => workbench.say(""));
on("key-form", "submit", (event) => event.preventDefault());
on("key", "change", async () => {
  setKey(byId("key").value);
  replan();
  await Promise.all([meetServer(), showView()]);
});
addEventListener("hashchange", () => Promise.all([meetServer(), showView()]));

setTheme(localStorage.getItem("flowlane.theme") ?? "light dark");
byId("key").value = key();
show(
  byId("examples"),
  EXAMPLES.map(({ title }, value) => html("option", { value }, title)),
);
byId("pick").value = "0";
showView();
await meetServer();
if (byId("pick").value && !byId("request").value) pick();
