"""Chats on Ollama with a model that is large enough to write prose. Prints its summaries, and what a recall costs.

Given a file of Chat requests, one a line, it plays the first up to its first summary, in place of the generated story.
"""

import json
import re
import sys
import time
from pathlib import Path

import ollama
import servers
import story
from clients import REPLY_TOKENS, Messages, ollama_client
from servers import MODEL, Proxy

WINDOW = 4096
TURNS = 21
WRITTEN = re.compile(r"<plimsoll-(?:summary|chapters)>\n(.*?)\n</plimsoll-", re.DOTALL)
# The first two bring nothing back. The fourth has the server read the third again, without its recall.
ENDING = ["ok thanks", "ok", "Which part is the spare impeller?", "thanks"]


def sent(proxy: Proxy) -> list[str]:
    calls = (call for call in proxy.tap.calls if not call.is_summary)
    return ["\n".join(message["content"] for message in call.body["messages"]) for call in calls]


def summaries(proxy: Proxy) -> list[str]:
    return list(dict.fromkeys(text for request in sent(proxy) for text in WRITTEN.findall(request)))


def report_summaries(proxy: Proxy) -> None:
    written = summaries(proxy)
    print(*written, sep="\n\n")
    print(f"{len(proxy.events('summary_ended'))} summaries; rejected: {proxy.events('summary_rejected')}")
    if not any("- The " in text for text in written):
        sys.exit("no summary in prose was adopted")


def play_recording(proxy: Proxy, path: str) -> None:
    with open(path, encoding="utf-8") as lines:
        messages: Messages = json.loads(lines.readline())["messages"]
    for end in range(1, len(messages), 2):
        ollama.Client(proxy.url).chat(MODEL, messages[:end], options={"num_ctx": WINDOW, "num_predict": REPLY_TOKENS})
        if summaries(proxy):
            break
        proxy.wait_for_summaries()
    report_summaries(proxy)


def play_story(proxy: Proxy, config: Path) -> None:
    ask, messages = ollama_client(WINDOW), Messages()

    def say(text: str, turn: int) -> float:
        messages.append({"role": "user", "content": text})
        started = time.monotonic()
        messages.append({"role": "assistant", "content": story.assistants_message(turn, ask(proxy.url, messages))})
        seconds = time.monotonic() - started
        proxy.wait_for_summaries()
        return seconds

    seconds = sorted(say(story.users_message(turn), turn) for turn in range(TURNS))
    report_summaries(proxy)
    for whose, facts in [("user", story.USERS_FACTS), ("assistant", story.ASSISTANTS_FACTS)]:
        marks = [fact.mark for fact in facts if fact.mark in str(messages)]
        print(f"the {whose}'s facts in the last request: {sum(it in sent(proxy)[-1] for it in marks)} of {len(marks)}")
    print(f"a turn took {seconds[TURNS // 2]:.1f} s at the median")
    config.write_text("")
    servers.wait_until(lambda: "config reloaded" in proxy.log.read_text(), "the config is reloaded")
    for text in ENDING:
        took = say(text, 0)
        print(f"{took:5.1f} s, {'with' if '<plimsoll-recall>' in sent(proxy)[-1] else 'without'} a recall: {text}")


def main(_llama: str, ollama_server: str, gguf: str, program: str, folder: str, recording: str) -> None:
    scratch = Path(folder)
    config = scratch / "plimsoll.toml"
    # A recall in every turn would treble the time.
    config.write_text("[recall]\nauto = false")
    with (
        servers.ollama(ollama_server, gguf, scratch) as server,
        servers.plimsoll(program, server, scratch, "--config", str(config)) as proxy,
    ):
        if recording:
            play_recording(proxy, recording)
        else:
            play_story(proxy, config)


if __name__ == "__main__":
    main(*sys.argv[1:])
