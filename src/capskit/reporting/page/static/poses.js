// Runs the decoder in the page, so that a slider redraws the image at once.

const { root, data, example, onPick } = openSection("poses");
const { reach } = data;
const PREVIEWS = [-1, -0.5, 0, 0.5, 1];
const MOST_PREVIEWED = 32; // dimensions

function unpack(text, Kind) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Kind(bytes.buffer);
}

const layers = data.decoder.layers.map(({ weight, bias }) => ({
  weight: unpack(weight.values, weight.bits === 8 ? Int8Array : Int16Array),
  scales: unpack(weight.scales, Float32Array),
  bias: unpack(bias, Float32Array),
}));

/** The other classes' capsules are zero, so the first layer reads only the columns of `slot`. */
function decode(slot, pose) {
  let values = Float32Array.from(pose);
  layers.forEach(({ weight, scales, bias }, depth) => {
    const inputs = values;
    const columns = weight.length / bias.length;
    const first = depth === 0 ? slot * pose.length : 0;
    values = bias.map((offset, row) => {
      let sum = 0;
      for (let at = 0, from = row * columns + first; at < inputs.length; at++) {
        sum += weight[from + at] * inputs[at];
      }
      sum = sum * scales[row] + offset;
      return depth === layers.length - 1 ? 1 / (1 + Math.exp(-sum)) : Math.max(sum, 0);
    });
  });
  return values;
}

const rows = data.examples[0].pose.map((_, dimension) => {
  const slider = Object.assign(element("input"), { type: "range", step: 0.01, autocomplete: "off" });
  slider.setAttribute("aria-label", `Dimension ${dimension}`);
  const previews = dimension < MOST_PREVIEWED ? PREVIEWS.map(() => element("canvas")) : [];
  const shown = element("b");
  const strip = element("span", "strip", ...previews);
  const caption = element("span", "caption", `dimension ${dimension}`, shown);
  root.querySelector(".sliders").append(element("label", "", caption, strip, slider));
  return { slider, previews, shown };
});

function redraw() {
  const { slot, pose } = data.examples[example()];
  const offsets = rows.map(({ slider }) => slider.valueAsNumber);
  const moved = pose.map((value, at) => value + offsets[at]);
  paint(root.querySelector(".view canvas"), decode(slot, moved), data.decoder.shape);
  rows.forEach(({ shown }, at) => {
    shown.textContent = offsets[at] ? `${offsets[at] > 0 ? "+" : ""}${offsets[at].toFixed(2)}` : "";
  });
}

function reset() {
  for (const { slider } of rows) Object.assign(slider, { min: -reach, max: reach, value: 0 });
  redraw();
}

function choose() {
  const { name, slot, pose } = data.examples[example()];
  root.querySelector(".view figcaption").replaceChildren("drawn as ", element("bdi", "", name));
  rows.forEach(({ previews }, dimension) => {
    previews.forEach((canvas, at) => {
      const moved = pose.map((value, each) => value + (each === dimension) * PREVIEWS[at] * reach);
      paint(canvas, decode(slot, moved), data.decoder.shape);
    });
  });
  reset();
}

root.querySelector(".sliders").addEventListener("input", redraw);
root.querySelector("button").addEventListener("click", reset);
addEventListener("pageshow", redraw); // a browser may put the sliders back after Back
onPick(choose);
choose();
