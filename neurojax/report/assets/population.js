// The population at a glance, and the findings.

const MOST_UNITS = 12; // named under a finding

function drawSummary() {
  document.body.classList.toggle("few", FEW);
  document.title = `${report.title} · neurojax`;
  for (const id of ["title", "subtitle", "terms"]) put(id, report[id]);
  put("remarks", report.remarks.map((line) => html("p", {}, line)));
  put("headlines", report.headlines.map(([value, label]) => html("div", {}, html("b", {}, value), html("span", { class: "quiet" }, label))));
  const shares = VERDICTS.map((verdict) => [verdict, withVerdict(verdict).length]).filter(([, n]) => n);
  put("shares", shares.map(([verdict, n]) => html("div", { "data-verdict": verdict, style: { flexGrow: n } })));
  put("tally", shares.map(([verdict, n]) => html("button", { click: () => visit(`Verdict: ${verdict}`) }, badge(verdict, `${n} ${verdict}`))));
}

function drawFindings() {
  const cards = report.findings.map(({ title, verdict, meaning }) => {
    const members = groups.get(title);
    const more = members.length - MOST_UNITS;
    return html(
      "div", { class: "card", "data-verdict": verdict },
      html("h3", {}, title, link(counted(members.length, "neuron"), () => visit(title))),
      html("p", { class: "quiet" }, meaning),
      html(
        "div", { class: "units" },
        members.slice(0, MOST_UNITS).map((n) => link(columns.unit[n], () => visit(title, n))),
        more > 0 && link(`${more} more`, () => visit(title)),
      ),
    );
  });
  put("findings", cards.length ? cards : html("p", { class: "card", "data-verdict": "good" }, "No check found a fault in any neuron."));
}

/** A dot for each neuron. A few wild values are drawn at the edge, so as not to squash the rest. */
function scatter(title, caption, across, up, where) {
  const draw = (canvas, legend) => {
    const known = everyone.filter((n) => columns[up][n] !== null && columns[across][n] !== null);
    const axis = (name) => ({ label: heading(name), log: /^rate_hz$|_spikes$/.test(name), span: name === "ks" ? [0, 0] : null });
    const [xAxis, yAxis] = [axis(across), axis(up)];
    const shown = known.filter((n) => !xAxis.log || columns[across][n] > 0);
    const [xs, ys] = [across, up].map((name) => {
      const sorted = shown.map((n) => columns[name][n]).sort((a, b) => a - b);
      const [low, high] = [0.05, 0.95].map((share) => sorted[Math.round(share * (sorted.length - 1))]);
      const reach = axis(name).log ? Infinity : 3 * (high - low);
      return shown.map((n) => Math.min(Math.max(columns[name][n], low - reach), high + reach));
    });
    const moved = shown.map((n, i) => xs[i] !== columns[across][n] || ys[i] !== columns[up][n]);
    if (moved.includes(true)) legend.append(html("span", { class: "quiet" }, "○ lies beyond the axes"));
    const also = (values, others) => (where === "diagonal" ? [...values, ...others, 0] : values);
    const yRange = extent(where === 0 ? [...ys, 0] : also(ys, xs), yAxis, 0.06);
    const axes = frame(canvas, xAxis, extent(also(xs, ys), xAxis, 0.06), yAxis, yRange);
    axes.add(guide(axes, where), shown.map((n, i) => svg(
      "circle",
      {
        class: moved[i] ? "pick beyond" : "pick", "data-neuron": n, "data-verdict": columns.verdict[n],
        cx: axes.x(xs[i]), cy: axes.y(ys[i]), r: shown.length > 60 ? 3 : 5, click: () => visit("All neurons", n),
      },
      svg("title", {}, `Unit ${columns.unit[n]}: ${format(columns[up][n])}`),
    )));
    const name = (n, i) => svg("text", { x: axes.x(xs[i]), y: axes.y(ys[i]) - 9, "text-anchor": "middle" }, short(columns.unit[n]));
    if (FEW) axes.add(shown.map(name));
  };
  return { title, caption, draw };
}

function matrix({ name, values, block, limit, label }) {
  const draw = (canvas, legend) => {
    const [ends, names] = [[-0.5, everyone.length - 0.5], columns.unit];
    const axes = frame(canvas, { label: "source", names }, ends, { label: "target", names }, ends);
    const picture = image(axes, rowsOf(values), DIVERGING, [-limit, limit]);
    const tip = svg("title");
    const under = (event) => {
      const box = picture.getBoundingClientRect();
      const shares = [(event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height];
      return shares.map((share) => Math.min(Math.max(Math.floor(share * names.length), 0), names.length - 1));
    };
    picture.classList.add("pick");
    axes.add(fill(picture, {
      click: (event) => visit("All neurons", under(event)[1]),
      mousemove: (event) => (tip.textContent = under(event).map((n) => names[n]).join(" → ")),
    }, [tip]));
    legend.append(colourBar(DIVERGING, [-limit, limit], label));
  };
  const pooled = block > 1 ? ` A cell is the largest of ${block} × ${block} pairs.` : "";
  const title = name === "coupling" ? "Coupling" : `Coupling: ${name}`;
  return { title, caption: `Each filter's peak. Red excites, and blue inhibits.${pooled}`, draw };
}

function drawPopulation() {
  if (everyone.length === 1) return;
  const [spikes] = named(/_spikes$/).slice(-1);
  figures("population", [
    spikes && scatter("Score against rate", "Above the line, the model beats a constant rate. Click a neuron to see it.", "rate_hz", score, 0),
    heldOutScore && scatter("Held out against training", "Far below the line, the model has overfitted or the neuron has changed.", trainingScore, heldOutScore, "diagonal"),
    spikes && scatter("Time rescaling", "The KS distance from a true model. By chance alone it is larger with fewer spikes.", spikes, "ks"),
    ...report.matrices.map(matrix),
  ].filter(Boolean));
}
