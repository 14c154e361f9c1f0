const COLOURS = { a: "var(--a)", b: "var(--b)" };
const MARGIN = 8; // half a slider's thumb, so that the cursor and the thumb line up

let unpacked = {};

// A side is a run with what it wrote in this recording.
async function loadTalk({ section, set, talk, a, b }) {
  const packed = section.querySelectorAll("script.talk")[talk];
  if (unpacked.packed !== packed) unpacked = { packed, lines: unpack(packed.textContent).then((text) => text.split("\n")) };
  const lines = await unpacked.lines;
  const segments = JSON.parse(lines[0]).map(([start, end, reference]) => ({ start, end, reference }));
  const sides = Object.entries({ a, b }).map(([key, run]) => {
    const writes = JSON.parse(lines[1 + set.runs.indexOf(run)]).map(([time, segment, words]) => ({ time, segment, words }));
    return { key, run, writes, bySegment: Map.groupBy(writes, (write) => write.segment) };
  });
  return { segments, sides };
}

const writesIn = (side, sentence) => side.bySegment.get(sentence) ?? [];
const textOf = (side, writes) => writes.flatMap((write) => write.words).join(side.run.separator);
const sentenceAt = (segments, ms) => Math.max(segments.findLastIndex(({ start }) => start <= ms), 0);

function spanOf({ segments, sides }, sentence) {
  const { start, end } = segments[sentence], times = sides.flatMap((side) => writesIn(side, sentence).map(({ time }) => time));
  return [Math.floor(Math.min(start, ...times) / 10) * 10, Math.ceil(Math.max(start + 1000, end, ...times) / 10) * 10];
}

// For each write, its time and how long ago its first word was spoken, if a sentence's words are evenly spaced.
function lagsOf(side, segments) {
  return [...side.bySegment].flatMap(([index, writes]) => {
    const { start, end } = segments[index], spoken = scale([0, writes.flatMap((write) => write.words).length], [start, end]);
    let before = 0;
    return writes.map(({ time, words }) => [time, time - spoken((before += words.length) - words.length)]);
  });
}

function drawOverview({ segments, sides }, sentence) {
  const svg = emptied(byId("overview")), bottom = 110, left = 66;
  svg.setAttribute("height", bottom + 20);
  const span = [0, Math.max(1000, segments.at(-1).end, ...sides.map((side) => side.writes.at(-1)?.time ?? 0))];
  const x = scale(span, [left, svg.clientWidth - MARGIN]);
  segments.forEach(({ start, end }, index) => {
    add(svg, "rect", { x: x(start), width: x(end) - x(start), height: bottom, fill: index === sentence ? "#ffe98a" : "#ececec" });
  });
  timeAxis(svg, span, x, bottom);
  const lags = sides.map((side) => lagsOf(side, segments)), all = lags.flat().map(([, lag]) => lag);
  const range = [all.reduce((one, other) => Math.min(one, other), 0), all.reduce((one, other) => Math.max(one, other), 1000)];
  const y = scale(range, [bottom - 6, 6]);
  for (const ms of ticks(range, 4)) add(svg, "text", { x: left - 4, y: y(ms) + 4, "text-anchor": "end", fill: "#595959" }, `${ms} ms`);
  sides.forEach((side, index) => {
    const points = lags[index].map(([time, lag]) => [x(time), y(lag)]).join(" ");
    add(svg, "polyline", { points, fill: "none", stroke: COLOURS[side.key], "stroke-width": 1.5 });
  });
  svg.onclick = (event) => choose({ sentence: sentenceAt(segments, x.back(event.clientX - svg.getBoundingClientRect().x)) + 1 });
}

// Text stands beside the time at which it came, in the first row that has room. Returns the rows' end.
function drawLane(svg, top, items, colour) {
  const rows = [];
  for (const { at, text, time } of items) {
    const item = add(svg, "g", { fill: colour, "data-time": time }), label = add(item, "text", {}, text);
    const room = svg.clientWidth - 2 * MARGIN, natural = label.getComputedTextLength();
    if (natural > room) label.textContent = "…" + text.slice(-Math.floor((0.9 * text.length * room) / natural));
    const width = label.getComputedTextLength(), left = at + 4 + width <= svg.clientWidth ? at + 4 : Math.max(at - width - 4, 0);
    let row = rows.findIndex((end) => end + 6 < Math.min(left, at));
    if (row < 0) row = rows.length;
    rows[row] = Math.max(at, left + width);
    label.setAttribute("transform", `translate(${left},${top + 18 * row + 13})`);
    add(item, "rect", { x: at - 1, y: top + 18 * row + 1, width: 2, height: 16 });
  }
  return top + 18 * Math.max(rows.length, 1) + 6;
}

