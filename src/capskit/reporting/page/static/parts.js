// Draws an image from its parts, as kernels/rendering/reference.py defines it.

const { root, data, example, onPick } = openSection("parts");
const [count, threshold] = root.querySelectorAll(".controls input");
const [countShown, thresholdShown] = root.querySelectorAll(".controls output");
const colouring = root.querySelector("select");
const [height, width] = data.size;
const channels = data.background.mean.length;
const side = data.templates[0][0].length;
let wanted = Infinity; // parts, as the user last chose

const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

/** A bilinear sample at x and y from -1 to 1, and zero outside. */
function sample(plane, x, y) {
  const [across, down] = [x, y].map((at) => ((at + 1) * (side - 1)) / 2);
  let sum = 0;
  for (const row of [Math.floor(down), Math.floor(down) + 1]) {
    for (const column of [Math.floor(across), Math.floor(across) + 1]) {
      const nearness = (1 - Math.abs(down - row)) * (1 - Math.abs(across - column));
      sum += nearness * (plane[row]?.[column] ?? 0);
    }
  }
  return sum;
}

function tintOf(part) {
  const index = colouring.value === "object" ? data.owners[example()][part] : part;
  const colour = PALETTE[index % PALETTE.length];
  return [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16) / 255);
}

/** The image of those parts, as values and their shape. */
function draw(parts) {
  const [tinted, summed] = [colouring.value !== "none", data.mixing === "sum"];
  const [planes, area] = [tinted ? 3 : channels, width * height];
  const backgroundWeight = summed ? 1 : Math.exp(data.background.logit);
  const weights = new Float64Array(area).fill(backgroundWeight);
  const values = new Float64Array(planes * area).map((_, at) =>
    tinted ? 0 : backgroundWeight * data.background.mean[Math.floor(at / area)],
  );
  for (const part of parts) {
    const [inverse, colours] = [data.inverse[example()][part], data.colours[example()][part]];
    const tint = tintOf(part);
    for (let pixel = 0; pixel < area; pixel++) {
      const x = (2 * (pixel % width)) / (width - 1) - 1;
      const y = (2 * Math.floor(pixel / width)) / (height - 1) - 1;
      const [u, v] = inverse.map(([a, b, c]) => a * x + b * y + c);
      const samples = data.templates[part].map((plane) => sample(plane, u, v));
      const alpha = summed ? 1 : samples.pop();
      const mixed = data.mixing === "everywhere" ? Math.exp(alpha) : alpha;
      const weight = data.presence[example()][part] * mixed;
      if (!summed) weights[pixel] += weight;
      for (let plane = 0; plane < planes; plane++) {
        const value = tinted
          ? mean(samples) * mean(colours) * tint[plane]
          : samples[plane] * colours[plane];
        values[plane * area + pixel] += weight * value;
      }
    }
  }
  return [values.map((value, at) => value / weights[at % area]), [planes, height, width]];
}

/** The corners of a part's template, as shares of the canvas. */
function outline(part) {
  const [[a, b, c], [d, e, f]] = data.inverse[example()][part];
  return [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([u, v]) => {
    const x = (e * (u - c) - b * (v - f)) / (a * e - b * d);
    const y = (a * (v - f) - d * (u - c)) / (a * e - b * d);
    return [0.5 + (x * (width - 1)) / (2 * width), 0.5 + (y * (height - 1)) / (2 * height)];
  });
}

function present() {
  const presence = data.presence[example()];
  const asCaptioned = (part) => Number(presence[part].toFixed(2));
  const parts = [...presence.keys()].filter((part) => asCaptioned(part) >= threshold.valueAsNumber);
  return parts.sort((one, other) => presence[other] - presence[one]);
}

function redraw() {
  const shown = present().slice(0, count.valueAsNumber);
  paint(root.querySelector(".view canvas"), ...draw(shown));
  const corners = shown.length ? outline(shown.at(-1)).flat().filter(Number.isFinite) : [];
  root.querySelector("polygon").setAttribute("points", corners.length === 8 ? corners : "");
  countShown.textContent = `${shown.length} of ${count.max}`;
  root.querySelector(".view figcaption").textContent = `${shown.length} ${shown.length === 1 ? "part" : "parts"}`;
  root.querySelectorAll(".layers figure").forEach((figure, at) => {
    figure.classList.toggle("waiting", at >= shown.length);
  });
}

function list() {
  const figures = present().map((part) => {
    const canvas = element("canvas");
    paint(canvas, ...draw([part]));
    const caption = `part ${part}, presence ${data.presence[example()][part].toFixed(2)}`;
    return element("figure", "", element("span", "tile", canvas), element("figcaption", "", caption));
  });
  root.querySelector(".layers").replaceChildren(...figures);
  redraw();
}

function choose() {
  thresholdShown.textContent = threshold.valueAsNumber.toFixed(2);
  count.max = present().length;
  count.value = Math.min(wanted, count.max);
  list();
}

count.addEventListener("input", () => {
  wanted = count.value === count.max ? Infinity : count.valueAsNumber;
  redraw();
});
colouring.addEventListener("input", list);
threshold.addEventListener("input", () => {
  const layers = root.querySelector(".layers");
  layers.style.minHeight = `${layers.offsetHeight}px`; // or the page would move under the slider
  choose();
});
onPick(choose);
choose();
