const saved = JSON.parse(document.getElementById("data").textContent);
const REFRESH_MS = 700;

function clusterView({ jobs, daemons }) {
  const jobRows = [...jobs].reverse().map((job) => [
    tag("a", { href: `#${job.name}` }, tag("code", {}, job.name)), job.title, job.client, state(job.state),
    [meter(job.done, job.state === "failed" ? "var(--bad)" : undefined), percent(job.done)], whole(job.vertices), duration(job.seconds),
  ]);
  return [
    section("Jobs", "", jobs.length ? table(["Job", "Work", "Script", "State", "Done", "Vertices", "Time"], jobRows, 1) : faint(saved ? "The script ran no job." : "No job has run yet.")),
    (!saved || daemons.length > 0) && daemonsView(daemons),
  ];
}

function daemonsView(daemons) {
  const rows = daemons.map((each) => [
    [each.host, " ", faint(each.place)], each.rack, state(each.state),
    [meter(each.running / each.workers), `${Math.min(each.running, each.workers)} of ${each.workers}`],
    [meter(each.memory_used / each.memory), `${size(each.memory_used)} of ${size(each.memory)}`],
    `${size(each.scratch_used)} used, ${size(each.scratch_free)} free`,
  ]);
  return section("Daemons", "", rows.length ? table(["Host", "Rack", "State", "Busy workers", "Memory", "Scratch"], rows, -1) : faint("No daemon has joined."));
}

function figuresView(job) {
  const figures = {
    State: state(job.state), Time: duration(job.seconds), Vertices: `${whole(total(job.stages.map((each) => each.won)))} of ${whole(job.vertices)}`,
    Retries: whole(total(job.stages.map((each) => each.retries))), Written: size(total(job.stages.map((each) => each.written))),
    Spilled: size(total(job.stages.map((each) => each.spilled))),
    ...(job.stats.remote_bytes ? { "Across the network": size(job.stats.remote_bytes) } : {}),
    ...(job.waiting_for ? { "Waiting for": job.waiting_for } : {}),
  };
  return tag("section", { class: "figures", "aria-label": "Summary" },
    Object.entries(figures).map(([name, value]) => tag("div", {}, tag("span", {}, name), tag("b", {}, value))));
}

function stagesView(job) {
  const sampled = job.stages.some((stage) => stage.phases.length);
  const rows = job.stages.map((stage) => [
    [dot(colour(stage.number)), stage.title], whole(stage.records), size(stage.written), stage.spilled ? size(stage.spilled) : faint("none"), duration(stage.seconds), skew(stage),
    stage.skew.length ? `${duration(stage.skew[stage.skew.length >> 1][0])} / ${duration(stage.skew.at(-1)[0])}` : "",
    ...(sampled ? [phaseBar(stage.phases)] : []),
  ]);
  const titles = ["Stage", "Records", "Written", "Spilled", "Time", "Vertices, quickest first", "Median / slowest", ...(sampled ? ["Spent on"] : [])];
  return section("Skew", "how evenly each stage's work is shared", table(titles, rows));
}

