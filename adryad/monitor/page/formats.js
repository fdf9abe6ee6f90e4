"use strict";
// Everything is built with these two, which make text nodes of strings. No markup is ever parsed.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((each) => each || each === 0));
  return node;
}
const tag = (name, attributes, ...children) => filled(document.createElement(name), attributes, children);
const shape = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

const amount = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const whole = new Intl.NumberFormat("en").format;
const percent = (share) => `${Math.round(100 * share)}%`;
const colour = (number) => `var(--c${number % 8})`;
const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;
const total = (numbers) => numbers.reduce((sum, each) => sum + each, 0);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? tag("code", {}, part) : part));
const state = (name) => tag("span", { class: `state ${name}` }, name);
const dot = (fill) => tag("span", { class: "dot", style: `background:${fill}` });
const faint = (...text) => tag("span", { class: "faint" }, text);
const portion = (share, fill) => tag("span", { style: `width:${100 * Math.min(1, share)}%;background:${fill}` });
const meter = (share, fill = "var(--live)") => tag("span", { class: "meter" }, portion(share, fill));

function table(titles, rows, wide = 0) {
  const cells = (row) => row.map((cell, place) => tag("td", place === wide ? { class: "wide" } : {}, cell));
  const head = tag("tr", {}, titles.map((title) => tag("th", {}, title)));
  return tag("table", {}, head, rows.map((row) => tag("tr", {}, cells(row))));
}

const section = (title, note, ...body) =>
  tag("section", { "aria-label": title }, tag("h2", {}, title, note && tag("small", {}, note)), body);
