// Draws the payload of token_view.py. Users' text enters the page only as text nodes.

const FAINTEST_KL = 1e-4;
const DARKEST_KL = 1;
const KEY =
  "Darker words are where the odds for the next token drifted further from the baseline's. That " +
  "drift is called KL, its unit is the nat, and 0 is identical. A flip is where another token " +
  "became the first choice. It matters little at a near tie, where the best two were almost level.";
const MARKS = { " ": "·", "\t": "→", "\n": "↵", "\r": "␍", "\u00a0": "°" };
// Whitespace, control characters, and the invisible ones that could reorder or hide text.
const INVISIBLE = /([\x00-\x20\x7f-\xa0\u200b\u202a-\u202e\u2066-\u2069\ufeff])/;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function unpack(base64, Type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Type(bytes.buffer);
}

function visible(element, text, breakLines = true) {
  text.split(INVISIBLE).forEach((part, index) => {
    if (index % 2 === 0) return part && element.append(part);
    const code = part.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
    element.append(make("span", "kv-space", MARKS[part] ?? `‹U+${code}›`));
    if (part === "\n" && breakLines) element.append("\n");
  });
  return element;
}

// Groups tokens so that no character is cut, be it three bytes of Hangul or a joined emoji.
function cellsOf(pieces) {
  const text = pieces.join("");
  const starts = new Set([text.length]);
  for (const { index } of new Intl.Segmenter().segment(text)) starts.add(index);
  const cells = [];
  let first = 0;
  let from = 0;
  let to = 0;
  pieces.forEach((piece, last) => {
    to += piece.length;
    if ((piece === "" || !starts.has(to)) && last < pieces.length - 1) return;
    cells.push({ first, last, text: text.slice(from, to) });
    [first, from] = [last + 1, to];
  });
  return cells;
}

function shade(kl) {
  const level = Math.log(kl / FAINTEST_KL) / Math.log(DARKEST_KL / FAINTEST_KL);
  return level > 0 ? `rgba(213, 94, 0, ${(Math.min(level, 1) ** 2 * 0.8).toFixed(3)})` : "";
}

function named(variant, text = variant.name) {
  const swatch = make("span", "kv-swatch");
  swatch.style.background = variant.colour;
  return make("span", "kv-name", swatch, text);
}

function sideBySide(prompt, variant) {
  const chosen = prompt.outputs.find((output) => output.position === variant.position);
  const columns = prompt.outputs.map((output, index) => {
    // The baseline is marked where the chosen variant leaves it.
    const split = (index ? output.split : chosen.split) ?? Infinity;
    const parts = { "kv-common": "", "kv-split": "", "kv-rest": "" };
    for (const { first, last, text } of cellsOf(output.pieces)) {
      parts[last < split ? "kv-common" : first <= split ? "kv-split" : "kv-rest"] += text;
    }
    const spans = Object.entries(parts).filter(([, text]) => text);
    const same = output.split === null ? "identical" : `splits at token ${output.split + 1}`;
    return make(
      "div",
      "",
      make("div", "kv-heading", named(output), make("span", "kv-note", index ? same : "baseline")),
      make("div", "kv-text", ...spans.map(([kind, text]) => visible(make("span", kind), text))),
    );
  });
  return make("div", "kv-columns", ...columns);
}

// One variant's replay of the baseline's text.
class Strip {
  constructor(variant, title, replay, cells, isNearTie) {
    Object.assign(this, { variant, title, top: replay.top, spans: [] });
    this.kl = unpack(replay.kl, Float32Array);
    const flipped = unpack(replay.flipped, Uint8Array);
    this.flips = [...flipped.keys()].filter((position) => flipped[position]);
    this.text = make("div", "kv-text kv-replay");
    for (const { first, last, text } of cells) {
      if (first >= this.kl.length) break;
      const span = visible(make("span", "kv-token"), text);
      const positions = [];
      for (let i = first; i <= Math.min(last, this.kl.length - 1); i++) positions.push(i);
      const flips = positions.filter((position) => flipped[position]);
      if (flips.length) span.classList.add(flips.every(isNearTie) ? "kv-tie" : "kv-flip");
      span.style.background = shade(this.kl[this.worst(positions)]);
      span.dataset.position = this.worst(flips.length ? flips : positions);
      positions.forEach((position) => (this.spans[position] = span));
      this.text.append(span);
    }
    const mean = this.kl.reduce((sum, kl) => sum + kl, 0) / this.kl.length;
    const broken = this.kl.filter((kl) => kl === Infinity).length;
    const size = broken ? `no logprobs for ${broken}` : `mean KL ${mean.toPrecision(2)} nats`;
    const note = `${size}, ${this.flips.length} flipped of ${this.kl.length}`;
    const heading = make("div", "kv-heading", named(variant, title), make("span", "kv-note", note));
    this.element = make("div", "", heading, this.text);
  }

  worst(positions = [...this.kl.keys()]) {
    return positions.reduce((a, b) => (this.kl[b] > this.kl[a] ? b : a));
  }
}

