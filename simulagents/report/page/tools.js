const data = JSON.parse(document.getElementById("data").textContent);
const styles = new Map(data.styles);
const byId = (id) => document.getElementById(id);

function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const child = parent.appendChild(document.createElementNS(namespace, tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return child;
}

function emptied(element) {
  element.replaceChildren();
  return element;
}

// A place in a recording. Latency is always in ms.
function clock(ms, digits = 1) {
  const steps = Math.round(ms / 10 ** (3 - digits)), minute = 60 * 10 ** digits;
  const seconds = ((steps % minute) / 10 ** digits).toFixed(digits);
  return `${Math.floor(steps / minute)}:${seconds.padStart(digits ? digits + 3 : 2, "0")}`;
}

function scale([low, high], [first, last]) {
  const place = (value) => first + ((last - first) * (value - low)) / (high - low || 1);
  place.back = (pixel) => low + ((high - low) * (pixel - first)) / (last - first);
  return place;
}

function ticks([low, high], count, steps) {
  const least = (high - low) / count, power = 10 ** Math.floor(Math.log10(least));
  const step = (steps ?? [1, 2, 5, 10].map((factor) => factor * power)).find((one) => one >= least) ?? least;
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => +((first + index) * step).toPrecision(10));
}

function timeAxis(svg, span, x, y) {
  const steps = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => 1000 * seconds);
  for (const ms of ticks(span, svg.clientWidth / 70, steps)) {
    add(svg, "line", { x1: x(ms), x2: x(ms), y1: 0, y2: y, stroke: "#0001" });
    add(svg, "text", { x: Math.max(16, Math.min(x(ms), svg.clientWidth - 16)), y: y + 14, "text-anchor": "middle", fill: "#595959" }, clock(ms, 0));
  }
}

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
