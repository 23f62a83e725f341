"""Uses the Windows build under Wine. tests/windows.sh starts this with the folder that has the programs."""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROGRAMS = Path(sys.argv[1])
PLIMSOLL = ["wine", str(PROGRAMS / "plimsoll.exe")]
WORDS = ["two words", 'a "quote"', "%PATH%", "a&b|c^d<e>", "", "C:\\ends\\", "two\nlines", "größe", "x" * 9000]
received: list[str] = []


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        received.append(self.rfile.read(int(self.headers["content-length"])).decode())
        reply = {"choices": [{"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def command(*words: str) -> str:
    return subprocess.run([*PLIMSOLL, *words], check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout


def wait_for(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)


def ask(url: str, turns: int) -> dict[str, str]:
    """Sends a history of so many turns, and returns the reply's headers."""
    messages = []
    for turn in range(turns):
        messages += [{"role": "user", "content": f"Entry {turn}: " + "cargo " * 300}, {"role": "assistant", "content": "Yes."}]
    body = json.dumps({"model": "m", "messages": [*messages, {"role": "user", "content": "Go on."}]}).encode()
    request = urllib.request.Request(f"{url}/chat/completions", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request, timeout=120) as reply:
        return dict(reply.headers)


def serve(upstream: str) -> "subprocess.Popen[bytes]":
    server = subprocess.Popen([*PLIMSOLL, "serve", "--upstream", upstream, "--config", "plimsoll.toml"])
    wait_for(lambda: subprocess.run([*PLIMSOLL, "health"], capture_output=True, check=False).returncode == 0)
    return server


def check_serve(upstream: str) -> None:
    def set_window(tokens: int) -> None:
        text = f'[summarizer]\r\nmode = "none"\r\n[models."default/m"]\r\ncontext_window = {tokens}\r\n'
        Path("plimsoll.toml").write_bytes(text.encode("utf-16"))

    url = "http://127.0.0.1:8787/v1"
    set_window(8000)
    server = serve(upstream)
    headers = ask(url, 40)
    assert headers["x-plimsoll-action"] == "compact" and "<plimsoll-checkpoint>" in received[-1], headers
    conversation = headers["x-plimsoll-conversation"]
    assert conversation in command("conversations")
    assert subprocess.run([*PLIMSOLL, "serve"], capture_output=True, check=False, timeout=120).returncode == 1
    Path("editor.cmd").write_bytes(b"@echo The port is 5433.>%1\r\n")
    os.environ["EDITOR"] = "editor.cmd"
    command("edit", conversation, "--editor")
    ask(url, 40)
    assert "The port is 5433." in received[-1]
    set_window(9000)
    wait_for(lambda: ask(url, 0)["x-plimsoll-window"] == "9000")
    server.kill()
    server.wait()

    server = serve(upstream)
    assert ask(url, 41)["x-plimsoll-action"] == "reuse" and "The port is 5433." in received[-1]
    command("forget", conversation)
    assert conversation not in command("conversations")
    server.kill()
    server.wait()
    print("serve: compacts, takes commands, reloads, keeps its port to itself, and finds its checkpoint after a crash")


def check_run(upstream: str) -> None:
    started = Path("started.json")
    os.environ["WINEPATH"] = "Z:" + str(PROGRAMS).replace("/", "\\")
    # Node.js cannot use a pipe that Wine has inherited.
    with open("run.txt", "wb") as output:
        words = [*PLIMSOLL, "run", "--upstream", upstream, "--", "agent", *WORDS]
        run = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    wait_for(lambda: started.exists() or run.poll() is not None)
    assert started.exists(), Path("run.txt").read_text()
    agent = json.loads(started.read_text())
    assert agent["words"] == WORDS, agent["words"]
    assert ask(agent["url"], 2)["x-plimsoll-conversation"] in command("conversations")
    started.unlink()
    assert run.wait(120) == 7
    print("run: starts an npm shim with its arguments intact, is found by the commands, and passes the exit code on")


def main() -> None:
    os.chdir(Path.home())
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    try:
        subprocess.run(["wine", "winecfg", "/v", "win10"], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        command("demo")
        print("demo: finishes with", command("--version").strip())
        check_serve(f"http://127.0.0.1:{upstream.server_port}")
        check_run(f"http://127.0.0.1:{upstream.server_port}")
    finally:
        subprocess.run(["wineserver", "--kill"], check=False)


main()
