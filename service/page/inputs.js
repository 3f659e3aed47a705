// Makes up the inputs that a request leaves out, so that any model can be planned and run at once.

import { call } from "./api.js";
import { html, show } from "./dom.js";
import { isObject } from "./json.js";

const MOST_VALUES = 1 << 22;
const FILLS = ["random", "ones", "zeros"];
const PACKED = { float32: Float32Array, float64: Float64Array };

const dtypeOf = (spelling) => {
  const name = String(spelling ?? "float32")
    .toLowerCase()
    .replace(/^dt_/, "")
    .replace("fp", "float");
  return { float: "float32", double: "float64", half: "float16", bytes: "string" }[name] ?? name;
};

/** [name, dtype, shape] for each input. If they can't be found, planning will say why. */
async function declared(request, signal) {
  if (typeof request.graph_id === "string") {
    const graph = await call(`v1/graphs/${encodeURIComponent(request.graph_id)}`, { signal });
    const { inputs } = graph.signatures[request.signature] ?? graph;
    return Object.entries(inputs).map(([name, { dtype, shape }]) => [name, dtype, shape]);
  }
  if (typeof request.model === "string" && !request.signature) {
    const version =
      request.version == null ? "" : `/versions/${encodeURIComponent(request.version)}`;
    const model = await call(`v2/models/${encodeURIComponent(request.model)}${version}`, {
      signal,
    });
    return model.inputs.map(({ name, datatype, shape }) => [name, datatype, shape]);
  }
  const nodes = Array.isArray(request.graph?.nodes) ? request.graph.nodes : [];
  return nodes
    .filter((node) => node?.op === "Placeholder" && typeof node.name === "string")
    .map(({ name, attrs }) => [name, attrs?.dtype, attrs?.shape]);
}

export class MadeUpInputs {
  #rows = [];

  constructor(element, onChange) {
    Object.assign(this, { element, onChange });
  }

  /** The request, with every input. */
  async complete(request, signal) {
    if (request.inputs != null && !isObject(request.inputs)) return request;
    const bare = (name) => name.replace(/:0$/, "");
    const given = new Set(Object.keys(request.inputs ?? {}).map(bare));
    this.#list((await declared(request, signal)).filter(([name]) => !given.has(bare(name))));
    if (!this.#rows.length) return request;
    const made = this.#rows.map((row) => [row.name, tensor(row)]);
    return { ...request, inputs: { ...request.inputs, ...Object.fromEntries(made) } };
  }

  /** What was typed stays for as long as the inputs do. */
  #list(missing) {
    const listed = JSON.stringify(missing);
    if (listed === this.listed) return;
    this.listed = listed;
    this.#rows = missing.map(([name, spelling, shape]) => {
      const sizes = Array.isArray(shape)
        ? shape.map((size) => (size == null || size < 0 ? 1 : size))
        : [1];
      const box = { value: sizes.join(", "), placeholder: "scalar", onchange: this.onChange };
      return {
        name,
        dtype: dtypeOf(spelling),
        shape: html("input", { ...box, "aria-label": `Shape of ${name}` }),
        fill: html(
          "select",
          { "aria-label": `Values of ${name}` },
          FILLS.map((x) => html("option", {}, x)),
        ),
      };
    });
    show(
      this.element,
      missing.length > 0 && [
        html("p", {}, "Made-up inputs ", html("small", {}, "for those the request leaves out")),
        this.#rows.map(({ name, dtype, shape, fill }) =>
          html(
            "div",
            {},
            html("span", { title: name }, name, " ", html("small", {}, dtype)),
            shape,
            fill,
          ),
        ),
      ],
    );
  }
}

function tensor({ name, dtype, shape: box, fill }) {
  const shape = box.value
    .split(/[\s,x×[\]]+/)
    .filter(Boolean)
    .map(Number);
  if (!shape.every((size) => Number.isInteger(size) && size >= 0)) {
    throw new Error(`The shape of '${name}' should be sizes such as 1, 224, 224, 3.`);
  }
  const length = shape.reduce((a, b) => a * b, 1);
  if (length > MOST_VALUES) {
    throw new Error(
      `'${name}' is too large for the page to make up: over ${MOST_VALUES.toLocaleString("en")} values.`,
    );
  }
  // Seeded, so that a copied command gives what the page showed.
  let seed = 1;
  const random = () => ((seed = (seed * 48271) % 2147483647) % 1000) / 1000;
  const next = { random, ones: () => 1, zeros: () => 0 }[fill.value];
  if (length > 64 && Object.hasOwn(PACKED, dtype)) {
    return { dtype, shape, b64: base64(PACKED[dtype].from({ length }, next)) };
  }
  const value = () => {
    if (dtype.startsWith("complex")) return [next(), 0];
    if (/float|bf16/.test(dtype)) return next();
    const bit = Math.round(next());
    return dtype === "bool" ? bit === 1 : dtype === "string" ? String(bit) : bit;
  };
  return { dtype, shape, data: Array.from({ length }, value) };
}

function base64(array) {
  const raw = new Uint8Array(array.buffer);
  let text = "";
  for (let at = 0; at < raw.length; at += 8192)
    text += String.fromCharCode(...raw.subarray(at, at + 8192));
  return btoa(text);
}