function drawSentence(talk, sentence, span) {
  const svg = emptied(byId("axis")), x = scale(span, [MARGIN, svg.clientWidth - MARGIN]), { start, end, reference } = talk.segments[sentence];
  const heading = (top, text, fill) => add(svg, "text", { x: MARGIN, y: top + 13, fill, "font-weight": 600 }, text) && top + 17;
  let top = heading(0, "Reference, while it is spoken", "#1c1c1c");
  add(svg, "rect", { x: x(start), width: x(end) - x(start), y: top, height: 18, fill: "#ececec" });
  top = drawLane(svg, top, [{ at: x(start), text: reference, time: 0 }], "#1c1c1c");
  for (const side of talk.sides) {
    const items = writesIn(side, sentence).map((write) => ({ at: x(write.time), text: textOf(side, [write]), time: write.time }));
    top = drawLane(svg, heading(top, `${side.key.toUpperCase()}: ${side.run.name}`, COLOURS[side.key]), items, COLOURS[side.key]);
  }
  timeAxis(svg, span, x, top);
  svg.setAttribute("height", top + 20);
  const line = add(svg, "line", { y2: top, stroke: "#c00", "stroke-width": 1.5, class: "now" });
  svg.onpointerdown = svg.onpointermove = (event) => {
    if (!event.buttons) return;
    byId("cursor").value = x.back(event.clientX - svg.getBoundingClientRect().x);
    byId("cursor").oninput();
  };
  svg.onpointerup = () => byId("cursor").onchange();
  return (time) => {
    line.setAttribute("transform", `translate(${x(time)})`);
    for (const item of svg.querySelectorAll("[data-time]")) item.setAttribute("opacity", item.dataset.time <= time ? 1 : 0.3);
  };
}

function showMoment({ segments, sides }, sentence, time) {
  const moment = emptied(byId("moment")), reference = add(moment, "div");
  add(reference, "h4", {}, "Reference");
  add(reference, "p", {}, segments[sentence].reference);
  for (const side of sides) {
    const panel = add(moment, "div"), writes = writesIn(side, sentence);
    add(panel, "h4", { class: side.key }, `${side.key.toUpperCase()}: ${side.run.name}`);
    const text = add(panel, "p");
    add(text, "span", { class: "written" }, textOf(side, writes.filter((write) => write.time <= time)));
    text.append(side.run.separator);
    add(text, "span", { class: "later" }, textOf(side, writes.filter((write) => write.time > time)));
    if (!writes.length) add(text, "span", { class: "flag" }, "no words");
  }
}

function listSentences({ segments, sides }, sentence) {
  const head = add(emptied(byId("list").tHead), "tr"), body = emptied(byId("list").tBodies[0]);
  for (const name of ["Spoken", "Reference"]) add(head, "th", {}, name);
  for (const side of sides) add(head, "th", { class: side.key }, `${side.key.toUpperCase()}: ${side.run.name}`);
  segments.forEach(({ start, reference }, index) => {
    const row = add(body, "tr", index === sentence ? { "aria-current": true } : {});
    add(row, "td", {}, clock(start));
    add(row, "td", {}, reference);
    for (const side of sides) {
      const text = textOf(side, writesIn(side, index));
      add(row, "td", { class: text ? `words-${side.key}` : "flag" }, text || "no words");
    }
    row.onclick = () => {
      if (!getSelection().isCollapsed) return; // text is being copied
      choose({ sentence: index + 1 });
      byId("sentence-name").scrollIntoView();
    };
  });
}

function showSentences(state, talk) {
  const asked = state.sentence ? state.sentence - 1 : sentenceAt(talk.segments, state.time ?? 0);
  const sentence = Math.max(0, Math.min(asked, talk.segments.length - 1)), span = spanOf(talk, sentence), cursor = byId("cursor");
  byId("sentence-name").textContent = `Sentence ${sentence + 1} of ${talk.segments.length}`;
  for (const [id, other] of [["earlier", sentence - 1], ["later", sentence + 1]]) {
    byId(id).disabled = !talk.segments[other];
    byId(id).onclick = () => choose({ sentence: other + 1 });
  }
  drawOverview(talk, sentence);
  listSentences(talk, sentence);
  const moveLine = drawSentence(talk, sentence, span);
  [cursor.min, cursor.max] = span;
  cursor.value = state.time ?? span[1];
  const show = (step) => {
    byId("now").textContent = clock(+cursor.value);
    moveLine(+cursor.value);
    showMoment(talk, sentence, +cursor.value);
    return showTraces(talk.sides, state.talk, +cursor.value, step);
  };
  cursor.oninput = () => show();
  cursor.onchange = () => choose({ sentence: sentence + 1, time: cursor.value }, { replacing: true });
  return show(state.step);
}
