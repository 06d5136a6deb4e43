// What is selected. Every view draws itself from this, so choosing in one moves all the others.

const state = { task: kernels[0], finding: undefined, instruction: undefined, place: undefined };
const views = [];

function select(change) {
  Object.assign(state, change);
  for (const view of views) view(change);
}

// `how` is "stay" to leave the timeline where it is, or "zoom" to close in.
function selectInstruction(instruction, how, finding = state.finding, place = instruction.shape) {
  const isRelated = finding?.instructions?.includes(instruction);
  select({ instruction, task: instruction.task, place, finding: isRelated ? finding : undefined, how });
}

function selectFinding(finding) {
  if (finding.instructions) selectInstruction(finding.instructions[0], "zoom", finding, finding);
  else select({ finding, place: finding, instruction: undefined });
}

function selectTask(task) {
  if (task.all.length) selectInstruction(task.all.find((each) => each.starts.length) ?? task.all[0], "launch");
  else select({ place: task, instruction: undefined, finding: undefined });
}

// Goes to the line's next instruction: on this core if it has one, else in this launch, else in any.
function selectLine(place, launches = [state.task, ...kernels]) {
  const isThere = ({ shape }) => shape.line === place.line && shape.file === place.file;
  const current = launches[0] === state.task && state.instruction;
  const lists = [...(current ? [coreOf(current).slice(current.index + 1), coreOf(current)] : []), ...launches.map((task) => task?.all)];
  const found = lists.find((list) => list?.some(isThere))?.find(isThere);
  if (found) selectInstruction(found);
  else select({ place, instruction: undefined, finding: undefined });
}

function linkTo(instruction) {
  const text = `${nameOf(instruction)} (${instruction.shape.lane}, line ${instruction.shape.line})`;
  return el("button", { class: "link", onclick: () => selectInstruction(instruction) }, text);
}
