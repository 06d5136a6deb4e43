// Recorded values: memory as it was at an instruction, rebuilt from the patches up to it.

const UNDEFINED = 0xff;
const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

function planesOf(patch) {
  patch.planes ??= {
    data: patch.data ? fromBase64(patch.data) : new Uint8Array(patch.length),
    shadow: patch.undefined ? fromBase64(patch.undefined) : new Uint8Array(patch.length).fill(patch.data ? 0 : UNDEFINED),
  };
  return patch.planes;
}

// The bytes from `start` up to `end` after these patches. Bytes that none covers are undefined.
function snapshot(patches, start, end) {
  const memory = { start, data: new Uint8Array(end - start), shadow: new Uint8Array(end - start).fill(UNDEFINED) };
  for (const patch of patches) {
    const lo = Math.max(patch.start, start);
    const hi = Math.min(patch.start + patch.length, end);
    for (const plane of lo < hi ? ["data", "shadow"] : []) {
      memory[plane].set(planesOf(patch)[plane].subarray(lo - patch.start, hi - patch.start), lo - start);
    }
  }
  return memory;
}

function ubPatches(instructions) {
  return instructions.flatMap((each) => each.patches ?? []).filter((patch) => patch.memory === "UB");
}

// Scalar accesses that follow one another take effect together, so each of them shows UB after the last.
function ubAfter(instruction, area) {
  const list = coreOf(instruction);
  let last = instruction;
  const joins = (next) => next?.shape.action === "scalar" && next.patches && next.block === last.block;
  while (last.shape.action === "scalar" && joins(list[last.index + 1])) last = list[last.index + 1];
  return snapshot(ubPatches(historyOf(last)), area.start, area.end);
}

function gmSample(instruction) {
  const patch = instruction.patches.find((each) => each.memory === "GM");
  return patch && snapshot([patch], patch.start, patch.start + patch.length);
}

// What a source held before the instruction, or a destination after it.
function memoryOf(instruction, operand) {
  const { area } = operand;
  if (area.memory === "GM") return gmSample(instruction);
  if (operand.is_write || instruction.shape.action === "scalar") return ubAfter(instruction, area);
  return snapshot(ubPatches(historyOf(instruction).slice(0, -1)), area.start, area.end);
}

function undefinedRuns({ start, shadow }) {
  const runs = [];
  shadow.forEach((bits, index) => {
    if (bits && runs.at(-1)?.[1] === start + index) runs.at(-1)[1]++;
    else if (bits) runs.push([start + index, start + index + 1]);
  });
  return runs;
}

function float16(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  const size = exponent === 31 ? (fraction ? NaN : Infinity) : (Math.sign(exponent) + fraction) * 2 ** (Math.max(exponent, 1) - 15);
  return bits >> 15 ? -size : size;
}

function float32Text(value) {
  const digits = [6, 7, 8].find((count) => Math.fround(value.toPrecision(count)) === value) ?? 9;
  return Number(value.toPrecision(digits));
}

const elementSize = (dtype) => Math.ceil(Number(dtype.match(/\d+$/)?.[0] ?? 8) / 8);

function readElement(view, at, dtype) {
  if (dtype === "float16") return Number(float16(view.getUint16(at, true)).toPrecision(5));
  if (dtype === "bfloat16") return Number(new Float32Array(Uint32Array.of(view.getUint16(at, true) << 16).buffer)[0].toPrecision(4));
  if (dtype === "float32") return float32Text(view.getFloat32(at, true));
  if (dtype === "float64") return view.getFloat64(at, true);
  const bits = elementSize(dtype) * 8;
  return view[`get${bits === 64 ? "Big" : ""}${dtype.startsWith("int") ? "Int" : "Uint"}${bits}`](at, true);
}

// The elements within these ranges, as text, with "?" for one that has an undefined bit.
function elementsOf(memory, runs, dtype, most = Infinity) {
  const view = new DataView(memory.data.buffer);
  const size = elementSize(dtype);
  const texts = [];
  for (const [lo, hi] of intersect(runs, [[memory.start, memory.start + memory.data.length]])) {
    for (let at = lo - memory.start; at + size <= hi - memory.start && texts.length < most; at += size) {
      const value = memory.shadow.subarray(at, at + size).some(Boolean) ? "?" : readElement(view, at, dtype);
      texts.push(Object.is(value, -0) ? "-0" : String(value));
    }
  }
  return texts;
}
