// The page around a turn: earlier turns, progress and the message box.
//
// Streamlit cannot push, so while anything is under way this asks again after each answer, and
// Python holds its answer until there is news. Actions stay in the outbox until Python has
// confirmed their number, so none is lost or done twice when Streamlit merges two reruns.
// At rest it still asks now and then, to hear of what other tabs have done.

// Between answers. Each costs the browser about 50 ms of a core, for which an emulation's threads wait.
const PAUSE_MS = { writing: 350, emulating: 650, replaying: 100, background: 250 };
const ASK_AGAIN_MS = 3000;
const INTENT_LASTS_MS = 60000;

// What is typed but not in the store yet. It outlasts a reload, and each tab has its own.
const draft = {
  get: (key) => sessionStorage.getItem(`live-${key}`) ?? "",
  set(key, text) {
    try {
      sessionStorage.setItem(`live-${key}`, text);
    } catch {
      // It is past the browser's quota, and so stays only on the page.
    }
  },
};

class Room {
  constructor(parent) {
    this.outbox = [];
    this.tab = Math.random().toString(36).slice(2);
    this.serial = 0;
    this.bar = el("div", "row bar");
    this.welcome = el("div", "welcome");
    this.main = el("div", "main", this.welcome);
    this.view = new TurnView(this.main, (kind, values) => this.act(kind, values));
    this.status = el("div", "status");
    this.status.setAttribute("role", "status");
    this.input = el("textarea");
    this.input.rows = 1;
    this.input.setAttribute("aria-label", "Message");
    this.input.value = draft.get("typed");
    this.sent = draft.get("sent");
    this.input.onfocus = () => this.intend();
    this.input.oninput = () => {
      this.keepDraft();
      this.intend();
    };
    this.input.onkeydown = (event) => {
      // Streamlit would take some letters for its own shortcuts.
      event.stopPropagation();
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.send(this.input.value);
    };
    this.sender = button("primary", "Send", () => this.send(this.input.value));
    this.stopper = button("stop", "Stop", () => this.act("stop"));
    const composer = el("div", "composer", this.input, this.stopper, this.sender);
    this.root = el("div", "live room", this.bar, this.main, this.status, composer);
    parent.append(this.root);
    const catchUp = () => (this.root.isConnected ? this.ask() : removeEventListener("focus", catchUp));
    addEventListener("focus", catchUp);
  }

  update(data, post) {
    const first = !this.data;
    this.data = data;
    this.post = post;
    if (data.tab === this.tab) this.outbox = this.outbox.filter((action) => action.serial > data.confirmed);
    if (first && !data.turns.length && !data.system && draft.get("system")) this.act("system", { text: draft.get("system") });
    else if (!this.outbox.length) draft.set("system", data.turns.length ? "" : data.system);
    this.settleSent();
    this.draw();
    clearTimeout(this.timer);
    if (this.outbox.length || !data.following) this.timer = setTimeout(() => this.ask(), ASK_AGAIN_MS);
    else {
      const writes = data.turn?.phase === "writing" && data.turn.columns.some((column) => column.ids.length);
      const writingMs = data.emulated ? PAUSE_MS.emulating : PAUSE_MS.writing;
      this.timer = setTimeout(() => this.ask(), writes ? writingMs : !data.busy ? PAUSE_MS.background : data.turn?.phase === "replaying" ? PAUSE_MS.replaying : 0);
    }
  }

  // A message is kept until it has a reply. One that gets none comes back to be edited.
  settleSent() {
    const { turn } = this.data;
    if (!this.sent || this.outbox.some((action) => action.kind === "send")) return;
    const answered = turn?.message === this.sent && turn.phase === "done" && !turn.error && turn.columns.some((column) => column.ids.length);
    if (!answered && this.data.busy && !this.data.problem) return;
    if (!answered) this.input.value = [this.sent, this.input.value].filter(Boolean).join("\n\n");
    this.sent = "";
    this.keepDraft();
  }

  keepDraft() {
    draft.set("typed", this.input.value);
    draft.set("sent", this.sent);
  }

  ask() {
    clearTimeout(this.timer);
    if (!this.root.isConnected) return;
    this.post({ tab: this.tab, asked: ++this.serial, actions: this.outbox });
    this.timer = setTimeout(() => this.ask(), ASK_AGAIN_MS);
  }

