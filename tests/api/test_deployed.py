"""`run` and `bench` with `--from`, and a variant's own arguments."""

import pytest

from workbench.api.launch import engine_fields
from workbench.api.measurements import speed_spec
from workbench.cli import build_parser
from workbench.cli._engine import engine_options
from workbench.core.errors import InputError
from workbench.core.variants import parse_variant

SERVE = (
    "vllm serve Qwen/Qwen3-8B --host 0.0.0.0 --port 9 --api-key hunter2hunter2 --max-num-seqs 48 "
    "--max-model-len 9000 --seed 7 --trust-remote-code --chat-template /nowhere/chat.jinja "
)


def request(tmp_path, deployed, *words):
    (tmp_path / "serve.sh").write_text(SERVE + deployed)
    args = build_parser().parse_args(["bench", "--from", str(tmp_path / "serve.sh"), *words])
    said = []
    return speed_spec(**engine_options(args), on_note=said.append), " ".join(said)


def test_a_deployment_gives_the_model_the_flags_and_the_precision(tmp_path):
    precision = "--quantization fp8 --kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 0"
    spec, said = request(tmp_path, precision, "--max-num-seqs", "16", "--tag", "nightly")
    assert (spec.model, spec.tags) == ("Qwen/Qwen3-8B", ["nightly"])
    assert spec.variants == ["bf16/bf16", "fp8/fp8,skip=0"]
    assert spec.flags.given() == {"max_num_seqs": 16, "max_model_len": 9000}
    assert spec.extra_args == ["--seed", "7"] and not spec.trust_remote_code
    assert "--trust-remote-code and --chat-template" in said
    assert "hunter2" not in spec.model_dump_json() + said
    assert request(tmp_path, "--dtype half")[0].variants == ["fp16/fp16", "fp16/fp8"]


def test_a_test_does_not_join_the_deployments_shared_cache(tmp_path):
    spec, said = request(tmp_path, """--kv-transfer-config '{"kv_role": "kv_both"}' -O2""")
    assert "kv-transfer" not in spec.model_dump_json() and "--kv-transfer-config" in said


def test_a_variants_arguments_survive_its_name():
    variant = parse_variant("bf16/fp8,args=--limit-mm-per-prompt image=1,video=0  -tp 2,label=A")
    assert variant.arg_words == ["--limit-mm-per-prompt", "image=1,video=0", "-tp", "2"]
    assert variant.label == "A" and parse_variant(variant.name) == variant
    assert parse_variant("bf16/bf16,args='--seed 1'").args == "--seed 1"
    assert variant != parse_variant("bf16/fp8")
    spec = speed_spec(model="Qwen3-8B", variants=["bf16/fp8", variant.name])
    assert [*map(spec.gpu_count, spec.parsed_variants)] == [1, 2]


@pytest.mark.parametrize("args", ["", "seed 1", "--seed '1", "--api-key hunter2", "--new=hunter2"])
def test_bad_arguments_are_refused_without_their_values(args):
    with pytest.raises(InputError) as refused:
        engine_fields("Qwen3-8B", [f"bf16/fp8,args={args}"])
    assert "hunter2" not in str(refused.value)
