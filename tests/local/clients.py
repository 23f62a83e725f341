"""One turn with each official client. The seed is fixed wherever the API has one."""

from collections.abc import Callable
from typing import Any

import anthropic
import ollama
import openai
from servers import MODEL

REPLY_TOKENS = 16
SEED = 1
TEMPERATURE = 0.3
SYSTEM = "You help to plan a sailing trip."

Messages = list[Any]
Ask = Callable[[str, Messages], str]


def with_system(messages: Messages) -> Messages:
    return [{"role": "system", "content": SYSTEM}, *messages]


def ollama_client(window: int) -> Ask:
    def ask(base: str, messages: Messages) -> str:
        options = {"num_ctx": window, "num_predict": REPLY_TOKENS, "seed": SEED, "temperature": TEMPERATURE}
        parts = ollama.Client(base).chat(MODEL, with_system(messages), options=options, stream=True)
        return "".join(part.message.content or "" for part in parts)

    return ask


def openai_client(stream: bool) -> Ask:
    def ask(base: str, messages: Messages) -> str:
        create = openai.OpenAI(base_url=f"{base}/v1", api_key="made-up", max_retries=0).chat.completions.create
        settings: dict[str, Any] = {"max_tokens": REPLY_TOKENS, "seed": SEED, "temperature": TEMPERATURE}
        if not stream:
            reply = create(model=MODEL, messages=with_system(messages), stream=False, **settings)
            return reply.choices[0].message.content or ""
        chunks = create(model=MODEL, messages=with_system(messages), stream=True, **settings)
        # This fails on a usage chunk, which has no choices and which this client has not asked for.
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    return ask


def anthropic_client(base: str, messages: Messages) -> str:
    api = anthropic.Anthropic(base_url=base, api_key="made-up", max_retries=0).messages
    with api.stream(
        model=MODEL, system=SYSTEM, messages=messages, max_tokens=REPLY_TOKENS, extra_body={"temperature": 0}
    ) as events:
        return "".join(events.text_stream)
