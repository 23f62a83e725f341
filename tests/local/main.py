"""Holds long chats through Plimsoll, and checks what reached the server with the model's own tokenizer."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
import servers
import story
from clients import Ask, Messages, anthropic_client, ollama_client, openai_client
from servers import MODEL, WINDOW, Call, Proxy, fetch

TRAINED_WINDOW = 8192
MAX_TURNS = 200
SUMMARY = re.compile(r"<plimsoll-summary>\n(.*?)\n</plimsoll-summary>", re.DOTALL)
QUOTE = re.compile(r"- (User|Assistant): (.+)")

Count = Callable[[Messages], int]


@dataclass(frozen=True)
class Case:
    name: str
    is_on_ollama: bool
    ask: Ask
    window: int
    # The length of the chat, in windows.
    length: float = 5
    # The user reads each reply for as long as a summary takes.
    pauses: bool = True
    needs_summary: bool = True
    users_message: Callable[[int], str] = story.users_message
    # The size at which another program has loaded the model.
    loaded_at: int | None = None


CASES = [
    Case("Ollama, ollama client", True, ollama_client(WINDOW), WINDOW),
    Case("Ollama, openai client", True, openai_client(stream=True), WINDOW, loaded_at=TRAINED_WINDOW),
    Case("llama.cpp, openai client", False, openai_client(stream=False), WINDOW),
    Case("llama.cpp, anthropic client", False, anthropic_client, WINDOW, length=1.5),
    Case("llama.cpp, no pauses", False, openai_client(stream=True), WINDOW, 2, pauses=False, needs_summary=False),
    Case("Ollama, Russian", True, openai_client(stream=True), WINDOW, 1.5, users_message=story.russian_message),
    Case("Ollama, num_ctx too high", True, ollama_client(32768), TRAINED_WINDOW, 0.05, needs_summary=False),
]


def text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content)


def messages_of(call: Call) -> Messages:
    system = [{"role": "system", "content": call.body["system"]}] if "system" in call.body else []
    return [*system, *call.body["messages"]]


def prompt(messages: Messages) -> str:
    turns = (f"<|im_start|>{message['role']}\n{text(message['content'])}<|im_end|>\n" for message in messages)
    return "".join(turns) + "<|im_start|>assistant\n"


def converse(case: Case, base: str, count: Count, after_turn: Callable[[], None]) -> Messages:
    messages: Messages = []
    for turn in range(MAX_TURNS):
        messages.append({"role": "user", "content": case.users_message(turn)})
        messages.append({"role": "assistant", "content": story.assistants_message(turn, case.ask(base, messages))})
        if count(messages[:-1]) >= case.length * case.window:
            return messages
        after_turn()
    raise AssertionError("the conversation does not grow")


def faults(case: Case, proxy: Proxy, messages: Messages, count: Count) -> Iterator[str]:
    """Reports on a finished chat, and yields each promise that it broke."""
    requests = [call for call in proxy.tap.calls if not call.is_summary]
    records, compactions = proxy.events("request"), proxy.events("compaction_complete")
    sizes = [count(messages_of(call)) for call in requests]
    largest = max(count(messages_of(call)) for call in proxy.tap.calls)
    summaries = list(dict.fromkeys(s for call in requests for s in SUMMARY.findall(prompt(messages_of(call)))))
    held = [turn for turn, record in enumerate(records) if record["waited_ms"] > 0]
    ended = proxy.events("summary_ended")
    gave_way = sum("gave way" in event["problem"] for event in proxy.events("compaction_failed"))
    print(f"  {len(records)} turns, {count(messages)} tokens; the largest call had {largest} of {case.window}")
    print(f"  {len(compactions)} compactions, {sum(event['digest'] for event in compactions)} with a digest")
    print(f"  {len(ended)} summary jobs, of which {gave_way} gave way; {len(held)} requests waited")
    print(f"  seconds for each job: {' '.join(format(event['ms'] / 1000, '.1f') for event in ended)}")
    last, said = prompt(messages_of(requests[-1])), prompt(messages[:-1])
    for whose, facts in [("user", story.USERS_FACTS), ("assistant", story.ASSISTANTS_FACTS)]:
        marks = [fact.mark for fact in facts if fact.mark in said]
        print(f"  the {whose}'s facts in the last request: {sum(mark in last for mark in marks)} of {len(marks)}")
    for number, summary in enumerate(summaries, 1):
        print(f"  summary {number}:", *summary.splitlines(), sep="\n    ")

    if largest > case.window or any(record["window"] != case.window for record in records):
        yield "the window was misjudged or exceeded"
    if len(requests) != len(records):
        yield "a request had to be sent again"
    if any(record["tokens_reported"] != size for record, size in zip(records, sizes)):
        yield f"the server did not read all that was sent: {[record['tokens_reported'] for record in records]} {sizes}"
    if any(record["tokens_sent"] < 0.9 * size for record, size in zip(records, sizes)):
        yield f"a count was too low: {[record['tokens_sent'] for record in records]} {sizes}"
    for turn in held:
        # What the request would have had without a new checkpoint.
        size = sizes[turn - 1] + count(messages[2 * turn - 1 : 2 * turn + 1])
        if case.pauses or size < 0.9 * records[turn]["hard_line"]:
            yield f"turn {turn} was held for a summary at {size} tokens"
    if case.needs_summary and not summaries:
        yield "no summary was adopted"
    for line in {line for summary in summaries for line in summary.splitlines()}:
        quote = QUOTE.fullmatch(line)
        if not quote or not any(m["role"] == quote[1].lower() and quote[2] in m["content"] for m in messages):
            yield f"a summary says what nobody said: {line}"


def overflows_without_plimsoll(llama: int, count: Count) -> bool:
    try:
        converse(Case("", False, openai_client(stream=False), WINDOW, 1.1), servers.url(llama), count, lambda: None)
    except openai.BadRequestError as error:
        return "exceeds the available context size" in str(error)
    return False


def main(llama_server: str, ollama_server: str, gguf: str, program: str, folder: str, words: str) -> None:
    scratch, results = Path(folder), []
    with servers.llama_cpp(llama_server, gguf, scratch) as llama, servers.ollama(ollama_server, gguf, scratch) as ollama:

        def count(messages: Messages) -> int:
            return len(json.loads(fetch(llama, "/tokenize", {"content": prompt(messages)}))["tokens"])

        if not words:
            results.append(overflows_without_plimsoll(llama, count))
            print(f"llama.cpp, without Plimsoll\n  {'overflows' if results[0] else 'FAILED: it does not overflow'}")
        for case in (case for case in CASES if re.search(words, case.name)):
            print(case.name)
            if case.loaded_at:
                fetch(ollama, "/api/generate", {"model": MODEL, "options": {"num_ctx": case.loaded_at}})
            server = ollama if case.is_on_ollama else llama
            with servers.plimsoll(program, server, Path(tempfile.mkdtemp(dir=scratch))) as proxy:
                messages = converse(case, proxy.url, count, proxy.wait_for_summaries if case.pauses else lambda: None)
                broken = list(faults(case, proxy, messages, count))
                if broken:
                    print(*(f"  FAILED: {fault}" for fault in broken), proxy.log.read_text(), sep="\n")
            results.append(not broken)
    print(f"{sum(results)} passed, {results.count(False)} failed")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
