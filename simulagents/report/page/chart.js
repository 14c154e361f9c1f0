// matplotlib's markers, as in the PDF figures.
const MARKERS = {
  o: "M-5,0a5,5 0 1,0 10,0a5,5 0 1,0-10,0",
  s: "M-4.5,-4.5h9v9h-9z",
  "^": "M0,-6L6,5H-6z",
  D: "M0,-6L6,0L0,6L-6,0z",
  v: "M0,6L6,-5H-6z",
  "<": "M-6,0L5,6V-6z",
  ">": "M6,0L-5,6V-6z",
  P: "M-2,-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
};
const MOST_LABELS = 30;

function padded(values) {
  const low = Math.min(...values), high = Math.max(...values);
  const margin = (high - low) * 0.12 || Math.abs(high) * 0.05 || 1;
  return values.length ? [low - margin, high + margin] : [0, 1];
}

function drawChart({ set, quality, latency, a }) {
  const svg = emptied(byId("chart").querySelector("svg")), width = svg.clientWidth, height = 380;
  svg.setAttribute("height", height);
  const valueOf = (run, key) => run.values[key][0];
  const runs = set.runs.filter((run) => valueOf(run, quality) !== null && (run.offline || valueOf(run, latency) !== null));
  const points = runs.filter((run) => !run.offline).sort((one, other) => valueOf(one, latency) - valueOf(other, latency));
  const across = padded(points.map((run) => valueOf(run, latency))), up = padded(runs.map((run) => valueOf(run, quality)));
  const box = { left: 55, right: width - 10, top: 18, bottom: height - 42 };
  const x = scale(across, [box.left, box.right]), y = scale(up, [box.bottom, box.top]);
  drawAxes(svg, box, { x, y, across, up }, set.axes[latency], set.axes[quality]);
  if (latency === "long_yaal") drawRegimes(svg, box, x, across);

  const place = (run) => [run.offline ? box.right - 8 : x(valueOf(run, latency)), y(valueOf(run, quality))];
  for (const [system, curve] of Map.groupBy(points, (run) => run.system)) {
    add(svg, "polyline", { points: curve.map(place).join(" "), fill: "none", stroke: styles.get(system)[0], "stroke-width": 1.5 });
  }
  const labels = [];
  for (const run of runs) {
    const [colour, marker] = styles.get(run.system), [left, top] = place(run);
    const link = add(svg, "a", { class: "point", href: addressOf({ a: run.name }), "aria-label": run.name });
    add(link, "title", {}, `${run.name}\n${scoresOf(set, run, [quality, latency])}`);
    if (run.offline) {
      const line = { x1: box.left, x2: box.right, y1: top, y2: top };
      add(link, "line", { ...line, stroke: colour, "stroke-dasharray": "6 4", "stroke-width": run === a ? 3 : 1.5 });
      add(link, "rect", { x: box.left, width: box.right - box.left, y: top - 4, height: 8, fill: "transparent" });
      svg.prepend(link); // so that it covers no point
    } else {
      add(link, "circle", { cx: left, cy: top, r: 10, fill: "transparent", stroke: run === a ? "#000" : "none" });
      add(link, "path", { d: MARKERS[marker], transform: `translate(${left},${top})`, fill: colour });
    }
    const text = run.offline || run === a ? run.name : run.label.replaceAll(/[\w-]+=/g, "");
    if (text && (run === a || runs.length <= MOST_LABELS)) labels[run === a ? "unshift" : "push"]([text, left, top, colour]);
  }
  drawLabels(svg, box, labels);
  drawLegend(runs);
}

