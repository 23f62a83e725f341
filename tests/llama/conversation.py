"""Holds one conversation with llama-server directly, where it must fail, and through Plimsoll, where it must finish."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anthropic
import openai

WINDOW = 2048
REPLY_TOKENS = 12
MAX_TURNS = 60
STARTUP_SECONDS = 120
OVERFLOW = "exceeds the available context size"
PORTS = ["Bergen", "Lisbon", "Osaka", "Durban", "Halifax", "Valparaiso", "Cork"]
CARGO = ["timber", "salt", "wool", "copper", "tea"]

Messages = list[Any]
Ask = Callable[[str, Messages, bool], str]


def ask_openai(base: str, messages: Messages, stream: bool) -> str:
    create = openai.OpenAI(base_url=f"{base}/v1", api_key="made-up", max_retries=0).chat.completions.create
    if stream:
        chunks = create(model="smol", messages=messages, max_tokens=REPLY_TOKENS, stream=True)
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return create(model="smol", messages=messages, max_tokens=REPLY_TOKENS).choices[0].message.content or ""


def ask_anthropic(base: str, messages: Messages, stream: bool) -> str:
    api = anthropic.Anthropic(base_url=base, api_key="made-up", max_retries=0).messages
    if stream:
        with api.stream(model="smol", messages=messages, max_tokens=REPLY_TOKENS) as events:
            return "".join(events.text_stream)
    reply = api.create(model="smol", messages=messages, max_tokens=REPLY_TOKENS)
    return "".join(block.text for block in reply.content if block.type == "text")


def log_entry(ship: str, day: int) -> str:
    hours = (
        f"At hour {hour} we passed {PORTS[(day + hour) % len(PORTS)]} and counted "
        f"{(day * 37 + hour * 11) % 90} crates of {CARGO[(day * hour) % len(CARGO)]}."
        for hour in range(1, 17)
    )
    return f"Log of the ship {ship}, day {day}. {' '.join(hours)} Which port came last?"


def count(llama: str, messages: Messages) -> int:
    body = json.dumps({"content": "\n".join(message["content"] for message in messages)}).encode()
    with urllib.request.urlopen(f"{llama}/tokenize", body) as reply:
        return len(json.load(reply)["tokens"])


def converse(ask: Ask, base: str, llama: str, ship: str, stream: bool) -> tuple[bool, str]:
    """Whether the conversation reached three windows, and how far it came."""
    messages: Messages = []
    for turn in range(1, MAX_TURNS):
        messages.append({"role": "user", "content": log_entry(ship, turn)})
        tokens = count(llama, messages)
        try:
            messages.append({"role": "assistant", "content": ask(base, messages, stream).strip() or "Noted."})
        except (openai.BadRequestError, anthropic.BadRequestError) as error:
            if OVERFLOW not in str(error):
                raise
            return False, f"overflow at turn {turn} ({tokens} tokens)"
        if tokens >= 3 * WINDOW:
            return True, f"finished {turn} turns ({tokens} tokens)"
    raise AssertionError("the conversation does not grow")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: list[str], log: Path, health: str) -> Iterator[None]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not answers(health):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url).close()
    except OSError:
        return False
    return True


@contextmanager
def plimsoll(program: str, upstream: str, scratch: Path) -> Iterator[tuple[str, Path]]:
    """A proxy with no config file. Yields its URL and its log."""
    listen, admin, log = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}", scratch / "plimsoll.log"
    flags = ["--listen", listen, "--admin-listen", admin, "--data-dir", str(scratch), "--log-format", "json"]
    with running([program, "serve", "--upstream", upstream, *flags], log, f"http://{admin}/healthz"):
        yield f"http://{listen}", log


def main(server: str, model: str, program: str, folder: str) -> None:
    scratch, port = Path(folder), free_port()
    llama, llama_log = f"http://127.0.0.1:{port}", scratch / "llama.log"
    flags = ["--host", "127.0.0.1", "--port", str(port), "-c", str(WINDOW), "-t", "2", "--alias", "smol", "--offline"]
    cases = [(sdk, ask, stream) for sdk, ask in [(openai, ask_openai), (anthropic, ask_anthropic)] for stream in (0, 1)]
    failed = 0
    with running([server, "-m", model, *flags], llama_log, f"{llama}/health"):
        print(f"llama-server -c {WINDOW} with {Path(model).name}; Plimsoll has no config")
        for number, (sdk, ask, stream) in enumerate(cases, 1):
            ship = f"Number {number}"
            survived, direct = converse(ask, llama, llama, ship, bool(stream))
            with plimsoll(program, llama, scratch) as (proxy, log):
                finished, proxied = converse(ask, proxy, llama, ship, bool(stream))
            events = [json.loads(line) for line in log.read_text().splitlines()]
            compactions = [event for event in events if event["message"] == "compaction_complete"]
            retries = sum(event["message"] == "recovery" for event in events)
            # Each direct conversation so far has ended in one overflow.
            overflows = llama_log.read_text().count(OVERFLOW) - number
            print(f"{sdk.__name__} {sdk.__version__}, {'streaming' if stream else 'not streaming'}")
            print(f"  direct:   {direct}")
            print(
                f"  Plimsoll: {proxied}, {len(compactions)} compactions "
                f"({sum(event['digest'] for event in compactions)} by digest), {overflows} overflows, {retries} recoveries"
            )
            failed += survived or not finished or overflows != 0
    print(f"{len(cases) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
