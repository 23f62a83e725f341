"""Chats on Ollama with a model that is large enough to write prose. Prints its summaries, and what a recall costs."""

import re
import sys
import time
from pathlib import Path

import servers
import story
from clients import Messages, ollama_client

WINDOW = 4096
TURNS = 21
WRITTEN = re.compile(r"<plimsoll-(?:summary|chapters)>\n(.*?)\n</plimsoll-", re.DOTALL)
# The first two bring nothing back. The fourth has the server read the third again, without its recall.
ENDING = ["ok thanks", "ok", "Which part is the spare impeller?", "thanks"]


def main(_llama: str, ollama_server: str, gguf: str, program: str, folder: str, _words: str) -> None:
    scratch, ask, messages = Path(folder), ollama_client(WINDOW), Messages()
    config = scratch / "plimsoll.toml"
    # A recall in every turn of the story would treble its time.
    config.write_text("[recall]\nauto = false")
    with (
        servers.ollama(ollama_server, gguf, scratch) as ollama,
        servers.plimsoll(program, ollama, scratch, "--config", str(config)) as proxy,
    ):

        def say(text: str, turn: int) -> float:
            messages.append({"role": "user", "content": text})
            started = time.monotonic()
            messages.append({"role": "assistant", "content": story.assistants_message(turn, ask(proxy.url, messages))})
            seconds = time.monotonic() - started
            proxy.wait_for_summaries()
            return seconds

        def sent() -> list[str]:
            calls = (call for call in proxy.tap.calls if not call.is_summary)
            return ["\n".join(message["content"] for message in call.body["messages"]) for call in calls]

        seconds = sorted(say(story.users_message(turn), turn) for turn in range(TURNS))
        written = list(dict.fromkeys(text for request in sent() for text in WRITTEN.findall(request)))
        print(*written, sep="\n\n")
        for whose, facts in [("user", story.USERS_FACTS), ("assistant", story.ASSISTANTS_FACTS)]:
            marks = [fact.mark for fact in facts if fact.mark in str(messages)]
            print(f"the {whose}'s facts in the last request: {sum(it in sent()[-1] for it in marks)} of {len(marks)}")
        print(f"{len(proxy.events('summary_ended'))} summaries; rejected: {proxy.events('summary_rejected')}")
        print(f"a turn took {seconds[TURNS // 2]:.1f} s at the median")
        config.write_text("")
        while "config reloaded" not in proxy.log.read_text():
            time.sleep(0.5)
        for text in ENDING:
            took = say(text, 0)
            print(f"{took:5.1f} s, {'with' if '<plimsoll-recall>' in sent()[-1] else 'without'} a recall: {text}")
    sys.exit(0 if any("- The " in text for text in written) else "no summary in prose was adopted")


if __name__ == "__main__":
    main(*sys.argv[1:])
