"""Shell scripts: a value is the one that bash passes, or it is named as unknown."""

import shutil
import subprocess

import pytest

from workbench.api.deployments import given_files, read_deployment, read_deployments
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.memory.logs.serve_command import read_words

KNOWN = {
    "a guard": """\
if ps ax | grep -q "[v]llm serve other/model"; then echo vllm serve is up; exit; fi
echo "Starting: vllm serve other/model --max-model-len 1"
vllm serve a/b --max-model-len 6000
""",
    "comments": "set -u #it's strict\nvllm serve a/b --max-model-len 6000 # isn't \"long\n",
    "arithmetic": "N=3; K=$((N * (1500 + $N * 500 / 3)))\nvllm serve a/b --max-model-len=$K",
    "a later assignment": "L=6000\nvllm serve a/b --max-model-len $L\nL=1",
    "defaults": ': "${L:=${OTHER:-6000}}"\nvllm serve "${1:-a/b}" --max-model-len "$L" ${MORE:-}',
    "a default by a test": 'if [ -z "$L" ]; then L=6000; fi\n[ -n "$M" ] || M=a/b\n'
    "vllm serve $M --max-model-len $L",
    "a settled branch": """\
SIZE=${SIZE:-small}
if [[ $SIZE == big* && -n $SIZE ]]; then L=1; elif [ "$SIZE" != small ]; then L=2; else L=6000; fi
case $SIZE in tiny|small) N=4;; *) N=8;; esac
[ "$N" -gt 4 ] && L=3
vllm serve a/b --max-model-len $L --max-num-seqs $N
""",
    "functions": """\
L=1
log() { echo "$*"; }
start() { local L=$2 model=$1; shift 2; vllm serve "$model" --max-model-len "$L" "$@"; }
unused() { vllm serve other/model; }
log "vllm serve other/model"
start a/b 6000 -tp 2
""",
    "arrays": """\
A=(--max-model-len 6000  # don't raise
   --speculative-config '{"method": "ngram", "num_speculative_tokens": 2}')
NONE=()
for flag in --enforce-eager --language-model-only; do A+=("$flag"); done
C=(vllm serve a/b "${A[@]}" "${NONE[@]}")
"${C[@]}"
""",
    "eval": 'C="vllm serve a/b"\nC+=" --max-model-len 6000"\nC="$C -tp 2"\neval "$C"',
    "trimming": "P=/x/a/b.tar; M=${P#/x/}; D=FP8\nvllm serve ${M%.*} --max-model-len 6000 "
    "--kv-cache-dtype ${D,,}",
    "joined words": 'A=6; B=0\nvllm serve a/\\\nb --max-model-len "$A"0$B$B >/dev/stdout -tp 2',
    "a subshell": "L=6000; (L=1); L=2 true; : | L=3\ncd / && export T=2 && vllm serve a/b -tp $T "
    "--max-model-len $L",
    "an inner shell": "L=1; export T=2\nbash -c 'vllm serve a/b -tp $T --max-model-len ${L:-6000}'",
    "JSON": 'N=2\nvllm serve a/b --max-model-len 6000 -sc "{\\"method\\": \\"mtp\\", '
    '\\"num_speculative_tokens\\": $N}"',
    "a script as input": "L=6000\nbash <<END\nT=2\nvllm serve a/b -tp \\$T --max-model-len $L\nEND",
    "a comment that ends it": "vllm serve a/b --max-model-len 6000 \\\n  # -tp 2 \\\n  -pp 2\n:",
}


