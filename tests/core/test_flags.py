import pytest

from workbench import InputError
from workbench.core.flags import FLAGS, FlagOptions, VllmFlags, for_variant
from workbench.core.releases import Version, parse_version


@pytest.mark.parametrize(
    "text", ["0.20.2", "v0.20.2", "0.20.2rc1.dev249+g1234.cu130", " 0.20.2+cpu"]
)
def test_a_development_version_counts_as_its_release(text):
    assert parse_version(text) == Version(0, 20, 2)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("32k", 32000), ("32K", 32768), ("1.5k", 1500), ("196,608", 196608), ("auto", -1)],
)
def test_lengths_as_vllm_reads_them(text, tokens):
    assert VllmFlags(max_model_len=text).max_model_len == tokens


@pytest.mark.parametrize(
    ("variant", "version", "words"),
    [
        ("bf16/bf16", "0.20.1", "--kv-cache-dtype auto"),
        ("bf16/bf16", "0.35.0", "--kv-cache-dtype bfloat16"),
        ("fp8/fp8", "0.20.1", "--quantization fp8 --kv-cache-dtype fp8"),
        ("fp8/fp8", "0.35.0", "--quantization fp8_per_tensor --kv-cache-dtype fp8"),
        ("bf16/fp8,skip=10+2", "0.35.0", "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 2 10"),
    ],
)
def test_a_variant_in_the_spelling_of_a_release(variant, version, words):
    flags = for_variant(VllmFlags(), variant, version)
    assert flags.to_args(version) == ["--dtype", "bfloat16", *words.split()]


def test_an_old_release_takes_its_backend_from_the_environment():
    flags = VllmFlags(attention_backend="flashinfer", enable_prefix_caching=False)
    assert flags.to_args("0.11.0") == ["--no-enable-prefix-caching"]
    assert flags.to_environment("0.11.0") == {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(InputError, match="max_len"):
        VllmFlags.from_keywords(max_len=5)


@pytest.mark.parametrize("words", ["--trust-remote-code", "stray --enable-lora", "'", 5])
def test_only_memory_flags_can_be_carried(words):
    with pytest.raises(InputError, match="not planned"):
        VllmFlags(unplanned_args=words)


def test_every_flag_is_a_typed_keyword():
    assert list(FlagOptions.__annotations__) == list(FLAGS)
