// UB's buffers and the GM arguments, each on a grid of 32-byte blocks. Only rows where something happens are drawn.

const ROW_BYTES = 32 * BLOCK;
const GRID = { left: 72, cell: 18, row: 17, width: 72 + 32 * 18 + 4 };
const MOST_STRIDED_ROWS = 4;
// Per area that the user has opened, the byte around which to show more rows.
const opened = new Map();

const box = (kind, x, y, width, height, ...children) => svg("rect", { class: kind, x, y, width, height }, children);
const addressText = (area, byte) => (area.memory === "UB" ? hex(byte) : figure(byte));
const roundUp = (byte) => Math.ceil(byte / BLOCK) * BLOCK;

function racedRuns(instruction, operand) {
  const other = state.finding?.instructions?.find((each) => each !== instruction);
  const theirs = other && (other.block === instruction.block || operand.area.memory === "GM") ? operandsOf(other) : [];
  const clashes = (each) => (each.is_write || operand.is_write) && (each.area === operand.area || (each.area.memory === "UB" && operand.area.memory === "UB"));
  return intersect(operand.runs, theirs.filter(clashes).flatMap((each) => each.runs));
}

// Coloured ranges, the later on top. Each covers the part of a row's height from `top` down to `bottom`.
function layersOf(instruction, area, operands, memory) {
  const layer = (kind, runs, top = 0, bottom = 1) => ({ kind, runs, top, bottom });
  const each = (runsOf) => operands.flatMap(runsOf);
  const reads = each((operand) => (operand.is_write ? [] : operand.runs));
  const undefinedBytes = memory ? undefinedRuns(memory) : [];
  return [
    layer("inside", [[area.start, area.end]]),
    layer("padding", [[area.end, roundUp(area.end)]]),
    layer("write", each((operand) => (operand.is_write ? operand.runs : []))),
    layer("read", reads, 0, operands.some((operand) => operand.is_write) ? 0.5 : 1),
    layer("padding", each((operand) => operand.padding)),
    layer("race", each((operand) => racedRuns(instruction, operand)), 0.5),
    layer("misaligned", each(({ isMisaligned, start }) => (isMisaligned ? [[start - (start % BLOCK), start]] : []))),
    layer("undefined", undefinedBytes, 0.7),
    layer("outside", each((operand) => operand.outside)),
  ];
}

function rowsToShow(area, operands) {
  const edges = (runs) => runs.flatMap(([lo, hi]) => [lo, hi - 1]);
  const bytes = operands.flatMap(({ start, end, runs, outside }) => edges([[start, end], ...runs.slice(0, MOST_STRIDED_ROWS), ...outside.slice(0, 1)]));
  if (operands.some((operand) => operand.outside.length && operand.end > area.end)) bytes.push(area.end - 1);
  if (opened.has(area)) bytes.push(...[-1, 0, 1, 2].map((rows) => clamp(opened.get(area) + rows * ROW_BYTES, area.start, area.end - 1)));
  return [...new Set(bytes.map((byte) => Math.floor((byte - rowOrigin(area)) / ROW_BYTES)))].sort((a, b) => a - b);
}

const rowOrigin = (area) => area.start - (area.start % BLOCK);

// The layers from byte `lo` up to `hi`, over the grid's width. What is narrower than `least` is widened to show.
function band(layers, lo, hi, y, height, least) {
  const scale = (32 * GRID.cell) / (hi - lo);
  return layers.map(({ kind, runs, top, bottom }) => intersect(runs, [[lo, hi]]).map(([a, b]) =>
    box(kind, GRID.left + (a - lo) * scale, y + top * height, Math.max((b - a) * scale, least), (bottom - top) * height)));
}

function gridRow(area, layers, lo, y, describe) {
  const cells = Array.from({ length: 32 }, (_, index) =>
    box("cell", GRID.left + index * GRID.cell, y, GRID.cell, GRID.row - 2, svg("title", {}, describe(lo + index * BLOCK))));
  const hasEnd = area.end > lo && area.end <= lo + ROW_BYTES;
  return svg("g", { class: "grid-row", "data-start": lo },
    svg("text", { x: GRID.left - 6, y: y + 11, "text-anchor": "end" }, addressText(area, lo)),
    band(layers, lo, lo + ROW_BYTES, y, GRID.row - 2, 0), cells,
    hasEnd && box("edge", GRID.left + ((area.end - lo) * GRID.cell) / BLOCK - 1, y - 1, 2, GRID.row));
}

