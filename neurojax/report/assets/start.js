// Draw the page, and listen to its controls.

put("filter", [...groups].filter(([, members]) => members.length).map(([name, members]) =>
  html("option", { value: name }, `${name} (${members.length})`)));
for (const id of ["search", "filter"]) {
  byId(id).addEventListener("input", () => {
    drawTable();
    const exact = view.shown.find((n) => columns.unit[n] === byId("search").value.trim());
    if (view.shown.length) choose(exact ?? view.shown[0]);
  });
}
byId("scroller").addEventListener("keydown", (event) => {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!by) return;
  event.preventDefault();
  step(by);
});

drawSummary();
drawFindings();
drawTable();
let drawnWidth;
function drawPlots() {
  if (document.body.clientWidth === drawnWidth) return;
  drawnWidth = document.body.clientWidth;
  drawPopulation();
  choose(view.chosen);
}
view.chosen = Math.max(columns.verdict.findIndex((verdict) => VERDICTS.indexOf(verdict) < 3), 0);
drawPlots();
drawPlots(); // again, if the plots brought a scroll bar
addEventListener("resize", drawPlots);
