"""The logs here are built from the message templates in vLLM's source. They are no measurements."""

import json
import textwrap
from contextlib import nullcontext
from dataclasses import replace

import pytest

import workbench
from tests.memory.test_serve_command import read_command
from tests.support import assert_row_fits_table
from workbench import InputError, store
from workbench.api.kept_startups import correct_startup, delete_startup, list_startups
from workbench.api.queries import connect
from workbench.api.startups import import_log, is_log, review_log
from workbench.cli import main
from workbench.memory.logs.startup_log import read_log
from workbench.memory.logs.stored import StartupRow
from workbench.store import spool

ARGUMENTS = (
    "non-default args: {'model_tag': 'Qwen/Qwen3-8B', 'max_model_len': 8192, "
    "'gpu_memory_utilization': 0.9, 'compilation_config': {'mode': <CompilationMode.NONE: 0>}, "
    "'kv_cache_dtype': 'fp8'}"
)
ENGINE = (
    "Initializing a V1 LLM engine (v0.20.1) with config: model='Qwen/Qwen3-8B', "
    "dtype=torch.bfloat16, max_seq_len=8192, quantization=None, kv_cache_dtype=fp8"
)
LOADED = "Model loading took 15.27 GiB memory and 3.1 seconds"
STARTED = [
    ARGUMENTS,
    ENGINE,
    "Using FLASHINFER attention backend out of potential backends: ['FLASHINFER'].",
    LOADED,
    "Available KV cache memory: 4.50 GiB",
    "GPU KV cache size: 65,536 tokens",
    "Maximum concurrency for 8,192 tokens per request: 8.00x",
]
WRAPPER = "RuntimeError: Engine core initialization failed. See root cause above."
TOO_LONG = (
    "ValueError: To serve at least one request with the models's max seq len (40960), (5.62 GiB KV "
    "cache is needed, which is larger than the available KV cache memory (3.00 GiB). Based on the "
    "available memory, the estimated maximum model length is 21840."
)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"(EngineCore pid=7) INFO 01-02 03:04:05 [core.py:1] {line}\n",
        lambda line: f"\x1b[1;36m(Worker_TP0 pid=7)\x1b[0;0m \x1b[32m{line}\x1b[0m\r\n",
        lambda line: f"vllm-1  | 2026-01-02T03:04:05.678Z {line}\r",
        lambda line: json.dumps({"log": f"\x1b[32m{line}\n", "stream": "stdout"}) + "\n",
        lambda line: f"(Worker_TP0 pid=7) {line}\n(Worker_TP1 pid=8) {line}\n",
    ],
)
def test_a_log_reads_alike_however_it_is_dressed(dress):
    startup = read_log("".join(map(dress, STARTED)))
    assert (startup.model, startup.vllm_version) == ("Qwen/Qwen3-8B", "0.20.1")
    assert (startup.kv_cache_dtype, startup.backend, startup.failure) == ("fp8", "FLASHINFER", None)
    assert (startup.weights_gib, startup.kv_pool_gib, startup.kv_tokens) == (15.27, 4.5, 65536)
    assert (startup.max_concurrency, startup.flags.gpu_memory_utilization) == (8, 0.9)


def test_a_few_lines_give_what_they_say_and_no_more():
    result = import_log("\n".join(STARTED[-2:]))
    assert (result["kv_tokens"], result["flags"]) == (65536, {"max_model_len": 8192})
    assert [result[key] for key in ("model", "vllm_version", "kv_cache_dtype", "weights_gib")] == [
        None
    ] * 4


def test_the_final_size_and_the_layers_dtype_overrule_earlier_lines():
    lines = [
        ENGINE.replace("=fp8", "=auto"),
        "  Attention |    36 | FLASH_ATTN [version=3, kv_cache=fp8] | model.layers.0-35",
        "Available KV cache memory: 8.73 GiB",
        "Memory after warmup: 1.0 GiB free; 4832 KV cache blocks (8.26 GiB) fit within",
    ]
    startup = read_log("\n".join(lines))
    assert (startup.kv_pool_gib, startup.kv_cache_dtype) == (8.26, "fp8")
    assert startup.backend == "FLASH_ATTN"


