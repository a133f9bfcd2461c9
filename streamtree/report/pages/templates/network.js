// Colours the network's nodes for the chosen protocol, measure and frame. network_player.py makes the data.
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("frames").textContent);
  const form = document.querySelector("#player form");
  const [slider, play, picker] = [byId("time"), byId("play"), byId("picker")];
  const view = byId("nodes").closest(".wide");
  const KEY_WIDTH = 320;
  const nodes = [...byId("nodes").children];
  const names = nodes.map((node) => node.textContent);
  const lastFrame = data.periods.length - 1;
  let protocol, scale, levels, timer;

  function span(text, style) {
    const element = Object.assign(document.createElement("span"), { textContent: text });
    Object.assign(element.style, style);
    return element;
  }

  function shape(tag, attributes, text = "") {
    const element = document.createElementNS(byId("key").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return Object.assign(element, { textContent: text });
  }

  const circleOf = (node) => ["cx", "cy", "r"].map((name) => Number(node.getAttribute(name)));

  function ring(node, size = 1.3) {
    const [x, y, r] = circleOf(node);
    return `M${x} ${y - size * r}a${size * r} ${size * r} 0 1 0 0.01 0`;
  }

  function cross(node) {
    const [x, y, r] = circleOf(node);
    const arm = 0.6 * r;
    return `M${x - arm} ${y - arm}L${x + arm} ${y + arm}M${x - arm} ${y + arm}L${x + arm} ${y - arm}`;
  }

  function showFrame() {
    const frame = slider.valueAsNumber;
    let crosses = "";
    nodes.forEach((node, index) => {
      const level = levels.getUint16(2 * (frame * nodes.length + index), true);
      const state = { [data.down]: "down", [data.unknown]: "no rows" }[level] ?? scale.words[level];
      node.setAttribute("fill", scale.fills[level] ?? "white");
      node.firstChild.textContent = `${names[index]}: ${state}`;
      if (level === data.down) crosses += cross(node);
    });
    byId("crosses").setAttribute("d", crosses);
    byId("rings").setAttribute("d", data.cut[frame].map((index) => ring(nodes[index])).join(""));
    byId("facts").querySelectorAll("dd").forEach((cell, at) => (cell.textContent = protocol.facts[frame][at]));
    byId("period").value = slider.ariaValueText = data.names[frame];
    byId("map-title").textContent = `${protocol.name}, ${data.names[frame]}`;
    const picked = nodes[picker.value];
    byId("picked").setAttribute("d", picked ? ring(picked, 1.1) : "");
    byId("reading").value = picked?.textContent ?? "";
    const symbols = [crosses && "crossed: down", data.cut[frame].length && "dashed ring: a failed link", picked && `bold ring on ${picked.textContent}`];
    byId("symbols").textContent = symbols.filter(Boolean).join("; ");
  }

  // The key is part of the picture, so that a saved map has it.
  function showKey() {
    const step = KEY_WIDTH / scale.ramp.length;
    const middle = (index) => ((index + 0.5) * KEY_WIDTH) / scale.ticks.length;
    byId("key-title").textContent = scale.title;
    byId("key").replaceChildren(
      ...scale.ramp.map((fill, index) => shape("rect", { x: index * step, width: step + 1, height: 10, fill })),
      ...scale.ticks.map((text, index) => shape("text", { x: middle(index), y: 24 }, text)),
    );
  }

  // On a narrow screen the map scrolls sideways.
  function showPicked() {
    showFrame();
    const box = nodes[picker.value]?.getBoundingClientRect();
    if (box) view.scrollLeft += box.left - view.getBoundingClientRect().left - view.clientWidth / 2;
  }

  // The title and the key stay in view while the map scrolls under them.
  view.onscroll = () => {
    const shift = view.scrollLeft / byId("legend").ownerSVGElement.getScreenCTM().a;
    byId("legend").setAttribute("transform", `translate(${shift})`);
  };

  // A mark takes the first of two rows that has room. Failing that, it is a bare tick with a tooltip.
  function showMarks() {
    const freeFrom = [-Infinity, -Infinity];
    byId("marks").replaceChildren();
    for (const [period, kind] of protocol.marks) {
      const mark = span(kind, { left: `${Math.min(100, (100 * period) / (data.periods[lastFrame] || 1))}%` });
      mark.title = `${kind} at period ${period.toLocaleString("en")}`;
      byId("marks").append(mark);
      const row = freeFrom.findIndex((free) => free <= mark.offsetLeft);
      if (row < 0) mark.replaceChildren();
      else freeFrom[row] = mark.offsetLeft + mark.offsetWidth;
      mark.className = `row${row}`;
    }
  }

  function showChoice() {
    const choice = new FormData(form);
    protocol = data.protocols[choice.get("protocol")];
    scale = data.scales[choice.get("measure")];
    const bytes = Uint8Array.from(atob(protocol.levels[choice.get("measure")]), (byte) => byte.charCodeAt(0));
    levels = new DataView(bytes.buffer);
    showKey();
    showMarks();
    showFrame();
  }

  function pause() {
    timer = clearInterval(timer);
    play.textContent = "Play";
  }

  function step() {
    slider.stepUp();
    showFrame();
    if (slider.valueAsNumber === lastFrame) pause();
  }

  play.onclick = () => {
    if (timer) return pause();
    if (slider.valueAsNumber === lastFrame) slider.value = 0;
    showFrame();
    play.textContent = "Pause";
    timer = setInterval(step, Math.min(400, 12000 / (lastFrame + 1)));
  };
  window.onresize = showMarks;
  slider.oninput = showFrame;
  form.onchange = showChoice;
  picker.onchange = showPicked;
  nodes.forEach((node, index) => {
    node.onclick = () => {
      picker.value = index;
      showFrame();
    };
  });
  showChoice();
  showPicked();
})();
