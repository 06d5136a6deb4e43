// Drawing the timeline, and zooming, panning and picking in it. Only the lanes in sight are drawn.

const GUTTER = 130;
const COLOURS = { ink: "#1c2430", faint: "#5f6b7a", rule: "#e6eaf0", waiting: "#f2c879", fault: "#d11a2a", arrow: "#7d8899", chosen: "#1558c0" };
// With more arrows than this in sight, only the selected instruction's is drawn.
const MOST_ARROWS = 400;
const NARROWEST_NS = 4;

const canvas = byId("canvas");
const pen = canvas.getContext("2d");
const chart = { lanes: [], from: 0, to: 1, width: 1, whole: 1 };

const xOf = (time) => GUTTER + ((time - chart.from) / (chart.to - chart.from)) * (chart.width - GUTTER);
const timeAt = (x) => chart.from + ((x - GUTTER) / (chart.width - GUTTER)) * (chart.to - chart.from);
const isInSight = (bar) => bar.end >= chart.from && bar.start <= chart.to;

function boxOf(bar) {
  const left = Math.max(xOf(bar.start), 0);
  return [left, bar.lane.top + 2, Math.max(Math.min(xOf(bar.end), chart.width + 9) - left, 1.5), LANE - 4];
}

function paint(colour, ...box) {
  pen.fillStyle = colour;
  pen.fillRect(...box);
}

function write(colour, text, x, y) {
  pen.fillStyle = colour;
  pen.fillText(text, x, y);
}

function outline(colour, bar) {
  const start = bar.instruction ? timeOf(bar.instruction.task, bar.instruction.start) : bar.start;
  Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
  pen.strokeRect(...boxOf({ ...bar, start }));
}

// Calls `draw` for the bars in sight, but only once for those that share a pixel.
function eachVisible(bars, draw) {
  let drawnTo = -Infinity;
  for (const bar of bars) {
    const right = isInSight(bar) ? xOf(bar.end) : drawnTo;
    if (Math.abs(right - drawnTo) >= 1) {
      draw(bar, boxOf(bar));
      drawnTo = right;
    }
  }
}

function drawActivity(lane, { task, end, busy, from }) {
  busy.forEach((percent, index) => {
    const [lo, hi] = [index, index + 1].map((edge) => timeOf(task, Math.max((end * edge) / busy.length, from)));
    const [x, y, width, height] = boxOf({ lane, start: lo, end: hi });
    if (lo < hi && isInSight({ start: lo, end: hi })) paint(NEUTRAL, x, y + height, width, (-height * percent) / 100);
  });
}

function drawLane(lane) {
  paint(COLOURS.rule, 0, lane.top + LANE - 1, chart.width, 1);
  for (const activity of lane.activity) drawActivity(lane, activity);
  eachVisible(lane.syncs, (bar, [x, y, width, height]) => {
    if (bar.end > bar.start) paint(COLOURS.waiting, x, y + height / 2 - 2, width, 4);
  });
  eachVisible(lane.bars, (bar, [x, y, width, height]) => {
    paint(bar.colour, x, y, width > 3 ? width - 1 : width, height);
    const left = Math.max(x, GUTTER) + 3;
    if (width > 20 && left + pen.measureText(bar.text).width < x + width) write(COLOURS.ink, bar.text, left, y + height / 2);
  });
}

function drawArrow(colour, source, target) {
  const [x0, y0] = [xOf(source.end), source.lane.top + LANE / 2];
  const [x1, y1] = [xOf(target.end), target.lane.top + LANE / 2];
  const angle = Math.atan2(y1 - y0, x1 - x0);
  Object.assign(pen, { strokeStyle: colour, lineWidth: colour === COLOURS.chosen ? 2 : 1 });
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  for (const turn of [-0.45, 0.45]) {
    pen.moveTo(x1, y1);
    pen.lineTo(x1 - 6 * Math.cos(angle + turn), y1 - 6 * Math.sin(angle + turn));
  }
  pen.stroke();
}

