// JSON that keeps every number as it was written. JavaScript's own would round an int64, refuse
// NaN, and turn 1.0 into 1, which makes a float constant an integer.

const TOKEN =
  /"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?/g;
const MARK = "\u0000number";
const WIDTH = 42;

class Spelt extends Number {
  constructor(text) {
    super(text);
    this.toString = () => text;
  }
}

const wouldChange = (token) => /[NI]/.test(token) || String(Number(token)) !== token;

export function parse(text, keep = wouldChange) {
  let marked = false;
  const safe = text.replace(TOKEN, (token) => {
    if (token[0] === '"' || !keep(token)) return token;
    marked = true;
    return JSON.stringify({ [MARK]: token });
  });
  if (!marked) return JSON.parse(text);
  // So that an error gives the position in the text as it was typed.
  JSON.parse(
    text.replace(TOKEN, (token) => (/^-?[NI]/.test(token) ? "0".padEnd(token.length) : token)),
  );
  return JSON.parse(safe, (_, value) => (value?.[MARK] ? new Spelt(value[MARK]) : value));
}

export const isObject = (value) =>
  value != null && Object.getPrototypeOf(value) === Object.prototype;

/** On one line. */
export function write(value) {
  if (value instanceof Spelt) return value.toString();
  if (Array.isArray(value)) return `[${value.map(write).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${fields(value, write).join(", ")}}`;
}

/** In lines that fit the editor. A node's fields share lines, and a list of numbers is one. */
export function pretty(value, indent = "") {
  const line = write(value);
  const whole = Array.isArray(value) ? !value.some(isObject) : !isObject(value);
  if (whole || (indent && indent.length + line.length < WIDTH)) return line;
  const inner = `${indent} `;
  if ("op" in value || "dtype" in value || "value" in value) {
    const packed = fields(value, (item) => pretty(item, inner)).reduce((text, field) => {
      const fits = inner.length + text.length - text.lastIndexOf("\n") + field.length < WIDTH;
      return `${text},${fits ? " " : `\n${inner}`}${field}`;
    });
    return `{${packed}}`;
  }
  const each = (item) => pretty(item, inner);
  const items = Array.isArray(value) ? value.map(each) : fields(value, each);
  return `${line[0]}\n${inner}${items.join(`,\n${inner}`)}\n${indent}${line.at(-1)}`;
}

const fields = (object, each) =>
  Object.entries(object)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${JSON.stringify(key)}: ${each(value)}`);