def test_the_last_of_several_start_ups_counts():
    assert read_log("\n".join([ARGUMENTS, ENGINE, TOO_LONG, WRAPPER, *STARTED])).failure is None
    again = read_log("\n".join([*STARTED, "Application startup complete.", ARGUMENTS, OOM]))
    assert (again.failure.code, again.kv_tokens) == ("out_of_memory", None)


def test_errors_that_did_not_stop_the_start_are_no_failure():
    harmless = "WARNING 01-02 [x.py:1] ImportError: no module named deep_gemm"
    assert read_log("\n".join([harmless, *STARTED])).failure is None
    assert read_log("\n".join([*STARTED, "Application startup complete.", OOM])).failure is None


@pytest.mark.parametrize(
    ("lines", "words", "changes"),
    [
        ([TOO_LONG], "needs 5.62 GiB", {"max_model_len": 21840}),
        (["ValueError: No available memory for the cache blocks."], "no memory", {}),
        (
            [
                "ValueError: Free memory on device cuda:0 (12.1/23.58 GiB) on startup is less than "
                "desired GPU memory utilization (0.9, 21.22 GiB)."
            ],
            "already in use",
            {"gpu_memory_utilization": 0.51},
        ),
        ([OOM], "before the log shows the weights", {}),
        ([LOADED, OOM], "profiling", {"max_num_batched_tokens": 2048, "max_num_seqs": 64}),
        (
            [
                OOM,
                "RuntimeError: CUDA out of memory occurred when warming up sampler with 1024 dummy",
            ],
            "sampler",
            {"max_num_seqs": 256},
        ),
        (
            ["ValueError: max_num_seqs (256) exceeds available Mamba cache blocks (90)."],
            "state blocks",
            {"max_num_seqs": 90},
        ),
        (
            [
                "ValueError: The input_size of down's weight = 320 is not divisible by weight "
                "quantization block_k = 128."
            ],
            "320 wide",
            {},
        ),
        (
            ["Assertion failed, block_size (4208) must be <= max_num_batched_tokens (4096)."],
            "4,208 tokens",
            {"max_num_batched_tokens": 8192},
        ),
        (["AssertionError: 151936 is not divisible by 5"], "tensor parallel", {}),
        (["    raise KeyError(name)", "KeyError: 'layers.0.odd'"], "KeyError: 'layers.0.odd'", {}),
        ([], "cause is not in these lines", {}),
    ],
)
def test_the_root_cause_is_found_behind_the_wrapper(lines, words, changes):
    failure = read_log("\n".join([*lines, WRAPPER])).failure
    assert words in failure.cause
    assert failure.changes == changes


def test_other_text_is_not_a_log():
    with pytest.raises(InputError):
        import_log("Why do I get ValueError: bad value?")


def test_a_stored_log_corrects_later_plans_for_its_gpu_and_release():
    text = "\n".join(STARTED)
    assert [import_log(text, gpu="RTX 4090")["stored"] for _ in range(2)] == [True, False]
    assert store.read("startups")["kv_pool_gib"].tolist() == [4.5]
    options = {"gpu_memory_utilization": 0.9, "kv_cache_dtype": "fp8", "measured_overhead": True}
    plan = workbench.plan("Qwen3-8B", "4090", vllm_version="0.20.0", **options)
    assert plan.kv_pool_gib == pytest.approx(4.5, abs=0.01)
    with pytest.raises(InputError, match="No start-up"):
        workbench.plan("Qwen3-8B", "4090", vllm_version="0.35.0", **options)


def test_a_failed_log_gives_a_command_that_fits():
    engine = ENGINE.replace("8192", "40960").replace("=fp8", "=auto")
    result = import_log("\n".join([engine, LOADED, TOO_LONG, WRAPPER]), gpu="RTX 4090")
    length = int(result["command"].split("--max-model-len ")[1].split()[0])
    assert 10_000 < length <= 21_840


def test_the_backend_is_that_of_the_layers_with_a_cache():
    rows = ["FLASHINFER [kv_cache=fp8] | model.layers.3", "GDN_ATTN | model.layers.0"]
    assert read_log("".join(f"  Attention | 16 | {row}\n" for row in rows)).backend == "FLASHINFER"


