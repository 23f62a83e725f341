"""A tool loop on OpenAI's SDK over a WebSocket, in the background, or signed for Bedrock."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from openai import OpenAI
from openai.providers import bedrock

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "read_file", "description": "Read a text file.", "parameters": SCHEMA}]

Request = dict[str, Any]


def work(respond: Callable[[Request], Any], request: Request) -> None:
    while True:
        response = respond(request)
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


def over_a_socket(request: Request) -> None:
    with OpenAI().responses.connect() as connection:

        def respond(request: Request) -> Any:
            connection.response.create(store=False, **request)
            for event in connection:
                if event.type == "response.completed":
                    return event.response
                if event.type == "error":
                    sys.exit(str(event))

        warm_up = respond({**request, "input": [], "generate": False})
        work(respond, {**request, "previous_response_id": warm_up.id})


def in_the_background(request: Request) -> None:
    client = OpenAI()

    def respond(request: Request) -> Any:
        response = client.responses.create(background=True, **request)
        while response.status in ("queued", "in_progress"):
            response = client.responses.retrieve(response.id)
        return response

    work(respond, request)


def on_bedrock(request: Request) -> None:
    base_url = os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] + "/openai/v1"
    client = OpenAI(provider=bedrock(endpoint="runtime", base_url=base_url, region=os.environ["AWS_REGION"]))
    work(lambda request: client.responses.create(**request), request)


if __name__ == "__main__":
    way, model, task = sys.argv[1:]
    ways = {"socket": over_a_socket, "background": in_the_background, "bedrock": on_bedrock}
    ways[way]({"model": model, "tools": TOOLS, "input": task})
