// One neuron's plots, from the panels of the report.

/** A panel's series for one neuron, without those that have nothing to draw. */
function seriesOf(panel, neuron) {
  let at = Array.from(unpack(panel.at));
  let [values, lower, upper] = [panel.values, panel.lower, panel.upper].map((a) => a && rowsOf(a, neuron));
  if (panel.x.log && panel.marks[0] === "bars") {
    const end = values[0].findLastIndex((count) => count > 0) + 3; // a histogram's empty tail is cut
    if (end === 2) return [];
    [at, values] = [at.slice(0, end), values.map((row) => row.slice(0, end))];
  }
  const paired = panel.marks.length > 1;
  return values
    .map((row, i) => ({
      at, edges: edgesOf(at, panel.x.log), values: row, lower: lower?.[i], upper: upper?.[i],
      index: panel.which ? unpack(panel.which)[neuron * values.length + i] : i,
      mark: panel.marks[i] ?? panel.marks.at(-1),
      colour: paired ? [OBSERVED, COLOURS[0]][i] : COLOURS[i % COLOURS.length],
    }))
    .filter((series) => series.index >= 0 && series.values.some(Number.isFinite));
}

function drawSeries(panel, all, canvas, legend) {
  let across = panel.x;
  if (all[0].at.length === 1 && panel.which) {
    // Filters of one lag are dots, side by side.
    across = { ...panel.x, names: [format(all[0].at[0])] };
    const place = (i) => ({ at: [(i + 1) / (all.length + 1) - 0.5], edges: [-0.5, 0.5], mark: "dots" });
    all = all.map((series, i) => ({ ...series, ...place(i) }));
  }
  // A rate's band, or a model's rate, may be huge. It stops at the top, or all else would be flat.
  const trusted = panel.marks[0] === "bars" ? all[0].values : all.flatMap((series) => series.values);
  const ceiling = panel.y.span ? 4 * extent(trusted, panel.y)[1] : Infinity;
  const under = (top) => (value) => Math.min(value, top);
  const heights = all.flatMap(({ values, lower, upper }) => values.concat(lower ?? [], upper ?? []));
  if (typeof panel.guide === "number") heights.push(panel.guide);
  const yRange = extent(heights.map(under(ceiling)), panel.y, 0.05);
  for (const series of all) {
    for (const part of ["values", "upper"]) series[part] &&= series[part].map(under(yRange[1]));
    series.faint = all.length > 2;
  }
  const xRange = extent(all[0].mark === "line" ? all[0].at : all[0].edges, across);
  const axes = frame(canvas, across, xRange, panel.y, yRange);
  if (panel.shade) {
    const [x, end] = panel.shade.map((time) => Math.min(axes.x(time), axes.right));
    axes.add(svg("rect", { class: "shade", x, y: axes.top, width: Math.max(end - x, 0), height: axes.bottom - axes.top }));
  }
  const marks = all.map((series) => MARKS[series.mark](axes, series));
  axes.add(guide(axes, panel.guide), ...(panel.which ? marks.reverse() : marks)); // the largest on top
  const key = (background, name) => html("span", {}, html("i", { style: { background } }), name);
  fill(legend, {}, [
    all.filter(({ index }) => panel.names[index]).map(({ index, colour }) => {
      const name = panel.names[index];
      return key(colour, panel.links ? link(name, () => choose(panel.links[index])) : name);
    }),
    heights.some((value) => value > yRange[1]) && html("span", { class: "quiet" }, "cut off at the top"),
    panel.shade && key("#f0dda6", "held out"),
  ]);
}

function drawImage(panel, all, canvas, legend) {
  const rows = all.map((series) => series.values);
  const limits = extent(rows.flat(), {});
  const axes = frame(canvas, panel.x, extent(all[0].at, panel.x), panel.y, panel.y.span);
  axes.add(image(axes, rows, SEQUENTIAL, limits));
  legend.append(colourBar(SEQUENTIAL, limits));
}

function drawPanels(neuron) {
  const plots = report.panels.flatMap((panel) => {
    const all = seriesOf(panel, neuron);
    const draw = (...into) => (panel.marks[0] === "image" ? drawImage : drawSeries)(panel, all, ...into);
    return all.length ? [{ ...panel, note: panel.notes?.[neuron], draw }] : [];
  });
  figures("panels", plots);
}