function drawAxes(svg, box, { x, y, across, up }, acrossName, upName) {
  for (const value of ticks(up, 7)) {
    add(svg, "line", { x1: box.left, x2: box.right, y1: y(value), y2: y(value), stroke: "#0001", "pointer-events": "none" });
    add(svg, "text", { x: box.left - 6, y: y(value) + 4, "text-anchor": "end" }, value);
  }
  for (const value of ticks(across, 7)) add(svg, "text", { x: x(value), y: box.bottom + 16, "text-anchor": "middle" }, value);
  add(svg, "path", { d: `M${box.left},${box.top}V${box.bottom}H${box.right}`, fill: "none", stroke: "#777" });
  add(svg, "text", { x: (box.left + box.right) / 2, y: box.bottom + 36, "text-anchor": "middle" }, acrossName);
  add(svg, "text", { transform: `translate(12,${(box.top + box.bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, upName);
}

function drawRegimes(svg, box, x, [low, high]) {
  data.regimes.forEach(([name, [start, end]], index) => {
    const left = x(Math.max(start, low)), width = x(Math.min(end, high)) - left;
    const shade = { fill: "#000", opacity: index ? 0.025 : 0.06, "pointer-events": "none" };
    if (width > 0) add(svg, "rect", { x: left, width, y: box.top, height: box.bottom - box.top, ...shade });
    if (width > 110) add(svg, "text", { x: left + width / 2, y: 12, "text-anchor": "middle", fill: "#595959" }, `IWSLT ${name} regime`);
  });
}

// Each takes the first free place beside its point. One that finds none is still shown on hovering.
function drawLabels(svg, box, labels) {
  const taken = [];
  for (const [text, left, top, colour] of labels) {
    const label = add(svg, "text", { fill: colour, "pointer-events": "none" }, text), width = label.getComputedTextLength();
    const x = Math.max(box.left + 2, Math.min(left - width / 2, box.right - width));
    const isFree = (y) => !taken.some((other) => Math.abs(other.y - y) < 13 && x < other.x + other.width + 4 && other.x < x + width + 4);
    const y = [-13, 23, -26, 36].map((shift) => top + shift).find(isFree);
    if (y === undefined) label.remove();
    else {
      label.setAttribute("transform", `translate(${x},${y})`);
      taken.push({ x, y, width });
    }
  }
}

function drawLegend(runs) {
  const legend = emptied(byId("legend"));
  for (const [system, own] of Map.groupBy(runs, (run) => run.system)) {
    const [colour, marker] = styles.get(system), entry = add(legend, "span"), offline = own.every((run) => run.offline);
    const icon = add(entry, "svg", { width: 26, height: 12, viewBox: "-13 -6 26 12" });
    add(icon, "line", { x1: -13, x2: 13, stroke: colour, "stroke-width": 1.5, "stroke-dasharray": offline ? "6 4" : "none" });
    if (!offline) add(icon, "path", { d: MARKERS[marker], fill: colour });
    entry.append(` ${system}`);
  }
  byId("offline").hidden = !runs.some((run) => run.offline);
}

const scoresOf = (set, run, keys) => keys.map((key) => `${set.axes[key]}: ${run.values[key][1]}`).join("; ");

function showDetails({ set, a }) {
  const details = emptied(byId("details"));
  add(details, "h3", {}, a.name);
  add(details, "p", {}, scoresOf(set, a, [...set.qualities, ...set.latencies]));
  if (!a.settings) return add(details, "p", {}, "Each test set's own page has the settings.");
  if (a.baseline !== null) add(details, "p", {}, `It is tested against ${set.runs[a.baseline].name}.`);
  if (!a.commands.length) add(details, "p", {}, "This is a log that was made elsewhere, so there is no command to repeat it.");
  for (const [purpose, command] of a.commands) {
    const button = add(add(details, "div", {}, `${purpose} `), "button", {}, "Copy"), text = add(details, "pre", {}, command);
    button.onclick = async () => {
      getSelection().selectAllChildren(text); // for the keyboard, where the browser lets no page write the clipboard
      await navigator.clipboard?.writeText(command).then(() => (button.textContent = "Copied"), () => {});
    };
  }
  const list = add(details, "dl");
  for (const [name, value] of [...(a.method ? [["signature", a.method]] : []), ...a.settings]) {
    add(list, "dt", {}, name);
    add(list, "dd", {}, value);
  }
}

function commonSettings(set) {
  const valuesOf = (name) => new Set(set.runs.flatMap((run) => run.settings.filter(([key]) => key === name).map(([, value]) => value)));
  const names = { model: "Model", source_lang: "Spoken", target_lang: "Written", precision: "Precision" };
  const found = Object.entries(names).map(([key, name]) => [name, [...valuesOf(key)]]);
  return found.filter(([, values]) => values.length).map(([name, values]) => `${name}: ${values.join(", ")}.`).join(" ");
}
