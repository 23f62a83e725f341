"""Downloads a sentence-transformers model of the BERT family, and writes it as a GGUF file for llama-server.

Usage: bert_to_gguf.py MODEL OUT.gguf    (needs huggingface_hub, safetensors, gguf and numpy)
"""

import base64
import json
import sys
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def add_word_pieces(writer: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    pieces = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("bert")
    # llama.cpp marks the start of a word, where WordPiece marks what goes on with one.
    writer.add_token_list([it if it in special else it[2:] if it.startswith("##") else f"▁{it}" for it in pieces])
    writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in pieces])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])


def add_unigrams(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int) -> None:
    scored: list[tuple[str, float]] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    unused = range(size - len(scored))
    kinds = [gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece, _ in scored]
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece for piece, _ in scored] + [f"[UNUSED{number}]" for number in unused])
    writer.add_token_scores([float(score) for _, score in scored] + [0.0 for _ in unused])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED for _ in unused])
    writer.add_precompiled_charsmap(base64.b64decode(tokenizer["normalizer"]["precompiled_charsmap"]))
    writer.add_add_space_prefix(True)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(2)
    writer.add_unk_token_id(tokenizer["model"]["unk_id"])
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


def main(model: str, out: str) -> None:
    config, tokenizer = (json.loads(Path(hf_hub_download(model, it)).read_text()) for it in ["config.json", "tokenizer.json"])
    writer = gguf.GGUFWriter(out, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    if tokenizer["model"]["type"] == "Unigram":
        add_unigrams(writer, tokenizer, config["vocab_size"])
    else:
        add_word_pieces(writer, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for key, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        if name and not key.startswith("pooler"):
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
