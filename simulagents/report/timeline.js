"use strict";

const seconds = (ms) => (ms / 1000).toFixed(1);

function add(parent, tag, attributes = {}, text = "") {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return child;
}

function listSentences(body, talk, output, separator) {
  body.replaceChildren();
  const cells = talk.segments.map(([start, end, reference]) => {
    const row = add(body, "tr");
    add(row, "td", { class: "number" }, `${seconds(start)} to ${seconds(end)}`);
    add(row, "td", { width: "40%" }, reference);
    return add(row, "td");
  });
  let words;
  output.words.forEach((word, index) => {
    const delay = output.delays[index], segment = output.segments[index];
    if (delay === output.delays[index - 1] && segment === output.segments[index - 1]) return words.append(separator + word);
    const group = add(cells[segment], "span", { class: "written" });
    words = add(group, "span", { class: "words" }, word);
    add(group, "small", {}, seconds(delay));
  });
  for (const cell of cells) if (!cell.firstChild) add(cell, "span", { class: "flag" }, "no words");
}

function plot(svg, talk, output, goTo) {
  svg.replaceChildren();
  const end = Math.max(talk.segments.at(-1)[1], output.delays.at(-1) ?? 0, 1);
  const x = (ms) => 10 + (970 * ms) / end;
  const y = (words) => 225 - (215 * words) / Math.max(output.words.length, 1);
  const counts = talk.segments.map(() => 0);
  for (const segment of output.segments) counts[segment]++;
  let before = 0;
  talk.segments.forEach(([start, stop], index) => {
    const box = { x: x(start), width: x(stop) - x(start), y: y(before + counts[index]) };
    add(svg, "rect", { ...box, height: Math.max(y(before) - box.y, 2), fill: counts[index] ? "#d9d9d9" : "#a33a00" });
    before += counts[index];
  });
  const steps = output.delays.map((delay, index) => `H${x(delay)}V${y(index + 1)}`).join("");
  add(svg, "path", { d: `M${x(0)},${y(0)}${steps}H${x(end)}`, fill: "none", stroke: "#0072b2", "stroke-width": 2 });
  const tick = 1000 * ([1, 2, 5, 10, 30, 60, 120, 300, 600].find((step) => end / step <= 12000) ?? 1800);
  for (let ms = 0; ms <= end; ms += tick) {
    add(svg, "text", { x: x(ms), y: 243, "font-size": 11, "text-anchor": "middle", fill: "#595959" }, `${ms / 1000} s`);
  }
  svg.onclick = (event) => {
    const ms = ((1000 * event.offsetX) / svg.clientWidth - 10) * (end / 970);
    goTo(Math.max(talk.segments.findLastIndex(([start]) => start <= ms), 0));
  };
}

for (const timeline of document.querySelectorAll(".timeline")) {
  const { talks, runs } = JSON.parse(timeline.querySelector("script").textContent);
  const [runList, talkList] = timeline.querySelectorAll("select");
  const body = timeline.querySelector("tbody");
  runs.forEach(({ name }) => add(runList, "option", {}, name));
  talks.forEach(({ name }) => add(talkList, "option", {}, name));
  runList.onchange = talkList.onchange = () => {
    const run = runs[runList.selectedIndex], index = talkList.selectedIndex;
    listSentences(body, talks[index], run.talks[index], run.separator);
    plot(timeline.querySelector("svg"), talks[index], run.talks[index], (segment) => {
      timeline.querySelector(".sentences").scrollTop = body.rows[segment].offsetTop;
    });
  };
  runList.onchange();
}
