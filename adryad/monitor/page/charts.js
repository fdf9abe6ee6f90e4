const NODE = { width: 230, height: 142, across: 120, down: 18 };
const PHASES = ["user code", "parsing", "serializing", "grouping and sorting", "spilling", "writing files", "other"];
const IDLE = { waiting: "var(--faint)", "waiting for a core": "var(--idle)", "failed or stopped": "var(--bad)" };

function rewritesOf(job, stage) {
  const mine = Object.entries(job.stats.refinements).filter(([name]) => name.startsWith(`${stage.name}: `));
  return mine.map(([name, count]) => `${count} ${name.slice(stage.name.length + 2)}`);
}

function stageGraph(job) {
  const depth = new Map(job.stages.map((stage) => [stage.number, 0]));
  const edges = job.edges.filter((edge) => edge.source !== edge.target && depth.has(edge.source) && depth.has(edge.target));
  for (let round = 0; round < Math.min(depth.size, 50); round++)
    for (const edge of edges)
      depth.set(edge.target, Math.min(depth.size - 1, Math.max(depth.get(edge.target), depth.get(edge.source) + 1)));
  // A stage stands just before its first reader, so that a join's short side does not cross the long one.
  for (const stage of [...job.stages].sort((one, other) => depth.get(other.number) - depth.get(one.number))) {
    const readers = edges.filter((edge) => edge.source === stage.number).map((edge) => depth.get(edge.target));
    if (readers.length) depth.set(stage.number, Math.max(depth.get(stage.number), Math.min(...readers) - 1));
  }
  const filledRows = [], at = new Map();
  for (const stage of job.stages) {
    const sources = edges.filter((edge) => edge.target === stage.number && at.has(edge.source)).map((edge) => at.get(edge.source).row);
    const column = depth.get(stage.number), row = Math.max(filledRows[column] ?? 0, sources.length ? Math.min(...sources) : 0);
    filledRows[column] = row + 1;
    at.set(stage.number, { x: column * (NODE.width + NODE.across), y: row * (NODE.height + NODE.down), row, stage });
  }
  const arrows = edges.map((edge) => {
    const from = at.get(edge.source), to = at.get(edge.target);
    const [x0, y0, x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2, to.x, to.y + NODE.height / 2];
    const label = (text, shift) => shape("text", { x: x0 + (NODE.across - 20) / 2, y: y0 + shift, "text-anchor": "middle" }, text);
    return [
      shape("path", { d: `M${x0} ${y0}H${x1 - 16}V${y1}H${x1 - 1}m-6 -4l6 4l-6 4`, fill: "none", "stroke-linejoin": "round", stroke: "var(--faint)" }),
      edges.find((each) => each.source === edge.source) === edge &&
        [label(edge.pattern, -7), label(`${edge.transport}, ${size(from.stage.written)}`, 16)],
    ];
  });
  const nodes = [...at.values()].map(({ x, y, stage }) =>
    tag("div", { class: "node", title: [stage.name, ...rewritesOf(job, stage)].join("\n"),
      style: `left:${x}px;top:${y}px;width:${NODE.width}px;height:${NODE.height}px;border-top-color:${colour(stage.number)}` },
      tag("b", {}, stage.title),
      meter(stage.done, colour(stage.number)),
      faint(stage.won < stage.vertices && `${whole(stage.won)} of `, counted(stage.vertices, "vertex", "vertices"),
        `, ${amount(stage.records)} ${stage.records === 1 ? "record" : "records"}`),
      tag("div", { class: "rewrite" }, rewritesOf(job, stage).join(", "))));
  const width = filledRows.length * (NODE.width + NODE.across) - NODE.across;
  const height = Math.max(0, ...filledRows.filter(Boolean)) * (NODE.height + NODE.down) - NODE.down;
  const zoom = Math.max(0.7, Math.min(1, 1150 / width));
  return tag("div", { class: "graph", style: `width:${width}px;height:${height}px;zoom:${zoom}` }, shape("svg", { width, height }, arrows), nodes);
}

function timeline(job) {
  const [left, width, pitch] = [210, 930, job.lanes.length > 24 ? 13 : 24];
  const x = (seconds) => left + (width * seconds) / (job.seconds || 1), bottom = job.lanes.length * pitch;
  const titles = new Map(job.stages.map((stage) => [stage.number, stage.title]));
  const unit = job.seconds > 6 * 3600 ? 3600 : job.seconds > 240 ? 60 : 1;
  const rough = (job.seconds || 1) / unit / 8, power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((each) => each * power >= rough) * power * unit;
  const ticks = Array.from({ length: Math.floor(job.seconds / step) + 1 }, (_, count) => [
    shape("path", { d: `M${x(count * step)} 0V${bottom + 3}`, stroke: "var(--line)" }),
    shape("text", { x: x(count * step), y: bottom + 16, "text-anchor": "middle" }, count ? duration(count * step) : "0"),
  ]);
  const lanes = job.lanes.map((lane, row) => [
    shape("text", { x: left - 10, y: (row + 0.5) * pitch + 4, "text-anchor": "end" }, `${lane.daemon.length > 28 ? `${lane.daemon.slice(0, 18)}…${lane.daemon.slice(-9)}` : lane.daemon} #${lane.worker + 1}`),
    lane.spans.map(([stage, began, ended, outcome, count]) =>
      shape("rect", {
        x: x(began), y: row * pitch + 2, width: Math.max(1, x(ended) - x(began) - (count > 1 ? 0 : 1)), height: pitch - 4, rx: count > 1 ? 0 : 2,
        fill: { failed: "var(--bad)", lost: "var(--bad)", stopped: "var(--faint)" }[outcome] ?? colour(stage),
        opacity: outcome === "won" || outcome === "failed" ? 1 : 0.5,
      }, shape("title", {}, `${titles.get(stage)}\n${count > 1 ? `${count} attempts, ` : ""}${outcome}, ${duration(ended - began)}`))),
  ]);
  return shape("svg", { viewBox: `0 0 ${left + width + 24} ${bottom + 22}`, width: "100%", role: "img" }, ticks, lanes);
}

function skew(stage) {
  const longest = Math.max(1e-9, ...stage.skew.map(([seconds]) => seconds)), pitch = Math.min(12, 144 / stage.skew.length);
  return shape("svg", { width: 144, height: 24, style: "vertical-align:middle" }, stage.skew.map(([seconds, records], place) => {
    const height = Math.max(1, (24 * seconds) / longest);
    return shape("rect", { x: place * pitch, y: 24 - height, width: pitch - 1, height, fill: colour(stage.number) },
      shape("title", {}, `${duration(seconds)}, ${counted(records, "record")}`));
  }));
}

const phaseColour = (name) => IDLE[name] ?? colour(PHASES.indexOf(name));

function phaseBar(phases, kind = "") {
  const all = total(phases.map(([, seconds]) => seconds));
  return tag("span", { class: `meter ${kind}` }, phases.map(([name, seconds]) =>
    filled(portion(seconds / all, phaseColour(name)), { title: `${name}: ${duration(seconds)}` }, [])));
}
