"""The sentences about transcripts, tool calls and sampling."""

from workbench.core.words import Sentence, counted

# By the `call_fault` of an output.
CALL_FAULTS = {
    "no_call": "It made no call",
    "cut": "A call was cut off",
    "malformed": "A call is not well formed",
    "unparsed": "vLLM's parser missed a call",
    "wrong_tool": "It called another tool",
    "missing_call": "A call is missing",
    "extra_call": "It made a call too many",
    "wrong_argument": "An argument differs",
    "missing_argument": "An argument is missing",
    "extra_argument": "It added an argument",
    "schema": "The arguments break the schema",
}


def _duration(time_s: float) -> str:
    if time_s < 100:
        return f"{max(time_s, 1):.0f} s"
    return f"{time_s / 60:.0f} min" if time_s < 6000 else f"{time_s / 3600:.1f} hours"


def _expected_time(time_s: float, read_tokens: int, written_tokens: int, sample_tokens: int) -> str:
    return (
        f"Expect about {_duration(time_s)}, plus the start of each variant. The run reads "
        f"{read_tokens:,} tokens and writes up to {written_tokens:,}. The time is scaled from a "
        f"sample on the baseline: one pass over {sample_tokens:,} tokens, and a few steps of "
        "writing. Longer contexts are slower than that, and outputs that end early are faster."
    )


def _sampled(temperature: float, seed: int, samples: int) -> str:
    counts = " The samples of a prompt count as one prompt." * (samples > 1)
    return (
        f"Text was sampled at temperature {temperature:g} with seed {seed}, "
        f"{counted(samples, 'sample')} for each prompt.{counts}"
    )


SENTENCES: dict[str, Sentence] = {
    "expected_time": _expected_time,
    "expected_time.short": lambda time_s: f"a timed sample suggests {_duration(time_s)} in all",
    "sampled": _sampled,
}
