// Why an instruction took as long as it did, in sentences with links.

const cyclesOf = ({ start, end }) => (start === end ? `cycle ${figure(start)}` : `cycles ${figure(start)} to ${figure(end)}`);
const workBefore = (instruction, lane = instruction.shape.lane) => latestBefore(instruction, (each) => isWork(each) && each.shape.lane === lane);

function causeOfWait({ set, shape }) {
  if (!set) return [shape.flag ? ` for ${shape.flag}` : " for other cores"];
  const work = workBefore(set);
  return [" for ", linkTo(set), work && [", which follows ", linkTo(work)]];
}

function causeOfDelay(instruction) {
  const { shape, start } = instruction;
  const previous = latestBefore(instruction, (each) => each.shape.lane === shape.lane && each.end > each.start);
  const isHeld = previous && previous.end > instruction.issued;
  if (shape.detail.startsWith("auto-sync") && !(isHeld && previous.end >= start)) return [`: the compiler's ${shape.detail}`];
  if (!isHeld) return [": a sync, or another core's store, held it"];
  if (previous.shape.action === "wait") return [`: ${shape.lane} was waiting at `, linkTo(previous), causeOfWait(previous)];
  return [`: ${shape.lane} was ${isWork(previous) ? "busy with" : "held by"} `, linkTo(previous)];
}

function stallsOf(instruction) {
  const { shape, issued, start, end } = instruction;
  const length = plural(end - start, "cycle");
  return [
    isWork(instruction) && start > issued && [`Starts ${plural(start - issued, "cycle")} after its issue`, causeOfDelay(instruction)],
    shape.action === "wait" && end > start && [`${shape.lane} waits ${length}`, causeOfWait(instruction)],
    shape.action === "wait" && end === start && instruction.set && ["No wait: ", linkTo(instruction.set), " was done already"],
    shape.action === "barrier" && end > start && [`Waits ${length} for earlier work to finish`],
    instruction.wait && ["Lets ", linkTo(instruction.wait), " go on"],
    shape.bank_conflict_cycles > 0 && [`Bank conflicts cost it ${plural(shape.bank_conflict_cycles, "cycle")}`],
  ].filter(Boolean).map((parts) => el("p", { class: "stall" }, parts, "."));
}
