import pytest

from tests.support import SMALL_MODEL
from workbench.api.quality import quality_spec
from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.core.variants import parse_variant
from workbench.engines import hub
from workbench.quality.prompts.cases import build_cases, calibration_tokens
from workbench.quality.prompts.prompt_sets import PROMPT_SETS, calibration_set, prompt_set
from workbench.quality.prompts.rendering import Renderer

TOOL_TEMPLATE = """\
{%- if tools %}TOOLS {{ tools | map(attribute='function.name') | join(',') }}
{% endif %}
{%- for message in messages %}[{{ message.role }}]{{ message.content }}
{%- for call in message.tool_calls or [] %}CALL {{ call.function.arguments.minutes }}{% endfor %}
{% endfor %}
{%- if add_generation_prompt %}[assistant]{% endif %}"""
TOOLS = prompt_set("tools")[0].tools
CALL = {"function": {"name": "set_timer", "arguments": '{"minutes": 5}'}}
AGENT = Prompt(
    tools=TOOLS,
    messages=[
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "ok"},
    ],
)


@pytest.fixture
def tokenizer():
    return hub.LocalTokenizer(SMALL_MODEL, hub.fetch(SMALL_MODEL, weights=False))


def rendered(tokenizer, prompt, chat_template=True):
    renderer = Renderer(tokenizer, chat_template, None)
    return tokenizer.decode_many([renderer.encode(prompt)])[0], renderer.tool_format(prompt)


def spec(prompts, **options):
    return quality_spec(SMALL_MODEL, prompts, options.pop("variants", None), **options)


def test_tools_go_through_a_template_that_renders_them(tokenizer):
    tokenizer.inner.chat_template = TOOL_TEMPLATE
    text, tool_format = rendered(tokenizer, AGENT)
    assert tool_format == "template"
    assert text.startswith("TOOLS get_weather,set_timer,")
    assert text.endswith("[user]Go[assistant]CALL 5[tool]ok[assistant]")


def test_tools_go_in_a_system_prompt_when_the_template_drops_them(tokenizer):
    text, tool_format = rendered(tokenizer, AGENT)
    assert tool_format == "system prompt"
    assert text.startswith("<|im_start|>system\nYou can call these tools")
    assert '{"name": "set_timer", "arguments": {"minutes": 5}}' in text
    assert "Tool result: ok" in text


def test_the_template_can_be_turned_off(tokenizer):
    assert rendered(tokenizer, Prompt.from_text("Once upon"), False) == ("Once upon", None)


@pytest.mark.parametrize("language", ["en", "ko"])
def test_needles_reach_the_limit_and_sit_at_their_depth(tokenizer, language):
    request = spec(f"needles,lengths=max,depths=0.25,count=3,language={language}")
    (case,) = build_cases(request, Renderer(tokenizer, True, None), 4000)
    text = case.prompt.messages[0]["content"]
    assert 3900 < case.length_tokens(64) <= 4000
    places = [text.index(code) / len(text) for code in case.prompt.expected]
    assert places == pytest.approx([0.25, 0.5, 0.75], abs=0.04)


def test_calibration_is_kept_apart_from_what_is_evaluated(tokenizer):
    renderer = Renderer(tokenizer, True, None)
    everything = calibration_tokens([], prompt_set("all"), renderer, None)
    assert len(everything) == len(calibration_set())
    first, second = prompt_set("writing")[:2]
    assert calibration_tokens([first, second], [first], renderer, None) == [renderer.encode(second)]
    with pytest.raises(InputError, match="apart"):
        calibration_tokens([first], [first], renderer, None)


def test_sets_have_the_sizes_that_they_state_and_both_languages():
    for name, summary in PROMPT_SETS.items():
        if summary[0].isdigit():
            assert len(prompt_set(name)) == int(summary.split()[0])
            assert {prompt.language for prompt in prompt_set(name)} == {"en", "ko"}


@pytest.mark.parametrize(
    ("prompts", "options", "words"),
    [
        ("nothing.csv", {}, "neither a file nor a set"),
        ([], {}, "no prompts"),
        ("needles,depths=2", {}, "depths"),
        ("quick", {"max_tokens": 0}, "max_tokens"),
        ("quick", {"margins": {"kl_nats": -1}}, "kl_nats: Input should be greater"),
        ("quick", {"max_tokenz": 3}, "max_tokenz"),
        ("quick", {"variants": ["bf16/fp4"]}, "bf16/fp4"),
        ("quick", {"urls": ["http://127.0.0.1:1"]}, "one URL for each variant"),
        ("quick", {"urls": ["http://me:key@127.0.0.1:1"] * 2}, "put the key in VLLM_API_KEY"),
    ],
)
def test_bad_requests_name_their_cause(prompts, options, words):
    with pytest.raises(InputError, match=words):
        spec(prompts, **options)


def test_variant_spellings():
    assert parse_variant(" BFloat16 / FP8_E4M3, skip=1+0") == parse_variant("bf16/fp8,skip=0+1")
    assert parse_variant("bf16/fp8,scales=0.5").scales == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "bf16",
        "int3/bf16",
        "bf16/bf16,skip=0",
        "bf16/fp8,scales=0",
        "bf16/fp8,scales=nan",
        "bf16/fp8,skip=-1",
        "bf16/fp8,granularity=head",
        "bf16/fp8,x=1",
        "bf16/int8,query=fp8",
    ],
)
def test_a_bad_variant_is_refused_by_name(text):
    with pytest.raises(InputError, match="Variant") as refusal:
        parse_variant(text)
    assert text in str(refusal.value)
