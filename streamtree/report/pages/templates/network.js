// Colours the network's nodes for the chosen protocol, measure and frame. network_player.py makes the data.
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("frames").textContent);
  const form = document.querySelector("#player form");
  const [slider, play] = [byId("time"), byId("play")];
  const nodes = [...byId("nodes").children];
  const names = nodes.map((node) => node.textContent);
  const lastFrame = data.periods.length - 1;
  let protocol, scale, levels, timer;

  function span(text, style) {
    const element = Object.assign(document.createElement("span"), { textContent: text });
    Object.assign(element.style, style);
    return element;
  }

  const circleOf = (node) => ["cx", "cy", "r"].map((name) => Number(node.getAttribute(name)));

  function ring(node) {
    const [x, y, r] = circleOf(node);
    return `M${x} ${y - 1.3 * r}a${1.3 * r} ${1.3 * r} 0 1 0 0.01 0`;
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
      const level = levels.charCodeAt(frame * nodes.length + index);
      const state = { [data.down]: "down", [data.unknown]: "no rows" }[level] ?? scale.words[level];
      node.setAttribute("fill", scale.fills[level] ?? "white");
      node.firstChild.textContent = `${names[index]}: ${state}`;
      if (level === data.down) crosses += cross(node);
    });
    byId("crosses").setAttribute("d", crosses);
    byId("rings").setAttribute("d", data.cut[frame].map((index) => ring(nodes[index])).join(""));
    byId("facts").querySelectorAll("dd").forEach((cell, at) => (cell.textContent = protocol.facts[frame][at]));
    byId("period").value = slider.ariaValueText = `period ${data.periods[frame].toLocaleString("en")}`;
  }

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
    levels = atob(protocol.levels[choice.get("measure")]);
    byId("key-title").textContent = scale.title;
    byId("key").replaceChildren(...scale.ticks.map((text) => span(text)));
    byId("key").style.backgroundImage = `linear-gradient(to right, ${scale.ramp})`;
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
  showChoice();
})();
