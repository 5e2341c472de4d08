"""llama.cpp, on a GGUF file that is written from the same weights."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _npukit_bench import models
from _npukit_bench.case import Workload, process_memory
from _npukit_bench.llm import weights

TYPES = {16: "F16", 8: "Q8_0", 4: "Q4_0"}


def _libraries() -> tuple[Any, Any]:
    try:
        import gguf
        import llama_cpp
    except ModuleNotFoundError as error:
        raise RuntimeError("it needs llama.cpp. Run: pip install gguf llama-cpp-python") from error
    return gguf, llama_cpp


def _tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Tied weights come once. llama.cpp rotates neighbouring features, and transformers the halves of a head."""
    for name, parameter in model.named_parameters():
        tensor = (weights.random_weight(name, parameter.shape) if parameter.is_meta else parameter.detach()).float()
        if re.search(r"\.[qk]_proj\.", name):
            tensor = tensor.unflatten(0, (-1, 2, model.config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        yield name, tensor.numpy()


def _write(gguf: Any, path: Path, name: str, bits: int) -> None:
    model = weights.empty_large_model() if name == weights.LARGE else models.pretrained("ForCausalLM", name, "cpu")
    config = model.config
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        raise ValueError(f"the llm cases need a Llama with plain rotary embeddings, and {name} is none")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(weights.CONTEXT)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, array in _tensors(model):
        kind = gguf.GGMLQuantizationType[TYPES[bits] if array.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Session:
    def __init__(self, name: str, bits: int) -> None:
        import torch

        gguf, self._library = _libraries()
        models.import_transformers().LlamaForCausalLM  # noqa: B018 - So that the resting memory has it.
        self.resting_memory = process_memory("VmRSS")
        path = Path(os.environ["NPUKIT_BENCH_FOLDER"]) / "model.gguf"
        _write(gguf, path, name, bits)
        threads = torch.get_num_threads()
        # Mapped, the file would count beside the weights that llama.cpp repacks.
        self.model = self._library.Llama(
            str(path), n_ctx=weights.CONTEXT, n_threads=threads, n_threads_batch=threads, use_mmap=False, verbose=False
        )

    def logits_after(self, tokens: list[int], start: bool = False) -> Any:
        import numpy

        if start:
            self.model.reset()
        self.model.eval(tokens)
        logits = self._library.llama_get_logits_ith(self.model.ctx, -1)
        return numpy.ctypeslib.as_array(logits, (self.model.n_vocab(),))


def _output(logits: Any) -> Any:
    import torch

    return weights.standardised(torch.from_numpy(logits))


def prefill(_: str, name: str, bits: int) -> Workload:
    """A pass over a prompt, for the logits of its last token."""
    session = _Session(name, bits)
    prompt = weights.token_ids(models.PROMPT_TOKENS)
    return Workload(lambda _: _output(session.logits_after(prompt, start=True)), resting_memory=session.resting_memory)


def decode(_: str, name: str, bits: int, model: str | None = None) -> Workload:
    """A step is one token, and the prompt is not timed."""
    session = _Session(model or name, bits)
    tokens = weights.token_ids(models.PROMPT_TOKENS + models.NEW_TOKENS)

    def run(_: Any) -> Any:
        for token in tokens[models.PROMPT_TOKENS :]:
            logits = session.logits_after([token])
            logits.argmax()
        return _output(logits)

    def prepare() -> Any:
        return session.logits_after(tokens[: models.PROMPT_TOKENS], start=True)

    return Workload(run, prepare, steps=models.NEW_TOKENS, resting_memory=session.resting_memory)
