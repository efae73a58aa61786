// Draws a scene's objects, parts and votes. Angles are in radians, anticlockwise.

const { root, data, example, tile, onPick } = openSection("scenes");
const [turn, step] = root.querySelectorAll(".controls input");
const [turnShown, stepShown] = root.querySelectorAll(".controls output");
const [picture, readout] = [root.querySelector(".scene image"), root.querySelector(".readout")];
const layer = (name) => root.querySelector(`.scene .${name}`);
const hasParts = root.querySelectorAll("thead th").length > 4;
const UNCLAIMED = "#9aa3b2";
const SAME_PLACE = 8; // pixels

// What the reader chose: a row of the objects and one of the parts, or null. It outlasts hovering.
const chosen = { object: null, part: null, place: null };

const view = () => data.scenes[example()][turn.valueAsNumber];
const state = () => view().steps[step.valueAsNumber];
const colourOf = (index) => (index < 0 ? UNCLAIMED : PALETTE[index % PALETTE.length]);
const partsOf = (object) => [...state().owner.keys()].filter((part) => state().owner[part] === object);
const degrees = (angle) => Math.round((180 / Math.PI) * Math.atan2(Math.sin(angle), Math.cos(angle)));
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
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
  const joined = hasParts ? ` Of its ${counted(owner.length, "part")}, ${claimed.length} belong to an object.` : "";
  readout.textContent = `The model finds ${counted(objects.length, "object")} in this scene.${joined}`;
}

function showObject(object) {
  const { owner, share, group, objects } = state();
  const own = partsOf(object);
  const isOwn = (part) => owner[part] === object;
  colourParts((part) => colourOf(isOwn(part) ? group[part] : -1), (part) => (isOwn(part) ? 1 : 0.2));
  const lines = own.map((part) => voteLine(part, usedVote(part), colourOf(group[part]), share[part]));
  layer("votes").replaceChildren(...lines);
  const groups = new Set(own.map((part) => group[part])).size;
  const members = hasParts ? ` It has ${counted(own.length, "part")} in ${counted(groups, "group")}.` : "";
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
  const owner = state().objects[state().owner[part]];
  const share = `. It gives ${Math.round(100 * state().share[part])}% of itself to the object “`;
  const ending = owner ? [share, element("bdi", "", data.classes[owner.label]), "”."] : [". It belongs to no object."];
  readout.replaceChildren(...words, ...ending);
}

function showChosen() {
  [...root.querySelectorAll("tbody tr")].forEach((each, at) => each.classList.toggle("chosen", at === chosen.object));
  if (chosen.part !== null) showPart(chosen.part);
  else if (chosen.object !== null) showObject(chosen.object);
  else showAll();
}

/** Where an object would be if the scene were not turned. */
function uprightPlace({ centre: [x, y] }) {
  const angle = (2 * Math.PI * turn.valueAsNumber) / (Number(turn.max) + 1);
  const [across, down] = [x - data.side / 2, y - data.side / 2];
  return [across * Math.cos(angle) - down * Math.sin(angle), across * Math.sin(angle) + down * Math.cos(angle)];
}

function choose(object, part = null) {
  Object.assign(chosen, { object, part, place: object === null ? null : uprightPlace(state().objects[object]) });
  showChosen();
}

/** After a slider has moved, the chosen object is the one that now lies in its place. */
function findChosenAgain() {
  const distances = state().objects.map((each) => {
    const [x, y] = uprightPlace(each);
    return chosen.place ? Math.hypot(x - chosen.place[0], y - chosen.place[1]) : Infinity;
  });
  const least = Math.min(...distances);
  Object.assign(chosen, { object: least < SAME_PLACE ? distances.indexOf(least) : null, part: null });
}

/** A mouse shows what a click would choose. */
function choosable(target, choice) {
  target.addEventListener("click", (event) => {
    event.stopPropagation();
    choose(...choice());
  });
  target.addEventListener("pointerenter", ({ pointerType }) => {
    const [object, part = null] = choice();
    if (pointerType === "mouse") part === null ? showObject(object) : showPart(part);
  });
  target.addEventListener("pointerleave", showChosen);
  return target;
}

/** A part stands for its object, or for one that it lies on, until that object is chosen. */
function choiceAt(part) {
  const [x, y] = view().parts[part];
  const covers = ({ centre, box }) => Math.hypot(x - centre[0], y - centre[1]) < Math.max(...box) / 2 + 1.5;
  const object = state().owner[part] >= 0 ? state().owner[part] : state().objects.findIndex(covers);
  if (object < 0) return [null, part];
  return object === chosen.object ? [object, part] : [object];
}

function onKey(event) {
  const move = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  const next = (items, now) => items.at(now === null ? Math.min(0, move) : (items.indexOf(now) + move) % items.length) ?? null;
  if (event.key === "Escape") choose(null);
  else if (/Left|Right/.test(event.key)) choose(next([...state().objects.keys()], chosen.object));
  else if (move) choose(chosen.object, next(partsOf(chosen.object ?? -1), chosen.part));
  else return;
  event.preventDefault();
}

function outline({ label, centre: [x, y], angle, box }, index) {
  const [radius, stroke] = [Math.max(...box) / 2 + 1.5, colourOf(label)];
  const axis = data.oriented[label] ? [arrow(x, y, angle, radius + 2, stroke)] : [];
  const whole = shape("g", {}, shape("circle", { cx: x, cy: y, r: radius, stroke }), ...axis);
  return choosable(whole, () => [index]);
}

function row({ label, score, angle, scale }, index) {
  const name = element("th", "", element("bdi", "", data.classes[label]));
  name.style.borderLeft = `6px solid ${colourOf(label)}`;
  const cells = [score.toFixed(2), angleText(label, angle), scale.toFixed(2)];
  if (hasParts) cells.push(String(partsOf(index).length));
  const made = element("tr", "", name, ...cells.map((text) => element("td", "", text)));
  return choosable(made, () => [index]);
}

function redraw() {
  const [angle, middle] = [(360 * turn.valueAsNumber) / (Number(turn.max) + 1), data.side / 2];
  picture.setAttribute("href", tile().querySelector("img").src);
  picture.setAttribute("transform", `rotate(${-angle} ${middle} ${middle})`);
  turnShown.textContent = `${angle}°`;
  const iterations = step.value === step.max ? step.dataset.last : step.value;
  stepShown.textContent = iterations === "0" ? "0 (no routing)" : iterations;
  const dots = view().parts.map(([cx, cy], part) =>
    choosable(shape("circle", { cx, cy, r: 0.6 }), () => choiceAt(part)),
  );
  layer("parts").replaceChildren(...dots);
  layer("objects").replaceChildren(...state().objects.map(outline));
  root.querySelector("tbody").replaceChildren(...state().objects.map(row));
  findChosenAgain();
  showChosen();
}

for (const slider of [turn, step]) slider.addEventListener("input", redraw);
picture.ownerSVGElement.addEventListener("keydown", onKey);
picture.ownerSVGElement.addEventListener("click", () => choose(null));
onPick(() => {
  chosen.place = null;
  redraw();
});
redraw();
