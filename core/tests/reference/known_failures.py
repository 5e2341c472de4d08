"""Where npu differs from the CPU on torch's own test databases. Each is a strict expected failure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    names: str
    reason: str
    variants: str = ""  # All of them.
    only_in_full: bool = False  # The samples that show it are not in the seeded share.

    def covers(self, name, variant, everything):
        listed = name in self.names.split() and variant in (self.variants or variant).split()
        return listed and (everything or not self.only_in_full)


FFTS = " ".join(f"fft.{kind}fft{rank}" for kind in ("", "i", "h", "ih", "r", "ir") for rank in ("", "2", "n"))

KNOWN_FAILURES = {
    "ops": [
        Failure("to_sparse sparse.mm.reduce sparse.sampled_addmm", "npu has no sparse tensors."),
        Failure(FFTS, "The fallback has no FFT of halves, which CUDA has for powers of two.", "cuda"),
    ],
    "modules": [],
    "optimizers": [],
}