function overview(area, layers, operands) {
  const lo = Math.min(area.start, ...operands.map((operand) => operand.start));
  const hi = Math.max(roundUp(area.end), lo + BLOCK, ...operands.map((operand) => operand.end));
  const onclick = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    opened.set(area, Math.floor(lo + ((event.clientX - left) / width) * (hi - lo)));
    drawMemory();
  };
  return [svg("text", { x: GRID.left - 6, y: 8, "text-anchor": "end" }, "whole"),
    svg("g", { class: "overview", onclick }, svg("title", {}, "Click to see that part"), band(layers, lo, hi, 1, 7, 1.5))];
}

function areaCard(instruction, area, operands) {
  const rows = rowsToShow(area, operands);
  const sample = () => (area.memory === "UB" ? ubAfter(instruction, area) : operands.length ? gmSample(instruction) : undefined);
  const memory = instruction.patches && sample();
  const layers = layersOf(instruction, area, operands, memory);
  const dtype = operands[0]?.dtype ?? instruction.task.instructions.shapes.flatMap((shape) => shape.operands)
    .find((operand) => instruction.task.areas[operand.area] === area)?.dtype ?? "uint8";
  const describe = (byte) => [`${area.memory} ${addressText(area, byte)}, element ${figure(Math.floor((byte - area.start) / elementSize(dtype)))}`,
    memory ? elementsOf(memory, [[byte, byte + BLOCK]], dtype).join(" ") : ""].join("\n");
  let y = 12;
  const grid = rows.map((row, index) => {
    const skipped = index ? row - rows[index - 1] - 1 : 0;
    const gap = skipped > 0 && svg("text", { x: GRID.left, y: y + 8 }, `⋮ ${plural(skipped, "row")}`);
    y += (gap ? 12 : 0) + GRID.row;
    return [gap, gridRow(area, layers, rowOrigin(area) + row * ROW_BYTES, y - GRID.row, describe)];
  });
  const toggle = () => {
    if (!opened.delete(area)) opened.set(area, area.start);
    drawMemory();
  };
  const place = area.memory === "UB" ? `UB ${hex(area.start)}` : "GM";
  const outside = sizeOf(operands.flatMap((operand) => operand.outside));
  return el("div", { class: "area", "data-name": area.title },
    el("h3", { onclick: toggle }, area.colour && swatch(area.colour), area.title, " ", hint(`${place}, ${figure(area.end - area.start)} B`),
      outside > 0 && el("span", { class: "error" }, ` ${figure(outside)} B outside`)),
    svg("svg", { viewBox: `0 0 ${GRID.width} ${y}` }, overview(area, layers, operands), grid));
}

function ubMap(buffers, touched) {
  const top = buffers.reduce((most, buffer) => Math.max(most, buffer.end), 1);
  const scale = (32 * GRID.cell) / top;
  return svg("svg", { class: "ub-map", viewBox: `0 0 ${GRID.width} 24` },
    svg("text", { x: GRID.left - 6, y: 17, "text-anchor": "end" }, `UB ${figure(Math.ceil(top / 1024))} KiB`),
    buffers.map((buffer) => {
      const [x, width] = [GRID.left + buffer.start * scale, Math.max((buffer.end - buffer.start) * scale - 1, 1)];
      const shape = box("", x, 5, width, 17, svg("title", {}, buffer.title));
      shape.style = `--tint: ${buffer.colour}; opacity: ${touched.has(buffer) ? 1 : 0.45}`;
      return [shape, buffer.title.length * 6 < width && svg("text", { x: x + 3, y: 17 }, buffer.title)];
    }));
}

// What is at fault comes first, then what the instruction touches, then the rest.
function drawMemory() {
  const { instruction } = state;
  if (!instruction) return setChildren(byId("memory"));
  const { areas, buffers } = instruction.task;
  const touched = groupBy(operandsOf(instruction), (operand) => operand.area);
  const rank = (area) => (touched.get(area)?.some((operand) => operand.outside.length || operand.isMisaligned) ? 0 : touched.has(area) ? 1 : 2);
  const ordered = [...buffers, ...areas.filter((area) => area.memory !== "UB")].sort((a, b) => rank(a) - rank(b));
  return setChildren(byId("memory"), buffers.length > 0 && ubMap(buffers, touched),
    ordered.map((area) => areaCard(instruction, area, touched.get(area) ?? [])));
}

function startMemory() {
  byId("memory-panel").hidden = false;
  views.push(drawMemory);
}
