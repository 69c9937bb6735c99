"""Faults planted in a stand-in for vLLM, each with a sound twin. docs/accuracy.md lists them."""

import functools
import json
import math
import random
import threading
import time
from dataclasses import dataclass, field

from tests.engines.toy_server import PROMPTS, Toy
from workbench.core.prompt import Prompt

LETTERS = list(b"abcdefghijklmnopqrstuvwxyz ")
SYMBOLS = list(b"#$%&*+=?@^~0123456789")
END, BLOCK_TOKENS, TOP_K, REPLY_TOKENS = 4, 16, 5, 64
# Of each logit, in nats. The first gives a mean KL near 0.002, and the second near 0.07.
ROUNDING, DRIFT = 0.08, 0.5


@dataclass(frozen=True)
class Step:
    """What a kernel could tell about the token that it is decoding."""

    prompt: str
    position: int
    in_flight: int
    cache_hit: bool


@functools.cache
def _logprobs(state, noise, salt):
    """A model with a short memory, clear choices and near ties."""
    model, kernel = random.Random(str(state)), random.Random(f"{state} {salt}")
    logits, logit = {}, 0.0
    for token in model.sample(LETTERS, 8):
        logits[token] = logit + kernel.gauss(0, noise)
        logit -= model.expovariate(1 / 1.5)
    total = math.log(sum(map(math.exp, logits.values())))
    return {token: logits[token] - total for token in sorted(logits, key=logits.get, reverse=True)}


class Server(Toy):
    """Its replay and its decoding are two kernels, each of which rounds in its own way.

    `damage(step, logprobs)` changes what decoding finds, and `script(prompt)` dictates a reply.
    """

    def __init__(self, noise=ROUNDING, cache_dtype="fp8", damage=None, script=None, **options):
        super().__init__()
        self.noise, self.replay_noise = noise, options.pop("replay_noise", noise)
        self.cache_dtype, self.damage, self.script = cache_dtype, damage, script
        self.picks = options.pop("picks", lambda step, token: token)
        self.message_for = options.pop("message_for", None)
        self.in_flight, self.cached, self.lock = 0, set(), threading.Lock()

    def logprobs(self, context, kernel):
        noise = self.noise if kernel == "decode" else self.replay_noise
        state = (*context[-3:], len(context))
        top = _logprobs(state, noise, kernel)
        prompt, mark, written = bytes(context).decode("latin-1").partition("|")
        if self.script and mark:
            wanted = [*self.script(prompt).encode(), END]
            token = wanted[len(written)] if len(written) < len(wanted) else END
            return {each: value - 7 for each, value in top.items()} | {token: -0.001}
        return top

    def complete(self, body):
        prompt = body["prompt"]
        if body.get("prompt_logprobs"):
            tops = (self.logprobs(prompt[:n], "replay") for n in range(1, len(prompt)))
            listed = [
                {str(key): {"logprob": value} for key, value in _listed(top, token).items()}
                for top, token in zip(tops, prompt[1:], strict=True)
            ]
            return {"choices": [{"prompt_logprobs": [None, *listed]}]}
        block = (body["cache_salt"], *prompt[:BLOCK_TOKENS])
        with self.lock:
            hit = len(prompt) > BLOCK_TOKENS and block in self.cached
            self.cached.add(block)
            self.in_flight += 1
        # Long enough for the rest of a batch to arrive.
        time.sleep(0.05 if self.damage else 0)
        try:
            return {"choices": [self.decode(body, self.in_flight, hit)]}
        finally:
            with self.lock:
                self.in_flight -= 1

    def decode(self, body, in_flight, hit):
        prompt, written, tops = body["prompt"], [], []
        chance, temperature = random.Random(body.get("seed")), body["temperature"]
        while len(written) < body["max_tokens"] and END not in written:
            step = Step(bytes(prompt).decode("latin-1"), len(written), in_flight, hit)
            top = self.logprobs(prompt + written, "decode")
            # The first token comes from prefill.
            top = self.damage(step, top) if self.damage and written else top
            token = max(top, key=top.get)
            if temperature:
                weights = [math.exp(value / temperature) for value in top.values()]
                token = chance.choices(list(top), weights)[0]
            written.append(token := self.picks(step, token))
            tops.append({f"token_id:{key}": value for key, value in _listed(top, token).items()})
        reason = "stop" if END in written else "length"
        return {"token_ids": written, "finish_reason": reason, "logprobs": {"top_logprobs": tops}}

    def answer(self, path, body):
        if path == "/v1/chat/completions":
            message = self.message_for(body["messages"][-1]["content"])
            return {"choices": [{"message": message, "finish_reason": "stop"}]}
        return super().answer(path, body)


