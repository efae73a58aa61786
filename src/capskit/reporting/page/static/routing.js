// Lays each parent's couplings over the input, and draws the parse tree.

const { root, data, example, tile, onPick } = openSection("routing");
const layerChoice = root.querySelector("select");
const iteration = root.querySelector(".controls input");
const [iterationShown, least, most] = root.querySelectorAll(".controls output");
const OVERLAY_SIDE = 480;

function heat(share, reach, strongest) {
  const opacity = strongest * Math.min(1, Math.abs(share - 1) / reach);
  return `rgba(${share > 1 ? "255, 122, 20" : "50, 120, 240"}, ${opacity.toFixed(3)})`;
}

function overlay({ rows, columns, reach }, shares, strongest) {
  const canvas = Object.assign(element("canvas"), { width: OVERLAY_SIDE, height: OVERLAY_SIDE });
  const pen = canvas.getContext("2d");
  const [ys, xs] = [rows, columns].map((edges) => edges.map((at) => Math.round(at * OVERLAY_SIDE)));
  shares.forEach((row, y) => {
    row.forEach((share, x) => {
      pen.fillStyle = heat(share, reach, strongest);
      pen.fillRect(xs[x], ys[y], xs[x + 1] - xs[x], ys[y + 1] - ys[y]);
    });
  });
  return canvas;
}

function parentView(layer, { name, activation, shares }) {
  const input = tile();
  const now = shares[iteration.valueAsNumber - 1];
  if (input.classList.contains("words")) {
    [...input.children].forEach((word, at) => {
      word.style.background = heat(now[0][at], layer.reach, 0.65);
    });
  } else {
    input.append(overlay(layer, now, input.classList.contains("lines") ? 0.5 : 0.85));
  }
  const level = element("span", "bar", activation.toFixed(2));
  level.style.setProperty("--share", activation);
  level.title = "its activation";
  return element("figure", "", element("figcaption", "", element("bdi", "", name), level), input);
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
  least.textContent = `${Math.max(0, 1 - layer.reach).toFixed(2)}×`;
  most.textContent = `${(1 + layer.reach).toFixed(2)}×`;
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
onPick(choose);
choose();
