// The arguments, operations and words of calls, unpacked a page at a time. views/report/draft.py writes them.
"use strict";

const WORD = 4;
const MOST_PAGES_HELD = 8;

/** A method travels as an array of these, in this order. */
const METHOD_KEYS = "name subchannel offset packet form header start size stored kept immediate use format".split(" ");

function methodOf(values) {
  return Object.fromEntries(METHOD_KEYS.map((key, index) => [key, values[index]]));
}

class Page {
  #index;
  #groups;
  #loading = null;
  #words;

  constructor(index, firstRow, { strings, operations, layouts, groups, calls }) {
    this.#index = index;
    this.firstRow = firstRow;
    this.strings = strings;
    this.layouts = layouts.map(({ methods, isWhole }) => ({ methods: methods.map(methodOf), isWhole }));
    this.rows = calls;
    let end = 0;
    this.#groups = groups.map(([words, members]) => ({
      words,
      members,
      start: (end += words * members) - words * members,
    }));
    this.operations = operations.map((each) => this.#operation(each));
  }

  /** Text search needs no words, so they are unpacked apart. */
  async loadWords() {
    this.#loading ??= inflated(`words-${this.#index}`)
      .arrayBuffer()
      .then((buffer) => {
        const all = new Uint32Array(buffer);
        for (const { words, members, start } of this.#groups) {
          for (let first = start; first < start + words * members; first += members) {
            for (let i = first + 1; i < first + members; i++) all[i] += all[i - 1];
          }
        }
        this.#words = all;
      });
    await this.#loading;
  }

  /** Reads the words of a block, from a byte in it on. */
  #reader(group, member, byte) {
    const { members, start } = this.#groups[group];
    return (index) => this.#words[start + (byte / WORD + index) * members + member];
  }

  call(row) {
    const [title, ranges, stack, ...entries] = this.rows[row - this.firstRow];
    const { strings } = this;
    return {
      title: strings[title],
      ranges: strings[ranges],
      stack: strings[stack],
      entries: entries.map((each) => this.#entry(each)),
    };
  }

  #entry([line, gpfifo, attribution, commands, steps, operationCount]) {
    const [layout, group, member] = commands ?? [];
    return {
      line,
      gpfifo,
      attribution,
      operationCount,
      layout: commands && this.layouts[layout],
      operations: this.operationsOf(steps),
      wordsOf: (method) =>
        method.immediate === null ? this.#reader(group, member, method.stored) : () => method.immediate,
    };
  }

  operationsOf(steps) {
    let number = 0;
    return steps.map((step) => this.operations[(number += step)]);
  }

  /** A launch's QMD is at byte `stored` of its entry's words, or else is a block of its own. */
  #operation([kind, position, text, format, address, ...place]) {
    const operation = { kind, position, text: this.strings[text], qmd: null };
    if (place.length === 1) operation.qmd = { format, address, stored: place[0] };
    if (place.length === 2) {
      operation.qmd = {
        format,
        address,
        size: this.#groups[place[0]].words * WORD,
        words: this.#reader(...place, 0),
      };
    }
    return operation;
  }
}

class Pages {
  #held = new Map();

  constructor(report) {
    this.starts = report.pageStarts;
  }

  /** The pages that were used last stay unpacked. */
  at(index) {
    const page =
      this.#held.get(index) ??
      inflated(`text-${index}`)
        .json()
        .then((text) => new Page(index, this.starts[index], text));
    this.#held.delete(index);
    this.#held.set(index, page);
    if (this.#held.size > MOST_PAGES_HELD) this.#held.delete(this.#held.keys().next().value);
    return page;
  }

  async call(row) {
    const page = await this.at(firstWhere(this.starts.length, (index) => this.starts[index] > row) - 1);
    await page.loadWords();
    return page.call(row);
  }
}

/** No field crosses a word, so none is beyond what a JavaScript number holds. */
function fieldValue(field, words) {
  return (words(field.low >> 5) >>> (field.low & 31)) % 2 ** field.width;
}

const isQmd = (report, format) => format !== null && report.formats[format].name.startsWith("QMD ");

/** A QMD's fields span its words. A method's are those of the last word written to it. */
function fieldWords(report, method, words) {
  return isQmd(report, method.format) ? words : () => words(method.kept / WORD - 1);
}