function topAt(top, position) {
  top.unpacked ??= [unpack(top.ids, Uint32Array), unpack(top.millinats, Uint16Array)];
  const [ids, millinats] = top.unpacked.map((all) => all.slice(position * top.k).slice(0, top.k));
  return [...ids].map((id, rank) => ({ id, nats: -millinats[rank] / 1000 }));
}

// Bytes that are no whole character. Where they begin one, the characters that it could become.
function partial(hex) {
  const bytes = hex.map((each) => parseInt(each, 16));
  const length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : bytes[0] >= 0xc0 ? 2 : 0;
  const missing = length - bytes.length;
  const ends = [0x80, 0xbf].map((filler) =>
    new TextDecoder().decode(new Uint8Array([...bytes, ...Array(Math.max(missing, 0)).fill(filler)])),
  );
  // Hangul ends before the last character that ED could begin.
  if (hex.join() === "ED") ends[1] = "힣";
  const known = missing > 0 && ends.every((end) => /^\p{L}$/u.test(end));
  return `‹${hex.join(" ")}${known ? ` ${ends.join("…")}` : ""}›`;
}

// `whole` is the character that the token is part of, if it stands in the text.
function candidate(text, whole) {
  const label = make("span", "kv-candidate");
  if (!text) label.append(make("i", "", "no text"));
  text.split(/((?:<0x[89A-F][0-9A-F]>)+|\ufffd+)/).forEach((part, index) => {
    if (index % 2 === 0) return visible(label, part, false);
    const hex = part.match(/(?<=0x)../g);
    const words = whole ? `part of ${whole}` : hex ? partial(hex) : "part of a character";
    label.append(make("i", "", words));
  });
  return label;
}

