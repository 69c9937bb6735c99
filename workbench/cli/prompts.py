"""`kv-workbench prompts`: how a prompt file is read."""

import argparse
import json
import sys

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.options import flags, offering
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "prompts", show, "Show how a prompt file is read.")
    parser.add_argument("file", metavar="FILE", help="text, CSV, JSON, Parquet or Excel")
    parser.add_argument("--field", help="the column or key that holds the prompt")
    parser.add_argument("--encoding", metavar="NAME", help="such as cp949 (default: detect it)")


def show(args: argparse.Namespace) -> None:
    from workbench.api.prompts import open_prompt_file

    with offering(flags("field", "encoding")):
        file = open_prompt_file(args.file, args.field, args.encoding)
    for note in file.notes:
        print(printable(note), file=sys.stderr)
    if args.json:
        # Without labels, the same prompts print the same from any file.
        print_json([p.model_dump(exclude_none=True, exclude={"label"}) for p in file.prompts])
        return
    print(f"{len(file.prompts):,} prompt{'s' * (len(file.prompts) > 1)}, read as {file.form}.")
    for prompt in file.prompts:
        replayed = prompt.messages[-1]["role"] == "assistant"
        print(f"\n{printable(prompt.label or '')}" + " (a transcript, to be replayed)" * replayed)
        for message in prompt.messages:
            calls = [call["function"] for call in message.get("tool_calls", [])]
            said = [str(message["content"]), *(f"{c['name']}({c['arguments']})" for c in calls)]
            print(f"  {message['role']}: {printable(' '.join(filter(None, said)))}")
        if prompt.tools:
            print(f"  tools: {printable(', '.join(t['function']['name'] for t in prompt.tools))}")
        if prompt.expected is not None:
            print(f"  expected: {printable(json.dumps(prompt.expected, ensure_ascii=False))}")
