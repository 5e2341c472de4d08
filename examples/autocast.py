"""Shows what autocast does to some common ops, and checks each result."""

import argparse
import io
import itertools

import torch
import transformers

import npukit  # noqa: F401


def rotate_half(x: torch.Tensor) -> torch.Tensor:
    x1, x2 = x.chunk(2, -1)
    return torch.cat((-x2, x1), -1)


def loaded(x: torch.Tensor) -> torch.Tensor:
    torch.save(x, file := io.BytesIO())
    result: torch.Tensor = torch.load(io.BytesIO(file.getvalue()))
    return result


def check(what: str, holds: bool) -> None:
    print(f"  {'ok' if holds else 'WRONG'}: {what}")
    if not holds:
        raise SystemExit(1)


def show(device: torch.device, source: torch.dtype, low: torch.dtype) -> None:
    print(f"{source} under autocast to {low}")
    a, b = torch.rand(2, 8, 8, dtype=source, device=device)
    exact = a.cpu().float() @ b.cpu().float()
    with torch.autocast(device.type, dtype=low):
        product = torch.mm(a, b)
        check(f"mm gives {low}", product.dtype == low)
        check("it is near the float32 product", torch.allclose(product.cpu().float(), exact, rtol=0.02))
        check("so it does from mixed inputs", torch.mm(a.float(), product).dtype == low)
        check("cat keeps the dtype", torch.cat((product, product)).dtype == low)

        weights = torch.tensor([0, 10, 3, 0], dtype=source, device=device)
        for draws, replacement in ((2, False), (500, True)):
            picks = set(torch.multinomial(weights, draws, replacement).tolist())
            check(f"multinomial with replacement={replacement} draws only 1 and 2", picks == {1, 2})

        for x in (loaded(a.cpu()), loaded(a)):
            twice = rotate_half(rotate_half(x))
            check(f"rotate-half of a tensor loaded on {x.device}", twice.dtype == source and torch.equal(twice, -x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="npu:0")
    device = parser.parse_args().device
    transformers.set_seed(0)
    for source, low in itertools.product((torch.float32, torch.float16), (torch.float16, torch.bfloat16)):
        show(device, source, low)

    print("outside autocast")
    half = torch.rand(8, 8, dtype=torch.float16, device=device)
    check("mm of two float16 tensors gives float16", torch.mm(half, half).dtype == torch.float16)
    try:
        torch.mm(half, half.float())
    except RuntimeError as error:
        check(f"mixed dtypes raise: {error}", "same dtype" in str(error))
    else:
        check("mixed dtypes raise", False)


if __name__ == "__main__":
    main()