def _listed(top, token):
    best = sorted(top, key=top.get, reverse=True)[:TOP_K]
    return {each: top.get(each, -18.0) for each in [*best, token]}


def baseline(**options):
    return Server(**{"noise": 0, "cache_dtype": "auto"} | options)


def garbage(step, top):
    tokens = random.Random(f"{step.prompt} {step.position}").sample(SYMBOLS, len(top))
    return dict(zip(tokens, top.values(), strict=True))


def noise(nats):
    def damage(step, top):
        kernel = random.Random(f"{step.prompt} {step.position}")
        moved = {token: value + kernel.gauss(0, nats) for token, value in top.items()}
        total = math.log(sum(map(math.exp, moved.values())))
        return {token: value - total for token, value in moved.items()}

    return damage


def runner_up(step, top):
    """The second choice, where the model could well have written it."""
    first, second = sorted(top, key=top.get, reverse=True)[:2]
    return top | {first: top[second], second: top[first]} if top[first] - top[second] < 2 else top


def overconfident(step, top):
    total = math.log(sum(math.exp(2 * value) for value in top.values()))
    return {token: 2 * value - total for token, value in top.items()}


def when(condition, damage, **options):
    return Server(damage=lambda step, top: damage(step, top) if condition(step) else top, **options)


def decoding(condition, damage=garbage):
    """The twin takes the same path under the same condition, and only rounds otherwise there."""
    return {
        "broken": lambda: (baseline(), when(condition, damage)),
        "sound": lambda: (baseline(), when(condition, noise(0.03))),
    }


def asked(number, **fields):
    """`Server.script` answers what ends in a bar."""
    return Prompt.from_text(f"Question number {number}|", **fields)


def scripted(script):
    return lambda: (baseline(script=script), Server(script=script))


def calling(broken):
    def message_for(text):
        cut = text[-3:-1].strip().isdecimal() and int(text[-3:-1]) < broken
        function = {"name": "ring", "arguments": '{"times": ' if cut else json.dumps({"times": 2})}
        return {"content": None, "tool_calls": [{"function": function}]}

    return message_for


def tool_calls(broken):
    def pair():
        script = {"script": lambda prompt: "I will ring it twice."}
        return baseline(message_for=calling(0), **script), Server(
            message_for=calling(broken), **script
        )

    return pair


CALL = {"name": "ring", "arguments": {"times": 2}}
TOOL = {"type": "function", "function": {"name": "ring", "parameters": {"type": "object"}}}
CALLS = {
    "prompts": [asked(n, tools=[TOOL], task="tool_call", expected=CALL) for n in range(36)],
    "chat_completions": True,
}
QUESTIONS = {"prompts": [asked(n, task="arithmetic", expected="42") for n in range(16)]}
OPENED = {
    "prompts": [Prompt.from_text(f"Question {n}|<think>", expected="42") for n in range(16)],
}
LONG = "A long prompt. " * 20
CHAT = [
    {"role": role, "content": f"Turn {n}."} for n in range(16) for role in ("user", "assistant")
]


@dataclass(frozen=True)
class Fault:
    # Each makes the baseline's server and the candidate's.
    broken: object
    sound: object
    verdict: str = "degraded"
    words: str = "implausible"
    options: dict = field(default_factory=dict)
    sound_options: dict = field(default_factory=dict)


def sound_pair(**options):
    return lambda: (baseline(), Server(**options))