  act(kind, values = {}) {
    this.outbox = [...this.outbox, { kind, serial: ++this.serial, turn: this.data.turn_id, ...values }];
    this.ask();
    this.draw();
  }

  get busy() {
    return this.data.busy || this.outbox.some((action) => ["send", "branch", "judge"].includes(action.kind));
  }

  intend() {
    const fresh = this.intent?.engine === this.data.engine && Date.now() - this.intent.at < INTENT_LASTS_MS;
    if (fresh || this.busy || this.data.locked) return;
    this.intent = { engine: this.data.engine, at: Date.now() };
    this.act("load");
  }

  send(message) {
    if (this.busy || this.data.locked || !message.trim()) return;
    if (message === this.input.value) [this.sent, this.input.value] = [message, ""];
    this.keepDraft();
    this.act("send", { message });
  }

  draw() {
    const { data, busy } = this;
    const sending = this.outbox.find((action) => action.kind === "send");
    const turn = sending ? { ...data.blank, message: sending.message } : data.turn;
    this.welcome.hidden = Boolean(turn);
    this.view.root.hidden = !turn;
    if (turn) this.view.show(sending ? "sending" : data.turn_id, turn, !busy && !data.locked);
    redraw(this.welcome, [!turn, data.headline, data.subline, data.names, data.locked], () => (turn ? [] : this.greeting()));
    redraw(this.bar, [data.turns, data.turn_id, busy, data.locked, data.prompts_jsonl], () => this.history());
    this.input.disabled = this.sender.disabled = Boolean(data.locked);
    this.input.placeholder = data.locked || data.placeholder;
    this.sender.disabled ||= busy;
    this.stopper.hidden = !busy || Boolean(data.read_only);
    const words = data.status;
    if (!words) this.since = null;
    else this.since ??= Date.now();
    const seconds = words ? Math.floor((Date.now() - this.since) / 1000) : 0;
    // A warm engine starts too soon for a line to be worth moving the replies for.
    const worthSaying = words && (seconds > 0 || !turn);
    redraw(this.status, [words, seconds, worthSaying, data.problem], () => [
      data.problem && el("div", "error", data.problem),
      worthSaying && el("div", "row quiet", el("span", "progress"), seconds > 1 ? `${words} (${seconds} s)` : words),
    ]);
  }

  greeting() {
    const { data } = this;
    const examples = data.examples.map((text) => {
      const example = button("example", text, () => this.send(text));
      example.disabled = Boolean(data.locked);
      return example;
    });
    const names = el("div", "names", ...data.names.map((name) => el("b", "", name)));
    return [el("h3", "", data.headline), names, el("p", "quiet", data.subline), el("div", "examples", ...examples)];
  }

  history() {
    const { data, busy } = this;
    if (!data.turns.length) return [];
    const chips = data.turns.map(({ id, title }) => {
      const chip = button(id === data.turn_id ? "chip current" : "chip", title, () => this.act("show", { turn: id }), title);
      chip.disabled = busy && id !== data.turn_id;
      return chip;
    });
    const strip = el("div", "chips", ...chips);
    requestAnimationFrame(() => (strip.scrollLeft = strip.querySelector(".current")?.offsetLeft - 160));
    const ready = data.prompts_jsonl && !busy;
    const tools = [
      [ready && !data.locked, "Get a full verdict", () => this.act("judge"), data.verdict_help],
      [ready, "Save prompts", () => this.download(), "This conversation as a prompt file, for Run"],
      [!busy, "New chat", () => this.act("new")],
    ];
    return [strip, ...tools.map(([enabled, ...rest]) => Object.assign(button("small", ...rest), { disabled: !enabled }))];
  }

  download() {
    const link = el("a");
    link.href = URL.createObjectURL(new Blob([this.data.prompts_jsonl], { type: "application/jsonl" }));
    link.download = "conversation.jsonl";
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  }
}

export default ({ parentElement, data, setStateValue }) => {
  if (!parentElement.room?.root.isConnected) parentElement.room = new Room(parentElement);
  parentElement.room.update(data, (outbox) => setStateValue("outbox", outbox));
};
