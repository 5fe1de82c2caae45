// Names come from files and programs. They reach the page only as text nodes.
"use strict";

const HISTORY_POINTS = 60;
const SHOWN_CLIENTS = 20;
const trends = new Map();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

function fillTable(id, heads, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  fill(id, line("th", heads), ...rows.map((cells) => line("td", cells)));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const count = (value) => Math.round(value).toLocaleString("en");
const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [length, name] = units.find(([unit]) => seconds >= unit) || units[3];
  return `${Number((seconds / length).toPrecision(3))} ${name}`;
}

function bar(share) {
  const filled = element("div", "");
  filled.style.width = percent(share || 0);
  return element("div", "bar", filled);
}

function sparkline(values) {
  const canvas = Object.assign(element("canvas", ""), { width: 320, height: 72 });
  const pen = Object.assign(canvas.getContext("2d"), { strokeStyle: colour("gpu"), lineWidth: 3 });
  const top = Math.max(...values) || 1;
  const first = HISTORY_POINTS - values.length;
  values.forEach((value, i) => pen.lineTo(((first + i) * 320) / (HISTORY_POINTS - 1), 69 - (66 * value) / top));
  pen.stroke();
  return canvas;
}

function showRates(now, before) {
  const grown = (figure) => figure(now) - figure(before);
  const rate = (figure) => grown(figure) / grown((stats) => stats.uptime_seconds);
  const grants = (stats) => sum(stats.latency.grant.counts);
  const errors = (stats) => sum(Object.values(stats.errors)) - stats.errors.cancelled;
  const rates = [
    ["Bricks granted a second", rate(grants), count],
    ["Slot hit rate", grown((stats) => stats.gpu.hits) / grown((stats) => stats.gpu.hits + stats.gpu.misses), percent],
    ["Mean wait for a brick", grown((stats) => stats.latency.grant.sum_seconds) / grown(grants), duration],
    ["Uploaded a second", rate((stats) => stats.uploads.bytes), size],
    ["Tiles decoded a second", rate((stats) => stats.tiles.misses), count],
    ["Errors a second", rate(errors), count],
  ];
  fill("rates", ...rates.map(([name, value, text]) => {
    // The first sample has none before it, and so no rates.
    trends.set(name, trends.has(name) ? [...trends.get(name), value || 0].slice(-HISTORY_POINTS) : []);
    const figure = element("div", "large", Number.isFinite(value) ? text(value) : "–");
    return element("div", "", figure, element("div", "soft", name), sparkline(trends.get(name)));
  }));
}

function showStages({ bottleneck, queues }) {
  const waiting = {
    leases: `${count(queues.admission)} batches`,
    reading: `${count(queues.reading)} bricks`,
    deriving: `${count(queues.deriving)} chunks`,
    packing: `${count(queues.packing)} tiles`,
    uploading: `${count(queues.uploading)} bricks`,
  };
  fill("bottleneck", bottleneck.stage === "idle" ? "none" : bottleneck.stage);
  fill("advice", bottleneck.advice);
  fillTable("stages", ["Waiting for", "Share of the time", "", "Queue"], Object.entries(waiting).map(
    ([stage, queue]) => [stage, bar(bottleneck.shares[stage]), percent(bottleneck.shares[stage]), queue]));
}

function showPools(stats) {
  const tiers = [["Slots", stats.gpu], ["Host blocks", stats.host], ["Decoded tiles", stats.tiles]];
  fillTable("pools", ["", "", "Used", "Of", "Hits", "Evictions"], tiers.map(([name, tier]) => [
    name, bar(tier.used_bytes / tier.capacity_bytes), size(tier.used_bytes), size(tier.capacity_bytes),
    percent(tier.hits / (tier.hits + tier.misses)), count(tier.evictions)]));
  const { blocks, voxel_bytes: plain, used_bytes: packed } = stats.packed;
  fill("packed", `${count(blocks)} tiles are packed, ${size(plain)} in ${size(packed)}. `,
    `The GPU has decoded ${size(stats.decoding.gpu_bytes)}, and the CPU ${size(stats.decoding.cpu_bytes)}. `,
    `${count(stats.leases)} leases are held. ${count(stats.zero_bricks)} bricks were zero, and took no slot.`);
  const errors = Object.entries(stats.errors).filter(([, times]) => times > 0);
  if (stats.readers.lost > 0) errors.push(["readers lost", stats.readers.lost]);
  fill("errors", errors.map(([kind, times]) => `${count(times)} ${kind.replace("_", " ")}`).join(", ") || "Nothing.");
}

