// Axes and marks, in SVG at the size of the screen's own pixels.

const COLOURS = ["#1f66b3", "#e07b18", "#1b8a6b", "#b8438f", "#7558c2", "#8a6238", "#35a7c9", "#5d6878"];
const OBSERVED = "#b4bdca";
const SEQUENTIAL = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const DIVERGING = [[24, 82, 158], [120, 170, 214], [255, 255, 255], [238, 140, 110], [170, 24, 40]];

/** The least and the greatest of the values that an axis can show, never equal. */
function extent(values, axis, margin = 0) {
  let [low, high] = axis.span ?? [Infinity, -Infinity];
  for (const value of values) {
    if (!Number.isFinite(value) || (axis.log && value <= 0)) continue;
    [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) return axis.log ? [1, 10] : [0, 1];
  if (axis.log) {
    const room = low === high ? 2 : (high / low) ** margin;
    return [low / room, high * room];
  }
  const flat = high - low <= 1e-6 * Math.abs(high);
  const room = flat ? Math.abs(high) / 10 || 1 : (high - low) * margin;
  return [low === axis.span?.[0] ? low : low - room, high === axis.span?.[1] && !flat ? high : high + room];
}

/** Round values and their labels: about `most` of them. */
function ticks(axis, [low, high], most) {
  const label = (value) => {
    const size = Math.abs(value);
    return size >= 1e6 || (size && size < 1e-4) ? (+value.toPrecision(6)).toExponential() : `${+value.toPrecision(7)}`;
  };
  let values;
  if (axis.names) {
    const longest = Math.max(...axis.names.map((name) => short(name).length));
    const step = Math.ceil(axis.names.length / (most * Math.min(2, 9 / (longest + 2))));
    return range(axis.names.length).filter((i) => i % step === 0).map((i) => [i, short(axis.names[i])]);
  }
  if (axis.log && high / low > 5) {
    const first = Math.floor(Math.log10(low));
    const decades = range(Math.ceil(Math.log10(high)) - first + 1).map((i) => 10 ** (first + i));
    const step = Math.ceil(Math.log10(high / low) / (most + 1));
    values = decades.filter((_, i) => i % step === 0).flatMap((x) => (high / low > 60 ? [x] : [x, 2 * x, 5 * x]));
  } else {
    const power = 10 ** Math.floor(Math.log10((high - low) / most));
    const step = power * [1, 2, 5, 10].find((m) => (high - low) / (m * power) <= most + 1);
    values = range(most + 3).map((i) => (Math.floor(low / step) + i) * step);
  }
  const inside = (x) => x >= low - 1e-6 * Math.abs(low) && x <= high + 1e-6 * Math.abs(high);
  return values.filter(inside).map((x) => [x, label(x)]);
}

/** Draw axes in an `<svg>` that is on the page. Gives the scales, and `add` for the marks. */
function frame(canvas, xAxis, xRange, yAxis, yRange) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.max(size, 180));
  const yTicks = ticks(yAxis, yRange, 5);
  const left = 28 + 6.5 * Math.max(2, ...yTicks.map(([, text]) => text.length));
  const [right, top, bottom] = [width - 12, 8, height - 36];
  const scale = (axis, ends, from, to) => {
    const warp = axis.log ? Math.log : Number;
    const [low, high] = ends.map(warp);
    return (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  };
  const [x, y] = [scale(xAxis, xRange, left, right), scale(yAxis, yRange, bottom, top)];
  const text = (words, x, y, anchor = "middle", more = {}) =>
    svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const add = (...marks) => fill(canvas, {}, marks);
  add(
    yTicks.map(([at, words]) => [
      svg("path", { class: "grid", d: `M${left},${y(at)}H${right}` }),
      text(words, left - 6, y(at) + 4, "end"),
    ]),
    ticks(xAxis, xRange, Math.max(3, Math.floor(width / 80))).map(([at, words]) => [
      svg("path", { class: "axis", d: `M${x(at)},${bottom}v4` }),
      text(words, x(at), bottom + 16),
    ]),
    svg("path", { class: "axis", d: `M${left},${top}V${bottom}H${right}` }),
    text(xAxis.label, (left + right) / 2, height - 4),
    text(yAxis.label, -(top + bottom) / 2, 11, "middle", { transform: "rotate(-90)" }),
  );
  return { x, y, add, left, right, top, bottom, xRange, yRange };
}

