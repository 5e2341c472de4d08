"""Reductions, scans and softmax."""

import math

from tools.codegen import formula as f
from tools.codegen.formula import Scalar
from tools.codegen.rows import ALL, FLOATS, rowwise

rowwise(ALL, "sum.dim_IntList", in_output_dtype=True)(lambda x: f.row_sum(x))
rowwise(ALL, "prod.dim_int", in_output_dtype=True)(lambda x: f.row_product(x))
rowwise(FLOATS, "mean.dim", in_output_dtype=True)(lambda x: f.row_sum(x) / f.row_size())
rowwise(ALL, "cumsum", in_output_dtype=True)(lambda x: f.running_sum(x))
rowwise(ALL, "cumprod", in_output_dtype=True)(lambda x: f.running_product(x))

rowwise(ALL, "amax")(lambda x: f.row_max(x))
rowwise(ALL, "amin")(lambda x: f.row_min(x))
rowwise(ALL, "aminmax")(lambda x: (f.row_min(x), f.row_max(x)))
rowwise(ALL, "argmax")(lambda x: f.row_argmax(x))
rowwise(ALL, "argmin")(lambda x: f.row_argmin(x))
rowwise(ALL, "max.dim")(lambda x: (f.row_max(x), f.row_argmax(x)))
rowwise(ALL, "min.dim")(lambda x: (f.row_min(x), f.row_argmin(x)))
rowwise(ALL, "any any.dim")(lambda x: f.row_max(x != 0))
rowwise(ALL, "all all.dim")(lambda x: f.row_min(x != 0))

NORMS = {
    2: lambda x: f.sqrt(f.row_sum(x * x)),
    1: lambda x: f.row_sum(abs(x)),
    0: lambda x: f.row_sum(x != 0),
    math.inf: lambda x: f.row_max(abs(x)),
    -math.inf: lambda x: f.row_min(abs(x)),
}
for order, norm in NORMS.items():
    rowwise(FLOATS, "linalg_vector_norm", when={"ord": order}, in_output_dtype=True)(norm)


@rowwise(FLOATS, in_output_dtype=True)
def linalg_vector_norm(x, ord_: Scalar):
    return f.row_sum(abs(x) ** ord_) ** (1 / ord_)


@rowwise(FLOATS, "_softmax")
def softmax(x):
    e = f.exp(x - f.row_max(x))  # The shift keeps exp from overflowing.
    return e * (1 / f.row_sum(e))


@rowwise(FLOATS, "_log_softmax")
def log_softmax(x):
    shifted = x - f.row_max(x)
    return shifted - f.log(f.row_sum(f.exp(shifted)))


@rowwise(FLOATS, "_softmax_backward_data")
def softmax_backward(grad, y):
    return y * (grad - f.row_sum(grad * y))


@rowwise(FLOATS, "_log_softmax_backward_data")
def log_softmax_backward(grad, y):
    return grad - f.exp(y) * f.row_sum(grad)