function jobView(job) {
  const named = (number) => [dot(colour(number)), job.stages.find((each) => each.number === number)?.title];
  const workersSeconds = total(job.phases.map(([, seconds]) => seconds));
  const legend = job.phases.map(([name, seconds]) => tag("span", {}, dot(phaseColour(name)), name, " ", faint(percent(seconds / workersSeconds))));
  const advised = (text, colon = text.indexOf(":") + 1) => tag("li", {}, tag("b", {}, text.slice(0, colon)), withCode(text.slice(colon)));
  const hidden = job.workers > job.lanes.length ? `; the first ${job.lanes.length} of ${whole(job.workers)} workers` : "";
  return [
    figuresView(job),
    job.error && section("Failure", "", tag("pre", {}, job.error)),
    job.advice.length > 0 && section("What to change", "", tag("ul", {}, job.advice.map((text) => advised(text)))),
    section("Stages", "", stageGraph(job)),
    section("Timeline", `each worker's attempts; red ones failed, grey ones were stopped${hidden}`, timeline(job)),
    workersSeconds > 0 && section("Where the time went", `${duration(workersSeconds)} over all workers`, phaseBar(job.phases, "tall"), tag("div", { class: "legend" }, legend)),
    job.stages.some((stage) => stage.won) && stagesView(job),
    job.path.length > 0 && section("Critical path", "the last vertex of each stage that the end waited for",
      table(["Stage", "Daemon", "Began", "Took"], job.path.map((each) => [named(each.stage), each.daemon, duration(each.began), duration(each.ended - each.began)]))),
    job.hottest.length > 0 && section("Hottest lines", "of your own code, with what they call",
      table(["Line", "CPU time"], job.hottest.map(([place, seconds]) => [tag("code", {}, place), [meter(seconds / job.hottest[0][1]), duration(seconds)]]))),
    job.errors.length > 0 && section("Errors", "", job.errors.map((each) =>
      tag("details", { id: `attempt-${each.number}` },
        tag("summary", {}, tag("b", {}, each.headline),
          faint(each.count > 1 && `${whole(each.count)} times, first `, `on ${each.daemon} at ${duration(each.at)}`), tag("div", {}, named(each.stage))),
        tag("pre", {}, each.text)))),
    job.counters.length > 0 && section("Counters", "", table(["Name", "Total"], job.counters)),
    job.lines.length > 0 && section("Log", "the latest lines", tag("pre", { id: "log" }, job.lines.map((each) => [faint(duration(each.at).padStart(8), " "), each.text, "\n"]))),
  ];
}

const chosen = () => location.hash.slice(1).match(/^[0-9a-f]{14}$/)?.[0];
let drawn = "";

// Only what differs is touched, so that clicks, tooltips, scrolling and open tracebacks outlast a refresh.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  const follows = old.id === "log" && old.scrollTop + old.clientHeight >= old.scrollHeight - 4;
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [had, has] = [[...old.childNodes], [...fresh.childNodes]];
  has.forEach((child, place) => (had[place] ? update(had[place], child) : old.append(child)));
  for (const extra of had.slice(has.length)) extra.remove();
  if (follows) old.scrollTo(0, 1e9);
}

function draw(data) {
  const text = JSON.stringify(data), main = document.querySelector("main");
  // Drawing again would drop what the reader is selecting.
  if (text === drawn || (drawn && !getSelection().isCollapsed)) return;
  drawn = text;
  const before = new Map([...main.children].map((each) => [each.ariaLabel, each]));
  const views = (data.stages ? jobView(data) : clusterView(data)).filter(Boolean);
  for (const [name, old] of before) if (!views.some((each) => each.ariaLabel === name)) old.remove();
  views.forEach((view, place) => {
    const old = before.get(view.ariaLabel);
    if (old) return update(old, view);
    main.insertBefore(view, main.children[place] ?? null);
    view.querySelector("#log")?.scrollTo(0, 1e9);
  });
  update(document.querySelector("nav"), tag("nav", {}, data.stages && [tag("a", { href: "#all" }, "Jobs"), " / ", tag("code", {}, data.name), `  ${data.client}`]));
}

async function refresh() {
  if (saved) {
    const only = !location.hash && saved.jobs.length === 1 && saved.jobs[0];
    return draw(saved.jobs.find((job) => job.name === chosen()) || only || saved);
  }
  const [asked, link] = [chosen(), document.getElementById("link")];
  try {
    const answer = await fetch((asked ? `jobs/${asked}` : "cluster") + location.search);
    link.textContent = answer.ok ? "" : answer.status === 404 ? "The manager no longer has this job" : "The manager has a new key";
    const data = answer.ok && (await answer.json());
    if (data && asked === chosen()) draw(data);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    link.textContent = "The manager is not answering";
  }
}

addEventListener("hashchange", () => { drawn = ""; scrollTo(0, 0); refresh(); });
(async function keepUp() {
  await refresh();
  if (!saved) setTimeout(keepUp, REFRESH_MS);
})();
