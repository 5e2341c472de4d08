"""A small Llama through transformers: saved and loaded in each format, trained with QLoRA, decoded and served."""

import peft
import pytest
import torch
import transformers
from torchao import quantization as ao

import npukit
from core.tests.support import output_of

TOKENS = [[5, 9, 2, 77, 41, 8]]
FORMATS = {
    "int8": lambda: transformers.TorchAoConfig(ao.Int8WeightOnlyConfig(set_inductor_config=False)),
    "dynamic": lambda: transformers.TorchAoConfig(ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)),
    "int4": lambda: transformers.TorchAoConfig(ao.Int4WeightOnlyConfig(32, False, "plain_int32")),
    "nf4": lambda: transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="bfloat16"
    ),
    "llm.int8": lambda: transformers.BitsAndBytesConfig(load_in_8bit=True),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=100, num_hidden_layers=2, eos_token_id=None, **sizes)
    path = tmp_path_factory.mktemp("llama")
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    return path


def load(path, dtype="bfloat16", **options):
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=dtype, device_map="npu", **options)


@pytest.mark.parametrize("name", FORMATS)
@torch.no_grad()
def test_a_saved_model_loads_and_stays_near_the_original(folder, tmp_path, name):
    tokens = torch.tensor(TOKENS).npu()
    original = load(folder)(tokens).logits.float()
    model = load(folder, quantization_config=FORMATS[name]())
    npukit.reset_counts()
    logits = model(tokens).logits
    counts = npukit.launch_counts()
    assert counts.get("quantized_matmul", 0) + counts.get("integer_matmul", 0) == 14
    assert (logits - original).norm() < (0.25 if "4" in name else 0.04) * original.norm()
    model.save_pretrained(tmp_path)
    assert torch.equal(load(tmp_path)(tokens).logits, logits)


@pytest.mark.parametrize("name", ["nf4", "llm.int8"])
def test_adapters_learn_on_a_frozen_model(folder, name):
    torch.manual_seed(0)
    frozen = peft.prepare_model_for_kbit_training(load(folder, quantization_config=FORMATS[name]()))
    model = peft.get_peft_model(frozen, peft.LoraConfig(target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
    tokens = torch.tensor(TOKENS).npu()
    losses = []
    for _ in range(8):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


def test_a_static_cache_replays_whole_tokens(folder):
    model = load(folder, "float32", quantization_config=FORMATS["int8"]())
    tokens = torch.tensor(TOKENS).npu()
    expected = model.generate(tokens, max_new_tokens=12, do_sample=False)
    model.forward = torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)
    options = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    assert torch.equal(model.generate(tokens, **options), expected)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert torch.equal(model.generate(tokens, **options), expected)
    calls = sum(event.name == "npukit::_quantized_linear" for event in profile.events())
    assert calls <= 2 * 14  # Only the prompt's graph has yet to be captured.


def test_concurrent_requests_are_served_within_the_devices_memory(folder):
    model = load(folder, "float32")
    prompts = [TOKENS[0][:length] for length in (6, 2, 4)]
    config = transformers.GenerationConfig(max_new_tokens=5, do_sample=False, eos_token_id=-1)
    expected = [model.generate(torch.tensor([prompt]).npu(), config)[0, len(prompt) :].tolist() for prompt in prompts]
    torch.npu.empty_cache()
    limit = torch.npu.memory_reserved() + (256 << 20)
    torch.npu.set_per_process_memory_fraction(limit / torch.npu.mem_get_info()[1])
    try:
        results = model.generate_batch(prompts, config, progress_bar=False)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)
    assert [result.generated_tokens for result in results.values()] == expected


def test_serving_has_no_race(folder):
    code = f"""
        model = transformers.AutoModelForCausalLM.from_pretrained({str(folder)!r}).to("npu")
        config = transformers.GenerationConfig(max_new_tokens=3, eos_token_id=-1)
        batching = transformers.ContinuousBatchingConfig(max_batch_tokens=64, num_blocks=8)
        results = model.generate_batch([[1, 2, 3], [4]], config, continuous_batching_config=batching)
        print([len(result.generated_tokens) for result in results.values()])
    """
    assert output_of(code, "transformers, npukit", NPUKIT_SANITIZER=1).endswith("[3, 3]")