// A wait that did not have to wait gets its arrow only when it is selected.
function drawArrows(lanes) {
  const held = lanes.flatMap((lane) => lane.syncs.filter((bar) => bar.instruction.set && bar.end > bar.start && isInSight(bar)));
  const released = tasks.filter((task) => tasks[task.released_by] && isInSight(task.bar));
  const arrows = [...held.map((bar) => [bar.instruction.set.bar, bar]), ...released.map((task) => [tasks[task.released_by].bar, task.bar])];
  if (arrows.length <= MOST_ARROWS) for (const [source, target] of arrows) drawArrow(COLOURS.arrow, source, target);
  const wait = state.instruction?.wait ?? state.instruction;
  if (wait?.set) drawArrow(COLOURS.chosen, wait.set.bar, wait.bar);
}

function drawHighlights() {
  const faulty = run.findings.flatMap((finding) => finding.instructions ?? []);
  for (const { bar } of faulty) if (isInSight(bar)) outline(COLOURS.fault, bar);
  const chosen = state.instruction?.bar ?? state.place?.bar;
  if (chosen && isInSight(chosen)) {
    outline(chosen.instruction?.isFaulty ? COLOURS.fault : COLOURS.chosen, chosen);
    paint("#1558c014", 0, chosen.lane.top, chart.width, LANE);
  }
}

// In cycles of the selected launch while that fills the view, and else in microseconds of the run.
function currentScale() {
  const { task } = state;
  const margin = (task?.end - task?.start) / 2;
  const isLocal = task && chart.from >= task.start - margin && chart.to <= task.end + margin;
  return isLocal ? { unit: "cycles", origin: task.start, ns: 1000 / task.clock_mhz } : { unit: "µs", origin: 0, ns: 1000 };
}

function drawRuler() {
  const { unit, origin, ns } = currentScale();
  const [lo, hi] = [chart.from, chart.to].map((time) => (time - origin) / ns);
  const least = ((hi - lo) * 90) / Math.max(chart.width - GUTTER, 90);
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least);
  paint("#f7f8fa", 0, 0, chart.width, RULER);
  write(COLOURS.faint, unit, 8, RULER / 2);
  for (let tick = Math.max(Math.ceil(lo / step), 0); tick * step <= hi; tick++) {
    const x = xOf(origin + tick * step * ns);
    paint(COLOURS.faint, x, RULER - 8, 1, 8);
    write(COLOURS.faint, figure(tick * step), x + 3, RULER / 2);
  }
  const rounded = (value) => figure(Math.max(unit === "cycles" ? Math.round(value) : value, 0));
  byId("range").textContent = `${rounded(lo)} to ${rounded(hi)} ${unit}`;
}

function drawTimeline() {
  const { clientWidth, clientHeight, scrollTop } = byId("lanes");
  chart.width = Math.max(clientWidth, GUTTER + 1);
  Object.assign(canvas, { width: chart.width * devicePixelRatio, height: clientHeight * devicePixelRatio });
  Object.assign(canvas.style, { width: `${chart.width}px`, height: `${clientHeight}px` });
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  const lanes = chart.lanes.filter((lane) => lane.top + LANE > scrollTop && lane.top < scrollTop + clientHeight);
  pen.translate(0, -scrollTop);
  lanes.forEach(drawLane);
  drawArrows(lanes);
  drawHighlights();
  paint("#fff", 0, scrollTop, GUTTER - 2, clientHeight);
  for (const { group, name, top } of lanes) {
    write(COLOURS.ink, group.length > 20 ? `${group.slice(0, 19)}…` : group, 8, top + LANE / 2);
    write(COLOURS.faint, name, 72, top + LANE / 2);
    if (group && name) paint(NEUTRAL, 0, top - GROUP_GAP / 2, chart.width, 1);
  }
  pen.translate(0, scrollTop);
  drawRuler();
}

function showRange(from, to, margin = 0) {
  const span = clamp((to - from) * (1 + 2 * margin), NARROWEST_NS, chart.whole * 1.1);
  chart.from = clamp((from + to - span) / 2, -span / 50, chart.whole - span / 2);
  chart.to = chart.from + span;
  drawTimeline();
}

