"use strict";
// The data, and the makers of elements. Text is only ever appended as text.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const columns = report.columns;
const range = (n) => Array.from({ length: n }, (_, i) => i);
const everyone = range(columns.unit.length);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const put = (id, ...children) => {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
};
const link = (text, click) => html("button", { class: "link", click }, text);
const badge = (verdict, text = verdict) =>
  html("span", { class: "badge", "data-verdict": verdict }, text);
const short = (name) => (name.length > 12 ? `${name.slice(0, 11)}…` : name);
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** The values of an array that was packed as float32 in base 64. */
function unpack(array) {
  if (!array.values) {
    const text = atob(array.base64);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    array.values = new Float32Array(bytes.buffer);
  }
  return array.values;
}

/** The rows of `array[index]`, or of the whole array, as plain lists. */
function rowsOf(array, index = 0) {
  const [height, width] = array.shape.slice(-2);
  const start = (row) => (index * height + row) * width;
  return range(height).map((row) => Array.from(unpack(array).subarray(start(row), start(row + 1))));
}

function format(value) {
  if (typeof value !== "number") return value ?? "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-3)) return value.toExponential(1);
  if (Number.isInteger(value) || size >= 100) return Math.round(value).toLocaleString("en");
  return size < 1 ? value.toFixed(3) : value.toPrecision(3);
}

/** A column's name in words. The user's own stay as they are. */
function heading(name) {
  const special = { rate_hz: "rate (Hz)", ks: "KS", ks_p_value: "KS p‑value" };
  if (report.metadata.includes(name)) return name;
  return special[name] ?? name.replace("held_out", "held‑out").replace("_per_", "/").replaceAll("_", " ");
}