FAULTS = {
    "Decoding turns to garbage at token 2": Fault(
        **decoding(lambda step: step.position >= 1), words="from token 2)"
    ),
    "Decoding turns to garbage at token 50": Fault(
        **decoding(lambda step: step.position >= 49), words="from token 50)"
    ),
    "Garbage follows a sensible parting": Fault(
        lambda: (
            baseline(),
            when(
                lambda step: step.position == 1 or step.position > 40,
                lambda step, top: (runner_up if step.position == 1 else garbage)(step, top),
            ),
        ),
        lambda: (baseline(), when(lambda step: step.position == 1, runner_up)),
    ),
    "Decoding drifts, and stays readable": Fault(
        **decoding(lambda step: True, noise(DRIFT)), words="In its own replies, a lower bound"
    ),
    "Decoded logprobs are wrong, and the text is the same": Fault(
        lambda: (baseline(), when(lambda step: True, overconfident, noise=0)),
        lambda: (baseline(), when(lambda step: True, noise(1e-6), noise=0)),
        words="In its own replies, a lower bound",
    ),
    "One wrong token in each reply, with sound logprobs": Fault(
        sound_pair(picks=lambda step, token: ord("#") if step.position == 30 else token),
        sound_pair(),
        words="In its own replies, a lower bound",
    ),
    "Replies end early": Fault(
        sound_pair(picks=lambda step, token: END if step.position == 20 else token),
        sound_pair(),
        words="In its own replies, a lower bound",
    ),
    "Garbage only past a length, in 1 prompt of 17": Fault(
        **decoding(lambda step: len(step.prompt) + step.position > 340),
        words="1 of 17 prompts",
        options={"prompts": [*PROMPTS, LONG]},
    ),
    "Garbage only in batches": Fault(**decoding(lambda step: step.in_flight > 1)),
    "Garbage only outside batches": Fault(**decoding(lambda step: step.in_flight == 1)),
    "Garbage only after a prefix-cache hit": Fault(
        **decoding(lambda step: step.cache_hit), words="when sent again"
    ),
    "Drift only after a prefix-cache hit": Fault(
        **decoding(lambda step: step.cache_hit, noise(DRIFT)), words="replies when sent again"
    ),
    "Garbage in sampled text": Fault(
        **decoding(lambda step: step.position >= 49), options={"temperature": 1, "samples": 2}
    ),
    "Garbage in a transcript's turns": Fault(
        **decoding(lambda step: step.position >= 49),
        options={
            "prompts": [
                Prompt(messages=[{"role": "user", "content": text}, *CHAT[1:4]]) for text in PROMPTS
            ],
            "margins": {"kl_nats": 0.03},
        },
    ),
    "The cache drifts, and the replay does not read it": Fault(
        sound_pair(noise=DRIFT, replay_noise=0),
        sound_pair(replay_noise=0),
        words="In its own replies, a lower bound",
    ),
    "6 of 36 tool calls break": Fault(
        tool_calls(6), tool_calls(1), "inconclusive", "fell from 36 to 30", CALLS
    ),
    "15 of 36 tool calls break": Fault(
        tool_calls(15), tool_calls(0), "degraded", "fell from 36 to 21", CALLS
    ),
    "A BF16 cache is declared as FP8": Fault(
        sound_pair(cache_dtype="auto"), sound_pair(), "inconclusive", "FP8 was not in force"
    ),
    "The same, on a server without metrics": Fault(
        lambda: (baseline(cache_dtype=None), baseline(cache_dtype=None)),
        lambda: (baseline(cache_dtype=None), Server(cache_dtype=None)),
        "inconclusive",
        "16 of 16 outputs equal the baseline's to the last bit",
    ),
    "One FP8 server is given twice": Fault(
        lambda: (Server(),) * 2, sound_pair(), "inconclusive", "reports the same FP8 cache"
    ),
    "BF16 weights are declared as FP8": Fault(
        lambda: (baseline(), baseline()),
        sound_pair(cache_dtype="auto"),
        "inconclusive",
        "FP8 was not in force",
        {"variants": ["bf16/bf16", "fp8/bf16"]},
    ),
    "Every reply ends while reasoning": Fault(
        scripted(
            lambda prompt: "<think>Is it 42? Let me go over all of this once more, and slowly."
        ),
        scripted(lambda prompt: "<think>Six sevens.</think>It is 42."),
        "inconclusive",
        "0 of its 16 replies reached their answer",
        QUESTIONS,
    ),
    "The same, where the chat template opens the reasoning": Fault(
        scripted(
            lambda prompt: "<think>Is it 42? Let me go over all of this once more, and slowly. Or"
        ),
        scripted(lambda prompt: "<think>Six sevens.</think>It is 42."),
        "inconclusive",
        "0 of its 16 replies reached their answer",
        OPENED | {"max_tokens": 48},
    ),
    "The turns of one chat stand for 16 prompts": Fault(
        sound_pair(),
        sound_pair(),
        "inconclusive",
        "1 prompt is too few",
        {"prompts": [Prompt(messages=CHAT[: 2 * n + 1]) for n in range(16)]},
        {"prompts": PROMPTS},
    ),
}