function zoom(factor, centre) {
  const chosen = state.instruction?.bar;
  centre ??= chosen && isInSight(chosen) ? (chosen.start + chosen.end) / 2 : (chart.from + chart.to) / 2;
  showRange(centre - (centre - chart.from) / factor, centre + (chart.to - centre) / factor);
}

const showRun = () => showRange(0, chart.whole, 0.01);
const showLaunch = () => (state.task ? showRange(state.task.start, timeOf(state.task, state.task.cycles), 0.01) : showRun());

function followInTimeline({ how }) {
  const bar = state.instruction?.bar;
  if (!bar || how === "stay") return drawTimeline();
  if (how === "launch") return showLaunch();
  reveal(byId("lanes"), bar.lane.top - 3 * LANE - RULER, 7 * LANE + RULER);
  if (how === "zoom") {
    const bars = state.finding.instructions.map((each) => each.bar);
    const [from, to] = [Math.min(...bars.map((each) => each.start)), Math.max(...bars.map((each) => each.end))];
    const margin = Math.max(2 * (to - from), 300);
    return showRange(Math.max(from - margin, state.task.start), Math.min(to + margin, timeOf(state.task, state.task.cycles)), 0.01);
  }
  const half = (chart.to - chart.from) / 2;
  return isInSight(bar) ? drawTimeline() : showRange(bar.start - half, bar.start + half);
}

// Work comes before a wait, and a bar under the pointer before one that is merely close.
function barAt({ offsetX, offsetY }) {
  const y = offsetY + byId("lanes").scrollTop;
  const lane = offsetX >= GUTTER && offsetY > RULER && chart.lanes.find((each) => y >= each.top && y < each.top + LANE);
  const within = (slack) => {
    const [lo, hi] = [timeAt(offsetX - slack), timeAt(offsetX + slack)];
    const isHit = (bar) => bar.start <= hi && bar.end >= lo;
    return lane.bars.find(isHit) ?? lane.syncs.find(isHit);
  };
  return lane ? within(0) ?? within(3) : undefined;
}

function tooltipOf({ instruction, task }) {
  if (task) return `${task.name} on ${task.stream}\n${where(task)}\n${figure(task.start / 1000)} to ${figure(task.end / 1000)} µs`;
  const reasons = stallsOf(instruction).map((reason) => reason.textContent);
  return [`${nameOf(instruction)}, ${where(instruction.shape)}`, cyclesOf(instruction), ...reasons].join("\n");
}

function listenToPointer() {
  let grip;
  canvas.onpointerdown = (event) => {
    grip = { x: event.offsetX, time: timeAt(event.offsetX), hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!grip) {
      const bar = barAt(event);
      canvas.title = bar ? tooltipOf(bar) : "";
    } else if ((grip.hasMoved ||= Math.abs(event.offsetX - grip.x) > 3)) {
      const shift = grip.time - timeAt(event.offsetX);
      showRange(chart.from + shift, chart.to + shift);
    }
  };
  canvas.onpointerup = (event) => {
    const bar = grip && !grip.hasMoved && barAt(event);
    grip = undefined;
    if (bar?.instruction) selectInstruction(bar.instruction, "stay");
    else if (bar) selectTask(bar.task);
  };
  canvas.onpointercancel = () => (grip = undefined);
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** clamp(-event.deltaY / 100, -1, 1), timeAt(Math.max(event.offsetX, GUTTER)));
  }, { passive: false });
}

function startTimeline() {
  const { lanes, height } = layOutLanes();
  Object.assign(chart, { lanes, whole: tasks.reduce((most, task) => Math.max(most, task.end), NARROWEST_NS) });
  byId("timeline-panel").hidden = false;
  byId("lanes-extent").style.height = `${height}px`;
  byId("lanes").onscroll = drawTimeline;
  byId("zoom-in").onclick = () => zoom(2);
  byId("zoom-out").onclick = () => zoom(1 / 2);
  byId("zoom-launch").onclick = showLaunch;
  byId("zoom-run").onclick = showRun;
  new ResizeObserver(drawTimeline).observe(byId("lanes"));
  listenToPointer();
  views.push(followInTimeline);
  showRun();
}
