"""transformers' models, in bf16 or quantised by torchao or bitsandbytes."""

import importlib
import inspect
from typing import Any

from _npukit_bench import models
from _npukit_bench.case import Workload, process_memory
from _npukit_bench.llm import weights
from _npukit_torch import quantizing

BITSANDBYTES: dict[str, dict[str, Any]] = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16"},
    "llm.int8": {"load_in_8bit": True},
}
REQUEST_TOKENS = 32


def _large_model(device: str, route: str) -> Any:
    """It is quantised a layer at a time, and left on the CPU. Its embedding is int8."""
    import torch
    from torchao.quantization import quantize_

    model = weights.empty_large_model()
    for name, module in model.named_modules():
        if hasattr(module, "weight"):
            weight = weights.random_weight(f"{name}.weight", module.weight.shape)
            module.weight = torch.nn.Parameter(weight.to(device), requires_grad=False)
            quantizing.quantize(module, route)
            module.cpu()
    quantize_(model.get_input_embeddings(), quantizing.config_for("int8", model.config.hidden_size), lambda *_: True)
    return model


def _loaded_afresh(model: Any, device: str) -> Any:
    """As from a checkpoint, so that the device holds nothing of the original weights or of the quantiser's work."""
    import torch

    model.cpu()
    if device != "cpu":
        torch.get_device_module(device).empty_cache()
    return model.to(device)


def load(device: str, name: str, route: str) -> Any:
    """`route` is "bfloat16", one of BITSANDBYTES, or one of torchao's that `quantizing` knows."""
    if name == weights.LARGE:
        return _loaded_afresh(_large_model(device, route), device)
    if route in BITSANDBYTES:
        transformers = models.import_transformers()
        config = transformers.BitsAndBytesConfig(**BITSANDBYTES[route])
        options = {"dtype": "bfloat16", "device_map": device, "quantization_config": config}
        return transformers.AutoModelForCausalLM.from_pretrained(name, **options).eval()
    model = models.pretrained("ForCausalLM", name, device, "bfloat16")
    if route == "bfloat16":
        return model
    quantizing.quantize(model, route)
    return _loaded_afresh(model, device)


def _resting_memory() -> int:
    for library in ("torch._inductor.compile_fx", "torchao", "transformers.models.llama.modeling_llama"):
        importlib.import_module(library)
    return process_memory("VmRSS")


def _replaying(network: Any) -> Any:
    import torch

    return torch.compile(network, mode="reduce-overhead", fullgraph=True)


class _Captured:
    """The compiled model in a graph of the user's own, which spares each token Dynamo's guards."""

    def __init__(self, network: Any) -> None:
        self._compiled = models.compiled(network, None)
        self._graph: Any = None

    def __call__(self, token: Any, **cache: Any) -> Any:
        import torch

        if self._graph:
            self._token.copy_(token)
            self._graph.replay()
            return self._output
        first = self._compiled(token, **cache)
        npu = torch.get_device_module("npu")
        self._token: Any = token.clone()
        self._graph = npu.NPUGraph()
        with npu.graph(self._graph):
            self._output: Any = self._compiled(self._token, **cache)
        return first


MODES: dict[str, Any] = {"eager": lambda network: network, "reduce-overhead": _replaying, "captured": _Captured}


def prefill(device: str, name: str, route: str) -> Workload:
    """A pass over a prompt, for the logits of its last token."""
    import torch

    resting = _resting_memory()
    model = load(device, name, route)
    prompt = torch.tensor([weights.token_ids(models.PROMPT_TOKENS)], device=device)
    return Workload(lambda _: weights.standardised(model(prompt, logits_to_keep=1).logits), resting_memory=resting)


def decode(
    device: str,
    name: str,
    route: str,
    mode: str = "eager",
    prompt_tokens: int = models.PROMPT_TOKENS,
    model: str | None = None,
) -> Workload:
    """A step is one token, and the prompt is not timed. Each of MODES but "eager" has a static cache."""
    import torch

    resting = _resting_memory()
    transformers = models.import_transformers()
    network = load(device, model or name, route)
    tokens = torch.tensor([weights.token_ids(prompt_tokens + models.NEW_TOKENS)], device=device)
    new_tokens = [token.clone(memory_format=torch.contiguous_format) for token in tokens[:, prompt_tokens:].split(1, 1)]
    step = MODES[mode](network)
    static = transformers.StaticCache(network.config, weights.CONTEXT)
    # transformers has renamed it.
    keyword = "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"

    def prepare() -> Any:
        static.reset()
        given = {keyword: transformers.DynamicCache() if mode == "eager" else static}
        network(tokens[:, :prompt_tokens], logits_to_keep=1, **given)
        return given

    def run(given: Any) -> Any:
        for token in new_tokens:
            logits = step(token, **given).logits
            logits.argmax().item()
        return weights.standardised(logits)

    return Workload(run, prepare, steps=models.NEW_TOKENS, resting_memory=resting)


def serve(device: str, name: str, route: str, requests: int) -> Workload:
    """transformers' continuous batching, on prompts that differ. A step is one new token of one request."""
    transformers = models.import_transformers()
    model = load(device, name, route)
    generation = transformers.GenerationConfig(max_new_tokens=2 * REQUEST_TOKENS, do_sample=False, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=256, allow_block_sharing=False)
    prompts = [weights.token_ids(REQUEST_TOKENS + i)[i:] for i in range(requests)]

    def run(_: None) -> None:
        options = {"continuous_batching_config": batching, "progress_bar": False, "persistent_manager": True}
        for result in model.generate_batch(prompts, generation, **options).values():
            if len(result.generated_tokens) != generation.max_new_tokens:
                raise RuntimeError(f"a request failed: {result.error}")

    return Workload(run, steps=requests * generation.max_new_tokens)
