// Where everything lies on the timeline: lanes from top to bottom, and in each its bars, in nanoseconds.

const PIPES = ["SCALAR", "MTE2", "VECTOR", "MTE3"];
const RULER = 20;
const LANE = 20;
const GROUP_GAP = 6;

function colourOf(instruction) {
  const { operands } = instruction.shape;
  const local = operands.filter((operand) => instruction.task.areas[operand.area].memory === "UB");
  const main = local.find((operand) => operand.is_write) ?? local[0];
  return main ? instruction.task.areas[main.area].colour : NEUTRAL;
}

// Queued copies overlap in time, so the bar of each starts where the one before ends.
function addInstruction(lane, instruction) {
  const [start, end] = [instruction.start, instruction.end].map((cycle) => timeOf(instruction.task, cycle));
  const bar = { lane, instruction, start, end, text: nameOf(instruction) };
  if (isWork(instruction)) {
    Object.assign(bar, { start: clamp(lane.bars.at(-1)?.end ?? start, start, end), colour: colourOf(instruction) });
    lane.bars.push(bar);
  } else lane.syncs.push(bar);
  instruction.bar = bar;
}

function layOutLanes() {
  const lanes = new Map();
  let bottom = RULER;
  const add = (key, group, name) => {
    lanes.set(key, { group, name, top: bottom, bars: [], syncs: [], activity: [] });
    bottom += LANE;
  };
  for (const stream of new Set(tasks.map((task) => task.stream))) add(`stream ${stream}`, stream, "");
  const used = kernels.flatMap((task) => [...task.byCore.keys(), ...task.activity.map((each) => each.core)].map((core) => task.cores[core]));
  const pipes = new Set([...PIPES, ...kernels.flatMap((task) => task.instructions.shapes.map((shape) => shape.lane))]);
  for (const core of [...new Set(used)].sort((a, b) => a - b)) {
    bottom += GROUP_GAP;
    for (const pipe of pipes) add(`${core} ${pipe}`, pipe === PIPES[0] ? `core ${core}` : "", pipe);
  }
  for (const task of [...tasks].sort((a, b) => a.start - b.start)) {
    const lane = lanes.get(`stream ${task.stream}`);
    task.bar = { lane, task, start: task.start, end: task.end, text: task.name, colour: task.cores.length ? "#c9d6ea" : "#e3dccb" };
    lane.bars.push(task.bar);
    for (const each of task.all) addInstruction(lanes.get(`${task.cores[each.core]} ${each.shape.lane}`), each);
    for (const each of task.activity) lanes.get(`${task.cores[each.core]} ${each.lane}`)?.activity.push({ ...each, task, from: detailEnd(task, each) });
  }
  return { lanes: [...lanes.values()], height: bottom };
}

// The cycle up to which all of a pipe's instructions are there.
function detailEnd(task, { core, lane }) {
  const unbroken = (task.byCore.get(core) ?? []).filter((each) => each.position === each.index);
  return unbroken.findLast((each) => each.shape.lane === lane)?.end ?? 0;
}
