// The timeline's view, and what the pointer and the keys do to it.
"use strict";

const SHORTEST_VIEW_NS = 200;
const ZOOM_STEP = 1.6;
const POINTER_SLACK = 4;

class Timeline {
  /** By row, whether a call matches the search. Null without one. */
  matches = null;
  #canvas = byId("plot");
  #scroller = byId("lanes");
  #tip = byId("tip");
  #chosen = { call: NONE, entry: NONE };
  #measured = null;
  #isDue = false;
  #palette;

  constructor(report, state) {
    Object.assign(this, { report, state, rows: new Rows(report) });
    this.overview = new Overview(report, (time) => this.#centre(time), (from, to) => this.show(from, to));
    this.#fitHeight();
    this.#listen();
    state.watch(["theme"], () => this.#repaintInTheme());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#repaintInTheme());
    state.watch(["view", "process", "call", "last", "entry"], () => this.#followChoice());
    state.watch(["view", "from", "to"], () => (state.from === null ? this.#followChoice() : this.repaint()));
    new ResizeObserver(() => this.repaint()).observe(this.#scroller);
  }

  get #span() {
    return this.state.to - this.state.from;
  }

  get #nsPerPixel() {
    return this.#span / (this.#scroller.clientWidth - GUTTER);
  }

  #timeAt(x) {
    return this.state.from + (x - GUTTER) * this.#nsPerPixel;
  }

  show(from, to) {
    const { begin, end } = this.report;
    const margin = Math.max((end - begin) / 20, SHORTEST_VIEW_NS);
    const span = Math.round(clamp(to - from, SHORTEST_VIEW_NS, end - begin + 2 * margin));
    const start = Math.round(clamp((from + to - span) / 2, begin - margin, end + margin - span));
    this.state.update({ from: start, to: start + span });
  }

  #showAround(begin, end, share) {
    const margin = (end - begin) * share;
    this.show(begin - margin, end + margin);
  }

  showAll() {
    this.#showAround(this.report.begin, this.report.end, 0.01);
  }

  showWork() {
    this.#showAround(...this.report.workingSpan(), 0.02);
  }

  /** With its neighbours, and through the `last` call if a link named a stretch. */
  showChosen() {
    const { report, state } = this;
    const { call } = this.#chosen;
    if (call === NONE) return;
    const last = state.last === null ? call : report.findCall(state.process, state.last);
    const [begin, end] = [report.calls.begin[call], last === NONE ? report.end : report.endOf(report.calls, last)];
    const shortfall = Math.max(20000 - (end - begin), 0) / 2;
    this.#showAround(begin - shortfall, end + shortfall, last === call ? 3 : 0.05);
  }

  zoom(factor, around = this.#focus()) {
    const { from, to } = this.state;
    const allowed = Math.max(factor, SHORTEST_VIEW_NS / this.#span);
    this.show(around - (around - from) * allowed, around + (to - around) * allowed);
  }

  pan(share) {
    this.show(this.state.from + this.#span * share, this.state.to + this.#span * share);
  }

  #centre(time) {
    this.show(time - this.#span / 2, time + this.#span / 2);
  }

  /** The chosen call if it is in sight, or else the middle. */
  #focus() {
    const { from, to } = this.state;
    const time = this.report.calls.begin[this.#chosen.call];
    return time >= from && time <= to ? time : (from + to) / 2;
  }

  #followChoice() {
    const { report, state } = this;
    if (state.view !== "timeline") return;
    const earlier = this.#chosen;
    const { call } = (this.#chosen = { ...report.locate(state), process: state.process });
    // An address that names both a call and a span opens as it is.
    const isOpening = earlier.process === undefined;
    if (state.from === null && call === NONE) this.showWork();
    else if (state.from === null) this.showChosen();
    else if (call !== NONE && call !== earlier.call && !isOpening) {
      const begin = report.calls.begin[call];
      if (begin > state.to || report.endOf(report.calls, call) < state.from) this.#centre(begin);
    }
    if (call !== earlier.call || state.process !== earlier.process) this.#revealRow();
    this.repaint();
  }

  #revealRow() {
    const { rows, state } = this;
    const { call, entry } = this.#chosen;
    if (rows.folded.has(state.process)) this.#toggleFold(state.process);
    const heading = rows.all.find((row) => row.process === state.process);
    const own = call === NONE ? heading : rows.all[this.report.calls.number[call] ? rows.ofCall[call] : rows.ofEntry[entry]];
    const { scrollTop, clientHeight } = this.#scroller;
    const [top, room] = [own.top ?? 0, clientHeight - AXIS_HEIGHT - own.height];
    if (top < scrollTop || top > scrollTop + room || call === NONE) this.#scroller.scrollTop = Math.max(heading.top ?? 0, top - room / 2);
  }

  #toggleFold(process) {
    if (!this.rows.folded.delete(process)) this.rows.folded.add(process);
    this.rows.arrange();
    this.#fitHeight();
    this.repaint();
  }

  #fitHeight() {
    byId("lanes-height").style.height = `${AXIS_HEIGHT + this.rows.height + 4}px`;
  }

  #repaintInTheme() {
    this.#palette = null;
    this.repaint();
  }

