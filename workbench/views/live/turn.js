// One turn: the message, a column for each reply, and the candidates for the chosen token.
// Users' and models' text only ever becomes text nodes.

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function button(className, label, onClick, title) {
  const node = el("button", className, label);
  node.type = "button";
  node.onclick = onClick;
  if (title) node.title = title;
  return node;
}

// Draws again only for other contents, so that a press in progress keeps its button.
function redraw(node, contents, children) {
  const signature = JSON.stringify(contents);
  if (node.signature === signature) return;
  node.signature = signature;
  node.replaceChildren(...children().filter(Boolean));
}

const visible = (piece) => piece.replaceAll("\n", "↵").replaceAll("\t", "⇥").replace(/^ | $/g, "·") || "◌";
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function percent(share) {
  if (share == null) return "unknown";
  return share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

// From clear at 0.001 nats to full at 1 nat. A broken figure is as far off as any can be.
function shade(klNats) {
  return klNats === null ? 1 : Math.max(0, Math.min(1, (Math.log10(klNats) + 3) / 3));
}

const ENDINGS = { length: "cut at the limit", stopped: "stopped" };
const CANDIDATES_SHOWN = 5;

class TurnView {
  // Without `act`, as in a notebook, there is nothing to press.
  constructor(parent, act) {
    this.act = act;
    this.system = el("div", "quiet system");
    this.asked = el("div", "asked");
    this.grid = el("div", "columns");
    this.below = el("div", "below");
    this.root = el("div", "turn", this.system, this.asked, this.grid, this.below);
    parent.append(this.root);
  }

  show(id, turn, canAct = false) {
    if (id !== this.id || turn.columns.length !== this.columns.length) {
      this.id = id;
      this.chosen = null;
      this.columns = turn.columns.map((_, index) => this.newColumn(index));
      this.grid.replaceChildren(...this.columns.map((column) => column.root));
    }
    this.turn = turn;
    this.canAct = canAct;
    this.system.hidden = !turn.system;
    this.system.textContent = this.system.title = `System prompt: ${turn.system}`;
    this.asked.textContent = turn.message;
    this.draw();
  }

  newColumn(index) {
    const [head, text, foot] = ["head", "text", "foot"].map((name) => el("div", name));
    text.tabIndex = 0;
    text.onclick = (event) => {
      if (event.target.index !== undefined) this.choose(index, event.target.index);
    };
    text.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (event.key === "Escape") this.choose(null);
      if (!step) return;
      event.preventDefault();
      this.choose(index, this.chosen?.column === index ? this.chosen.index + step : 0);
    };
    return { root: el("section", "column", head, text, foot), head, text, foot };
  }

  choose(column, index) {
    if (column === null) this.chosen = null;
    else if (this.turn.columns[column].readings.length && index in this.turn.columns[column].ids) {
      this.chosen = { column, index };
    }
    this.draw();
    if (!this.chosen) return;
    const { text } = this.columns[this.chosen.column];
    const top = text.children[this.chosen.index].offsetTop;
    const inView = top >= text.scrollTop && top + 28 <= text.scrollTop + text.clientHeight;
    if (!inView) text.scrollTop = top - text.clientHeight / 2;
  }

  draw() {
    const { turn, chosen, canAct } = this;
    turn.columns.forEach((data, index) => this.drawColumn(data, index));
    const votes = turn.columns.map((column) => column.votes);
    const contents = [this.id, turn.phase, turn.hidden, turn.error, turn.remarks, turn.ties];
    redraw(this.below, [contents, votes, chosen, canAct], () => (chosen ? this.detail() : this.summary()));
  }

  drawColumn(data, index) {
    const { root, head, text, foot } = this.columns[index];
    const { turn } = this;
    root.style.setProperty("--own", data.colour);
    root.classList.toggle("writing", !data.finish && turn.phase === "writing");
    root.classList.toggle("replayed", data.readings.length > 0);
    redraw(head, [data.name, data.code, data.timing], () => [
      el("b", "name", data.name),
      el("span", "quiet code", data.code),
      data.timing && el("span", "timing", data.timing),
    ]);
    this.drawTokens(text, data, index);
    const split = data.split === null ? "" : `splits at token ${data.split + 1}`;
    const count = data.ids.length && counted(data.ids.length, "token");
    const votes = turn.blind && !turn.hidden && counted(data.votes, "vote");
    const facts = [count, ENDINGS[data.finish], votes].filter(Boolean).join(" · ");
    const open = this.canAct && turn.phase === "done" && data.ids.length > 0;
    redraw(foot, [facts, split, open, turn.hidden, data.picked, data.votes], () => [
      split && el("span", "badge", split),
      el("span", "quiet facts", facts),
      open && (turn.hidden ? this.voteButton(data, index) : this.pickButton(data, index)),
    ]);
  }

  drawTokens(text, data, column) {
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 40;
    const grows = text.children.length < data.pieces.length && !data.finish;
    while (text.children.length > data.pieces.length) text.lastChild.remove();
    const compared = data.readings.filter((reading) => reading.kl.length);
    // A token that is part of a character has no text, so the one that completes it is marked.
    const split = data.split === null ? -1 : data.pieces.findIndex((piece, at) => piece && at >= data.split);
    data.pieces.forEach((piece, index) => {
      const token = text.children[index] ?? text.appendChild(el("span"));
      const ends = data.finish === "stop" && index === data.pieces.length - 1;
      const known = compared.filter((reading) => index < reading.kl.length);
      const classes = {
        token: true,
        end: ends,
        newline: /^\s*\n\s*$/.test(piece),
        split: index === split,
        given: index < this.turn.forced - 1,
        forced: index === this.turn.forced - 1,
        flip: known.some((reading) => reading.flipped[index]),
        chosen: this.chosen?.column === column && this.chosen.index === index,
      };
      const className = Object.keys(classes).filter((name) => classes[name]).join(" ");
      const words = ends ? "end" : piece;
      token.index = index;
      if (token.className !== className) token.className = className;
      if (token.textContent !== words) token.textContent = words;
      const depth = Math.max(0, ...known.map((reading) => shade(reading.kl[index])));
      if (depth) token.style.setProperty("--shade", depth.toFixed(2));
    });
    if (grows && atEnd) text.scrollTop = text.scrollHeight;
  }

  voteButton(data, column) {
    const label = `Vote for ${data.key}${data.votes ? ` · ${data.votes}` : ""}`;
    return button("primary small", label, () => this.act("vote", { column }), "Press once for each person");
  }

  pickButton(data, column) {
    if (data.picked) return el("span", "picked", "✓ The chat goes on from this");
    return button("small", "Go on from this", () => this.act("pick", { column }));
  }

  summary() {
    const { turn } = this;
    const remarks = el("span", "quiet", turn.remarks.join(" "));
    const error = turn.error && el("div", "error", turn.error);
    if (turn.phase !== "done" || !turn.columns.some((column) => column.ids.length)) {
      return [error || el("div", "legend", remarks)];
    }
    if (turn.hidden) return [error, this.ballot(), el("div", "legend", remarks)];
    const shaded = turn.columns.some((column) => column.readings.length);
    const ties = turn.blind && turn.ties ? ` No preference: ${counted(turn.ties, "vote")}.` : "";
    const legend = [
      el("span", "", el("span", "ramp"), "stronger: the variants' odds differ more"),
      el("span", "", el("u", "", "underlined"), ": they favour different tokens"),
      el("b", "", "Click a token to see why."),
    ];
    return [
      error,
      el("div", "description", turn.description + ties),
      el("div", "legend", ...(shaded ? legend : []), remarks),
    ];
  }

  ballot() {
    const { turn } = this;
    const ask = el("span", "description", "Which reply is better? The labels are hidden, and the order is random.");
    if (!this.canAct) return ask;
    const tie = `No preference${turn.ties ? ` · ${turn.ties}` : ""}`;
    const reveal = button("primary", "Reveal", () => this.act("reveal"), "Close the vote and show the labels");
    reveal.disabled = !turn.ties && turn.columns.every((column) => !column.votes);
    return el("div", "row", ask, button("", tie, () => this.act("vote", { column: null })), reveal);
  }

  detail() {
    const { column, index } = this.chosen;
    const data = this.turn.columns[column];
    const readings = data.readings.filter((reading) => index < reading.ids.length);
    const title = el(
      "div",
      "row",
      el("b", "", `Token ${index + 1} of ${data.name}: what each variant would write here`),
      el("span", "quiet grow", "Drift is how far the odds moved from the baseline's (KL, in nats)."),
      button("small", "Close", () => this.choose(null)),
    );
    if (!readings.length) {
      return [title, el("div", "", "The variants took turns, so only the baseline's reply was replayed.")];
    }
    return [title, el("div", "columns odds", ...readings.map((reading) => this.odds(reading)))];
  }

  odds(reading) {
    const { column, index } = this.chosen;
    const data = this.turn.columns[column];
    const reader = this.turn.columns[reading.by];
    const rows = reading.ids[index].map((id, rank) => [id, reading.tops[index][rank]]);
    const own = rows.find(([id]) => id === data.ids[index]) ?? [data.ids[index], reading.shares[index]];
    // The reader's own reply counts only while it has the same text so far.
    const inStep = data.ids.slice(0, index).every((id, at) => id === reader.ids[at]);
    const wrote = inStep ? rows.find(([id]) => id === reader.ids[index]) : undefined;
    const needed = [...new Set([own, wrote])].filter(Boolean);
    const others = rows.filter((row) => !needed.includes(row)).slice(0, CANDIDATES_SHOWN - needed.length);
    const shown = [...needed, ...others].sort((a, b) => (b[1] ?? 0) - (a[1] ?? 0));
    const lines = shown.map(([id, share]) => {
      const written = inStep && id === reader.ids[index];
      const line = el(
        "div",
        written ? "candidate written" : "candidate",
        el("span", "word", visible(this.turn.vocabulary[id] ?? data.pieces[index])),
        written && el("span", "quiet", "it wrote this"),
        id !== own[0] && this.canAct && button("link", "Continue from here", () => this.act("branch", { column, index, token: id })),
        el("span", "share", percent(share)),
      );
      line.style.setProperty("--share", `${100 * (share ?? 0)}%`);
      return line;
    });
    const kl = reading.kl[index];
    const size = kl === null ? "unknown" : `${this.turn.exact_kl ? "" : "at least "}${Number(kl?.toPrecision(2))}`;
    const drift = reading.kl.length > 0 && el("span", "quiet", `drift ${size}`);
    const list = el("div", "reader", el("b", "name", reader.name), drift || null, ...lines);
    list.style.setProperty("--own", reader.colour);
    return list;
  }
}
