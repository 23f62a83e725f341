"""A tool loop on OpenAI's SDK that sends only what is new, and the id of the last response. Every other call streams."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

from openai import OpenAI

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "read_file", "description": "Read a text file.", "parameters": SCHEMA}]


def main(model: str, task: str) -> None:
    client = OpenAI()
    request: dict[str, Any] = {"model": model, "tools": TOOLS, "input": task}
    for streams in itertools.cycle([False, True]):
        if streams:
            with client.responses.stream(**request) as stream:
                response: Any = stream.get_final_response()
        else:
            response = client.responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            print(response.output_text)
            return
        request["previous_response_id"] = response.id
        request["input"] = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": Path(json.loads(call.arguments)["path"]).read_text(),
            }
            for call in calls
        ]


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
