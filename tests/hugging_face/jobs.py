"""jobs.py JOB...: programs of the Hugging Face stack, which know nothing of npukit."""

import sys
import tempfile

import torch
import transformers

GPT2 = "distilbert/distilgpt2"
TEXT = "The harbour froze that winter, and for nine weeks nothing moved on the river but sledges."


def language_model(name=GPT2, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, **{"dtype": torch.float32} | options)
    return model, transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")


def pipeline():
    classify = transformers.pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="npu"
    )
    assert classify.model.device.type == "npu"
    assert [result["label"] for result in classify(["A fine film.", "A dull, endless mess."], batch_size=2)] == [
        "POSITIVE",
        "NEGATIVE",
    ]


def generate():
    model, prompt = language_model()
    options = {"max_new_tokens": 8, "pad_token_id": 0}
    expected = model.generate(**prompt, num_beams=3, **options).tolist()
    model.to("npu"), prompt.to("npu")
    assert model.generate(**prompt, num_beams=3, **options).tolist() == expected
    samples = []
    for seed in (0, 0, 1):
        transformers.set_seed(seed)
        samples.append(
            model.generate(**prompt, do_sample=True, top_k=40, top_p=0.9, temperature=0.8, **options).tolist()
        )
    assert samples[0] == samples[1] != samples[2]


def flash_attention():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    logits = []
    for kind in ("sdpa", "flash_attention_2"):
        model, prompt = language_model(name, dtype=torch.float16, attn_implementation=kind)
        tokens = prompt.input_ids.repeat(2, 1).to("npu")
        mask = (torch.arange(tokens.size(1)) >= torch.tensor([[0], [3]])).long().to("npu")
        with torch.no_grad():
            logits.append([model.to("npu")(tokens, attention_mask=m).logits[:, -1] for m in (None, mask)])
    torch.testing.assert_close(*logits, atol=0.2, rtol=0.02)


def train(model, prompt, **options):
    rows = [{"input_ids": prompt.input_ids[0], "labels": prompt.input_ids[0]}] * 4
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "max_steps": 6,
            "logging_steps": 1,
            "per_device_train_batch_size": 2,
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        trainer = transformers.Trainer(
            model, transformers.TrainingArguments(folder, **settings | options), train_dataset=rows
        )
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert model.device.type == "npu" and losses[-1] < 0.9 * losses[0], losses


def trainer_bfloat16():
    train(*language_model(), bf16=True, optim="adamw_torch_npu_fused", save_strategy="steps", save_steps=6)


def trainer_float16():
    train(*language_model(), fp16=True, max_steps=10)


def lora():
    import peft

    model, prompt = language_model()
    train(
        peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)),
        prompt,
        learning_rate=1e-2,
    )


def diffusion():
    import diffusers

    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    unet = diffusers.UNet2DModel(16, block_out_channels=(32, 64), layers_per_block=1, **blocks)
    pipe = diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler())
    cpu, npu = (
        pipe.to(device)(generator=torch.Generator().manual_seed(0), num_inference_steps=4, output_type="np").images
        for device in ("cpu", "npu")
    )
    assert pipe.device.type == "npu" and abs(cpu - npu).max() < 1e-3 < cpu.std()


def accelerated():
    import accelerate

    accelerator = accelerate.Accelerator()
    torch.manual_seed(0)
    model, x = torch.nn.Linear(4, 1), torch.randn(64, 4)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x.sum(1, keepdim=True)), 8, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    for inputs, targets in (batch for _ in range(15) for batch in loader):
        accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
        optimizer.step(), optimizer.zero_grad()
    weights = accelerator.gather(model.module.weight.detach())
    assert (accelerator.distributed_type, weights.device.type, len(weights)) == ("MULTI_NPU", "npu", 2)
    assert torch.equal(*weights) and (weights - 1).abs().max() < 0.02
    accelerator.end_training()


for job in sys.argv[1:]:
    globals()[job]()
    print(f"{job} is done")
