// Reads a chart's values off its table of numbers, by pointer, touch or arrow keys, and saves it as SVG.
function readOff(figure) {
  const plot = figure.querySelector(".plot"), svg = plot.firstChild;
  const [head, ...all] = figure.querySelector("table").rows, rows = all.filter(({ dataset: { x, y } }) => x || y);
  const cursor = make("div", plot, { className: "cursor", hidden: true });
  const output = make("output", plot, { hidden: true });
  let current = -1;
  const show = index => {
    current = index;
    cursor.hidden = output.hidden = !rows[index];
    if (!rows[index]) return;
    const { cells, dataset: { x, y } } = rows[index];
    output.replaceChildren();
    make("strong", output, { textContent: cells[0].textContent });
    for (const cell of [...cells].slice(1).filter(cell => cell.textContent && !head.cells[cell.cellIndex].matches(".on-request:not(.picked)"))) {
      make("span", output, { textContent: `${head.cells[cell.cellIndex].textContent}: ${cell.textContent}` });
    }
    const box = svg.getBoundingClientRect(), outer = plot.getBoundingClientRect();
    const left = box.left - outer.left + (x ?? 0) * box.width / 100, top = box.top - outer.top + (y ?? 0) * box.height / 100;
    cursor.style.cssText = `left:${left}px;top:${top}px;width:${x ? 0 : box.width}px;height:${y ? 0 : box.height}px`;
    const beside = x > 50 ? left - output.offsetWidth - 12 : x ? left + 12 : outer.width;
    output.style.cssText = `left:${Math.max(0, Math.min(beside, outer.width - output.offsetWidth))}px;top:${y ? top + 16 : 0}px`;
  };
  const point = event => {
    const box = svg.getBoundingClientRect();
    const away = (percent, start, size, at) => percent ? start + percent * size / 100 - at : 0;
    const distances = rows.map(({ dataset: { x, y } }) =>
      Math.hypot(away(x, box.left, box.width, event.clientX), away(y, box.top, box.height, event.clientY)));
    show(distances.indexOf(Math.min(...distances)));
  };
  plot.onpointermove = plot.onpointerdown = point;
  // After a touch the values stay, until the reader touches something else.
  plot.onpointerleave = event => event.pointerType === "touch" || show(-1);
  figure.onblur = () => show(-1);
  figure.onkeydown = event => {
    const last = rows.length - 1, next = Math.min(current + 1, last), previous = Math.max(current - 1, 0);
    const index = { ArrowRight: next, ArrowDown: next, ArrowLeft: previous, ArrowUp: previous, Home: 0, End: last, Escape: -1 }[event.key];
    if (index === undefined || event.target !== figure) return;
    event.preventDefault();
    show(index);
  };
}

// Lets the reader pick a series that has no colour of its own, and draws it from the chart's numbers.
function offerOthers(figure) {
  const [head, ...rows] = figure.querySelector("table").rows, others = [...head.querySelectorAll(".on-request")];
  if (!others.length) return;
  const caption = figure.querySelector("figcaption"), svg = figure.querySelector("[viewBox]"), { width, height } = svg.viewBox.baseVal;
  const key = make("span", caption, { hidden: true }), label = new Text();
  key.append(make("i", key, { className: "line", style: "color:#7b2fbe" }), label);
  const choice = make("select", caption, { ariaLabel: "Draw another" });
  choice.add(new Option(`Draw one of ${others.length} more…`, ""));
  others.sort((a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true }));
  for (const other of others) choice.add(new Option(other.textContent, other.cellIndex));
  const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
  for (const [name, value] of [["stroke", "#7b2fbe"], ["stroke-width", 3], ["stroke-linecap", "round"]]) path.setAttribute(name, value);
  choice.onchange = () => {
    const picked = head.cells[choice.value || -1];
    for (const other of others) other.classList.toggle("picked", other === picked);
    key.hidden = !picked;
    label.data = picked?.textContent ?? "";
    let steps = "", isDown = false;
    for (const row of picked ? rows : []) {
      const text = row.cells[picked.cellIndex].textContent.replaceAll(",", "");
      if (text) steps += `${isDown ? "L" : "M"}${row.dataset.x * width / 100} ${(1 - text / figure.dataset.top) * height}h0`;
      isDown = Boolean(text);
    }
    path.setAttribute("d", steps);
  };
}

// The chart as a file of its own, with the heading, the title and the legend that the page gives it.
function asFile(figure) {
  const add = (parent, tag, attributes, text = "") => {
    const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    element.textContent = text;
    return element;
  };
  const plot = figure.querySelector(".plot"), room = side => parseFloat(plot.style["padding" + side]);
  const { width, height } = plot.querySelector("[viewBox]").viewBox.baseVal, whole = room("Left") + width + room("Right") + 20;
  const file = add(new DocumentFragment(), "svg", { "font-family": "sans-serif", "font-size": 13 });
  add(file, "rect", { width: "100%", height: "100%", fill: "#fff" });
  let x = 10, y = 4;
  for (const line of figure.closest("section").querySelector("h2").textContent.match(/\S.{0,70}(?=\s|$)|\S+/g)) {
    add(file, "text", { x, y: y += 18, "font-weight": "bold" }, line);
  }
  add(file, "text", { x, y: y += 20 }, `${figure.querySelector(".axis").textContent} (${document.title})`);
  add(file, "svg", { x: x + room("Left"), y: y += 16, width, height, overflow: "visible" }).append(...plot.firstChild.cloneNode(true).childNodes);
  y += height + room("Bottom") + 18;
  for (const key of figure.querySelectorAll("figcaption :not([hidden]) > i")) {
    const text = key.nextSibling.data, size = 36 + 7.5 * text.length, isLine = key.matches(".line, .dashed");
    if (x + size > whole) [x, y] = [10, y + 18];
    const pen = { stroke: key.style.color, "stroke-width": isLine ? 2 : 10, "stroke-dasharray": key.matches(".dashed") ? 4 : "none" };
    add(file, "path", { d: `M${x} ${y - 4}h${isLine ? 14 : key.matches(".mark") ? 3 : 10}`, ...pen });
    add(file, "text", { x: x + 18, y }, text);
    x += size;
  }
  file.setAttribute("viewBox", `0 0 ${whole} ${y + 10}`);
  file.setAttribute("width", whole);
  file.setAttribute("height", y + 10);
  return new Blob([new XMLSerializer().serializeToString(file)], { type: "image/svg+xml" });
}

for (const figure of document.querySelectorAll("figure")) {
  readOff(figure);
  offerOthers(figure);
  const name = `${document.title} ${figure.querySelector(".axis").textContent}`.replace(/[^\p{L}\d]+/gu, "-");
  const save = make("a", figure, { className: "save", textContent: "Save as SVG", href: "#", download: name + ".svg" });
  save.onclick = save.oncontextmenu = () => { save.href = URL.createObjectURL(asFile(figure)); };
}
