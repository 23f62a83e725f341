"""Fills each fuzzer's corpus with inputs to start from: the project's own, and public data if it is there."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).parent
MAX_BYTES = 4096
MAX_SEEDS = 300


def write(target: str, seeds: Iterable[str]) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in zip(range(MAX_SEEDS), (seed for seed in seeds if len(seed) <= MAX_BYTES)):
        (folder / f"seed-{number}").write_text(seed)


def public(file: str) -> list[str]:
    corpus = os.environ.get("PLIMSOLL_CORPUS")
    return [line for path in Path(corpus).glob(file) for line in path.read_text().splitlines()] if corpus else []


def main() -> None:
    pinned = json.loads((HERE.parent / "store" / "format-1.json").read_text())
    bodies = [pinned["request"], *(vector["body"] for vector in pinned["chains"])]
    bodies += [json.loads(row)["request"] for row in public("usage.jsonl")[::11]]
    requests = [json.dumps(body) for body in bodies]
    messages = [message for message in pinned["request"]["messages"] if message["role"] != "system"]
    transcripts = [
        "\n".join(json.dumps({"type": "message", "message": message}) for message in messages),
        "\n".join(json.dumps({"type": message["role"], "message": message}) for message in messages),
        "\n".join(json.dumps({"type": "response_item", "payload": item}) for item in bodies[3]["input"]),
    ]
    events = sorted({line for line in public("streams/*.sse") if line.startswith("data:")}, key=len)
    write("request", requests)
    write("transcript", transcripts + requests)
    write("reply", ['{"choices":[{"message":{"content":"a"}}]}', *(f"{event}\n\n" for event in events[::2])])
    write("error", ["prompt is too long: 9 > 8", *(json.loads(row)["body"] for row in public("provider-errors.jsonl"))])
    write("config", (path.read_text().replace("\n# ", "\n") for path in (HERE.parent.parent / "config").iterdir()))
    write("call", ["cat > 'a b.md' <<EOF\nx\nEOF\nsed -i s/a/b/ c.rs", '{"path":"a.rs"}', "/v1/models/m:countTokens", *requests])


if __name__ == "__main__":
    main()
