import pytest

from workbench import InputError
from workbench.api.deployments import read_deployments
from workbench.core.flags import VllmFlags

FLAGS = "--max-model-len 32768 --tensor-parallel-size 2 --kv-cache-dtype fp8"


def read_command(text):
    [command] = read_deployments(text)
    return command


@pytest.mark.parametrize(
    "text",
    [
        f"vllm serve Qwen/Qwen3-8B {FLAGS}",
        f"$ CUDA_VISIBLE_DEVICES=0,1 nohup uv run vllm serve Qwen/Qwen3-8B {FLAGS} > log 2>&1 &",
        f"python3 -m vllm.entrypoints.openai.api_server {FLAGS} --model Qwen/Qwen3-8B | tee log",
        f"vllm serve --port 8000 Qwen/Qwen3-8B {FLAGS}",
        f"vllm serve --trust-remote-code Qwen/Qwen3-8B {FLAGS}",
        "vllm serve Qwen/Qwen3-8B --tensor_parallel 2 --max-model=32768 --kv-cache-dtype fp8",
        "vllm serve “Qwen/Qwen3-8B” —max_model_len=32K -tp 2 --kv-cache-dtype='fp8'",
        "```bash\r\n# mine\r\nvllm serve Qwen/Qwen3-8B \\ \r\n --max-model-len 32768 \\ "
        "# it's long\r\n -tp 2 `\r\n --kv-cache-dtype fp8\r\n```",
        'export M="Qwen/Qwen3-8B"\nvllm serve $M --max-model-len ${L:-32768} '
        "-tp 2 --kv-cache-dtype fp8",
        f"docker run --rm -it --name vllm --gpus '\"device=0,1\"' -v ~/c:/c -p 8000:8000 "
        f"--ipc=host vllm/vllm-openai:latest --model Qwen/Qwen3-8B {FLAGS}",
        f"sudo docker run -d vllm/vllm-openai Qwen/Qwen3-8B {FLAGS}",
        f'docker run --entrypoint bash image -c "vllm serve Qwen/Qwen3-8B {FLAGS}"',
    ],
)
def test_a_command_as_people_paste_it(text):
    command = read_command(text)
    assert command.model == "Qwen/Qwen3-8B"
    assert command.flags.to_args() == FLAGS.split()


def test_the_rest_of_a_docker_line():
    command = read_command(
        "docker run -e VLLM_ATTENTION_BACKEND=FLASHINFER vllm/vllm-openai:v0.20.1-cu130 a/b "
        "--api-key secret -dp 2 -dcp 2 --no-enable-prefix-caching --kv-cache-dtype-skip-layers 0 1 "
        "--speculative-config.method mtp --speculative-config.num_speculative_tokens 2"
    )
    assert command.vllm_version == "0.20.1"
    assert command.flags == VllmFlags(
        attention_backend="FLASHINFER",
        enable_prefix_caching=False,
        kv_cache_dtype_skip_layers="0 1",
        speculative_config={"method": "mtp", "num_speculative_tokens": 2},
        data_parallel_size=2,
        unplanned_args="--decode-context-parallel-size 2",
    )
    assert command.other_arguments == ("--api-key", "[hidden]")
    assert "secret" not in repr(command)


def test_flags_that_are_not_planned_keep_their_values():
    command = read_command(
        "vllm serve --enable-lora a/b --lora-modules x=/x y=/y --max_lora_rank=64 -O3 --port 1 "
        "-cc.cudagraph_mode=NONE --limit-mm '{\"image\": 0}' -ep --no-enable-chunked-prefill"
    )
    assert command.model == "a/b"
    assert command.flags.to_args() == [
        *("--enable-expert-parallel", "--enable-lora", "--lora-modules", "x=/x", "y=/y"),
        *("--max-lora-rank", "64", "-O", "3", "--compilation-config.cudagraph_mode", "NONE"),
        *("--limit-mm-per-prompt", '{"image": 0}', "--no-enable-chunked-prefill"),
    ]


def test_overrides_key_by_key():
    command = read_command(
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve a/b --hf-overrides.rope_parameters.factor 2 "
        "--hf-overrides.rope_parameters.rope_type=linear"
    )
    assert command.flags.rope[:2] == ("linear", 2)
    assert command.flags.to_environment() == {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "starts no vLLM server"),
        ("ls -la", "starts no vLLM server"),
        ("vllm serve 'a/b", "quotation"),
        ("vllm serve a/b --max-model-len", "no value"),
        ("vllm serve a/b --max-num 4", "could be --max-num-"),
        ("vllm serve a/b --hf-overrides '[1]'", "a JSON object"),
        ("vllm serve a/b --cpu-offload-gb -1", "a number of GiB"),
        ("vllm serve a/b --hf-overrides.rope_parameters.factor four", "factor must be"),
    ],
)
def test_a_bad_command_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_command(text)
