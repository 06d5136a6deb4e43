// The saved run as linked objects. model.py gives its form.

const BLOCK = 32;
const run = JSON.parse(byId("run").textContent);
const timeline = run.timeline ?? { tasks: [], anchors: [], sources: {}, notes: [] };
const tasks = timeline.tasks;

// In `byCore`, a core's instructions are in the order of issue.
function linkTask(task) {
  const { areas = [], shapes = [], rows = [], values = [], activity = [] } = task.instructions ?? {};
  const buffers = areas.filter((area) => area.memory === "UB").sort((a, b) => a.start - b.start);
  buffers.forEach((buffer, index) => (buffer.colour = PALETTE[index % PALETTE.length]));
  for (const area of areas) area.title = area.name;
  for (const slots of groupBy(buffers.filter((buffer) => buffer.slot >= 0), (buffer) => buffer.name).values()) {
    if (slots.length > 1) slots.forEach((slot, index) => (slot.title = `${slot.name}[${index}]`));
  }
  const all = rows.map(([shape, core, block, position, issued, start, end, set, ...starts]) => ({
    task, shape: shapes[shape], core, block, position, issued, start, end, set, starts,
  }));
  for (const each of all) {
    each.set = all[each.set];
    if (each.set) each.set.wait = each;
  }
  for (const { row, patches } of values) all[row].patches = patches;
  Object.assign(task, { areas, buffers, activity, all, byCore: groupBy(all, (each) => each.core) });
  for (const list of task.byCore.values()) list.forEach((each, index) => (each.index = index));
  task.cycles = [...all, ...activity].reduce((most, each) => Math.max(most, each.end), 1);
}
tasks.forEach(linkTask);

const kernels = tasks.filter((task) => task.all.length);
const timeOf = (task, cycle) => task.start + (cycle * 1000) / task.clock_mhz;
const coreOf = (instruction) => instruction.task.byCore.get(instruction.core);
const isWork = ({ shape }) => shape.action === "work" || shape.action === "scalar";

// A set or a wait is called after the call that issued it, such as EnQue.
const nameOf = ({ shape }) => (shape.flag ? shape.detail.split(" ")[0] : shape.name);

for (const { finding, task, rows } of timeline.anchors) {
  const instructions = rows.map((row) => tasks[task].all[row]);
  if (run.findings[finding]) run.findings[finding].instructions = instructions;
  for (const each of instructions) each.isFaulty = true;
}

// Ranges are [start, end) in UB's addresses, or in a GM argument's bytes.
function operandsOf(instruction) {
  return instruction.shape.operands.map((operand, index) => {
    const start = instruction.starts[index];
    const area = instruction.task.areas[operand.area];
    const place = (runs) => runs.map(([lo, hi]) => [start + lo, start + hi]);
    const runs = place(operand.runs.length ? operand.runs : [[0, operand.length]]);
    const end = start + operand.length;
    const limit = operand.limit ?? area.end;
    const outside = intersect(runs, [[-Infinity, area.start], [limit, Infinity]]);
    const isMisaligned = area.memory === "UB" && start % BLOCK !== 0 && hasFinding(instruction.shape, "misaligned");
    return { ...operand, area, start, end, runs, padding: place(operand.padding), outside, isMisaligned };
  });
}

function hasFinding({ file, line }, kind) {
  return run.findings.some((each) => each.kind === kind && each.line === line && each.file === file);
}

function intersect(some, others) {
  return some.flatMap(([lo, hi]) => others.map(([a, b]) => [Math.max(lo, a), Math.min(hi, b)]).filter(([a, b]) => a < b));
}

const sizeOf = (runs) => runs.reduce((sum, [lo, hi]) => sum + hi - lo, 0);

// The latest instruction of the same core, before this one, that passes the test.
function latestBefore(instruction, test) {
  const list = coreOf(instruction);
  for (let index = instruction.index - 1; index >= 0 && list[index].position + 1 === list[index + 1].position; index--) {
    if (test(list[index])) return list[index];
  }
  return undefined;
}

// Its block's instructions, up to and including it.
function historyOf(instruction) {
  return coreOf(instruction).slice(0, instruction.index + 1).filter((each) => each.block === instruction.block);
}