function showClients({ client_list: clients, quota_bytes: quota }) {
  clients.sort((a, b) => b.quota_used_bytes - a.quota_used_bytes || a.id - b.id);
  const rows = clients.slice(0, SHOWN_CLIENTS).map((client) => [
    `${client.pid} ${client.program || ""}`, client.interactive ? "yes" : "no", count(client.queued_bricks),
    size(client.quota_used_bytes), bar(client.quota_used_bytes / quota)]);
  if (clients.length > rows.length) rows.push([`and ${clients.length - rows.length} more`]);
  fillTable("clients", ["Process", "Drawing", "Bricks in open batches", "Leased", `Quota of ${size(quota)}`],
    rows.length > 0 ? rows : [["None is connected."]]);
}

function residenceMap(level, side) {
  const rows = level.gpu[side];
  const cell = Math.max(4, Math.min(16, Math.floor(128 / Math.max(rows.length, rows[0].length))));
  const canvas = Object.assign(element("canvas", ""), { width: rows[0].length * cell, height: rows.length * cell });
  const pen = canvas.getContext("2d");
  const colours = { gpu: colour("gpu"), host: colour("host"), empty: colour("empty") };
  rows.forEach((row, y) => [...row].forEach((_, x) => {
    const tier = ["gpu", "host"].find((name) => level[name][side][y][x] !== "0");
    pen.fillStyle = colours[tier || "empty"];
    pen.globalAlpha = tier ? 0.35 + (0.65 * Number(level[tier][side][y][x])) / 9 : 1;
    pen.fillRect(x * cell, y * cell, cell - 1, cell - 1);
  }));
  return canvas;
}

function levelFigure(level) {
  const bricks = level.bricks[0] * level.bricks[1] * level.bricks[2];
  return element("figure", "", residenceMap(level, "front"), residenceMap(level, "top"), element("figcaption", "",
    `Level ${level.level}${level.labels ? " of labels" : ""}: ${count(level.gpu.bricks)} of ${count(bricks)} in slots`));
}

function showVolumes(volumes) {
  const articles = volumes.map((volume) => element("article", "",
    element("h3", "", volume.path === undefined ? `Volume ${volume.id}` : `${volume.path}  ${volume.array}`),
    element("p", "soft", `${volume.shape.join(" × ")} ${volume.dtype}, time ${volume.time}, channel ${volume.channel}. `,
      `${size(volume.gpu_bytes)} in slots, ${size(volume.host_bytes)} in host blocks. Open handles: ${volume.handles}.`),
    element("div", "levels", ...volume.levels.map(levelFigure))));
  if (volumes.length === 0) articles.push("None is open or cached.");
  if (volumes.some((volume) => volume.path === undefined)) {
    articles.push(element("p", "soft", "Any local user can open this page, so it names no file. --http-paths shows them."));
  }
  fill("volumes", ...articles);
}

async function refresh(before) {
  let now = null;
  try {
    now = await (await fetch("stats", { signal: AbortSignal.timeout(8000) })).json();
  } catch (error) {
    fill("trouble", "The daemon does not answer. These are its last figures.");
  }
  document.body.classList.toggle("lost", now === null);
  setTimeout(refresh, 1000, now);
  if (now === null) return;
  fill("daemon", `${now.version} on ${now.device} · bricks of ${now.brick} with ghost ${now.ghost} · up ${duration(now.uptime_seconds)}`);
  fill("trouble", now.readers.stuck > 0 ? "A reader is stuck in a file system. The daemon's log names the file." : "");
  showRates(now, before && before.uptime_seconds < now.uptime_seconds ? before : now);
  showStages(now);
  showPools(now);
  showClients(now);
  showVolumes(now.volume_list);
}

refresh(null);
