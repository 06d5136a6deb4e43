// The list of findings, and the profiles' advice.

const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));

function fixOf(fix) {
  const lines = (texts, sign, kind) => texts.map((text) => el("div", { class: kind }, `${sign} ${text}`));
  return el("pre", {}, hint(`at line ${fix.line}`), lines(fix.old, "-", "removed"), lines(fix.new, "+", "added"));
}

function findingItem(finding, isSilenced) {
  const { block, pipe, count = 1, picture = [], notes = [], instructions = [] } = finding;
  const facts = [where(finding), block != null && `block ${block}`, pipe, count > 1 && `${figure(count)} times`];
  const severity = isSilenced ? "silenced" : finding.severity;
  const item = el("div", { class: "item finding" },
    el("button", { onclick: () => selectFinding(finding) },
      el("b", { class: severity }, `${severity}[${finding.kind}] `), withCode(finding.message), " ",
      hint(facts.filter(Boolean).join(" · "))),
    el("div", {},
      instructions.length > 1 && el("p", {}, linkTo(instructions[0]), " races with ", linkTo(instructions[1])),
      !instructions.length && kernels.length > 0 && el("p", {}, hint("No instruction on the timeline shows this.")),
      notes.map((note) => el("p", {}, hint("note: "), withCode(note))),
      finding.help && el("p", {}, el("b", {}, "help: "), withCode(finding.help)),
      finding.fix && fixOf(finding.fix),
      picture.length > 0 && el("pre", {}, picture.join("\n"))));
  views.push(() => item.classList.toggle("chosen", state.finding === finding));
  return item;
}

// A launch's summary and its task have no link but their order.
const summariesByName = groupBy(run.launches, (launch) => launch.kernel);
for (const [name, namesakes] of groupBy(tasks.filter((task) => task.cores.length), (task) => task.name)) {
  namesakes.forEach((task, index) => (task.summary = summariesByName.get(name)?.[index]));
}

function profileItems(launch) {
  const { profile } = launch;
  const task = tasks.find((each) => each.summary === launch);
  const shares = Object.entries(profile.utilisation).map(([lane, share]) => `${lane} ${Math.round(share * 100)}%`);
  const heading = el("p", { class: "plain" }, el("b", {}, profile.kernel), `, ${figure(profile.time_us)} µs: bound by ${profile.bound}. `,
    hint(`Busy: ${shares.join(", ")}${profile.is_calibrated ? "" : "; this chip's timing is not calibrated"}`));
  return [heading, profile.advice.map(({ kind, place, gain_us }) => el("div", { class: "item advice" },
    el("button", { onclick: () => selectLine(place, [task]) },
      el("b", { class: "good" }, `advice[${kind}] `), `saves about ${gain_us.toFixed(1)} µs: `, withCode(place.label ?? ""), " ", hint(where(place)))))];
}

const findingsInOrder = [...run.findings].sort((a, b) => (a.severity !== "error") - (b.severity !== "error"));

function startFindings() {
  const profiled = run.launches.filter((launch) => launch.profile);
  setChildren(byId("findings"),
    findingsInOrder.map((finding) => findingItem(finding, false)),
    !run.findings.length && el("p", { class: "plain good" }, "No findings."),
    (run.silenced ?? []).map((finding) => findingItem(finding, true)),
    profiled.length ? profiled.map(profileItems) : el("p", { class: "plain hint" }, "For advice on speed, run with --profile."));
}
