"""What `run`, `compare` and `results` read and say in a shell."""

import pytest

import workbench
from workbench.api.quality import quality_spec
from workbench.cli import main

MODEL = "Qwen/Qwen3-0.6B"


def test_a_prompt_file_is_read_in_the_encoding_that_is_given(tmp_path, capsys):
    file = tmp_path / "prompts.txt"
    file.write_bytes("Привет\n".encode("koi8_r"))
    spec = quality_spec(MODEL, file, None, engine="torch", encoding="koi8_r")
    assert spec.prompts[0].messages[0]["content"] == "Привет"
    for command in (["run", MODEL, "--engine=torch"], ["diagnose", MODEL]):
        assert main([*command, f"--prompts={file}", "--encoding=no-such"]) == 2
        assert "no-such" in capsys.readouterr().err


def test_an_option_is_offered_as_its_caller_spells_it(tmp_path, capsys):
    file = tmp_path / "prompts.csv"
    file.write_text("left,right\nOne thing.,Another thing.\n")
    assert main(["run", MODEL, "--engine=torch", f"--prompts={file}"]) == 2
    assert "with --field" in capsys.readouterr().err
    with pytest.raises(workbench.InputError, match="with `field=`"):
        workbench.diagnose(prompts=file)
    assert main(["run", MODEL, "--engine=torch", f"--calibration={file}"]) == 2
    assert "--field" not in capsys.readouterr().err


def test_compare_says_what_happened_first_and_takes_percentages(capsys):
    assert main(["compare", "demo-0", "demo-1"]) == 0
    assert capsys.readouterr().out.startswith("The second run passes.")
    words = ["compare", "demo-0", "demo-3", "--margin-kl-nats=1", "--margin-flip-share=0.5%"]
    assert main(words) == 0
    assert "of the time, where 0.5% is allowed" in capsys.readouterr().out.partition("\n")[0]
