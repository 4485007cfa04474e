// The table of neurons, and the one that is chosen.

const FEW = everyone.length <= 10; // their table goes above the plots, and their dots are named
const MOST_ROWS = 1000; // at once, so that a whole probe still sorts in a blink
const named = (pattern) => Object.keys(columns).filter((name) => !report.metadata.includes(name) && pattern.test(name));
const [trainingScore, heldOutScore] = named(/^(training|held_out)_bits/);
const score = heldOutScore ?? trainingScore;
// The metadata that vary, and repeat no other column.
const texts = report.metadata.map((name) => JSON.stringify(columns[name]));
const telling = report.metadata.filter((name, i) => new Set(columns[name]).size > 1 && texts.indexOf(texts[i]) === i);
const listed = ["unit", "verdict", ...named(/^rate_hz$/), score, ...named(/^ks$/), ...telling, "findings"];
const VERDICTS = ["good", "check", "poor", "too few spikes", "not fitted"];
const withVerdict = (verdict) => everyone.filter((n) => columns.verdict[n] === verdict);
const groups = new Map([
  ["All neurons", everyone],
  ...VERDICTS.map((verdict) => [`Verdict: ${verdict}`, withVerdict(verdict)]),
  ...report.findings.map((finding) => [finding.title, finding.neurons]),
]);
const view = { chosen: 0, shown: everyone, sort: null, direction: 1 };
const collator = new Intl.Collator("en", { numeric: true });
const isNumeric = (name) => !columns[name].some((value) => typeof value === "string");

/** In the table's order. Missing values come last either way. */
function compare(first, second) {
  const [a, b] = [first, second].map((n) => columns[view.sort][n]);
  if (a === null || b === null) return (a === null) - (b === null);
  if (view.sort === "verdict") return view.direction * (VERDICTS.indexOf(a) - VERDICTS.indexOf(b));
  return view.direction * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function sortBy(name) {
  view.direction = view.sort === name ? -view.direction : 1;
  view.sort = name;
  drawTable();
}

function drawTable() {
  const query = byId("search").value.trim().toLowerCase();
  const searched = listed.filter((name) => !isNumeric(name));
  const matches = (n) => searched.some((name) => columns[name][n].toLowerCase().includes(query));
  view.shown = groups.get(byId("filter").value).filter(matches);
  if (view.sort) view.shown.sort(compare);
  const kinds = listed.map((name) => ({ class: isNumeric(name) ? "number" : "" }));
  const order = { "aria-sort": view.direction > 0 ? "ascending" : "descending" };
  put("columns", listed.map((name, i) => html(
    "th", { ...kinds[i], ...(name === view.sort && order) },
    html("button", { click: () => sortBy(name) }, heading(name)),
  )));
  const cell = (name, n) => (name === "verdict" ? badge : format)(columns[name][n]);
  put("rows", view.shown.slice(0, MOST_ROWS).map((n) => html(
    "tr", { "data-neuron": n, class: n === view.chosen ? "chosen" : "", click: () => choose(n) },
    listed.map((name, i) => html("td", kinds[i], cell(name, n))),
  )));
  const cut = view.shown.length > MOST_ROWS ? `, of which the first ${MOST_ROWS} are listed` : "";
  put("count", `${view.shown.length} of ${counted(everyone.length, "neuron")}${cut}. Click a heading to sort; ↑ and ↓ move.`);
}

function drawFacts(n) {
  const facts = [...named(/^(?!(unit|verdict|findings)$)/), ...report.metadata.filter((name) => columns[name][n] !== "")];
  put(
    "facts",
    html(
      "h3", {}, html("span", {}, `Unit ${columns.unit[n]}`), badge(columns.verdict[n]),
      everyone.length > 1 && html("span", { class: "steps" }, link("← previous", () => step(-1)), link("next →", () => step(1))),
    ),
    html("dl", {}, facts.map((name) => html("div", {}, html("dt", {}, heading(name)), html("dd", {}, format(columns[name][n]))))),
    report.findings.filter((finding) => n in finding.details).map((finding) => html(
      "p", { "data-verdict": finding.verdict }, html("b", {}, `${finding.title}. `), finding.details[n],
    )),
  );
}

function choose(neuron) {
  view.chosen = neuron;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`[data-neuron="${neuron}"]`)) element.classList.add("chosen");
  const [row, box] = [byId("rows").querySelector(".chosen"), byId("scroller")];
  if (row) {
    const above = row.offsetTop - byId("columns").offsetHeight;
    box.scrollTop = Math.min(Math.max(box.scrollTop, row.offsetTop + row.offsetHeight - box.clientHeight), above);
  }
  drawFacts(neuron);
  drawPanels(neuron);
}

function step(by) {
  const next = view.shown[view.shown.indexOf(view.chosen) + by];
  if (next !== undefined) choose(next);
}

/** Go to a group of neurons in the table, and to one of them. */
function visit(group, neuron = groups.get(group)[0]) {
  [byId("filter").value, byId("search").value] = [group, ""];
  drawTable();
  choose(neuron);
  byId("neurons").scrollIntoView();
}
