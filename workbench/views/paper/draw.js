// Lays a figure out by measuring its text, since the fonts are this computer's. Lengths are plotly's pixels.
const SVG = "http://www.w3.org/2000/svg";
const PAD = 3, LINE = 15, SPARE = 600, HATCH_PITCH = 4.5;
const TICKS = "g[class$=tick] > text, .annotation.tick";

const all = (root, selector) => [...root.querySelectorAll(selector)];
const box = (node) => node.getBoundingClientRect();
const inked = (root, selector) => all(root, selector).filter((node) => node.textContent.trim() && box(node).width);
// A line's box is taller than its letters.
const meet = (a, b, gap = 1) => a.left < b.right + gap && b.left < a.right + gap && a.top < b.bottom - 2 && b.top < a.bottom - 2;

function shift(node, x, y) {
  node.setAttribute("transform", `translate(${x},${y}) ${node.getAttribute("transform") ?? ""}`);
}

// Plotly shrinks the minor ticks of a logarithmic axis.
const oneSize = (root, font) => all(root, "text").forEach((node) => (node.style.fontSize = `${font.size}px`));

// Panels side by side that each have a vertical axis need room for it between them.
function part(layout, across) {
  const named = (side) => Object.keys(layout).filter((name) => new RegExp(`^${side}axis\\d*$`).test(name)).map((name) => layout[name]);
  const inner = named("y").map((axis) => [axis, layout[`xaxis${axis.anchor?.slice(1)}`]?.domain?.[0]]).filter(([, start]) => start > 0);
  for (const start of new Set(inner.map(([, each]) => each))) {
    const lines = Math.max(...inner.map(([axis]) => axis.title?.text?.split("<br>").length ?? 0));
    const domains = named("x").map((axis) => axis.domain ?? [0, 1]);
    const end = Math.max(0, ...domains.map(([, to]) => to).filter((to) => to <= start));
    const more = Math.max(0, (48 + LINE * lines) / across - (start - end)) / 2;
    for (const domain of domains) {
      if (domain[0] === start) domain[0] += more;
      if (domain[1] === end) domain[1] -= more;
    }
  }
}

