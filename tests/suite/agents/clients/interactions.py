"""A tool loop on Google's SDK that names the last interaction. Every other call streams."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

from google import genai

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "read_file", "description": "Read a text file.", "parameters": SCHEMA}]

# An interaction's id, its text, and each call's id with its path.
Answer = tuple[str, str, list[tuple[str, str]]]


def from_stream(events: Any) -> Answer:
    text, ids, arguments, name = "", {}, dict[int, str](), ""
    for event in events:
        if event.event_type == "step.start" and event.step.type == "function_call":
            ids[event.index], arguments[event.index] = event.step.id, ""
        elif event.event_type == "step.delta" and event.delta.type == "arguments_delta":
            arguments[event.index] += event.delta.arguments
        elif event.event_type == "step.delta" and event.delta.type == "text":
            text += event.delta.text
        elif event.event_type == "interaction.completed":
            name = event.interaction.id
    return name, text, [(ids[index], json.loads(spelled)["path"]) for index, spelled in arguments.items()]


def from_whole(interaction: Any) -> Answer:
    calls = [(step.id, step.arguments["path"]) for step in interaction.steps if step.type == "function_call"]
    return interaction.id, interaction.output_text, calls


def main(model: str, task: str) -> None:
    client: Any = genai.Client()
    request: dict[str, Any] = {"model": model, "tools": TOOLS, "input": task}
    for stream in itertools.cycle([False, True]):
        reply = client.interactions.create(stream=stream, **request)
        request["previous_interaction_id"], text, calls = from_stream(reply) if stream else from_whole(reply)
        if not calls:
            print(text)
            return
        request["input"] = [
            {"type": "function_result", "name": "read_file", "call_id": call, "result": Path(path).read_text()}
            for call, path in calls
        ]


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