@pytest.mark.parametrize(
    ("line", "code", "remedy"),
    [
        ("OSError: [Errno 28] No space left on device", "disk_full", "Free some space"),
        ("RuntimeError: The NVIDIA driver on your system is too old", "driver", "Update"),
        ("RuntimeError: Failed to infer device type, please set", "no_gpu", "nvidia-smi"),
        (
            "RuntimeError: Failed to find C compiler. Please specify",
            "c_compiler",
            "build-essential",
        ),
        ("main.c:5: fatal error: Python.h: No such file or directory", "python_headers", "-dev"),
        ("RuntimeError: Could not find nvcc and default cuda_home=", "flashinfer", "CUDA_HOME"),
        ("RuntimeError: Ninja build failed.", "flashinfer", "download-kernels"),
        ("ValueError: invalid literal for int() with base 10: 'MIG-1'", "mig", "whole GPU"),
    ],
)
def test_it_knows_the_failures_that_doctor_looks_for(line, code, remedy):
    failure = read_log("\n".join([ARGUMENTS, ENGINE, line, WRAPPER])).failure
    assert failure.code == code and remedy in failure.remedy and "memory" not in str(failure)


def test_a_crash_after_the_start_has_its_own_cause():
    served = [*STARTED, "Application startup complete.", "ERROR ValueError: one bad request"]
    fatal, dead = "ERROR EngineCore encountered a fatal error.", "ERROR EngineDeadError: see above"

    def crash(*lines):
        return read_log("\n".join([*served, *lines])).crash

    assert crash() is None
    assert "while serving" in crash(fatal, OOM, dead).cause
    assert "illegal memory" in crash(fatal, "RuntimeError: an illegal memory access", dead).cause
    imported = import_log("\n".join([*served, fatal, OOM, dead]))
    assert imported["failed_after_start"] and "crashed later" in imported["failure"]
    assert "headroom" in imported["remedy"] and "smaller batches" in imported["remedy"]
    assert crash(OOM).code == "serving_memory"  # cut short
    assert read_log(f"{fatal}\n{OOM}").crash.code == "serving_memory"  # an excerpt
    restarted = import_log("\n".join([*served, fatal, OOM, dead, *served]))
    assert restarted["failure"] is None and "while serving" in " ".join(restarted["notes"])


def test_each_fix_for_a_crash_leaves_more_room():
    text = "\n".join([*STARTED, "Application startup complete.", OOM])
    fixes = [fix.changes for fix in review_log(text, "RTX 4090").fixes]
    assert fixes == [{"gpu_memory_utilization": 0.85}, {"max_num_batched_tokens": 1024}]


