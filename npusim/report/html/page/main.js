// The page's heading, and starting the views that this run has data for.

function totalsOf(launch) {
  return `${plural(launch.blocks, "block")} on ${launch.chip}, ${plural(launch.instructions, "instruction")}, ` +
    `${plural(launch.cycles, "cycle")}, about ${launch.time_us.toFixed(1)} µs`;
}

function startHeader() {
  const errors = run.findings.filter((finding) => finding.severity === "error").length;
  const counts = [[errors, "error"], [run.findings.length - errors, "warning"]].filter(([count]) => count);
  const tally = counts.map(([count, noun]) => plural(count, noun)).join(", ") || "no findings";
  fill(byId("tally"), { class: counts[0]?.[1] ?? "good" }, [tally]);
  document.title = `npusim: ${run.launches[0]?.kernel ?? "no launch"}, ${tally}`;

  const picker = setChildren(byId("launch"), run.launches.map((launch, index) => el("option", {}, `${index + 1}. ${launch.kernel}`)));
  const showTotals = () => setChildren(byId("totals"), run.launches.length ? totalsOf(run.launches[picker.selectedIndex]) : "no kernel was launched");
  picker.hidden = !run.launches.length;
  picker.onchange = () => {
    const task = tasks.find((each) => each.summary === run.launches[picker.selectedIndex]);
    if (task) selectTask(task);
    showTotals();
  };
  views.push(({ task }) => {
    if (task?.summary) picker.selectedIndex = run.launches.indexOf(task.summary);
    showTotals();
  });
  showTotals();

  const isUntraced = run.launches.length > 0 && !tasks.length;
  const notes = [...timeline.notes, isUntraced && "This report has no timeline. For one, use `npusim run --html FILE` or `Device(trace=True)`."];
  setChildren(byId("notes"), notes.filter(Boolean).map((note) => el("li", {}, withCode(note))));
}

startHeader();
startFindings();
startSource();
if (tasks.length) startTimeline();
if (kernels.length) {
  startStepper();
  startMemory();
}
if (run.plans?.length) startPlans();

if (findingsInOrder.length) selectFinding(findingsInOrder[0]);
else if (kernels.length) selectTask(kernels[0]);
if (!run.findings.length && new Set(tasks.map((task) => task.stream)).size > 1) showRun();
