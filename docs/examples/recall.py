"""A tool loop on the Responses API that can recall what Plimsoll removed.

plimsoll run -- python recall.py MODEL TASK
"""

import json
import sys
from pathlib import Path
from typing import Any

from openai import OpenAI
from openai.types.responses import FunctionToolParam


def tool(name: str, description: str, arguments: dict[str, str], required: list[str]) -> FunctionToolParam:
    properties = {argument: {"type": kind} for argument, kind in arguments.items()}
    schema: dict[str, object] = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}


TOOLS = [
    tool("read_file", "Read a text file.", {"path": "string"}, ["path"]),
    tool(
        "recall_history",
        "Search the earlier parts of this conversation that were removed to fit the context window. "
        "Give exact words, names, paths or numbers as `query`, or read the messages numbered `from` to `to`.",
        {"query": "string", "from": "integer", "to": "integer"},
        [],
    ),
]


def answer(name: str, arguments: dict[str, str]) -> str:
    if name == "recall_history":
        # Plimsoll replaces this text with the passages that it finds.
        return "No Plimsoll proxy answered this call, so nothing was searched."
    try:
        return Path(arguments["path"]).read_text(errors="replace")
    except OSError as error:
        return str(error)


def main(model: str, task: str) -> None:
    client = OpenAI()  # It reads OPENAI_BASE_URL and OPENAI_API_KEY.
    history: list[Any] = [{"role": "user", "content": task}]
    while True:
        response = client.responses.create(model=model, input=history, tools=TOOLS)
        history += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            print(response.output_text)
            return
        for call in calls:
            output = answer(call.name, json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
