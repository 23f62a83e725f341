"""A tool loop on boto3, through Converse or InvokeModel. Every other call streams."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import boto3  # type: ignore

Json = dict[str, Any]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
ABOUT = {"name": "read_file", "description": "Read a text file."}
client = boto3.client("bedrock-runtime")


def converse(model: str, messages: list[Json], streams: bool) -> tuple[str, Json | None]:
    """Takes one step. Returns the reply's text, and its call."""
    tools = {"tools": [{"toolSpec": {**ABOUT, "inputSchema": {"json": SCHEMA}}}]}
    request = {"modelId": model, "messages": messages, "toolConfig": tools, "inferenceConfig": {"maxTokens": 2000}}
    if streams:
        events = list(client.converse_stream(**request)["stream"])
        deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
        text = "".join(delta.get("text", "") for delta in deltas)
        arguments = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
        starts = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
        uses = [{**start["toolUse"], "input": json.loads(arguments)} for start in starts]
    else:
        content = client.converse(**request)["output"]["message"]["content"]
        text = "".join(block.get("text", "") for block in content)
        uses = [block["toolUse"] for block in content if "toolUse" in block]
    for use in uses:
        result = {"toolUseId": use["toolUseId"], "content": [{"text": Path(use["input"]["path"]).read_text()}]}
        messages.append({"role": "assistant", "content": [{"text": text}, {"toolUse": use}]})
        messages.append({"role": "user", "content": [{"toolResult": result}]})
    return text, next(iter(uses), None)


def invoke(model: str, messages: list[Json], streams: bool) -> tuple[str, Json | None]:
    fields = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 2000}
    body = json.dumps({**fields, "messages": messages, "tools": [{**ABOUT, "input_schema": SCHEMA}]})
    if streams:
        chunks = client.invoke_model_with_response_stream(modelId=model, body=body)["body"]
        events = [json.loads(chunk["chunk"]["bytes"]) for chunk in chunks]
        text = "".join(event.get("delta", {}).get("text", "") for event in events)
        arguments = "".join(event.get("delta", {}).get("partial_json", "") for event in events)
        blocks = [event["content_block"] for event in events if "content_block" in event]
        uses = [{**block, "input": json.loads(arguments)} for block in blocks if block["type"] == "tool_use"]
    else:
        content = json.load(client.invoke_model(modelId=model, body=body)["body"])["content"]
        text = "".join(block.get("text", "") for block in content)
        uses = [block for block in content if block["type"] == "tool_use"]
    for use in uses:
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": Path(use["input"]["path"]).read_text()}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": text}, use]})
        messages.append({"role": "user", "content": [result]})
    return text, next(iter(uses), None)


def main(operation: str, model: str, task: str) -> None:
    step = converse if operation == "converse" else invoke
    messages: list[Json] = [{"role": "user", "content": [{"text": task}] if step is converse else task}]
    for streams in itertools.cycle([False, True]):
        text, call = step(model, messages, streams)
        if call is None:
            print(text)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