  repaint() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.paint();
    });
  }

  paint() {
    const { report, rows, matches } = this;
    const { from, to } = this.state;
    const { clientWidth: width, clientHeight: height, scrollTop } = this.#scroller;
    if (from === null || width <= GUTTER || !height) return;
    const palette = (this.#palette ??= readPalette(report.tones));
    this.#canvas.style.height = `${height}px`;
    const scene = { report, rows, matches, palette, from, to, width, height, scrollTop, measured: this.#measured };
    const painter = new Painter(this.#canvas, { ...scene, ...this.#chosen });
    painter.paint();
    this.overview.paint(palette, from, to);
    const arrows = painter.arrowsLeftOut ? "; zoom for arrows" : ` of ${duration(report.end - report.begin)}`;
    byId("span").textContent = duration(to - from) + arrows;
    this.#sayWhatIsBeyond();
  }

  #sayWhatIsBeyond() {
    const { from, to } = this.state;
    const process = this.report.processes.find(({ cut }) => cut !== null && cut < to);
    byId("beyond").hidden = !process;
    if (!process) return;
    const span = `${Math.floor(Math.max(from, process.cut) / 1e3)}us-${Math.ceil(to / 1e3)}us`;
    const text = `From ${moment(process.cut, 1e6)} on, only outliers are drawn and the rest is shaded. For this stretch: `;
    byId("beyond").replaceChildren(text, element("code", `pushtrace report ${process.trace} --time ${span} -o part.html`));
  }

  /** The row under the pointer, and its nearest item. */
  #hit({ offsetX, offsetY }) {
    const row = offsetY > AXIS_HEIGHT && this.rows.at(offsetY - AXIS_HEIGHT + this.#scroller.scrollTop);
    if (!row || !row.items || offsetX < GUTTER) return { row, item: NONE };
    const { calls, queryTone } = this.report;
    const isMinor = (item) => row.kind === "calls" && (this.matches ? !this.matches[item] : calls.tone[item] === queryTone);
    const item = row.items.nearest(this.#timeAt(offsetX), POINTER_SLACK * this.#nsPerPixel, isMinor);
    const isEntry = row.kind === "channel" || row.kind === "queue";
    const entry = item === NONE || row.kind === "calls" ? NONE : isEntry ? item : this.report.spans.entry[item];
    return { row, item, entry, isEntry };
  }

  #click(event) {
    const { row, item, entry } = this.#hit(event);
    const { report, state } = this;
    if (row?.kind === "heading") this.#toggleFold(row.process);
    else if (item === NONE) return;
    else if (row.kind === "calls") state.update(report.placeOf(item));
    else if (entry !== NONE) state.update(report.placeOf(report.entries.call[entry], entry));
  }

  #zoomToItem(event) {
    const { row, item, isEntry } = this.#hit(event);
    if (item === NONE || isEntry) return this.zoom(1 / ZOOM_STEP ** 3, this.#timeAt(event.offsetX));
    const table = row.kind === "calls" ? this.report.calls : this.report.spans;
    this.#showAround(table.begin[item], this.report.endOf(table, item), 0.05);
  }

  #tipLines({ row, item, entry, isEntry }) {
    const { report } = this;
    const { calls, entries, spans } = report;
    if (isEntry) {
      const [call, depth] = [entries.call[item], entries.depth[item]];
      return [
        `entry ${entries.number[item]}, ${size(entries.bytes[item])}`,
        report.labelOf(call),
        `sent at ${moment(entries.time[item])} on ${report.lanes[entries.lane[item]].title}`,
        depth !== NONE && `${counted(depth, "entry", "entries")} in the queue`,
      ];
    }
    if (row.kind === "calls") return [report.labelOf(item), `call ${calls.number[item]}, ${report.apiOf(item)}`, callFacts(report, item)];
    const name = report.names[spans.name[item]] || `doorbell for entry ${entries.number[entry]}`;
    const length = spans.duration[item];
    return [name, `at ${moment(spans.begin[item])}${length === NONE ? ", never ended" : length ? `, for ${duration(length)}` : ""}`];
  }

  #hover(event) {
    const hit = this.#hit(event);
    const tip = this.#tip;
    tip.hidden = hit.item === NONE || event.buttons > 0;
    this.#canvas.style.cursor = hit.item !== NONE || hit.row?.kind === "heading" ? "pointer" : "";
    if (tip.hidden) return;
    tip.replaceChildren(...this.#tipLines(hit).filter(Boolean).map((line) => element("div", line)));
    tip.style.left = "0";
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${event.clientY + 18}px`;
  }

  #drag(down) {
    const { from, to } = this.state;
    const [nsPerPixel, scrollTop, start] = [this.#nsPerPixel, this.#scroller.scrollTop, this.#timeAt(down.offsetX)];
    let hasMoved = false;
    const move = (event) => {
      const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
      if (!(hasMoved ||= Math.hypot(dx, dy) > POINTER_SLACK)) return;
      if (down.shiftKey) {
        this.#measured = [start, start + dx * nsPerPixel];
        return this.repaint();
      }
      this.#scroller.scrollTop = scrollTop - dy;
      this.show(from - dx * nsPerPixel, to - dx * nsPerPixel);
    };
    const finish = (up) => {
      if (!hasMoved) this.#click(up);
      else if (this.#measured) this.show(Math.min(...this.#measured), Math.max(...this.#measured));
      this.#measured = null;
      this.repaint();
    };
    return { move, finish };
  }

  /** Over the titles, the wheel scrolls the rows. */
  #wheel(event) {
    if (event.offsetX < GUTTER) return;
    event.preventDefault();
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) this.pan(((dx || dy) * this.#nsPerPixel) / this.#span);
    else this.zoom(Math.exp(dy * (event.ctrlKey ? 0.01 : 0.003)), this.#timeAt(event.offsetX));
  }

  #listen() {
    const canvas = this.#canvas;
    onDrag(canvas, (down) => this.#drag(down));
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("dblclick", (event) => this.#zoomToItem(event));
    canvas.addEventListener("pointermove", (event) => this.#hover(event));
    canvas.addEventListener("pointerleave", () => (this.#tip.hidden = true));
    this.#scroller.addEventListener("scroll", () => this.repaint());
    this.#scroller.addEventListener("keydown", ({ key }) => {
      if (key === "ArrowLeft" || key === "ArrowRight") this.pan(key === "ArrowLeft" ? -0.2 : 0.2);
    });
    byId("zoom-in").addEventListener("click", () => this.zoom(1 / ZOOM_STEP));
    byId("zoom-out").addEventListener("click", () => this.zoom(ZOOM_STEP));
    byId("zoom-all").addEventListener("click", () => this.showAll());
    byId("zoom-work").addEventListener("click", () => this.showWork());
    byId("zoom-call").addEventListener("click", () => this.showChosen());
  }
}

function callFacts(report, row) {
  const { begin, duration: length, entries, number } = report.calls;
  const took = length[row] === NONE ? ", never returned" : number[row] ? `, took ${duration(length[row])}` : "";
  const sent = entries[row] ? `${counted(entries[row], "entry", "entries")}, ${size(report.bytesOf(row))}` : "sent nothing";
  return `at ${moment(begin[row])}${took}; ${sent}`;
}
