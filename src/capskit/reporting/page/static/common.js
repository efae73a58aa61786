// What the sections share. Strings go into the page as text nodes only, never as markup.

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A section's root, its data, and the example that its picker names. */
function openSection(name) {
  const root = document.getElementById(name);
  const chosen = () => root.querySelector(".picker input:checked");
  return {
    root,
    data: JSON.parse(document.getElementById(`${name}-data`).textContent),
    example: () => Number(chosen().value),
    tile: () => chosen().parentElement.querySelector(".tile").cloneNode(true),
    onPick: (action) => root.querySelector(".picker").addEventListener("change", action),
  };
}

/** `values` from 0 to 1, laid out as `shape`: [channel, y, x] for an image, or [line, step]. */
function paint(canvas, values, shape) {
  if (shape.length === 2) return paintLines(canvas, values, shape);
  const [channels, height, width] = shape;
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let colour = 0; colour < 3; colour++) {
      const plane = channels === 3 ? colour : 0;
      image.data[4 * pixel + colour] = 255 * values[plane * width * height + pixel];
    }
    image.data[4 * pixel + 3] = 255;
  }
  Object.assign(canvas, { width, height });
  canvas.closest(".large")?.style.setProperty("--aspect", width / height);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function paintLines(canvas, values, [lines, steps]) {
  const [width, height] = [480, 320];
  Object.assign(canvas, { width, height, className: "smooth" });
  const pen = canvas.getContext("2d");
  pen.lineWidth = 3;
  for (let line = 0; line < lines; line++) {
    pen.strokeStyle = PALETTE[line];
    pen.beginPath();
    for (let step = 0; step < steps; step++) {
      pen.lineTo(((step + 0.5) / steps) * width, (0.95 - 0.9 * values[line * steps + step]) * height);
    }
    pen.stroke();
  }
}

// A phone hides scroll bars, so a box that has more to show says so.
addEventListener("load", () => {
  for (const box of document.querySelectorAll(".scroll, .picker.words")) {
    const cue = element("p", "caption cue");
    box.after(cue);
    new ResizeObserver(() => {
      const [wide, tall] = [box.scrollWidth > box.clientWidth + 1, box.scrollHeight > box.clientHeight + 1];
      cue.textContent = wide ? "Scroll sideways for more →" : tall ? "Scroll down in the box for more ↓" : "";
    }).observe(box);
  }
});
