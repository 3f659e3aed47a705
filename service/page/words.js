// How numbers, shapes and devices are written.

export const plural = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en");

export function duration(microseconds) {
  if (microseconds >= 1e6) return `${rounded(microseconds / 1e6)} s`;
  return microseconds >= 1e3 ? `${rounded(microseconds / 1e3)} ms` : `${rounded(microseconds)} µs`;
}

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${rounded(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const shape = (sizes) =>
  sizes ? `[${sizes.map((size) => size ?? "?").join(", ")}]` : "[…]";

export const device = (name) =>
  name
    .replace("/device:", " ")
    .replace(/^ CPU:0$/, "CPU")
    .replace(/:\*$/, "")
    .trim();

/** The CSS class that gives a device its colour. */
export function deviceClass(name) {
  if (name.includes("/job:")) return "remote";
  const gpu = /GPU:(\d+)/.exec(name);
  return gpu ? `gpu${gpu[1] % 3}` : "cpu";
}

export function shortened(text, most) {
  if (text.length <= most) return text;
  const head = Math.floor(most / 3);
  return `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}
