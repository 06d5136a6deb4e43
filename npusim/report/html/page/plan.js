// A graph's memory plan: its nodes from left to right, and its arena from top to bottom.

const PLAN = { left: 80, top: 34, height: 280, column: 110 };

function tensorBox(plan, tensor, index) {
  const aliases = plan.tensors.filter((each) => each.alias_of === tensor.name).map((each) => each.name);
  const name = [tensor.name, ...aliases].join(" = ");
  const scale = PLAN.height / Math.max(plan.arena_size, 1);
  const [x, y] = [PLAN.left + (tensor.first + 1) * PLAN.column, PLAN.top + tensor.offset * scale];
  const [width, height] = [(tensor.last - tensor.first + 1) * PLAN.column, Math.max(tensor.size * scale, 2)];
  const title = `${name}\n${figure(tensor.nbytes)} B at ${figure(tensor.offset)}, ${figure(tensor.size)} B with padding`;
  return svg("svg", { class: "tensor", x, y, width, height },
    svg("rect", { width, height, style: `--tint: ${PALETTE[index % PALETTE.length]}` }, svg("title", {}, title)),
    height >= 12 && svg("text", { x: 4, y: height / 2 + 4 }, `${name} · ${figure(tensor.nbytes)} B`));
}

function planChart(plan) {
  const columns = [["start", ""], ...plan.nodes.map((node) => [node.name, node.operator]), ["end", ""]];
  const owners = plan.tensors.filter((tensor) => tensor.alias_of === null && tensor.size);
  const unshared = owners.reduce((sum, tensor) => sum + tensor.size, 0);
  const headings = columns.map(([name, detail], index) => {
    const x = PLAN.left + index * PLAN.column;
    return [svg("line", { x1: x, x2: x, y1: 0, y2: PLAN.top + PLAN.height }),
      svg("svg", { x, width: PLAN.column - 2 }, svg("title", {}, `${name} ${detail}`), svg("text", { x: 4, y: 12, "font-weight": 600 }, name), svg("text", { x: 4, y: 26 }, detail))];
  });
  const offsets = [0, 0.5, 1].map((share) =>
    svg("text", { x: PLAN.left - 6, y: PLAN.top + share * PLAN.height + 4, "text-anchor": "end" }, `${figure(Math.round(share * plan.arena_size))} B`));
  const style = `width: ${PLAN.left + columns.length * PLAN.column}px; height: ${PLAN.top + PLAN.height + 10}px`;
  return [el("p", {}, `${plural(owners.length, "tensor")} in an arena of ${figure(plan.arena_size)} B `, hint(`(${figure(unshared)} B without reuse)`)),
    svg("svg", { style }, headings, offsets, owners.map((tensor, index) => tensorBox(plan, tensor, index)))];
}

function startPlans() {
  byId("plan-panel").hidden = false;
  setChildren(byId("plans"), run.plans.map(planChart));
}
