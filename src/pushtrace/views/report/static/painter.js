// Draws the timeline. Items narrower than a pixel are gathered, so a frame costs one pass over those in sight.
"use strict";

const GUTTER = 200;
const AXIS_HEIGHT = 22;
/** Beyond these counts, lines would hide what they join. The chosen call's are always drawn. */
const MOST_LINKS = 150;
const MOST_ARROWS = 150;
const CHARACTER_WIDTH = 6.6;
const DIMMED = "line";

/** The style sheet's colours in the present theme, by the names of its variables. */
function readPalette(tones) {
  const probe = document.body.appendChild(element("i"));
  const names = ["paper", "stripe", "line", "ink", "quiet", "accent", "chosen", "loss", "scope", "on-tone", "range", "arrow", ...tones];
  const style = getComputedStyle(probe);
  const palette = { sans: style.getPropertyValue("--sans"), mono: style.getPropertyValue("--mono") };
  for (const name of names) {
    probe.style.color = `var(--${name})`;
    palette[name] = style.color;
  }
  probe.remove();
  return palette;
}

/** A cleared context that draws in CSS pixels. */
function contextOf(canvas, width, height) {
  const [wide, high] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== wide || canvas.height !== high) Object.assign(canvas, { width: wide, height: high });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}

function tickStep(nsPerPixel) {
  const least = Math.max(nsPerPixel * 120, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

/** One frame. `scene` has the report, its rows, the view and what is chosen. */
class Painter {
  constructor(canvas, scene) {
    Object.assign(this, scene);
    this.context = contextOf(canvas, this.width, this.height);
    this.scale = (this.width - GUTTER) / (this.to - this.from);
    this.weights = new Float32Array(this.width + 1);
    this.amounts = new Float32Array(this.width + 1);
    this.colours = new Array(this.width + 1);
  }

  x(time) {
    return GUTTER + (time - this.from) * this.scale;
  }

  y(row) {
    return AXIS_HEIGHT + row.top - this.scrollTop;
  }

  box(colour, x, y, width, height, alpha = 1) {
    this.context.globalAlpha = alpha;
    this.context.fillStyle = this.palette[colour];
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  write(text, colour, x, y, font = `11px ${this.palette.mono}`, align = "left") {
    Object.assign(this.context, { font, textAlign: align, fillStyle: this.palette[colour] });
    this.context.fillText(text, x, y + 0.5);
  }

  label(text, colour, x, y, room) {
    const fits = Math.floor(room / CHARACTER_WIDTH);
    if (fits >= Math.min(text.length, 4)) this.write(text.length > fits ? `${text.slice(0, fits - 1)}…` : text, colour, x, y);
  }

  paint() {
    const shown = this.rows.all.filter((row) => row.top !== null && this.y(row) + row.height > AXIS_HEIGHT && this.y(row) < this.height);
    const step = tickStep(1 / this.scale);
    const ticks = [];
    for (let tick = Math.ceil(this.from / step); tick * step <= this.to; tick++) ticks.push(tick * step);
    for (const tick of ticks) this.box("line", Math.round(this.x(tick)), 0, 1, this.height, 0.55);
    for (const row of shown) if (row.title) this.box("line", 0, this.y(row), this.width, 1, 0.7);
    this.#links();
    for (const row of shown) {
      if (row.shade) this.#shade(row);
      if (row.remark) this.write(row.remark, "quiet", GUTTER + 8, this.y(row) + row.height / 2, `italic 11px ${this.palette.sans}`);
      if (row.kind === "channel" || row.kind === "queue") this.#entries(row);
      else if (row.items) this.#spans(row);
    }
    this.#arrows();
    this.#outlineChosen();
    if (this.measured) this.#measure(...this.measured);
    this.box("paper", 0, 0, GUTTER, this.height);
    this.box("line", GUTTER - 1, 0, 1, this.height);
    for (const row of shown) this.#title(row);
    this.#axis(ticks, step);
  }

  #axis(ticks, step) {
    this.box("paper", 0, 0, this.width, AXIS_HEIGHT);
    this.box("line", 0, AXIS_HEIGHT, this.width, 1);
    for (const tick of ticks) {
      const x = Math.round(this.x(tick));
      this.box("line", x, 5, 1, AXIS_HEIGHT - 5);
      this.write(moment(tick, step), "quiet", x + 5, AXIS_HEIGHT / 2, `11px ${this.palette.sans}`);
    }
  }

  #title(row) {
    const [y, { sans }] = [this.y(row), this.palette];
    const middle = y + row.height / 2;
    if (row.kind === "heading") {
      this.box("chosen", 0, y, this.width, row.height);
      return this.write(`${this.rows.folded.has(row.process) ? "▸" : "▾"}  ${row.title}`, "ink", 12, middle, `700 12px ${sans}`);
    }
    if (row.title) this.box("line", 0, y, GUTTER, 1, 0.7);
    this.write(row.title, "ink", 12, middle, `12px ${sans}`);
    this.write(row.detail, "quiet", GUTTER - 8, middle, `11px ${sans}`, "right");
  }

  #callColour(call) {
    return this.matches && !this.matches[call] ? DIMMED : this.report.tones[this.report.calls.tone[call]];
  }

  #spanColour(row, item) {
    if (row.kind === "calls") return this.#callColour(item);
    const name = this.report.names[this.report.spans.name[item]];
    if (row.kind === "idle") return name.startsWith("certainly") ? "contexts" : "queries";
    if (row.kind === "gaps") return name.startsWith("lost") ? "loss" : "scope";
    return row.kind === "ranges" ? "range" : "quiet";
  }

  /** A pixel takes the colour of its weightiest item. A query never hides work, nor a dimmed call a match. */
  #gather(x, colour, weight) {
    const pixel = Math.floor(x);
    const rank = (weight + 1e-3) * (colour === DIMMED ? 1e-20 : colour === "queries" ? 1e-10 : 1);
    if (rank > this.weights[pixel]) {
      this.weights[pixel] = rank;
      this.colours[pixel] = colour;
    }
    return pixel;
  }

  #drain(draw) {
    for (let pixel = GUTTER; pixel <= this.width; pixel++) {
      if (this.weights[pixel]) draw(pixel, this.colours[pixel], this.amounts[pixel]);
    }
    this.weights.fill(0);
    this.amounts.fill(0);
  }

  #spans(row) {
    const { items } = row;
    const { report } = this;
    const [top, height] = [this.y(row) + 3, row.height - 5];
    const [first, end] = items.within(this.from, this.to);
    const isInstant = row.kind === "marks" || row.kind === "doorbells";
    for (let i = first; i < end; i++) {
      const item = items.rows[i];
      const left = Math.max(this.x(items.begins[item]), GUTTER);
      const width = Math.min(this.x(items.ends[i]), this.width) - left;
      if (width < 0) continue;
      const colour = this.#spanColour(row, item);
      if (width >= 2) {
        this.box(colour, left, top, width > 4 ? width - 0.5 : width, height);
        if (width < 24) continue;
        const text = row.kind === "calls" ? report.labelOf(item) : report.names[report.spans.name[item]];
        const isPale = colour === DIMMED || colour === "range" || colour === "queries";
        this.label(text, isPale ? "ink" : "on-tone", left + 4, top + height / 2, width - 6);
      } else if (isInstant && end - first <= MOST_LINKS) {
        this.#diamond(left, top + height / 2);
        const next = i + 1 < end ? this.x(items.begins[items.rows[i + 1]]) : this.width;
        this.label(report.names[report.spans.name[item]], "ink", left + 7, top + height / 2, next - left - 12);
      } else {
        this.amounts[this.#gather(left, colour, width)] += colour === "loss" ? 1 : width;
      }
    }
    const faintest = row.kind === "idle" ? 0.1 : 0.55;
    this.#drain((x, colour, cover) => this.box(colour, x, top, colour === "loss" ? 3 : 1, height, Math.min(faintest + cover, 1)));
  }

  #diamond(x, y) {
    const { context } = this;
    context.fillStyle = this.palette.quiet;
    context.beginPath();
    for (const [dx, dy] of [[0, -4], [4, 0], [0, 4], [-4, 0]]) context.lineTo(x + dx, y + dy);
    context.fill();
  }

  /** An entry is a moment, not a stretch: nothing records how long the GPU took. Its height is its size. */
  #entries(row) {
    const { entries } = this.report;
    const { rows } = row.items;
    const [bottom, room] = [this.y(row) + row.height - 2, row.height - 5];
    const [first, end] = row.items.within(this.from, this.to);
    const isQueue = row.kind === "queue";
    const amounts = isQueue ? entries.depth : entries.bytes;
    for (let i = first; i < end; i++) {
      const entry = rows[i];
      const x = this.x(entries.time[entry]);
      const colour = this.#callColour(entries.call[entry]);
      const pixel = this.#gather(x, isQueue ? "queries" : colour, Math.max(amounts[entry], 0));
      this.amounts[pixel] = Math.max(this.amounts[pixel], amounts[entry]);
      const gap = (i + 1 < end ? this.x(entries.time[rows[i + 1]]) : this.width) - x;
      if (!isQueue && gap > 54 && end - first <= MOST_LINKS) this.label(size(entries.bytes[entry]), "quiet", x + 6, bottom - 6, gap - 8);
    }
    const width = end - first <= MOST_LINKS ? 3 : 1;
    this.#drain((x, colour, amount) => {
      const share = isQueue ? amount / row.deepest : (Math.log2(amount + 1) - 2) / 10;
      const height = clamp(share, isQueue ? 0 : 0.15, 1) * room;
      this.box(colour, x - (width >> 1), bottom - height, width, height);
    });
  }

  /** What was not kept one by one: the darker, the more. */
  #shade(row) {
    const { width, counts } = row.shade;
    const most = counts.reduce((greatest, [, count]) => Math.max(greatest, count), 1);
    for (const [bin, count] of counts) {
      const [left, right] = [Math.max(this.x(bin * width), GUTTER), Math.min(this.x((bin + 1) * width), this.width)];
      for (let x = Math.floor(left); left < right && x < right; x++) {
        this.amounts[this.#gather(x, "scope", 1)] = Math.max(this.amounts[x], count / most);
      }
    }
    this.#drain((x, colour, share) => this.box(colour, x, this.y(row) + 3, 1, row.height - 5, 0.1 + 0.3 * share));
  }

  #entryPoint(entry) {
    const row = this.rows.all[this.rows.ofEntry[entry]];
    return row.top === null ? null : [this.x(this.report.entries.time[entry]), this.y(row) + row.height / 2];
  }

  #links() {
    const { calls, entries } = this.report;
    const spans = this.rows.all.filter((row) => row.kind === "channel" && row.top !== null).map(({ items }) => [items.rows, ...items.within(this.from, this.to)]);
    if (spans.reduce((count, [, first, end]) => count + end - first, 0) <= MOST_LINKS) {
      for (const [rows, first, end] of spans) {
        for (const entry of rows.slice(first, end)) this.#link(entry, this.#callColour(entries.call[entry]), 0.4);
      }
    }
    if (this.call === NONE) return;
    const first = calls.firstEntry[this.call];
    for (let entry = first; entry < first + Math.min(calls.entries[this.call], MOST_LINKS); entry++) this.#link(entry, "ink", 1);
  }

  /** The relay may see an entry after its call has returned, and then the line slants. */
  #link(entry, colour, alpha) {
    const { context, report } = this;
    const [call, point] = [report.entries.call[entry], this.#entryPoint(entry)];
    if (!point || !report.calls.number[call]) return;
    const row = this.rows.all[this.rows.ofCall[call]];
    const x = clamp(point[0], this.x(report.calls.begin[call]), this.x(report.endOf(report.calls, call)));
    Object.assign(context, { strokeStyle: this.palette[colour], globalAlpha: alpha, lineWidth: 1 });
    context.beginPath();
    context.moveTo(Math.floor(x) + 0.5, this.y(row) + row.height - 2);
    context.lineTo(Math.floor(point[0]) + 0.5, point[1] + 8);
    context.stroke();
    context.globalAlpha = 1;
  }

  /** Those between channels come first, since a channel's waits for itself are many and say little. */
  #arrows() {
    const { arrows, entries } = this.report;
    const [across, along, chosen] = [[], [], []];
    for (let i = 0; i < arrows.length; i++) {
      const [release, acquire] = [arrows.release[i], arrows.acquire[i]];
      const [sent, waited] = [entries.time[release], entries.time[acquire]];
      if (entries.call[release] === this.call || entries.call[acquire] === this.call) chosen.push(i);
      else if (Math.min(sent, waited) >= this.from && Math.max(sent, waited) <= this.to) {
        (entries.lane[release] === entries.lane[acquire] ? along : across).push(i);
      }
    }
    const drawn = [across, along].filter((some) => some.length <= MOST_ARROWS).flat();
    this.arrowsLeftOut = across.length + along.length - drawn.length;
    this.context.globalAlpha = drawn.length > MOST_ARROWS / 5 ? 0.5 : 1;
    for (const i of drawn) this.#arrow(arrows.release[i], arrows.acquire[i], 1);
    this.context.globalAlpha = 1;
    for (const i of chosen.slice(0, MOST_ARROWS)) this.#arrow(arrows.release[i], arrows.acquire[i], 2);
  }

  #arrow(release, acquire, lineWidth) {
    const [start, end] = [this.#entryPoint(release), this.#entryPoint(acquire)];
    if (!start || (start[1] === end[1] && Math.abs(end[0] - start[0]) < 6)) return;
    const { context } = this;
    const [[x0, y0], [x1, y1]] = [start, end].map(([x, y]) => [clamp(x, -1e4, 1e4), y]);
    const bend = clamp(Math.abs(x1 - x0) / 2, 8, 120) * (x1 < x0 ? -1 : 1);
    const lift = y0 === y1 ? 13 : 0;
    Object.assign(context, { strokeStyle: this.palette.arrow, fillStyle: this.palette.arrow, lineWidth });
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0 + bend, y0 - lift, x1 - bend, y1 - lift, x1, y1);
    context.stroke();
    const angle = Math.atan2(lift, bend);
    context.beginPath();
    context.moveTo(x1, y1);
    for (const turn of [-0.45, 0.45]) context.lineTo(x1 - 7 * Math.cos(angle + turn), y1 - 7 * Math.sin(angle + turn));
    context.fill();
  }

  #outlineChosen() {
    const { context, report, call } = this;
    if (call === NONE) return;
    Object.assign(context, { strokeStyle: this.palette.ink, lineWidth: 1.5 });
    const row = this.rows.all[this.rows.ofCall[call]];
    if (report.calls.number[call] && row.top !== null) {
      const [left, right] = [report.calls.begin[call], report.endOf(report.calls, call)].map((time) => clamp(this.x(time), 0, this.width + 9));
      context.strokeRect(left - 1, this.y(row) + 2, right - left + 1.5, row.height - 3);
    }
    const point = this.entry !== NONE && this.#entryPoint(this.entry);
    if (point) context.strokeRect(Math.floor(point[0]) - 3, point[1] - 12, 7, 25);
  }

  #measure(begin, end) {
    const [left, right] = [this.x(Math.min(begin, end)), this.x(Math.max(begin, end))];
    this.box("accent", left, 0, right - left, this.height, 0.15);
    this.write(duration(Math.abs(end - begin)), "ink", (left + right) / 2, this.height - 12, `700 12px ${this.palette.sans}`, "center");
  }
}