/** A dashed line: at a level, or where y equals x. */
function guide({ x, y, left, right, xRange, yRange }, where) {
  if (where === null || where === undefined) return null;
  if (where !== "diagonal") return svg("path", { class: "guide", d: `M${left},${y(where)}H${right}` });
  const ends = [Math.max(xRange[0], yRange[0]), Math.min(xRange[1], yRange[1])];
  return svg("path", { class: "guide", d: `M${ends.map((at) => [x(at), y(at)]).join("L")}` });
}

/** The unbroken runs of the indices at which every series is finite. */
function runs(...series) {
  const found = [[]];
  series[0].forEach((_, i) => {
    if (series.every((values) => Number.isFinite(values[i]))) found.at(-1).push(i);
    else found.push([]);
  });
  return found.filter((run) => run.length);
}

/** The edges of cells about some points: evenly to each side, on the axis's own scale. */
function edgesOf(at, log) {
  if (log) return edgesOf(at.map(Math.log), false).map(Math.exp);
  if (at.length === 1) return [at[0] - 0.5, at[0] + 0.5];
  const padded = [2 * at[0] - at[1], ...at, 2 * at.at(-1) - at.at(-2)];
  return padded.slice(1).map((value, i) => (value + padded[i]) / 2);
}

const MARKS = {
  line({ x, y }, { at, values, lower, upper, colour, faint }) {
    const path = (run, along) => run.map((i) => [x(at[i]), y(along[i])]).join("L");
    const outline = (run) => `M${path(run, lower)}L${path(run.reverse(), upper)}Z`;
    const d = runs(values).map((run) => `M${path(run, values)}h0`).join("");
    return [
      lower && svg("path", { class: faint ? "faint" : "band", fill: colour, d: runs(lower, upper).map(outline).join("") }),
      svg("path", { class: "line", stroke: colour, d }),
    ];
  },
  bars({ x, y }, { edges, values, colour }) {
    const step = (i) => `V${y(values[i])}H${x(edges[i + 1])}`;
    const outline = (run) => `M${x(edges[run[0]])},${y(0)}${run.map(step).join("")}V${y(0)}Z`;
    return svg("path", { class: "bars", fill: colour, d: runs(values).map(outline).join("") });
  },
  dots({ x, y }, { at, values, lower, upper, colour }) {
    const bar = (i) => `M${x(at[i])},${y(lower[i])}V${y(upper[i])}`;
    return [
      lower && svg("path", { class: "line", stroke: colour, d: runs(lower, upper).flat().map(bar).join("") }),
      runs(values).flat().map((i) => svg("circle", { cx: x(at[i]), cy: y(values[i]), r: 3, fill: colour })),
    ];
  },
};

/** A picture that fills the axes. `rows` run from the bottom up. */
function image({ left, right, top, bottom }, rows, palette, [low, high]) {
  const canvas = html("canvas", { width: rows[0].length, height: rows.length });
  const pixels = new ImageData(canvas.width, canvas.height);
  rows.forEach((row, r) => row.forEach((value, c) => {
    if (!Number.isFinite(value)) return;
    const place = Math.min(Math.max((value - low) / (high - low), 0), 0.9999) * (palette.length - 1);
    const [from, to] = [palette[Math.floor(place)], palette[Math.floor(place) + 1]];
    const first = 4 * ((rows.length - 1 - r) * row.length + c);
    for (let k = 0; k < 3; k++) pixels.data[first + k] = from[k] + (to[k] - from[k]) * (place % 1);
    pixels.data[first + 3] = 255;
  }));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const box = { x: left, y: top, width: right - left, height: bottom - top };
  const enlarged = rows.length < box.height / 2; // or else whole rows would be dropped
  return svg("image", { ...box, class: enlarged ? "blocks" : "", preserveAspectRatio: "none", href: canvas.toDataURL() });
}

function colourBar(palette, [low, high], label = "") {
  const background = `linear-gradient(to right, ${palette.map((rgb) => `rgb(${rgb})`)})`;
  return html("span", {}, format(low), html("i", { class: "ramp", style: { background } }), `${format(high)} ${label}`);
}

/** Fill a container with a card for each `{title, caption, note, wide, draw(canvas, legend)}`. */
function figures(id, plots) {
  const cards = plots.map((plot) => html(
    "figure", { class: plot.wide ? "card wide" : "card" },
    html("h3", {}, plot.title),
    html("div", { class: "legend" }),
    svg("svg", { role: "img", "aria-label": plot.title }),
    html("figcaption", {}, plot.caption, plot.note && html("b", {}, plot.note)),
  ));
  put(id, cards); // first, since a plot is drawn to the size that it gets
  plots.forEach((plot, i) => plot.draw(cards[i].querySelector("svg"), cards[i].querySelector(".legend")));
}
