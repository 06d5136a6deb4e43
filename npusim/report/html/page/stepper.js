// One core's instructions, one at a time: operands and their values, and the state of queues and flags.

const FIRST_VALUES = 8;
const SLOT_STATES = { AllocTensor: ["held", "allocated"], EnQue: ["queued", "enqueued"], DeQue: ["held", "dequeued"], FreeTensor: ["free", "free"] };

function valuesOf(instruction, operand) {
  const memory = instruction.patches && memoryOf(instruction, operand);
  if (!memory) return undefined;
  const when = instruction.shape.action === "scalar" ? "after these scalar accesses" : operand.is_write ? "after" : "before";
  const first = elementsOf(memory, operand.runs, operand.dtype, FIRST_VALUES + 1);
  const list = el("span", { class: "values" }, first.slice(0, FIRST_VALUES).join(" "));
  const showAll = (event) => {
    list.textContent = elementsOf(memory, operand.runs, operand.dtype).join(" ");
    event.target.remove();
  };
  const more = first.length > FIRST_VALUES && el("button", { class: "link", onclick: showAll }, "more");
  return el("div", {}, hint(`${when}: `), list, " ", more);
}

function operandRow(instruction, operand) {
  const { area, start, end, pieces, outside, padding } = operand;
  const size = elementSize(operand.dtype);
  const [first, last] = [start, end - 1].map((byte) => Math.floor((byte - area.start) / size));
  const range = area.memory === "UB" ? `UB ${hex(start)} to ${hex(end)}` : `GM bytes ${figure(start)} to ${figure(end)}`;
  const isHull = pieces > 1 && operand.runs.length === 1;
  const facts = [range, pieces > 1 && `in ${pieces} pieces${isHull ? ", shown as one" : ""}`, padding.length && `${sizeOf(padding)} B of padding`];
  return el("tr", { class: "operand" },
    el("td", {}, el("i", { class: operand.is_write ? "write" : "read" }), operand.is_write ? "writes" : "reads"),
    el("td", {}, el("code", {}, operand.name), ` ${operand.dtype} ${first}..${last} of `, el("code", {}, area.title), " ",
      hint(facts.filter(Boolean).join(", ")),
      outside.length > 0 && el("b", { class: "error" }, ` ${figure(sizeOf(outside))} B outside`),
      operand.isMisaligned && el("b", { class: "error" }, ` starts ${start % BLOCK} B into a block`),
      valuesOf(instruction, operand)));
}

// Slot numbers are given out again after a reset, so a number stands for the buffer that is used nearest to here.
function bufferOfSlot(instruction, slot) {
  const { task } = instruction;
  const candidates = task.buffers.filter((buffer) => buffer.slot === slot);
  const bufferIn = (each) => each.shape.operands.map((operand) => task.areas[operand.area]).find((area) => candidates.includes(area));
  const user = candidates.length > 1 && (bufferIn(instruction) ? instruction : latestBefore(instruction, bufferIn));
  return user ? bufferIn(user) : candidates[0];
}

function slotChips(instruction, history) {
  const latest = new Map(instruction.task.buffers.filter((buffer) => buffer.slot >= 0).map((buffer) => [buffer.slot, "FreeTensor"]));
  for (const each of history) if (each.shape.slot >= 0) latest.set(each.shape.slot, nameOf(each));
  return [...latest].map(([slot, call]) => {
    const buffer = bufferOfSlot(instruction, slot);
    const [kind, word] = SLOT_STATES[call] ?? ["held", call];
    return el("span", { class: `chip slot ${kind}` }, swatch(buffer?.colour ?? NEUTRAL), `${buffer?.title ?? `slot ${slot}`} ${word}`);
  });
}

function flagChips(history) {
  const raised = new Map();
  for (const each of history.filter(({ shape }) => shape.flag)) {
    if (each.shape.action === "set") raised.set(each.shape.flag, each);
    else raised.delete(each.shape.flag);
  }
  return [...raised].map(([flag, set]) => el("button", { class: "chip flag queued", onclick: () => selectInstruction(set) }, flag));
}

function describeStep(instruction) {
  const { shape, block, position, index } = instruction;
  const history = historyOf(instruction);
  const detail = shape.flag || shape.detail;
  const stateRow = (title, chips) => el("tr", {}, el("td", {}, hint(title)), el("td", {}, chips.length ? chips : hint("none")));
  return [
    el("p", { id: "current" }, el("b", {}, nameOf(instruction)), ` on ${shape.lane}${detail && ` (${detail})`}, ${cyclesOf(instruction)} `,
      hint(`${where(shape)} · block ${block} · step ${figure(position + 1)}`)),
    stallsOf(instruction),
    el("table", {}, operandsOf(instruction).map((operand) => operandRow(instruction, operand))),
    el("h3", {}, "After it, in program order"),
    el("table", {}, stateRow("queues", slotChips(instruction, history)), stateRow("flags set", flagChips(history))),
    position !== index && el("p", { class: "warning" }, "Earlier steps of this core were summarised, so these states may be incomplete."),
    !instruction.patches && el("p", {}, hint(`No values here. To record this block's values and undefined bytes, run with --values ${block}.`)),
  ];
}

function step(by) {
  const current = state.instruction;
  const next = current ? coreOf(current)[current.index + by] : state.task.all[0];
  if (next) selectInstruction(next);
}

function drawStep() {
  const { instruction, task } = state;
  const last = instruction ? coreOf(instruction).length - 1 : 0;
  const cores = [...task.byCore.keys()].sort((a, b) => a - b);
  setChildren(byId("core"), cores.map((core) => el("option", { value: core }, `core ${task.cores[core]}`))).value = instruction?.core ?? cores[0];
  Object.assign(byId("position"), { max: last, value: instruction?.index ?? 0, disabled: !instruction });
  byId("step-back").disabled = !instruction?.index;
  byId("step-forward").disabled = instruction?.index === last;
  setChildren(byId("step"), instruction ? describeStep(instruction) : el("p", {}, hint("Click an instruction on the timeline, or step.")));
}

function startStepper() {
  byId("step-panel").hidden = false;
  byId("step-back").onclick = () => step(-1);
  byId("step-forward").onclick = () => step(1);
  byId("position").oninput = (event) => selectInstruction(coreOf(state.instruction)[event.target.valueAsNumber]);
  byId("core").onchange = (event) => selectInstruction(state.task.byCore.get(Number(event.target.value))[0]);
  document.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by || event.altKey || event.metaKey || event.target.matches("input, select")) return;
    event.preventDefault();
    step(by);
  });
  views.push(drawStep);
}