function distribution(variant, title, entries, vocabulary, written = {}) {
  const rows = entries.map(({ id, nats }) => {
    const label = candidate(vocabulary[id] ?? "", id === written.id && written.text);
    label.title = `${label.textContent}: token ${id}, logprob ${nats.toFixed(3)}`;
    const percent = Math.exp(nats) * 100;
    const row = make("div", "kv-row", label, percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`);
    row.style.background = `linear-gradient(90deg, ${variant.colour}66 ${percent}%, transparent 0)`;
    return row;
  });
  const lead = entries.length > 1 ? Math.exp(entries[0].nats - entries[1].nats) : Infinity;
  const words = lead < 1000 ? `${lead.toFixed(lead < 10 ? 1 : 0)} times as likely as the second` : "far ahead";
  const note = make("div", "kv-note", `its first choice is ${words}`);
  return make("div", "", named(variant, title), note, make("div", "kv-rows", ...rows));
}

function legend() {
  const sample = (className, text, background = "") => {
    const span = make("span", `kv-sample ${className}`, text);
    span.style.background = background;
    return span;
  };
  const shades = [0.001, 0.01, 0.1, 1].map((kl) => sample("", String(kl), shade(kl)));
  const marks = [sample("kv-flip", "flipped"), sample("kv-tie", "near tie flipped")];
  return make("span", "kv-note", "KL in nats ", ...shades, ...marks);
}

// Returns the element, and a function that carries out a key.
function replayPanel(data, prompt, variantIndex) {
  const margins = unpack(prompt.margins, Float32Array);
  const isNearTie = (position) => margins[position] <= data.nearTieNats;
  const cells = cellsOf(prompt.pieces);
  const tokenIds = unpack(prompt.tokenIds, Uint32Array);
  const variant = data.variants[variantIndex];
  const controlTitle = `Control: ${data.baseline.name} against itself`;
  const strips = [new Strip(data.baseline, controlTitle, prompt.control, cells, isNearTie)];
  if (variant.position) {
    strips.unshift(new Strip(variant, variant.name, prompt.replays[variantIndex], cells, isNearTie));
  }
  const detail = make("div", "kv-detail");
  detail.setAttribute("aria-live", "polite");
  let [strip, position] = [strips[0], 0];

  function select(nextStrip, nextPosition, scroll = true) {
    if (!nextStrip.spans[nextPosition]) return;
    strip.spans[position]?.classList.remove("kv-selected");
    [strip, position] = [nextStrip, nextPosition];
    const span = strip.spans[position];
    span.classList.add("kv-selected");
    if (scroll) span.scrollIntoView({ block: "nearest" });
    if (strip.kl[position] === Infinity) {
      const words = `Token ${position + 1}: the server's logprobs were missing or not finite`;
      return detail.replaceChildren(make("div", "kv-heading", words));
    }
    const flip = isNearTie(position) ? "a near tie flipped" : "the top token flipped";
    const outcome = strip.flips.includes(position) ? flip : "same top token";
    const kl = `KL ${data.lowerBound ? "at least " : ""}${strip.kl[position].toPrecision(2)} nats`;
    const title = strip === strips.at(-1) ? "control" : variant.name;
    const cell = cells.find(({ last }) => last >= position);
    const written = { id: tokenIds[position], text: cell.text.trim() };
    const list = (of, name, entries) => distribution(of, name, entries, data.vocabulary, written);
    const lists = [list(strip.variant, title, topAt(strip.top, position))];
    const reference = topAt(prompt.baseline, position);
    if (reference.length) lists.unshift(list(data.baseline, data.baseline.name, reference));
    detail.replaceChildren(
      make("div", "kv-heading", `Token ${position + 1}: ${outcome}`, make("span", "kv-note", kl)),
      make("div", "kv-columns", ...lists),
    );
  }

  const keys = {
    n: () => strip.flips.find((flip) => flip > position) ?? strip.flips[0],
    p: () => strip.flips.findLast((flip) => flip < position) ?? strip.flips.at(-1),
    w: () => strip.worst(),
    ArrowRight: () => position + 1,
    ArrowLeft: () => position - 1,
  };
  const press = (key) => Object.hasOwn(keys, key) && (select(strip, keys[key]()), true);
  const buttons = Object.entries({ p: "Previous flip", n: "Next flip", w: "Worst token" }).map(
    ([key, label]) =>
      Object.assign(make("button", "", `${label} `, make("kbd", "", key)), {
        onclick: () => press(key),
      }),
  );
  for (const each of strips) {
    each.text.onclick = ({ target }) => select(each, +target.closest(".kv-token")?.dataset.position);
  }
  select(strip, strip.worst(), false);
  const texts = make("div", "", ...strips.map((each) => each.element));
  const tools = make("div", "kv-tools", ...buttons, legend());
  const key = make("div", "kv-note", KEY);
  return [make("div", "", key, tools, make("div", "kv-panes", texts, detail)), press];
}

function chooser(label, options, onchange) {
  const select = make("select", "", ...options.map((text) => make("option", "", text)));
  select.setAttribute("aria-label", label);
  select.hidden = options.length < 2;
  return Object.assign(select, { onchange });
}

function section(title, note) {
  return make("div", "kv-section", title, make("span", "kv-note", note));
}

// The letter typed, or on a layout without Latin letters, the one at that place on the keyboard.
function keyOf({ key, code }) {
  if (/^[a-z]$/i.test(key)) return key.toLowerCase();
  return /^Key[A-Z]$/.test(code) && !/^[ -~]$/.test(key) ? code[3].toLowerCase() : key;
}

// A select box keeps the focus after a choice, but is typed into only while it is open.
function takesText(element) {
  const closed = element.matches?.("[role=combobox]:not([aria-expanded=true])");
  return !closed && element.matches?.("input, textarea, [contenteditable]");
}

// Returns a function that takes the view's key handler off the page.
function showTokens(parent, data) {
  const body = make("div", "");
  let press;
  const titles = data.prompts.map((prompt) => `${prompt.number}. ${prompt.text.slice(0, 90)}`);
  const prompts = chooser("Prompt, most divergent first", titles, draw);
  const variants = chooser("Variant", data.variants.map((variant) => variant.name), draw);

  function draw() {
    const prompt = data.prompts[prompts.selectedIndex];
    let replay;
    [replay, press] = replayPanel(data, prompt, variants.selectedIndex);
    body.replaceChildren(
      make("div", "kv-prompt", prompt.text),
      section("Side by side", "Each variant's own text. Past a split, their contexts differ."),
      sideBySide(prompt, data.variants[variants.selectedIndex]),
      section("Replay", "One text, scored by each variant in the same context. Click a token."),
      replay,
    );
    // Long texts scroll inside their boxes, which should open at what is marked.
    requestAnimationFrame(() => {
      for (const mark of body.querySelectorAll(".kv-split, .kv-selected")) {
        const box = mark.parentElement;
        const hidden = mark.offsetTop + mark.offsetHeight > box.clientHeight;
        if (hidden) box.scrollTop = mark.offsetTop - box.clientHeight / 3;
      }
    });
  }

  const shown = data.prompts.length;
  const count = shown > 1 ? `${shown} of ${data.promptCount} prompts, most divergent first` : "";
  const choices = make("div", "kv-tools", variants, prompts, make("span", "kv-note", count));
  const root = make("div", "kv-view", choices, body);
  root.tabIndex = 0;
  draw();
  parent.querySelector(".kv-view")?.remove();
  parent.append(root);

  // The page asks for this anew at each press of its button, and not when it merely redraws.
  if (data.reveal && data.reveal !== document.kvRevealed) {
    document.kvRevealed = data.reveal;
    requestAnimationFrame(() => {
      root.focus({ preventScroll: true });
      body.querySelector(".kv-selected")?.scrollIntoView({ block: "center" });
    });
  }

  function onKey(event) {
    const [target, ...around] = event.composedPath();
    const key = keyOf(event);
    const modified = event.ctrlKey || event.metaKey || event.altKey;
    // Letters work from anywhere on the page; arrows belong to whatever has the focus.
    const focused = target === root || (around.includes(root) && !target.matches("select"));
    if (!root.isConnected || modified || takesText(target) || !(key.length === 1 || focused)) return;
    if (!press(key)) return;
    event.preventDefault();
    event.stopPropagation();
    // An input method would still compose into the select box.
    if (!focused) root.focus({ preventScroll: true });
  }
  document.addEventListener("keydown", onKey, true);
  return () => document.removeEventListener("keydown", onKey, true);
}
