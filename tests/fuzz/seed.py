"""Fills each fuzzer's corpus with inputs to start from: the project's own, and public data if it is there."""

import json
import os
import struct
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).parent
MAX_BYTES = 4096
MAX_SEEDS = 300
PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R>>endobj\nxref\n0 4\n0000000000 65535 f \n0000000009 00000 n \n"
    b"0000000052 00000 n \n0000000101 00000 n \ntrailer<</Root 1 0 R/Size 4>>\nstartxref\n142\n%%EOF"
)
MEDIA = [
    b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 640, 480) + bytes(9),
    struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 100, b"WAVEfmt ", 16, 1, 1, 8000, 16000, 2, 16, b"data", 64) + bytes(64),
    b"ID3\x04" + bytes(6) + b"\xff\xfb\x90\x00" + bytes(64),
    struct.pack(">I12sI4sI4s5I", 16, b"ftypisom", 36, b"moov", 28, b"mvhd", 0, 0, 0, 1000, 5000),
    PDF,
]
SURVEYS = [
    {"default_generation_settings": {"n_ctx": 2048}, "max_input_tokens": 200000, "inputTokenLimit": 1048576},
    {"models": [{"name": "m", "key": "m", "context_length": 4096, "loaded_instances": [{"id": "m", "config": {}}]}]},
    {"data": [{"id": "m", "max_model_len": 8192, "meta": {"n_ctx": 512}, "top_provider": {"context_length": 999}}]},
]
CATALOG = {"p": {"api": "https://example.com/v1", "models": {"m": {"limit": {"context": 8192, "input": 4096}}}}}


def write(target: str, seeds: Iterable[str | bytes]) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in zip(range(MAX_SEEDS), (seed for seed in seeds if len(seed) <= MAX_BYTES)):
        (folder / f"seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)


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
    write("media", MEDIA)
    write("discovery", map(json.dumps, SURVEYS))
    write("transcript", transcripts + requests)
    write("reply", ['{"choices":[{"message":{"content":"a"}}]}', *(f"{event}\n\n" for event in events[::2])])
    write("error", ["prompt is too long: 9 > 8", *(json.loads(row)["body"] for row in public("provider-errors.jsonl"))])
    configs = [path.read_text().replace("\n# ", "\n") for path in (HERE.parent.parent / "config").iterdir()]
    write("config", [*configs, json.dumps(CATALOG)])
    write("call", ["cat > 'a b.md' <<EOF\nx\nEOF\nsed -i s/a/b/ c.rs", '{"path":"a.rs"}', "/v1/models/m:countTokens", *requests])


if __name__ == "__main__":
    main()
