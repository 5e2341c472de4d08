"""The OpInfo entries that do not compile to eager mode's results. Each is a strict expected failure."""

SAVED_STATISTICS = "in evaluation, torch's decomposition gives CUDA's saved statistics, and eager mode the CPU's none"

KNOWN_FAILURES = {
    "_native_batch_norm_legit": SAVED_STATISTICS,
    "native_batch_norm": SAVED_STATISTICS,
    "linalg.eig": "the test's loss depends on the phases of eigenvectors, so torch refuses its gradient",
}