@pytest.mark.parametrize("name", KNOWN)
def test_a_script_is_read_as_bash_runs_it(name, tmp_path):
    script = f"#!/bin/bash\n{KNOWN[name]}\n"
    [found] = read_deployments(script)
    assert (found.model, found.flags.max_model_len, found.unset) == ("a/b", 6000, {})
    if not (bash := shutil.which("bash")):
        pytest.skip("needs bash")
    (stand_in := tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$WORDS"\n')
    stand_in.chmod(0o700)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "WORDS": tmp_path / "words"}
    script = script.replace("ps ax", "true")
    subprocess.run([bash], input=script, text=True, env=environment, capture_output=True)
    assert found.flags == read_words((tmp_path / "words").read_text().splitlines()[1:]).flags


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ('T=2; if [ "$LARGE" = yes ]; then T=4; fi', "LARGE"),
        ('T=2; [ -n "$LARGE" ] && T=4', "LARGE"),
        ("case $CARD in h100) T=1;; *) T=2;; esac", "CARD"),
        ("T=$(nvidia-smi -L | wc -l)", "T (line 1)"),
        ("T=$((CARDS / 2))", "CARDS"),
        ("T=1; if nvidia-smi | grep -q L4; then T=2; fi", "line 1"),
        ("T=1; read -r T", "T (line 1)"),
        ("T=1; ((T++))", "T (line 1)"),
        ("T=1; while [ $# -gt 0 ]; do case $1 in -t) T=$2;; esac; shift; done", "line 1"),
        ("T=1; for T in $SIZES; do :; done", "T (line 1)"),
        ('f() { [ -z "$X" ] && return; T=4; }; T=1; f', "line 1"),
        ("T=1; source ./site.conf", "site.conf"),
        (". ./site.conf; T=${T:-1}", "site.conf"),
        ("export $(xargs < site.env); T=${T:-1}", "line 1"),
        ("T={{ cards }}", "line 1"),
    ],
)
def test_what_cannot_be_followed_is_named(before, cause):
    [found] = read_deployments(f"{before}\nvllm serve a/b -tp $T --max-model-len 6000")
    assert list(found.unset) == ["tensor_parallel_size"]
    assert cause in found.unset["tensor_parallel_size"]
    assert found.flags.given() == {"max_model_len": 6000}


@pytest.mark.parametrize(
    "script",
    [
        'A=(-tp 2); [ "$F" = 1 ] && A+=(--kv-cache-dtype fp8)\nvllm serve a/b "${A[@]}"',
        'A="-tp 2"; if [ "$F" = 1 ]; then A="$A --kv-cache-dtype=fp8"; fi\nvllm serve a/b $A',
        "vllm serve a/b --kv-cache-dtype auto ${F:+--kv-cache-dtype fp8} -tp 2",
        "services:\n a:\n  command: vllm serve a/b -tp 2 ${F:+--kv-cache-dtype fp8}",
    ],
)
def test_a_flag_that_may_be_there_is_unknown(script):
    [found] = read_deployments(script)
    assert (found.unset, found.flags.given()) == (
        {"kv_cache_dtype": "F"},
        {"tensor_parallel_size": 2},
    )


def test_a_flag_supplies_what_is_unknown_and_each_value_is_cited(tmp_path, capsys):
    lines = ["M=Qwen/Qwen3-8B", "L=4096", "vllm serve $M \\", "  --max-model-len $L -tp $CARDS"]
    (file := tmp_path / "serve.sh").write_text("\n".join(lines))
    plan = ["plan", "--from", str(file), "--gpu", "H100"]
    assert main(plan) == 2
    said = capsys.readouterr().err
    assert "the model (line 1), --max-model-len 4096 (line 2)" in said
    assert "--tensor-parallel-size cannot be told from the file: it depends on CARDS" in said
    assert main([*plan, "-tp", "2"]) == 0


@pytest.mark.parametrize(
    "script",
    [
        "vllm serve a/b &\nvllm serve c/d -tp 2 &\nwait",
        'if [ "$1" = x ]; then exec vllm serve a/b; fi\nexec vllm serve c/d',
        "for m in a/b c/d; do nohup vllm serve $m > log & done",
        "docker run -d redis\ndocker run -d vllm/vllm-openai a/b\nssh x 'vllm serve c/d'",
    ],
)
def test_several_servers_are_listed_and_one_is_asked_for(script, tmp_path):
    (file := tmp_path / "all.sh").write_text(script)
    with pytest.raises(InputError, match=r"several servers: .*\(a/b\) and .*\(c/d\)"):
        read_deployment(file)
    assert read_deployment(file, "c/d").model == "c/d"


