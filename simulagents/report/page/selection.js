// The address holds the whole selection, and all that is shown follows from it.
const sections = [...document.querySelectorAll("section")];
const [chart, sentences] = [byId("chart"), byId("sentences")];
// What no longer applies once a part of the selection changes.
const RESETS = { talk: ["sentence", "time", "step"], sentence: ["time", "step"], time: ["step"], a: ["step"], b: ["step"] };
let shownSet, asked = 0;

function addressOf(changes) {
  const parts = new URLSearchParams(location.hash.slice(1));
  for (const key of Object.keys(changes)) for (const stale of RESETS[key] ?? []) parts.delete(stale);
  for (const [key, value] of Object.entries(changes)) value === null ? parts.delete(key) : parts.set(key, value);
  return `#${parts}`;
}

function choose(changes, { replacing = false } = {}) {
  location[replacing ? "replace" : "assign"](addressOf(changes));
}

function selection() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const among = (key, values, nameOf = (value) => value) => values.find((value) => nameOf(value) === parts.get(key));
  const whole = (key) => (/^\d+$/.test(parts.get(key)) ? +parts.get(key) : undefined);
  const set = among("set", data.sets, ({ name }) => name) ?? data.sets[0];
  const a = among("a", set.runs, ({ name }) => name) ?? set.runs[0];
  return {
    set,
    section: sections[data.sets.indexOf(set)],
    quality: among("quality", set.qualities) ?? set.qualities[0],
    latency: among("latency", set.latencies) ?? set.latencies[0],
    a,
    b: among("b", set.runs, ({ name }) => name) ?? set.runs[a.baseline] ?? set.runs.find((run) => run !== a) ?? a,
    talk: Math.max(set.talks.indexOf(parts.get("talk")), 0),
    sentence: whole("sentence"),
    time: whole("time"),
    step: parts.get("step"),
  };
}

function showSet({ set, section }) {
  sections.forEach((one, index) => {
    one.hidden = one !== section;
    if (sections.length > 1) document.querySelectorAll("nav a")[index].ariaCurrent = one === section ? "page" : null;
  });
  section.querySelector(".place-of-chart").append(chart);
  section.querySelector(".common")?.replaceChildren(commonSettings(set));
  [chart.hidden, sentences.hidden] = [false, !set.talks.length];
  const names = set.runs.map(({ name }) => name);
  for (const [id, values] of Object.entries({ quality: set.qualities, latency: set.latencies, a: names, b: names, talk: set.talks })) {
    const isAxis = id === "quality" || id === "latency";
    byId(id).replaceChildren(...values.map((value) => new Option(isAxis ? set.axes[value] : value, value)));
    byId(id).onchange = () => choose({ [id]: byId(id).value });
  }
}

async function show() {
  const state = selection(), { set, section, a, b } = state, mine = ++asked;
  document.body.ariaBusy = true;
  if (shownSet !== set) showSet(state);
  shownSet = set;
  const chosen = { quality: state.quality, latency: state.latency, a: a.name, b: b.name, talk: set.talks[state.talk] };
  for (const [id, value] of Object.entries(chosen)) byId(id).value = value;
  section.querySelectorAll("tbody tr").forEach((row, index) => (row.ariaCurrent = set.runs[index] === a ? "true" : null));
  drawChart(state);
  showDetails(state);
  if (set.talks.length) {
    const talk = await loadTalk(state);
    if (mine === asked) await showSentences(state, talk);
  }
  if (mine === asked) {
    document.body.ariaBusy = false;
    document.body.dataset.shown = location.hash;
  }
}

if (data.sets.length) {
  addEventListener("hashchange", show);
  addEventListener("resize", show);
  addEventListener("click", ({ target }) => {
    if (target.closest("a.fault")) sentences.scrollIntoView();
    if (target.closest("a.pick")) byId("details").scrollIntoView({ block: "nearest" });
  });
  await show();
  if (selection().time !== undefined || selection().sentence) sentences.scrollIntoView();
}
