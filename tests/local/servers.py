"""The processes of a run, and a tap that records what Plimsoll sends to a server."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "smol"
# Both servers are started with it.
WINDOW = 2048
# Ends a wait that would otherwise hang. It says nothing about speed.
STUCK_SECONDS = 900
MODELFILE = '''FROM {gguf}
TEMPLATE """{{{{- range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
'''


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


def fetch(port: int, path: str, body: Any = None) -> str:
    with urllib.request.urlopen(url(port) + path, None if body is None else json.dumps(body).encode()) as reply:
        return str(reply.read().decode())


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + STUCK_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.05)


@contextmanager
def running(command: list[str], log: Path, port: int, health: str, **variables: str) -> Iterator[None]:
    def is_up() -> bool:
        if process.poll() is not None:
            sys.exit(f"{command[0]} has exited:\n{log.read_text()}")
        with suppress(OSError):
            return bool(fetch(port, health))
        return False

    env = {**os.environ, **variables}
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, start_new_session=True)
    try:
        wait_until(is_up, f"{command[0]} has started")
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def llama_cpp(program: str, gguf: str, scratch: Path, *more: str) -> Iterator[int]:
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", str(port), "-c", str(WINDOW), "--alias", MODEL, "--offline"]
    with running([program, "-m", gguf, *flags, *more], scratch / "llama.log", port, "/health"):
        yield port


@contextmanager
def ollama(program: str, gguf: str, scratch: Path) -> Iterator[int]:
    port = free_port()
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(WINDOW)}
    with running([program, "serve"], scratch / "ollama.log", port, "/api/version", **variables):
        (scratch / "Modelfile").write_text(MODELFILE.format(gguf=gguf))
        create = [program, "create", MODEL, "-f", str(scratch / "Modelfile")]
        subprocess.run(create, env={**os.environ, **variables}, check=True, capture_output=True)
        yield port


@dataclass(frozen=True)
class Call:
    """One request for a reply, as it reached the server."""

    body: dict[str, Any]
    is_summary: bool


class Tap:
    """Passes bytes and hang-ups on in both directions."""

    def __init__(self, server: int) -> None:
        self.server = server
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = int(self.listener.getsockname()[1])
        self.calls: list[Call] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            near, _ = self.listener.accept()
            far = socket.create_connection(("127.0.0.1", self.server))
            threading.Thread(target=self.requests, args=(near, far), daemon=True).start()
            threading.Thread(target=self.replies, args=(near, far), daemon=True).start()

    def requests(self, near: socket.socket, far: socket.socket) -> None:
        with suppress(OSError), near.makefile("rb") as stream:
            while head := b"".join(iter(lambda: stream.readline().strip(b"\r\n") + b"\r\n", b"\r\n")):
                headers = dict(line.lower().split(b": ", 1) for line in head.splitlines()[1:])
                body = stream.read(int(headers.get(b"content-length", 0)))
                if body and "messages" in json.loads(body):
                    self.calls.append(Call(json.loads(body), b"x-plimsoll-purpose" in headers))
                far.sendall(head + b"\r\n" + body)
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)

    def replies(self, near: socket.socket, far: socket.socket) -> None:
        with suppress(OSError), near, far:
            while data := far.recv(1 << 16):
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class Proxy:
    url: str
    admin: int
    log: Path
    tap: Tap

    def events(self, name: str) -> list[dict[str, Any]]:
        events = json.loads(fetch(self.admin, "/api/events"))["events"]
        return [event for event in events if event["event"] == name]

    def wait_for_summaries(self) -> None:
        wait_until(lambda: "plimsoll_summary_jobs 0" in fetch(self.admin, "/metrics"), "the summary has ended")


@contextmanager
def plimsoll(program: str, server: int, folder: Path, *more: str) -> Iterator[Proxy]:
    """A proxy with no config file, unless more flags name one."""
    tap, port, admin, log = Tap(server), free_port(), free_port(), folder / "plimsoll.log"
    flags = ["--listen", f"127.0.0.1:{port}", "--admin-listen", f"127.0.0.1:{admin}", "--data-dir", str(folder)]
    command = [program, "serve", "--admin-open", "--upstream", url(tap.port), *flags, *more]
    with running(command, log, admin, "/healthz"):
        yield Proxy(url(port), admin, log, tap)
