"""Real models, with their published weights, against the CPU. Bazel runs this under several profiles."""

import pytest
import torch
import transformers

import npukit

TEXT = "The history of the steam engine begins with"


@pytest.fixture(autouse=True)
def _stays_on_the_device():
    npukit.reset_counts()
    with torch.inference_mode():
        yield
    assert npukit.launch_counts() and not npukit.fallback_counts()


def on_both(model, run, inputs):
    return [run(model.to(device), {k: v.to(device) for k, v in inputs.items()}).cpu() for device in ("npu", "cpu")]


def language_model(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), tokenizer


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_greedy_generation_gives_the_same_tokens(name):
    model, tokenizer = language_model(name)
    for prompts in ([TEXT], [TEXT, "Hello"]):
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        options = {
            "do_sample": False,
            "max_new_tokens": 16,
            "min_new_tokens": 16,
            "pad_token_id": tokenizer.eos_token_id,
        }
        actual, expected = on_both(model, lambda m, x, options=options: m.generate(**x, **options), inputs)
        assert actual.tolist() == expected.tolist()


def test_beam_search_and_sampling():
    model, tokenizer = language_model("distilbert/distilgpt2")
    inputs, options = tokenizer(TEXT, return_tensors="pt"), {"max_new_tokens": 6, "pad_token_id": 0}
    actual, expected = on_both(model, lambda m, x: m.generate(**x, num_beams=3, do_sample=False, **options), inputs)
    assert actual.tolist() == expected.tolist()

    def sample(seed):
        torch.manual_seed(seed)
        return model.to("npu").generate(**inputs.to("npu"), do_sample=True, top_k=40, top_p=0.9, **options).tolist()

    assert sample(0) == sample(0) != sample(1)


def test_resnet_gives_the_same_logits():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    actual, expected = on_both(model, lambda m, x: m(**x).logits, {"pixel_values": images})
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


def test_distilbert_gives_the_same_logits():
    name = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    sentences = [f"{TEXT} a [MASK].", "Paris is a [MASK]."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    actual, expected = on_both(model, lambda m, x: m(**x).logits, inputs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
