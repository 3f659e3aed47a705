// The requests that the page offers. A test plans and runs each one.

const node = (name, op, inputs, more) => ({ name, op, inputs, ...more });
const input = (name, shape) => ({ name, op: "Placeholder", attrs: { dtype: "float32", shape } });
const constant = (name, data) => ({
  name,
  op: "Const",
  attrs: { value: { dtype: "float32", data } },
});

const layer = {
  graph: {
    nodes: [
      input("x", [null, 2]),
      constant("w", [
        [1, 2],
        [3, -4],
      ]),
      constant("b", [0.5, 0.5]),
      node("h", "MatMul", ["x", "w"], { device: "gpu", cost: 100 }),
      node("z", "AddV2", ["h", "b"], { device: "cpu" }),
      node("y", "Relu", ["z"]),
    ],
  },
  inputs: {
    x: [
      [1, 1],
      [2, 0],
    ],
  },
  outputs: ["y"],
};

const tower = (scope, activation) => [
  node(`${scope}/activation`, activation, ["x"]),
  node(`${scope}/product`, "MatMul", [`${scope}/activation`, "x"]),
];

const branches = {
  graph: {
    nodes: [
      input("x", [384, 384]),
      ...tower("left", "Tanh"),
      ...tower("right", "Sqrt"),
      node("y", "AddV2", ["left/product", "right/product"]),
    ],
  },
  outputs: ["y"],
};

const loss = {
  graph: {
    nodes: [
      input("x", [null, 2]),
      input("label", [null, 1]),
      constant("w", [[0.5], [-1]]),
      { name: "axes", op: "Const", attrs: { value: [0, 1] } },
      node("score", "MatMul", ["x", "w"]),
      node("guess", "Sigmoid", ["score"]),
      node("error", "SquaredDifference", ["guess", "label"]),
      node("loss", "Mean", ["error", "axes"]),
    ],
  },
  inputs: {
    x: [
      [1, 2],
      [3, 1],
    ],
    label: [[1], [0]],
  },
  outputs: ["loss"],
  gradients: { of: "loss", wrt: ["w"] },
};

export const EXAMPLES = [
  { title: "A layer on two devices", request: layer, wantsGpu: true },
  { title: "Branches that run side by side", request: branches },
  { title: "A loss and its gradient", request: loss },
];
