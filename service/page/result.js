// What a run gave: its tensors, and a timeline of its lanes.

import { fallbackNote } from "./details.js";
import { html } from "./dom.js";
import * as words from "./words.js";

const [ROWS, COLUMNS, TENSORS] = [5, 6, 24];
const [LANES, BARS] = [24, 2000];

/** `go` is given the name of a node whose step is clicked. */
export function result(reply, go, runTuned) {
  const gradients = Object.entries(reply.gradients ?? {}).map(([name, x]) => [
    `gradient for ${name}`,
    x,
  ]);
  const tensors = [...Object.entries(reply.outputs), ...gradients];
  const timing = Object.entries(reply.timing_ms).map(
    ([stage, ms]) => `${stage} ${words.duration(ms * 1e3)}`,
  );
  return [
    html(
      "div",
      { class: "tensors" },
      html("h2", {}, "Outputs"),
      tensors.slice(0, TENSORS).map(([name, value]) => tensor(name, value)),
      leftOut(tensors.length - TENSORS, "tensor"),
    ),
    html(
      "div",
      {},
      html("h2", {}, "Timeline ", html("small", {}, `${reply.tier} tier: ${timing.join(", ")}`)),
      timeline(reply.trace ?? [], go),
      reply.tier === "first" &&
        html(
          "p",
          { class: "faint" },
          "Nothing was compiled for this run, so its steps differ from the plan's. ",
          html("button", { class: "link", onclick: runTuned }, "Run the tuned tier"),
        ),
      reply.fallbacks.slice(0, 3).map(fallbackNote),
    ),
  ];
}

const leftOut = (count, noun) =>
  count > 0 && html("p", { class: "faint" }, `${words.plural(count, `more ${noun}`)} not shown.`);

function cell(value) {
  if (Array.isArray(value)) return `(${value.map(cell).join(", ")})`;
  if (typeof value === "number" && !Number.isInteger(value))
    return String(Number(value.toPrecision(5)));
  return words.shortened(value?.b64 === undefined ? String(value) : `base64 ${value.b64}`, 60);
}

/** As a matrix whose rows are the last axis. */
function tensor(name, { dtype, shape, data, handle }) {
  const title = html("h3", {}, name, " ", html("small", {}, `${dtype} ${words.shape(shape)}`));
  if (!data) return [title, html("p", { class: "faint" }, `Kept on the server as ${handle}.`)];
  const width = shape.at(-1) ?? 1;
  const height = data.length && data.length / width;
  const rows = Array.from({ length: Math.min(height, ROWS) }, (_, row) => {
    const cells = data.slice(row * width, row * width + Math.min(width, COLUMNS)).map(cell);
    return width > COLUMNS ? [...cells, "…"] : cells;
  });
  if (height > ROWS) rows.push(rows[0].map(() => "⋮"));
  return [
    title,
    html(
      "table",
      { class: "values" },
      rows.map((row) =>
        html(
          "tr",
          {},
          row.map((text) => html("td", {}, text)),
        ),
      ),
    ),
    (width > COLUMNS || height > ROWS) &&
      /int|float/.test(dtype) &&
      html("p", { class: "faint" }, spread(data, shape)),
  ];
}

function spread(data, shape) {
  let [least, at, sum, count] = [Infinity, -1, 0, 0];
  data.forEach((value, index) => {
    if (typeof value === "string") return;
    if (at < 0 || value > data[at]) at = index;
    [least, sum, count] = [value < least ? value : least, sum + value, count + 1];
  });
  const odd = count < data.length ? `${words.plural(data.length - count, "value")} not finite` : "";
  if (!count) return odd;
  let rest = at;
  const position = shape
    .toReversed()
    .map((size) => {
      const index = rest % size;
      rest = (rest - index) / size;
      return index;
    })
    .reverse();
  return `min ${cell(least)}, mean ${cell(sum / count)}, max ${cell(data[at])} at ${words.shape(position)}${odd && `; ${odd}`}`;
}

function timeline(trace, go) {
  const steps = trace.filter((event) => event.ph === "X" && event.cat !== "lane");
  if (!steps.length)
    return html("p", { class: "faint" }, "Nothing had to run: planning computed it all.");
  const start = steps.reduce((first, step) => Math.min(first, step.ts), Infinity);
  const length = steps.reduce((last, step) => Math.max(last, step.ts + step.dur), 0) - start || 1;
  const longest = steps.toSorted((a, b) => b.dur - a.dur).slice(0, BARS);
  const lanes = [
    ...Map.groupBy(longest, ({ args }) => `lane ${args.lane}, ${words.device(args.device)}`),
  ].sort((a, b) => a[1][0].args.lane - b[1][0].args.lane);
  const dense = lanes.length > 5;
  const bar = ({ name, cat, ts, dur, args }) => {
    const text =
      cat === "copy"
        ? `copy ${name}`
        : args.nodes?.length > 1
          ? `${name} and ${args.nodes.length - 1} more`
          : name;
    return html(
      "span",
      {
        class: `bar ${cat === "copy" ? "copy" : words.deviceClass(args.device)}`,
        style: { left: `${(100 * (ts - start)) / length}%`, width: `${(100 * dur) / length}%` },
        title: `${text}: ${words.duration(dur)}`,
        onclick: () => go(name),
      },
      !dense && dur > length / 25 && text,
    );
  };
  return [
    html(
      "div",
      { class: dense ? "timeline dense" : "timeline" },
      lanes
        .slice(0, LANES)
        .map(([label, members]) => [
          html("span", {}, label),
          html("div", { class: "track" }, members.map(bar)),
        ]),
      html("span", {}),
      html(
        "div",
        { class: "scale" },
        [0, 0.25, 0.5, 0.75, 1].map((x) => html("span", {}, x && words.duration(x * length))),
      ),
    ),
    leftOut(lanes.length - LANES, "lane"),
    leftOut(steps.length - BARS, "short step"),
  ];
}
