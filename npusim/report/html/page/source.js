// The source, with the selected line and the selected finding's labels.

const placesOf = (finding) => [...(finding.spans ?? []), ...(finding.related ?? [])];

// Per file, its lines by number. Where a file was not saved, its findings still quote some of them.
function collectSources() {
  const files = new Map();
  for (const [file, lines] of Object.entries(timeline.sources)) files.set(file, new Map(lines.map((text, index) => [index + 1, text])));
  for (const { file, line, source } of [...run.findings, ...(run.silenced ?? [])].flatMap(placesOf)) {
    if (!files.has(file)) files.set(file, new Map());
    if (!files.get(file).has(line)) files.get(file).set(line, source ?? "");
  }
  return files;
}

const sources = collectSources();
const sourceView = { file: undefined, finding: undefined, lines: new Map() };

// Columns count characters, not UTF-16 units.
function labelledLine(text, spans) {
  const characters = Array.from(text);
  const part = (lo, hi) => characters.slice(lo, hi).join("");
  const { column = 0, end_column = 0 } = spans[0];
  const labels = spans.filter((span) => span.label)
    .map((span) => el("div", { class: "label" }, el("span", { class: "indent" }, part(0, span.column ?? 0)), el("span", { class: "text" }, `↑ ${span.label}`)));
  return [[part(0, column), el("mark", {}, part(column, end_column)), part(end_column)], labels];
}

function drawSource(file) {
  const linesOf = (places) => new Set(places.filter((place) => place.file === file).map((place) => place.line));
  const running = linesOf(kernels.flatMap((task) => task.instructions.shapes));
  const flagged = linesOf(run.findings);
  const spans = groupBy((state.finding ? placesOf(state.finding) : []).filter((span) => span.file === file), (span) => span.line);
  Object.assign(sourceView, { file, finding: state.finding, lines: new Map() });
  const rows = [...(sources.get(file) ?? [])].sort((a, b) => a[0] - b[0]).map(([line, text]) => {
    const [content, labels] = spans.has(line) ? labelledLine(text, spans.get(line)) : [text, []];
    const finding = findingsInOrder.find((each) => each.line === line && each.file === file);
    const onclick = () => (finding && !(state.place?.line === line && running.has(line)) ? selectFinding(finding) : selectLine({ file, line }));
    const classes = ["line", running.has(line) && "runs", flagged.has(line) && "flagged"].filter(Boolean).join(" ");
    sourceView.lines.set(line, el("div", { class: classes, "data-line": line, onclick }, content));
    return [sourceView.lines.get(line), labels];
  });
  setChildren(byId("source"), rows.length ? rows : el("p", { class: "plain hint" }, "There is no source to show."));
  byId("file").selectedIndex = [...sources.keys()].indexOf(file);
}

function followInSource() {
  if (!state.place) return;
  if (state.place.file !== sourceView.file || state.finding !== sourceView.finding) drawSource(state.place.file);
  byId("source").querySelector(".chosen")?.classList.remove("chosen");
  const line = sourceView.lines.get(state.place.line);
  line?.classList.add("chosen");
  if (line) reveal(byId("source"), line.offsetTop - 2 * line.offsetHeight, 5 * line.offsetHeight);
}

function startSource() {
  const files = [...sources.keys()];
  const picker = setChildren(byId("file"), files.map((file) => el("option", { title: file }, baseName(file))));
  picker.hidden = !files.length;
  picker.onchange = () => drawSource(files[picker.selectedIndex]);
  drawSource(files[0]);
  views.push(followInSource);
}
