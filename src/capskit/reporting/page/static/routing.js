// Lays each parent's couplings over the input, and draws the parse tree.

const { root, data, example, tile, onPick } = openSection("routing");
const layerChoice = root.querySelector("select");
const iteration = root.querySelector(".controls input");
const [iterationShown, least, most] = root.querySelectorAll(".controls output");
const OVERLAY_SIDE = 480;
const REGIONS = [
  ["the top left", "the top", "the top right"],
  ["the left", "the middle", "the right"],
  ["the bottom left", "the bottom", "the bottom right"],
];

function heat(share, reach, strongest) {
  const opacity = strongest * Math.min(1, Math.abs(share - 1) / reach);
  return `rgba(${share > 1 ? "255, 122, 20" : "50, 120, 240"}, ${opacity.toFixed(3)})`;
}

function overlay({ rows, columns, reach }, shares) {
  const canvas = Object.assign(element("canvas"), { width: OVERLAY_SIDE, height: OVERLAY_SIDE });
  const pen = canvas.getContext("2d");
  const [ys, xs] = [rows, columns].map((edges) => edges.map((at) => Math.round(at * OVERLAY_SIDE)));
  shares.forEach((row, y) => {
    row.forEach((share, x) => {
      pen.fillStyle = heat(share, reach, 0.85);
      pen.fillRect(xs[x], ys[y], xs[x + 1] - xs[x], ys[y + 1] - ys[y]);
    });
  });
  return canvas;
}

const times = (share) => `${share.toFixed(2)}×`;

/** What each cell of a layer is called, row by row. */
function placeNames({ rows, columns }, input) {
  if (input.classList.contains("words")) return [...input.children].map((word) => `“${word.textContent}”`);
  if (input.classList.contains("lines")) {
    const { steps } = data[example()];
    return columns.slice(1).map((right, at) => {
      const first = Math.min(steps, Math.round(columns[at] * steps) + 1);
      const last = Math.max(first, Math.round(right * steps));
      return first === last ? `step ${first}` : `steps ${first} to ${last}`;
    });
  }
  const thirds = (edges) => edges.slice(1).map((end, at) => Math.floor(1.5 * (edges[at] + end)));
  return thirds(rows).flatMap((y) => thirds(columns).map((x) => REGIONS[y][x]));
}

/** The same as the colours say, in words. Cells of one name count as one place, with their mean. */
function readout(cells, byCell) {
  const places = [...new Set(cells)];
  const shares = places.map((place) => {
    const own = byCell.filter((_, at) => cells[at] === place);
    return own.reduce((sum, each) => sum + each, 0) / own.length;
  });
  const order = [...shares.keys()].sort((one, other) => shares[other] - shares[one]);
  const [highest, lowest] = [shares[order[0]], shares[order.at(-1)]];
  if (highest - lowest < 0.1 * Math.max(1, highest)) return `All send about the same, at most ${times(highest)}.`;
  return `Most from ${places[order[0]]} (${times(highest)}). Least from ${places[order.at(-1)]} (${times(lowest)}).`;
}

/** Under a signal: a bar for each stretch of time, a line at an even share, and the time axis. */
function timeline({ columns, reach }, places, shares) {
  const bars = element("span", "bars");
  bars.style.setProperty("--even", 1 / (1 + reach));
  shares.forEach((share, at) => {
    const bar = Object.assign(element("span"), { title: `${places[at]}: ${times(share)}` });
    bar.style.width = `${100 * (columns[at + 1] - columns[at])}%`;
    bar.style.height = `${(100 * share) / (1 + reach)}%`;
    bar.style.background = `linear-gradient(${heat(share, reach, 1)} 0 0), #dde2ea`;
    bars.append(bar);
  });
  const { steps } = data[example()];
  const ticks = ["step 1", ...(steps > 4 ? [Math.ceil(steps / 2)] : []), steps];
  return [bars, element("span", "axis", ...ticks.map((tick) => element("span", "", String(tick))))];
}

function parentView(layer, { name, activations, shares }) {
  const input = tile();
  const now = shares[iteration.valueAsNumber - 1];
  const activation = activations[iteration.valueAsNumber - 1] ?? activations.at(-1);
  const places = placeNames(layer, input);
  const view = element("div", "", input);
  if (input.classList.contains("words")) {
    [...input.children].forEach((word, at) => {
      word.style.background = heat(now[0][at], layer.reach, 0.65);
      word.title = times(now[0][at]);
    });
  } else if (input.classList.contains("lines")) {
    view.append(...timeline(layer, places, now[0]));
  } else {
    input.append(overlay(layer, now));
  }
  view.append(element("p", "caption feeders", readout(places, now.flat())));
  const level = element("span", "bar", activation.toFixed(2));
  level.style.setProperty("--share", activation);
  level.title = "its activation";
  const title = element("span", "", /^\d+$/.test(name) ? "class " : "", element("bdi", "", name));
  return element("figure", "", element("figcaption", "", title, level), view);
}

function branch({ name, activation, share, box, children }, top) {
  const input = tile();
  if (box) {
    const [left, upper, right, lower] = box;
    const frame = element("span", "frame");
    frame.style.inset = [upper, 1 - right, 1 - lower, left].map((at) => `${100 * at}%`).join(" ");
    input.append(frame);
  }
  const figures = activation.toFixed(2) + (top ? "" : ` · ${(100 * share).toFixed(0)}%`);
  const caption = element("figcaption", "", element("bdi", "", name), element("span", "", figures));
  const below = children.map((child) => branch(child, false));
  const item = element("li", "", element("figure", "", input, caption));
  if (below.length) item.append(element("ul", "", ...below));
  return item;
}

function redraw() {
  const layer = data[example()].layers[layerChoice.value];
  iterationShown.textContent = `${iteration.value} of ${iteration.max}`;
  least.textContent = times(Math.max(0, 1 - layer.reach));
  most.textContent = times(1 + layer.reach);
  // Nothing sends less than nothing, so the blue end of the scale may be cut short.
  root.querySelector(".legend").style.setProperty("--blue", Math.min(1, 1 / layer.reach));
  const views = layer.parents.map((parent) => parentView(layer, parent));
  root.querySelector(".parents").replaceChildren(...views);
}

function choose() {
  const { tree } = data[example()];
  if (tree) {
    const list = root.querySelector(".tree");
    list.replaceChildren(branch(tree, true));
    list.parentElement.scrollLeft = (list.offsetWidth - list.parentElement.clientWidth) / 2;
  }
  redraw();
}

iteration.max = data[0].layers[0].parents[0].shares.length;
iteration.value = iteration.max;
root.querySelector(".controls").addEventListener("input", redraw);
onPick(() => {
  choose();
  root.querySelector(".parents figure").scrollIntoView({ block: "nearest" }); // phones are short
});
choose();