WRAPS = {
    "words": lambda line, width: textwrap.wrap(line, width, break_on_hyphens=False),
    "terminal": lambda line, width: [line[i : i + width] for i in range(0, len(line), width)],
    "container": lambda line, width: [f"vllm-1  | {part}" for part in WRAPS["words"](line, width)],
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("prefix", ["", "(EngineCore pid=7) INFO 01-02 03:04:05 [core.py:1] "])
def test_wrapped_lines_read_like_whole_ones(wrap, prefix):
    lines = [*(prefix + line for line in STARTED[:4]), prefix.replace("INFO", "ERROR") + TOO_LONG]
    whole = read_log("\n".join(lines))
    for width in (61, 72, 80, 100):
        wrapped = read_log("\n".join(part for line in lines for part in WRAPS[wrap](line, width)))
        assert replace(wrapped, failure=None) == replace(whole, failure=None), width
        assert wrapped.failure.changes == {"max_model_len": 21840}, width


def test_a_fix_keeps_the_flags_and_the_folder_that_were_used():
    arguments = {
        "model": "/models/Qwen3-8B",
        "api_key": ["hush"],
        "hf_overrides": {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        "cpu_offload_gb": 2.0,
        "enable_lora": True,
        "limit_mm_per_prompt": {"image": 0},
        "max_model_len": 40960,
    }
    text = "\n".join([f"non-default args: {arguments}", TOO_LONG.replace("3.00", "3.01")])
    result = import_log(text, gpu="RTX 4090", vllm_version="0.20.1")
    command = read_command(result["command"])
    assert (command.model, command.flags.cpu_offload_gb) == ("/models/Qwen3-8B", 2)
    assert command.flags.rope.kind == "linear"
    assert command.flags.unplanned == ("--enable-lora", "--limit-mm-per-prompt")
    assert command.flags.max_model_len == 21840
    assert "--api-key" in " ".join(result["notes"]) and "hush" not in str(result)


def test_an_unlisted_gpu_is_offered_only_an_option_that_exists(tmp_path):
    (path := tmp_path / "a.log").write_text("\n".join(STARTED))
    with pytest.raises(InputError, match="`gpu_memory_gib=`"):
        workbench.import_file(path, gpu="Odd 9")
    with pytest.raises(InputError, match=r"catalogue\. Choose one of"):
        import_log(path.read_text(), gpu="Odd 9")
    result = workbench.import_file(path, gpu="Odd 9", gpu_memory_gib=24)
    assert "Cache pool (GiB)" in [row["component"] for row in result["comparison"]]


@pytest.mark.parametrize("wrong", ["H100", "RTX 4080"])
def test_a_log_under_the_wrong_gpu_moves_no_plan_and_can_be_corrected(wrong):
    text = "\n".join(STARTED)
    result = import_log(text, gpu=wrong)
    assert "Is the GPU right?" in result["notes"][0] and list_startups()["doubt"][0]
    options = {"gpu_memory_utilization": 0.9, "kv_cache_dtype": "fp8", "vllm_version": "0.20.1"}
    with pytest.raises(InputError, match="No start-up"):
        workbench.plan("Qwen3-8B", wrong, measured_overhead=True, **options)

    corrected = correct_startup(result["startup_id"], gpu="RTX 4090")
    assert corrected["doubt"] is None and list_startups()["gpu"].tolist() == ["RTX 4090"]
    plan = workbench.plan("Qwen3-8B", "4090", measured_overhead=True, **options)
    assert plan.kv_pool_gib == pytest.approx(4.5, abs=0.01)
    assert not import_log(text, gpu="RTX 4090")["stored"]

    delete_startup(corrected["startup_id"])
    assert list_startups().empty
    with pytest.raises(InputError, match="No stored start-up"):
        delete_startup(corrected["startup_id"])


def test_the_shell_lists_corrects_and_deletes(capsys):
    def startups(*words):
        assert not main(["startups", "--json", *words])
        return json.loads(capsys.readouterr().out)

    key = import_log("\n".join(STARTED))["startup_id"]
    [row] = startups("--correct", key, "--gpu", "Odd 9", "--gpu-memory-gib", "24")
    assert startups() == [row] and row["gpu_memory_gib"] == 24
    assert startups("--delete", row["startup_id"]) == []


@pytest.mark.parametrize("held", [False, True])
def test_deleting_and_replacing_hold_in_the_spool_too(held):
    text = "\n".join(STARTED)
    first, second = (import_log(text, gpu=gpu)["startup_id"] for gpu in ("L4", "RTX 4090"))
    with connect() if held else nullcontext():
        correct_startup(second, gpu="RTX 4090")  # no change
        assert len(list_startups()) == 2
        correct_startup(first, gpu="RTX 4090")  # now a repeat
        assert list_startups()["startup_id"].tolist() == [second]
        delete_startup(second)
        assert [import_log(text, gpu="L4")["stored"] for _ in range(2)] == [True, False]
        assert list_startups()["startup_id"].tolist() == [first]
    assert list_startups()["startup_id"].tolist() == [first]
    assert import_log(text, gpu="RTX 4090")["stored"]


def test_a_comment_that_quotes_a_log_is_no_log():
    assert not is_log(f"services:\n  # {STARTED[-1]}\n  vllm:\n    image: vllm/vllm-openai")
    assert not is_log("from vllm import LLM\ntry: LLM('m')\nexcept torch.OutOfMemoryError: pass")


def test_the_row_type_has_the_tables_columns():
    assert_row_fits_table(StartupRow, "startups")


def test_a_pending_commit_of_the_first_version_still_loads(tmp_path):
    facts = {"version": 1, "key": None, "owner_id": None, "deletes_id": "a", "tables": []}
    (tmp_path / "commit.json").write_text(json.dumps(facts))
    assert spool.load(tmp_path).deletes_startup_id is None


@pytest.mark.parametrize("loaded", [LOADED, ""])
def test_on_a_doubtful_gpu_only_the_logs_own_hint_is_offered(loaded):
    engine = ENGINE.replace("8192", "40960").replace("=fp8", "=auto")
    review = review_log("\n".join([engine, loaded, TOO_LONG.replace("3.00", "3.01")]), "H100")
    assert review.notes[0].key == "log_review.overhead_high"
    assert [fix.changes for fix in review.fixes] == [{"max_model_len": 21840}]
