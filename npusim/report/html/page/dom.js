// Building elements and wording figures. Children are appended as nodes or text, so a run's strings are never markup.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

// Lists are flattened, and what is false or empty is left out.
function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const hint = (...children) => el("span", { class: "hint" }, children);
const swatch = (colour) => el("i", { style: `--tint: ${colour}` });

const numberFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });
const figure = (value) => numberFormat.format(value);
const plural = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const hex = (value) => `${value < 0 ? "-" : ""}0x${Math.abs(value).toString(16)}`;
const baseName = (file) => file.split(/[\\/]/).pop();
const where = (place) => `${baseName(place.file)}:${place.line}`;
const clamp = (value, lo, hi) => Math.min(Math.max(value, lo), hi);

const PALETTE = ["#7fb2f0", "#8fd3a0", "#c5a3ec", "#6fd0d6", "#f0a9cb", "#c3d36f", "#d9b08c", "#9ba6f2", "#5fbfa5", "#e6c9f2"];
const NEUTRAL = "#b7c0cc";

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// Scrolls a panel, and never the page.
function reveal(panel, top, height) {
  if (top < panel.scrollTop || top + height > panel.scrollTop + panel.clientHeight) {
    panel.scrollTop = top - Math.max(panel.clientHeight - height, 0) / 2;
  }
}
