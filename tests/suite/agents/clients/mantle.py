"""A tool loop on Anthropic's client for Bedrock's Mantle, which signs each request."""

import os
import sys
from pathlib import Path
from typing import Any

from anthropic import AnthropicBedrockMantle

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS: list[Any] = [{"name": "read_file", "description": "Read a text file.", "input_schema": SCHEMA}]


def main(model: str, task: str) -> None:
    client = AnthropicBedrockMantle(base_url=os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] + "/anthropic")
    messages: list[Any] = [{"role": "user", "content": task}]
    while True:
        reply: Any = client.messages.create(model=model, max_tokens=4096, tools=TOOLS, messages=messages)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": Path(block.input["path"]).read_text()}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            print(reply.content[-1].text)
            return
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
