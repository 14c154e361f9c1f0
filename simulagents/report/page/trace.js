const traces = new Map();
let tracesAsked = 0;

function loadTrace(file) {
  if (!traces.has(file)) {
    const script = add(document.head, "script", { src: file });
    traces.set(file, new Promise((resolve) => {
      script.onload = () => resolve(unpack(script.packed).then(JSON.parse));
      script.onerror = () => resolve(null);
    }));
  }
  return traces.get(file);
}

// `chosen` is a side and a step, such as "a12". It is needed where several steps have heard the same audio.
async function showTraces(sides, talk, time, chosen) {
  const asked = ++tracesAsked, traced = sides.filter((side) => side.run.traces[talk] && (side.key === "a" || side.run !== sides[0].run));
  const loaded = await Promise.all(traced.map((side) => loadTrace(side.run.traces[talk])));
  if (asked !== tracesAsked) return;
  const all = emptied(byId("traces"));
  if (!traced.length) add(all, "p", { class: "note" }, "A run that is made with --trace also shows here where each token attended, and why it was withheld.");
  traced.forEach((side, position) => {
    const panel = add(all, "div", { class: `trace-${side.key}` }), steps = loaded[position];
    if (!steps) return add(panel, "p", { class: "note" }, `The trace of ${side.run.name} is in ${side.run.traces[talk]}, which is not beside this page.`);
    const named = chosen?.startsWith(side.key) ? chosen.slice(1) - 1 : -1;
    const index = steps[named] ? named : steps.findLastIndex((step) => step.window_ms[1] <= time);
    const title = add(panel, "h4", { class: side.key }, `${side.key.toUpperCase()}: ${index < 0 ? "before its first step" : `step ${index + 1} of ${steps.length}`} `);
    for (const [name, other] of [["Previous step", index - 1], ["Next step", index + 1]]) {
      const button = add(title, "button", steps[other] ? {} : { disabled: "" }, name);
      button.onclick = () => choose({ sentence: null, time: Math.ceil(steps[other].window_ms[1] / 10) * 10, step: `${side.key}${other + 1}` }, { replacing: true });
    }
    if (index >= 0) drawStep(panel, steps[index]);
  });
}

function drawStep(panel, { window_ms: [start, end], cutoff, tokens, written, final, rules, source, tail }) {
  const about = [source ? `The translator reads “${source}”.` : `The model hears ${clock(start)} to ${clock(end)}.`];
  if (tail) about.push(`The recogniser still withholds “${tail}”.`);
  if (cutoff !== null) about.push(`The cutoff, in red, is its last ${Math.round(end - cutoff)} ms.`);
  if (final) about.push("The utterance is over, so the policy withholds nothing.");
  about.push(written ? `It writes “${written.trim()}”.` : "It writes nothing.");
  if (rules.length) about.push(`Rules that fired: ${rules.join(", ")}.`);
  add(panel, "p", { class: "note" }, about.join(" "));
  if (!tokens.length) return;
  const table = add(panel, "table"), head = add(table, "tr"), percent = scale([start, end], [0, 100]);
  const x = (ms) => Math.max(0, Math.min(percent(ms), 100));
  for (const name of ["Token", "Attention peak ●, and where a rule counts it ○", "Decision"]) add(head, "th", {}, name);
  for (const [text, peak, due, why] of tokens) {
    const row = add(table, "tr", { class: why ? "withheld" : "out" });
    add(row, "th", { scope: "row" }, text);
    const svg = add(add(row, "td"), "svg");
    add(svg, "line", { x2: "100%", y1: 10, y2: 10, stroke: "#ddd" });
    if (cutoff !== null) add(svg, "rect", { class: "cutoff", x: `${x(cutoff)}%`, width: `${100 - x(cutoff)}%`, height: 20, fill: "#c003" });
    if (due !== peak) add(svg, "circle", { cx: `${x(due)}%`, cy: 10, r: 4, fill: "#fff", stroke: "#1c1c1c" });
    add(add(svg, "circle", { class: "peak", cx: `${x(peak)}%`, cy: 10, r: 4 }), "title", {}, clock(peak, 2));
    add(row, "td", {}, why ? `Withheld. ${why}` : "Written.");
  }
}