SETTINGS = "model: a/b\nmax-model-len: 6000\ntensor-parallel-size: 4\n"


@pytest.mark.parametrize(
    "script",
    [
        f"cat <<'END' > /tmp/x.yml\n{SETTINGS}END\nvllm serve --config /tmp/x.yml -tp 2",
        f"L=6000; F=$(mktemp)\ntee $F <<END\n{SETTINGS.replace('6000', '$L')}END\n"
        'vllm serve -tp 2 --config="$F"',
        'cd "$(dirname "$0")/conf"\nvllm serve --config site.yaml -tp 2',
        "docker run -v $PWD/conf/site.yaml:/c.yaml vllm/vllm-openai --config /c.yaml -tp 2",
        "source conf/site.env\nvllm serve a/b -tp 2 --max-model-len ${LENGTH:-1}",
        "docker run --env-file conf/site.env $IMAGE sh -c 'vllm serve a/b -tp 2 "
        "--max-model-len $LENGTH'",
    ],
)
def test_the_files_that_a_script_names_are_followed(script, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/site.yaml").write_text(SETTINGS)
    (tmp_path / "conf/site.env").write_text("LENGTH=6000\n")
    (file := tmp_path / "serve.sh").write_text(script)
    found = read_deployment(file)
    assert (found.model, found.flags.max_model_len, found.flags.gpu_count) == ("a/b", 6000, 2)


def test_a_pasted_script_asks_for_a_file_and_never_opens_it(tmp_path, monkeypatch, capsys):
    (config := tmp_path / "site.yaml").write_text(SETTINGS)
    monkeypatch.chdir(tmp_path)
    for path in (config, config.name):
        [found] = read_deployments(f"vllm serve --config {path}")
        assert (found.model, found.missing_files) == (None, ("site.yaml",))
    given = given_files({"site.yaml": SETTINGS.encode()})
    [found] = read_deployments(f"vllm serve --config {config}", beside=given)
    assert (found.flags.max_model_len, found.places["model"]) == (6000, "site.yaml")

    (file := tmp_path / "serve.sh").write_text("vllm serve Qwen/Qwen3-8B --config /dev/zero")
    assert main(["plan", "--from", str(file), "--gpu", "H100"]) == 2
    assert "takes settings from zero, which was not found" in capsys.readouterr().err


def test_nothing_in_a_script_is_run(tmp_path):
    mark = tmp_path / "ran"
    [found] = read_deployments(f"touch {mark}\nvllm serve a/b -tp $(touch {mark}) `touch {mark}`")
    assert found.unset and not mark.exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("A=1\necho it's\nvllm serve a/b", "line 2"),
        ('vllm serve a/b \\\n  --chat-template "x', "line 2"),
        (
            "envsubst < a > c.yml\nvllm serve --config c.yml",
            "c.yml depends on the command on line 1",
        ),
        ("timeout 5 pgrep -f vllm.entrypoints.openai.api_server", "starts no vLLM server"),
        ("cp fix.py lib/vllm/entrypoints/openai/api_server.py", "starts no vLLM server"),
        ("pkill -f 'vllm serve'; vllm serve --help", "starts no vLLM server"),
    ],
)
def test_a_script_that_cannot_be_read_says_where(script, cause):
    with pytest.raises(InputError, match=cause):
        read_deployments(script)


def test_a_folder_is_matched_to_a_model_of_its_size(tmp_path, capsys):
    (file := tmp_path / "job.sbatch").write_text("vllm serve /data/my-Llama-3.1-70B-Instruct -tp 4")
    assert main(["plan", "--from", str(file), "--gpu", "H100"]) == 2
    assert "Llama-3.1-70B-Instruct?" in capsys.readouterr().err
