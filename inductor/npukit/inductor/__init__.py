"""`torch.compile` for npu: Inductor's loops become programs. Importing this loads neither Dynamo nor Inductor."""

__all__ = ["KEPT_WHOLE"]

# The ops that are not decomposed, but run as their eager kernels. The option `npu_keep_whole` changes that for one
# compile, as in {"gelu": False, "silu": True}.
KEPT_WHOLE = frozenset(
    {
        "elu",
        "elu_backward",
        "gelu",
        "gelu_backward",
        "grid_sampler_2d",
        "grid_sampler_2d_backward",
        "embedding_dense_backward",
        "linalg_vector_norm",
    }
)
