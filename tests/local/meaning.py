"""Recall by meaning, with a real embedding model on llama.cpp. No question shares a telling word with its answer."""

import json
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import servers
import story
from clients import Messages

TURNS = 60
# A checkpoint quotes the start of each reply, so the facts stand behind this.
LEAD_IN = "Thank you for telling me all of that. I have written it down, and here is one more thing."
# Each fact, and a question about it in English and in German.
FACTS = [
    ("Doctor Ames prescribed antibiotics.", "Which medicine was I given?", "Welches Medikament bekam ich?"),
    ("A plumber will repair the leaking tap on Friday.", "Who is fixing the faucet?", "Wer repariert den Wasserhahn?"),
    ("The greyhound should get kibble twice daily.", "How do I feed my dog?", "Wie füttere ich meinen Hund?"),
]


class Chat(BaseHTTPRequestHandler):
    """Stands in for the chat model, whose answers do not matter here."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"message": {"content": "Noted."}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def found(program: str, chat: int, folder: Path, config: str, language: int) -> int:
    (folder / "plimsoll.toml").write_text(f'[summarizer]\nmode = "none"\n{config}')
    messages, count = Messages(), 0
    with servers.plimsoll(program, chat, folder, "--window", "8k", "--config", str(folder / "plimsoll.toml")) as proxy:

        def send(text: str) -> float:
            body = {"model": "chat", "messages": [*messages, {"role": "user", "content": text}]}
            started = time.monotonic()
            urllib.request.urlopen(f"{proxy.url}/v1/chat/completions", json.dumps(body).encode()).read()
            return time.monotonic() - started

        for turn in range(TURNS):
            send(story.users_message(turn))
            reply = FACTS[turn // 3][0] if turn % 3 == 2 and turn // 3 < len(FACTS) else "Noted."
            messages += [{"role": "user", "content": story.users_message(turn)}]
            messages += [{"role": "assistant", "content": f"{LEAD_IN} {reply}"}]
        # A person would have left the server time for the vectors while reading.
        log, size = folder.parent / "llama.log", -1
        while size != (size := log.stat().st_size):
            time.sleep(1.5)
        for fact in FACTS:
            seconds = send(fact[language])
            is_there = fact[0] in proxy.tap.calls[-1].body["messages"][-1]["content"]
            print(f"  {'found ' if is_there else 'missed'} in {seconds * 1000:3.0f} ms: {fact[language]}")
            count += is_there
    return count


def main(llama_server: str, _ollama: str, gguf: str, program: str, folder: str, language: str) -> None:
    chat, counts = ThreadingHTTPServer(("127.0.0.1", 0), Chat), []
    threading.Thread(target=chat.serve_forever, daemon=True).start()
    with servers.llama_cpp(llama_server, gguf, Path(folder), "--embeddings") as port:
        by_meaning = f'[upstreams.llama]\nurl = "{servers.url(port)}"\n[recall]\nembeddings = "llama/model"\n'
        for name, config in [("By words", ""), ("By meaning", by_meaning)]:
            print(name)
            own = Path(tempfile.mkdtemp(dir=folder))
            counts.append(found(program, chat.server_port, own, config, 2 if language == "de" else 1))
    sys.exit(0 if counts[1] > counts[0] else "meaning found no more than words")


if __name__ == "__main__":
    main(*sys.argv[1:])
