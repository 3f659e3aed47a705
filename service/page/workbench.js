// The graph view. The request's text is its one source of truth: every change edits it and plans.

import { asCurl, call } from "./api.js";
import { groupDetails, legend, nodeDetails, planDetails } from "./details.js";
import { byId, html, show } from "./dom.js";
import { Drawing } from "./drawing.js";
import { MadeUpInputs } from "./inputs.js";
import { isObject, parse, pretty, write } from "./json.js";
import { Outline } from "./outline.js";
import { result } from "./result.js";

const editor = byId("request");
const madeUp = new MadeUpInputs(byId("made-up"), () => plan());
export const drawing = new Drawing(byId("canvas"), (item) =>
  choose({ node: item.row?.name, group: item.id }),
);

let outline = null;
let chosen = {};
let serverDevices = [];
const underWay = new Map();

export const setDevices = (names) => (serverDevices = names);
export const say = (text) => (byId("status").textContent = text);

/** For a request that is neither an example nor a model. */
export function nameSource(name) {
  Object.assign(byId("pick").options[0], { text: name, selected: true });
}

function read() {
  let request;
  try {
    request = parse(editor.value);
  } catch (error) {
    throw new Error(
      editor.value.trim()
        ? `The request is not JSON: ${error.message}`
        : "Paste a request or a graph.",
    );
  }
  if (!isObject(request))
    throw new Error('A request is an object, such as {"graph": {"nodes": […]}}.');
  if (request.options != null && !isObject(request.options))
    throw new Error("'options' should be an object.");
  return "nodes" in request ? { graph: request } : request;
}

const withOptions = (request, options) => {
  const changed = { ...request.options, ...options };
  return { ...request, options: write(changed) === "{}" ? undefined : changed };
};

/** Does some work in place of any earlier work on that element, and shows its failure. */
async function attempt(id, work) {
  underWay.get(id)?.abort();
  const { signal } = underWay.set(id, new AbortController()).get(id);
  byId(id).setAttribute("aria-busy", true);
  try {
    byId("problem").hidden = true;
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    const culprit =
      outline?.rows.has(error.node) &&
      html("button", { class: "link", onclick: () => go(error.node) }, "Show the node");
    show(byId("problem"), error.message, " ", culprit).hidden = false;
    if (error.code === "unauthenticated") byId("key").focus();
  } finally {
    if (!signal.aborted) byId(id).removeAttribute("aria-busy");
  }
}

export function open(request) {
  editor.value = pretty(request);
  chosen = {};
  return plan();
}

export function plan() {
  underWay.get("run")?.abort();
  byId("run").removeAttribute("aria-busy");
  byId("result").hidden = true;
  return attempt("plan", async (signal) => {
    byId("graph").classList.add("stale");
    let request = await madeUp.complete(read(), signal);
    const machine = byId("machine").value;
    if (machine) request = withOptions(request, { assume_devices: machine.split(",") });
    outline = new Outline(await call("v1/plan", { body: write(request), signal }));
    byId("graph").classList.remove("stale");
    show(byId("legend"), legend(outline));
    drawing.show(outline);
    choose(chosen);
  });
}

export function upload(file) {
  return attempt("plan", async (signal) => {
    const text = file.size < 1 << 20 ? await file.text() : "";
    let request = null;
    try {
      request = parse(text);
    } catch {
      // A model's file, which only the server can read.
    }
    if (!isObject(request))
      request = { graph_id: (await call("v1/graphs", { body: file, signal })).id };
    nameSource(file.name);
    open(request);
  });
}

const runnable = async (signal) =>
  withOptions(await madeUp.complete(read(), signal), { assume_devices: undefined });

export function run(options = {}) {
  return attempt("run", async (signal) => {
    byId("result").hidden = true;
    const body = write(
      withOptions(await runnable(signal), { ...options, trace: true, encoding: "json" }),
    );
    const reply = await call("v1/run", { body, signal });
    show(
      byId("result"),
      result(reply, go, () => run({ tier: "tuned" })),
    ).hidden = false;
  });
}

export function copyAsCurl() {
  return attempt("curl", async (signal) => {
    const command = asCurl(await runnable(signal));
    // A page served over plain HTTP from another machine is given no clipboard.
    if (navigator.clipboard) await navigator.clipboard.writeText(command);
    else copyByEvent(command);
    say("Copied the curl command");
  });
}

function copyByEvent(text) {
  document.addEventListener(
    "copy",
    (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    },
    { once: true },
  );
  if (!document.execCommand("copy")) throw new Error("The browser refused to copy.");
}

export const nodeNames = () => outline?.rows.keys() ?? [];

/** To a node, or with null to the whole plan. */
export function go(name) {
  if (outline?.rows.has(name)) drawing.reveal(name);
  if (outline) choose({ node: name });
}

function choose(next) {
  chosen = next;
  const [row, group] = [outline.rows.get(chosen.node), outline.groups.get(chosen.group)];
  const focused = byId("details").contains(document.activeElement) && document.activeElement;
  show(
    byId("details"),
    row
      ? nodeDetails(row, outline, actions)
      : group
        ? groupDetails(group, actions)
        : planDetails(outline, actions),
  );
  drawing.mark(row?.name);
  if (focused) (byId(focused.id) ?? byId("details").querySelector("h2")).focus();
}

function overrides() {
  try {
    return read().options?.overrides?.filter(isObject) ?? [];
  } catch {
    return [];
  }
}

const actions = {
  go,
  overrideOf: (nodes) => overrides().findLast((entry) => entry.nodes === nodes),
  override(nodes, fields) {
    const entry = { nodes, ...actions.overrideOf(nodes), ...fields };
    const all = overrides().filter((other) => other.nodes !== nodes);
    if (entry.device !== undefined || entry.cost !== undefined) all.push(entry);
    attempt("plan", () => {
      editor.value = pretty(withOptions(read(), { overrides: all.length ? all : undefined }));
      plan();
    });
  },
  devices() {
    const assumed = byId("machine")
      .value.split(",")
      .slice(1)
      .map((_, number) => `/device:GPU:${number}`);
    const present = byId("machine").value ? [] : serverDevices;
    return new Set(["/device:CPU:0", "/device:GPU:0", ...assumed, ...present]);
  },
};
