"""Small models of many families, and how they train."""

import copy

import torch
import transformers as hf
from torch import nn

import npukit  # noqa: F401

TEXT = {"vocab_size": 200, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
LLAMA = TEXT | {"num_key_value_heads": 2}
VISION = {"image_size": 32, "num_labels": 5}
WHISPER = {"vocab_size": 200, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
WHISPER |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
WHISPER |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)


def text():
    ids = torch.randint(1, 200, (3, 12))
    return {
        "input_ids": ids,
        "labels": ids,
        "attention_mask": (torch.arange(12) < torch.tensor([[12], [9], [5]])).long(),
    }


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(5, (4,))}


def speech():
    return {"input_features": torch.randn(3, 8, 20), "labels": text()["labels"]}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = (
            nn.Embedding(200, 16),
            nn.LSTM(16, 24, 2, batch_first=True),
            nn.Linear(24, 200),
        )

    def forward(self, input_ids, labels, attention_mask):
        return {"loss": nn.functional.cross_entropy(self.head(self.lstm(self.embed(input_ids))[0]).mT, labels)}


def language(kind, **sizes):
    return lambda: hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **sizes)), text


def vision(kind, **sizes):
    return lambda: hf.AutoModelForImageClassification.from_config(
        hf.AutoConfig.for_model(kind, **VISION, **sizes)
    ), images


FAMILIES = {
    "llama": language("llama", **LLAMA),
    "gpt2": language("gpt2", vocab_size=200, n_embd=32, n_layer=2, n_head=4),
    "bert": (lambda: hf.BertForMaskedLM(hf.BertConfig(**TEXT)), text),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=200, d_model=32, d_kv=8, d_ff=48, num_layers=2, decoder_start_token_id=0)
        ),
        text,
    ),
    "vit": vision("vit", patch_size=8, **TEXT),
    "resnet": vision("resnet", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]),
    "whisper": (lambda: hf.WhisperForConditionalGeneration(hf.WhisperConfig(**WHISPER)), speech),
    "lstm": (Recurrent, text),
    "gemma2": language("gemma2", head_dim=8, **LLAMA),
    "gpt_neox": language("gpt_neox", **TEXT),
    "convnext": vision("convnext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "swin": vision("swin", embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4, drop_path_rate=0.0),
}


def trainer(family):
    """A function that gives the losses of ten optimizer steps on a device, each time from the same start."""
    torch.manual_seed(0)
    build, sample = FAMILIES[family]
    start, batch = build(), sample()
    # Each device has its own random numbers, so nothing is dropped. Batch norm still trains.
    for module in start.eval().modules():
        module.training = isinstance(module, nn.BatchNorm2d | nn.LSTM)

    def losses(device, prepare=lambda model: model):
        model, inputs = copy.deepcopy(start).to(device), {name: value.to(device) for name, value in batch.items()}
        optimizer, forward, found = torch.optim.AdamW(model.parameters(), lr=1e-3), prepare(model), []
        for _ in range(10):
            optimizer.zero_grad()
            (loss := forward(**inputs)["loss"]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            found.append(loss.item())
        assert found[-1] < found[0]
        return found

    return losses
