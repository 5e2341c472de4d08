"""Special functions."""

import math

from tools.codegen import formula as f
from tools.codegen.formula import Operand, Scalar, where
from tools.codegen.rows import FLOATS, SINGLES, pointwise

SQRT_PI = math.sqrt(math.pi)


def series(x, coefficients):
    """The polynomial whose constant term comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = f.fma(total, x, coefficient)
    return total


@pointwise(FLOATS, "logit", when={"eps": None}, result="float")
def logit(x):
    return f.log(x / (1 - x))


@pointwise(FLOATS, "logit", result="float")
def clamped_logit(x, eps: Scalar):
    return logit(where(x < eps, eps, where(x > 1 - eps, 1 - eps, x)))


@pointwise(FLOATS, "logit_backward", when={"eps": None})
def logit_backward(grad, x):
    return where((x < 0) | (x > 1), math.nan, grad / (x * (1 - x)))


@pointwise(FLOATS, "logit_backward")
def clamped_logit_backward(grad, x, eps: Scalar):
    return where((x < eps) | (x > 1 - eps), 0, grad / (x * (1 - x)))


@pointwise(FLOATS, "round.decimals")
def round_to_decimals(x, decimals: Scalar):
    scale = 10.0 ** abs(decimals)
    return where(decimals < 0, f.rint(x / scale) * scale, f.rint(x * scale) / scale)


@pointwise(FLOATS, result="float")
def angle(x):
    return where(x != x, x, where(x < 0, f.like(math.pi, x), 0))


@pointwise(FLOATS)
def special_erfcx(x):
    # Past 9, where erfc leaves the floats, the asymptotic series reaches the last digit of a double.
    terms = [math.prod(range(1, 2 * n, 2)) * (-0.5) ** n for n in range(17)]
    square = x * x
    near = f.exp(square) * f.erfc(x) * (1 + where(x < -30, 0, f.fma(x, x, -square)))
    return where(x > 9, series(1 / square, terms) / (x * SQRT_PI), near)


@pointwise(FLOATS)
def special_log_ndtr(x):
    t = x * math.sqrt(0.5)
    return where(x < -1, f.log(special_erfcx(-t) / 2) - t * t, f.log1p(f.erfc(t) * -0.5))


def inverse_of_erf(y, rest):
    """The x whose erf is y >= 0, and whose erfc is `rest`: Winitzki's estimate, and then Halley's steps."""
    logarithm = where(y < 0.5, f.log1p(-y * y), f.log(rest * (1 + y)))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = f.sqrt(f.maximum(f.sqrt(middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3):
        # In two halves, since the exponential alone may overflow.
        half = f.exp(x * x / 2)
        step = where(y < 0.5, f.erf(x) - y, rest - f.erfc(x)) * half * half * (SQRT_PI / 2)
        x = x - step / (1 + x * step)
    return where(rest == 0, math.inf, x)


# erfinv(y) / y by Chebyshev's interpolation, where w = -log(1 - y^2): in w - 3 up to 6, and then in sqrt(w) - 3.25.
ERFINV_MIDDLE = [1.62354201, 0.241630415, -0.00573814499, -0.000836204258, 0.000195083113, -1.27040252e-05]
ERFINV_MIDDLE += [-1.7616682e-06, 4.47690289e-07, -2.01650975e-08, -5.43665869e-09, 7.07941949e-10]
ERFINV_TAIL = [3.08388566, 1.00525876, 0.0053687615, -0.00374462728, 0.00250557079, -0.00173293827]
ERFINV_TAIL += [0.000933544506, -0.000253082786]


@pointwise(SINGLES, "erfinv")
def erfinv_of_single(y):
    w = -f.log((1 - y) * (1 + y))
    ratio = where(w < 6, series(w - 3, ERFINV_MIDDLE), series(f.sqrt(w) - 3.25, ERFINV_TAIL))
    return y * where(abs(y) == 1, math.inf, ratio)


@pointwise(FLOATS)
def erfinv(y):
    return f.copysign(inverse_of_erf(abs(y), 1 - abs(y)), y)


@pointwise(FLOATS)
def special_ndtri(p):
    return f.copysign(inverse_of_erf(abs(2 * p - 1), 2 * f.minimum(p, 1 - p)), p - 0.5) * math.sqrt(2)


# B(2), B(4) and so on.
BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
SHIFT = 10  # From here on, the asymptotic series reach the last digit of a double.


@pointwise(FLOATS)
def digamma(x):
    z = where(x < 0, 1 - x, x)
    far = z + SHIFT
    tail = series(1 / (far * far), [0.0, *(b / (2 * n) for n, b in enumerate(BERNOULLI, 1))])
    value = f.log(far) - 0.5 / far - tail - sum(1 / (z + i) for i in reversed(range(SHIFT)))
    reflected = where(x == f.rint(x), math.nan, value - math.pi / f.tan(math.pi * (x - f.rint(x))))
    return where(x < 0, reflected, where(x == 0, -1 / x, value))


pointwise(FLOATS, "polygamma", when={"n": 0})(digamma)


@pointwise(FLOATS, "polygamma", when={"n": 1})
def trigamma(x):
    z = where(x < 0, 1 - x, x)
    r = 1 / (z + SHIFT)
    value = r * (r / 2 + series(r * r, [1.0, *BERNOULLI])) + sum(1 / ((z + i) * (z + i)) for i in range(SHIFT))
    sine = f.sin(math.pi * x)
    return where(x < 0, math.pi**2 / (sine * sine) - value, value)


def scaled_bessel_i(order, x):
    """exp(-|x|) I(x): the power series up to 18, and the asymptotic one beyond."""
    size, quarter = abs(x), x * x / 4
    near: Operand = 1.0
    for k in range(36, 0, -1):
        near = f.fma(near * quarter, 1 / (k * (k + order)), 1)
    terms = [math.prod(((2 * j - 1) ** 2 - 4 * order) / (8 * j) for j in range(1, k + 1)) for k in range(20)]
    value = where(
        size < 18,
        near * f.exp(-size) * (size / 2 if order else 1),
        series(1 / size, terms) / f.sqrt(2 * math.pi * size),
    )
    return f.copysign(value, x) if order else value


pointwise(FLOATS, "special_i0e")(lambda x: scaled_bessel_i(0, x))
pointwise(FLOATS, "special_i1e")(lambda x: scaled_bessel_i(1, x))
pointwise(FLOATS, "i0 special_modified_bessel_i0")(lambda x: scaled_bessel_i(0, x) * f.exp(abs(x)))
pointwise(FLOATS, "special_i1 special_modified_bessel_i1")(lambda x: scaled_bessel_i(1, x) * f.exp(abs(x)))
pointwise(FLOATS, "special_spherical_bessel_j0")(lambda x: where(x == 0, 1, where(abs(x) == math.inf, 0, f.sin(x) / x)))
