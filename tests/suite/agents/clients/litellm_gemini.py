"""A tool loop on LiteLLM, which finds Gemini through a variable of its own."""

import json
import sys
from pathlib import Path
from typing import Any

import litellm  # type: ignore

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read_file", "description": "Read a file.", "parameters": SCHEMA}}]


def main(model: str, task: str) -> None:
    messages: list[Any] = [{"role": "user", "content": task}]
    while True:
        reply = litellm.completion(model=f"gemini/{model}", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            print(reply.content)
            return
        messages.append(reply)
        for call in reply.tool_calls:
            content = Path(json.loads(call.function.arguments)["path"]).read_text()
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