function wrapped(text, width, font) {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.font = `${font.size}px ${font.family}`;
  const fits = (line) => pen.measureText(line.replace(/<[^>]*>/g, "").replace(/&#?\w+;/g, "x")).width <= width;
  const lines = (paragraph) => paragraph.split(" ").reduce((done, word) => {
    const joined = `${done.at(-1)} ${word}`;
    return done.length && fits(joined) ? [...done.slice(0, -1), joined] : [...done, word];
  }, []);
  return String(text).split("<br>").flatMap(lines).join("<br>");
}

// The layout with these margins, and with each text broken to the room that it then has.
function arranged({ data, layout: given, width, plotHeight }, left, right) {
  const layout = structuredClone(given), across = width - left - right, font = layout.font;
  part(layout, across);
  for (const [name, axis] of Object.entries(layout)) {
    if (!/^[xy]axis\d*$/.test(name)) continue;
    const [from, to] = axis.domain ?? [0, 1], length = (to - from) * (name[0] === "x" ? across : plotHeight);
    if (axis.title?.text) axis.title = { text: wrapped(axis.title.text, length + 6, font), font, standoff: 6 };
    const own = data.filter((each) => name[0] === "x" && (each.xaxis ?? "x") === `x${name.slice(5)}`);
    const words = own.flatMap((each) => (typeof each.x?.[0] === "string" ? each.x : [])), isNamed = axis.ticktext || words.length;
    // Names too close for level text are turned, and then each is best on one line.
    if (words.length && length / new Set(words).size < 55) axis.labelalias = Object.fromEntries(words.map((each) => [each, String(each).replaceAll("<br>", " ")]));
    if (name[0] === "x") axis.tickangle = isNamed ? "auto" : 0;
    axis.autotickangles = to - from < 1 ? [0, -90] : [0, -45, -90]; // a slant would reach into the next panel
    if (!axis.dtick && !axis.tickvals && !isNamed && name[0] === "x") axis.nticks = Math.max(3, Math.round(length / 45));
  }
  for (const note of layout.annotations ?? []) note.text = wrapped(note.text ?? "", across, font);
  const margin = { l: left, r: right, t: SPARE, b: SPARE, autoexpand: false };
  const legend = { title: layout.legend?.title, traceorder: "normal", itemsizing: "trace", maxheight: 1e5, x: 0, y: 1 };
  const title = layout.title?.text && { text: wrapped(layout.title.text, width - 2 * PAD, font), font, y: 1, yref: "paper", yanchor: "bottom", pad: { b: 2 * LINE } };
  return { ...layout, width, height: plotHeight + 2 * SPARE, margin, legend, title };
}

// All that is drawn but the legend, which is placed last.
function extent(root) {
  const drawn = [...inked(root, "text").filter((node) => !node.closest(".legend")), ...all(root, ".cbfill, .xlines-above, .ylines-above")];
  const boxes = [...drawn, ...all(root, ".barlayer .point path")].map(box).filter((each) => each.width || each.height);
  const least = (side) => boxes.reduce((end, each) => Math.min(end, each[side]), Infinity);
  const most = (side) => boxes.reduce((end, each) => Math.max(end, each[side]), -Infinity);
  return { left: least("left"), right: most("right"), top: least("top"), bottom: most("bottom") };
}

async function plotted(drawing) {
  const plot = document.body.appendChild(document.createElement("div"));
  let left = 50, right = PAD;
  for (let round = 0; round < 5; round++) {
    await Plotly.newPlot(plot, structuredClone(drawing.data), arranged(drawing, left, right), { staticPlot: true });
    oneSize(plot, drawing.layout.font);
    const ends = extent(plot), spare = [ends.left - PAD, drawing.width - PAD - ends.right];
    // Margins only grow after the first round, so that the rounds cannot go back and forth.
    const [l, r] = spare.map((each) => (round ? Math.min(each, 0) : each));
    if (round && l > -1 && r > -1) break;
    left = Math.min(Math.max(PAD, Math.ceil(left - l)), 0.62 * drawing.width);
    right = Math.min(Math.max(PAD, Math.ceil(right - r)), 0.3 * drawing.width);
  }
  const text = Plotly.Snapshot.toSVG(plot), names = plot.layout.annotations?.map((note) => note.name) ?? [];
  const cells = plot._fullData.filter((trace) => trace.meta === "cells" && trace.mode === "text").map((trace) => trace.uid);
  const cellWidth = Math.abs(plot._fullLayout.xaxis._m), cellHeight = Math.abs(plot._fullLayout.yaxis._m);
  const indices = all(plot, ".annotation").map((note) => note.dataset.index);
  Plotly.purge(plot);
  const svg = document.importNode(new DOMParser().parseFromString(text, "image/svg+xml").documentElement, true);
  document.body.replaceChildren(svg);
  all(svg, ".annotation").forEach((note, at) => note.classList.toggle("tick", names[indices[at]] === "tick"));
  for (const layer of cells.flatMap((uid) => all(svg, `.trace${uid}`))) {
    if (all(layer, "text").some((each) => box(each).width > cellWidth - 1) || cellHeight < 11) layer.remove();
  }
  return svg;
}

// Ticks that meet are thinned. Any other text moves out of the way, since it cannot be inferred.
function separate(svg, width) {
  const placed = [], isFree = (area, gap) => !placed.some((other) => meet(area, other, gap));
  for (const tick of inked(svg, TICKS)) {
    const isSlanted = /rotate\((?!0)/.test(tick.getAttribute("transform") ?? "");
    const isOnLines = tick.matches(".annotation"), isWord = isOnLines && !/^[-−≤\d]/.test(tick.textContent);
    if (isWord && !isFree(box(tick), 4)) shift(tick, 0, LINE + 6); // to the other side of its axis
    if (isSlanted || isFree(box(tick), isOnLines && !isWord ? 10 : 4)) placed.push(box(tick));
    else tick.remove();
  }
  placed.push(...all(svg, ".scatterlayer .trace:has(.textpoint) .point").map(box));
  for (const node of inked(svg, ".infolayer > g[class^=g-x], .bartext, .annotation:not(.tick), .textpoint")) {
    const { left, right, top, bottom } = box(node), x = Math.max(PAD - left, 0) + Math.min(width - PAD - right, 0);
    const steps = node.matches("[class^=g-x]") ? [0, 1, 2, 3, 4, 5, 6] : [0, -0.5, 0.5, -1, 1, -1.5, 1.5, -2, 2];
    const at = (y) => ({ left: left + x, right: right + x, top: top + y, bottom: bottom + y });
    const y = steps.map((step) => step * LINE).find((each) => isFree(at(each), 2)) ?? 0;
    if (x || y) shift(node, x, y);
    placed.push(at(y));
  }
}

// The legend's entries flow like words across the whole width, above `top`. Returns the new top.
function flowLegend(svg, width, top) {
  const legend = svg.querySelector(".legend");
  if (!legend) return top;
  const entries = all(legend, ".legendtitletext, .traces"), flow = svg.appendChild(document.createElementNS(SVG, "g"));
  all(legend, ".legendtoggle").forEach((each) => each.remove());
  let x = PAD, y = 0, tallest = 0;
  for (const entry of entries) {
    const holder = flow.appendChild(document.createElementNS(SVG, "g")), text = entry.querySelector("text");
    holder.append(entry);
    const keyEnd = Math.max(...all(entry, "path").map((each) => box(each).right));
    if (text && Number.isFinite(keyEnd)) shift(text, keyEnd + 4 - box(text).left, 0);
    while (text && box(holder).width > width - 2 * PAD && text.textContent.length > 4) {
      const middle = text.textContent.length >> 1;
      text.textContent = `${text.textContent.slice(0, middle - 1)}…${text.textContent.slice(middle + 1)}`;
    }
    const area = box(holder);
    if (x > PAD && x + area.width > width - PAD) [x, y, tallest] = [PAD, y + tallest, 0];
    shift(holder, x - area.left, y + Math.max(0, LINE - area.height) / 2 - area.top);
    x += text ? area.width + 12 : width;
    tallest = Math.max(tallest, LINE + 1, area.height);
  }
  legend.remove();
  const start = top - 5 - y - tallest;
  shift(flow, 0, start);
  return start;
}

// As strokes, since a browser prints an SVG pattern as pixels.
function hatch(svg, hatches) {
  for (const shape of all(svg, ".barlayer .point path, .legendpoints path")) {
    const strokes = hatches[shape.style.fill];
    if (!strokes) continue;
    const { x, y, width, height } = shape.getBBox(), pieces = [], x1 = x + width, y1 = y + height;
    const grid = (from, to, pitch = HATCH_PITCH) => {
      const first = Math.ceil(from / pitch);
      return Array.from({ length: Math.max(0, Math.ceil(to / pitch) - first) }, (_, at) => (first + at) * pitch);
    };
    const line = (...ends) => pieces.push("M{},{}L{},{}".replace(/{}/g, () => +ends.shift().toFixed(2)));
    if (strokes.includes("|")) grid(x, x1, 3.5).forEach((at) => line(at, y, at, y1));
    if (strokes.includes("-")) grid(y, y1, 3.5).forEach((at) => line(x, at, x1, at));
    if (strokes.includes(".")) grid(x + 0.5, x1 - 1, 3.5).forEach((u) => grid(y + 0.5, y1 - 0.5, 3.5).forEach((v) => line(u - 0.6, v, u + 0.6, v)));
    for (const slope of [-1, 1].filter((each) => strokes.includes(each < 0 ? "/" : "\\"))) {
      // Along a stroke, x − slope · y is constant.
      for (const at of slope < 0 ? grid(x + y, x1 + y1) : grid(x - y1, x1 - y)) {
        const ends = [at + slope * y, at + slope * y1].map((each) => Math.min(x1, Math.max(x, each)));
        line(...ends.flatMap((each) => [each, slope * (each - at)]));
      }
    }
    const over = shape.cloneNode();
    over.setAttribute("d", pieces.join(""));
    over.setAttribute("style", `fill:none;stroke:black;stroke-width:${strokes === "." ? 1.2 : 0.6}`);
    shape.after(over);
  }
}

async function draw(drawing) {
  const { width, plotHeight, pixelMm } = drawing;
  document.body.replaceChildren();
  document.body.style.cssText = "margin:0";
  const svg = await plotted(drawing);
  separate(svg, width);
  const ends = extent(svg), isFramed = svg.querySelector(".scatterlayer .trace") && !drawing.layout.yaxis?.scaleanchor;
  const top = flowLegend(svg, width, Math.min(ends.top, isFramed ? SPARE : Infinity)) - PAD;
  const height = Math.max(ends.bottom, isFramed ? SPARE + plotHeight : 0) + PAD - top;
  // A crisp edge is printed as a hairline, whatever its width.
  all(svg, "[shape-rendering]").forEach((node) => node.removeAttribute("shape-rendering"));
  hatch(svg, drawing.hatches);
  const size = [width, height].map((each) => `${+(each * pixelMm).toFixed(2)}mm`);
  svg.setAttribute("viewBox", `0 ${top} ${width} ${height}`);
  svg.setAttribute("width", size[0]);
  svg.setAttribute("height", size[1]);
  svg.style.display = "block";
  document.title = "";
  document.getElementById("head-style").textContent = `@page { size: ${size.join(" ")}; margin: 0 }`;
  return new XMLSerializer().serializeToString(svg);
}

// What `draw` left on the page, as a PNG file in base 64.
async function picture(dpi) {
  const svg = document.querySelector("svg"), image = new Image(), canvas = document.createElement("canvas");
  image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  await image.decode();
  [canvas.width, canvas.height] = [box(svg).width, box(svg).height].map((each) => Math.round((each * dpi) / 96));
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL().split(",")[1];
}
