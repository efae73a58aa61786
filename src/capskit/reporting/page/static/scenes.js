// Draws a scene's objects, parts and votes. Angles are in radians, anticlockwise.

const { root, data, example, tile, onPick } = openSection("scenes");
const [turn, step] = root.querySelectorAll(".controls input");
const [turnShown, stepShown] = root.querySelectorAll(".controls output");
const [picture, readout] = [root.querySelector(".scene image"), root.querySelector(".readout")];
const layer = (name) => root.querySelector(`.scene .${name}`);
const hasParts = root.querySelectorAll("thead th").length > 4;
const UNCLAIMED = "#9aa3b2";

const view = () => data.scenes[example()][turn.valueAsNumber];
const state = () => view().steps[step.valueAsNumber];
const colourOf = (index) => (index < 0 ? UNCLAIMED : PALETTE[index % PALETTE.length]);
const partsOf = (object) => [...state().owner.keys()].filter((part) => state().owner[part] === object);
const degrees = (angle) => Math.round((180 / Math.PI) * Math.atan2(Math.sin(angle), Math.cos(angle)));
const angleText = (label, angle) => (data.oriented[label] ? `${degrees(angle)}°` : "none");

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(picture.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function arrow(x, y, angle, length, stroke) {
  const transform = `translate(${x} ${y}) rotate(${-degrees(angle)})`;
  return shape("path", { d: `M0 0V${-length}m-1.2 1.8l1.2-1.8l1.2 1.8`, transform, stroke });
}

/** A line from a part to where it puts the centre of its object. */
function voteLine(part, [, , x, y], stroke, opacity) {
  const [x1, y1] = view().parts[part];
  return shape("line", { x1, y1, x2: x, y2: y, stroke, opacity });
}

/** A part's vote for the class of its object, or else its heaviest. */
function usedVote(part) {
  const label = state().objects[state().owner[part]]?.label;
  return view().votes[part].find(([type]) => type === label) ?? view().votes[part][0];
}

function colourParts(colour, opacity) {
  [...layer("parts").children].forEach((dot, part) => {
    dot.setAttribute("fill", colour(part));
    dot.setAttribute("opacity", opacity(part));
  });
}

function showAll() {
  const { owner, share, objects } = state();
  const colour = (part) => colourOf(objects[owner[part]]?.label ?? -1);
  colourParts(colour, (part) => 0.45 + 0.55 * share[part]);
  const claimed = [...owner.keys()].filter((part) => owner[part] >= 0);
  const lines = claimed.map((part) => voteLine(part, usedVote(part), colour(part), 0.3 * share[part]));
  layer("votes").replaceChildren(...lines);
  const joined = hasParts ? ` ${claimed.length} of ${owner.length} parts have joined one.` : "";
  readout.textContent = `Objects found: ${objects.length}.${joined}`;
}

function showObject(object) {
  const { owner, share, group, objects } = state();
  const own = partsOf(object);
  const isOwn = (part) => owner[part] === object;
  colourParts((part) => colourOf(isOwn(part) ? group[part] : -1), (part) => (isOwn(part) ? 1 : 0.2));
  const lines = own.map((part) => voteLine(part, usedVote(part), colourOf(group[part]), share[part]));
  layer("votes").replaceChildren(...lines);
  const groups = new Set(own.map((part) => group[part])).size;
  const members = hasParts ? ` Parts: ${own.length}. Groups: ${groups}.` : "";
  const { label, score } = objects[object];
  readout.replaceChildren(element("bdi", "", data.classes[label]), ` scores ${score.toFixed(2)}.${members}`);
}

function showPart(part) {
  const votes = view().votes[part].filter(([, weight], rank) => !rank || weight >= 1);
  colourParts((each) => (each === part ? "#fff" : UNCLAIMED), (each) => (each === part ? 1 : 0.2));
  const marks = votes.flatMap((vote) => {
    const [label, , x, y, angle] = vote;
    const line = voteLine(part, vote, colourOf(label), 1);
    return data.oriented[label] ? [line, arrow(x, y, angle, 7, colourOf(label))] : [line];
  });
  layer("votes").replaceChildren(...marks);
  const words = votes.flatMap(([label, weight, , , angle], rank) => [
    rank ? ", and " : "This part votes ",
    `${Math.round(weight)}% for `,
    element("bdi", "", data.classes[label]),
    data.oriented[label] ? ` at ${degrees(angle)}°` : "",
  ]);
  readout.replaceChildren(...words, `. Its object has ${Math.round(100 * state().share[part])}% of it.`);
}

function onPointing(target, show) {
  for (const event of ["pointerenter", "focus"]) target.addEventListener(event, show);
  for (const event of ["pointerleave", "blur"]) target.addEventListener(event, showAll);
  return target;
}

function outline({ label, centre: [x, y], angle, box }, index) {
  const [radius, stroke] = [Math.max(...box) / 2 + 1.5, colourOf(label)];
  const axis = data.oriented[label] ? [arrow(x, y, angle, radius + 2, stroke)] : [];
  const whole = shape("g", {}, shape("circle", { cx: x, cy: y, r: radius, stroke }), ...axis);
  return onPointing(whole, () => showObject(index));
}

function row({ label, score, angle, scale }, index) {
  const name = element("th", "", element("bdi", "", data.classes[label]));
  name.style.borderLeft = `6px solid ${colourOf(label)}`;
  const cells = [score.toFixed(2), angleText(label, angle), scale.toFixed(2)];
  if (hasParts) cells.push(String(partsOf(index).length));
  const made = element("tr", "", name, ...cells.map((text) => element("td", "", text)));
  return onPointing(Object.assign(made, { tabIndex: 0 }), () => showObject(index));
}

function redraw() {
  const [angle, middle] = [(360 * turn.valueAsNumber) / (Number(turn.max) + 1), data.side / 2];
  picture.setAttribute("href", tile().querySelector("img").src);
  picture.setAttribute("transform", `rotate(${-angle} ${middle} ${middle})`);
  turnShown.textContent = `${angle}°`;
  const iterations = step.value === step.max ? step.dataset.last : step.value;
  stepShown.textContent = iterations === "0" ? "0 (no routing)" : iterations;
  const dots = view().parts.map(([cx, cy], part) =>
    onPointing(shape("circle", { cx, cy, r: 0.6 }), () => showPart(part)),
  );
  layer("parts").replaceChildren(...dots);
  layer("objects").replaceChildren(...state().objects.map(outline));
  root.querySelector("tbody").replaceChildren(...state().objects.map(row));
  showAll();
}

for (const slider of [turn, step]) slider.addEventListener("input", redraw);
onPick(redraw);
redraw();
