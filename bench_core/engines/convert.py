"""Turns the shipped families' small models from safetensors into GGUF, with no torch. It knows no other model."""

import ctypes
import json
import tempfile
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput
from bench_core.study.targets import Target

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct", ENCODER)
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
QUANTIZATIONS = ("F16", "Q8_0", "Q5_0", "Q4_0", "Q4_K_M")
WORKING_BYTES = 1_200_000_000


def quantization(target: Target) -> str:
    name = (target.quantization or "Q8_0").upper()
    if name not in QUANTIZATIONS:
        raise BadInput(f"{target.name}: quantization {name} is not offered; choose from {', '.join(QUANTIZATIONS)}.")
    return name


def convert(repo: str, folder: Path, output: Path, kind: str) -> None:
    if repo not in MODELS:
        raise BadInput(f"only the demo's models are converted, and {repo} is not one. Name a GGUF repository.")
    try:
        import gguf  # noqa: F401
        import llama_cpp
        import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
    except ImportError:
        raise BadInput(
            "the demo's models need the `local` extra: run `pip install '.[local]'` in benchbook's folder."
        ) from None
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        made = full = Path(scratch, "full.gguf")
        _finish((_encoder if repo == ENCODER else _decoder)(repo, folder, full))
        if kind != "F16":
            made = Path(scratch, "quantized.gguf")
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
            llama_cpp._logger.set_verbose(False)
            if llama_cpp.llama_model_quantize(bytes(full), bytes(made), ctypes.byref(options)):
                raise BadInput(f"{repo} could not be quantized to {kind}. Check the free disk space.")
        made.replace(output)


def _add_weights(writer: Any, name: str, weights: Any, may_be_half: bool = True) -> None:
    writer.add_tensor(name, weights.astype("float32").astype("float16" if may_be_half else "float32"))


def _finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _encoder(repo: str, folder: Path, output: Path) -> Any:
    import gguf
    from safetensors.numpy import load_file

    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in FILES[:2])
    writer, vocabulary = _writer(repo, output, "bert", config), tokenizer["model"]["vocab"]
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_tokenizer_model("bert")
    # WordPiece marks a token that goes on with a word, and llama.cpp one that starts a word.
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_token_list([t[2:] if t.startswith("##") else t if t[0] + t[-1] == "[]" else f"▁{t}" for t in tokens])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in sorted(load_file(folder / FILES[3]).items()):
        if not name.startswith(("pooler", "embeddings.position_ids")):
            is_matrix = weights.ndim > 1 and not name.startswith(("embeddings.position", "embeddings.token_type"))
            _add_weights(writer, names.get_name(name, (".weight", ".bias")), weights, is_matrix)
    return writer


def _writer(repo: str, output: Path, architecture: str, config: dict[str, Any]) -> Any:
    import gguf

    writer = gguf.GGUFWriter(output, architecture)
    writer.add_name(Path(repo).name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    return writer


def _decoder(repo: str, folder: Path, output: Path) -> Any:
    import gguf
    from safetensors.numpy import load_file

    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = _writer(repo, output, "llama", config)
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, config, tokenizer, chat)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in sorted(load_file(folder / FILES[3]).items()):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring pairs; the original, two halves
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        _add_weights(writer, names.get_name(name, (".weight",)), weights, weights.ndim > 1)
    return writer


def _add_tokenizer(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any], chat: dict[str, Any]) -> None:
    import gguf

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_unk_token_id(vocabulary[chat["unk_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])
