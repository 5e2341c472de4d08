// The approximations that the vector loops and the generated code share. Coefficients come highest first.
#pragma once

#include <cmath>

namespace npukit::host {

// exp(x) = 2^n exp(rest), by Taylor's series. Finding the rest takes a fused multiply-add.
inline constexpr float kExpSeries[] = {1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1, 1};
inline constexpr float kLn2High = M_LN2;
inline constexpr float kLn2Low = M_LN2 - kLn2High;
inline constexpr float kExpUnderflows = -110;

// erf(x) = x P(x^2) / Q(x^2), a minimax fit of the relative error up to where erf rounds to 1.
inline constexpr float kErfP[] = {2.05008769e-06F, 0.000284883456F, 0.00376563706F,
                                  0.0527487844F,   0.190406889F,    1.12837911F};
inline constexpr float kErfQ[] = {3.80917554e-05F, 0.00116254087F, 0.0149692567F, 0.114109293F, 0.502076447F, 1.0F};
inline constexpr float kErfSaturates = 3.92F;

// erf(x) = x P(x^2) for a double of at most 1, by Chebyshev's interpolation, as are those below.
inline constexpr double kSmallErf[] = {-7.7958988270021425e-10, 1.3720064546777686e-08,  -1.6208483801871705e-07,
                                       1.6447424703317362e-06,  -1.4924736907419661e-05, 0.00012055294904839707,
                                       -0.00085483259753896918, 0.0052239776071164225,   -0.02686617064323777,
                                       0.11283791670945006,     -0.37612638903183543,    1.1283791670955126};

// erfc(x) = exp(-x^2) P((x - 4) / (x + 4)) / (x + 4), from 0 up to where it underflows.
inline constexpr float kErfcOfFloat[] = {0.00174324539F, 0.00794473957F, -0.0264673069F, 0.0756424015F, -0.174162926F,
                                         0.330944734F,   -0.540831568F,  0.773204547F,   -0.976549382F, 1.0959957F};
inline constexpr double kErfcOfDouble[] = {
    -3.2935294818640301e-09, -1.5114167367923331e-08, 1.0239305427585203e-08, 1.2783129390278686e-07,
    -8.6293659491882619e-08, -8.525842337339482e-07,  1.4309369258020254e-06, 4.6993780958509658e-06,
    -1.8863385851451652e-05, -3.6373651397508989e-06, 0.00017681337316081979, -0.0004550520984414161,
    -0.00028095893616146941, 0.0061120555615200283,   -0.026370053335792152,  0.076381514917986545,
    -0.17401093724002412,    0.33085158787760494,     -0.54085383131323728,   0.77320870226524452,
    -0.97654872908088197,    1.0959956610004911};

// lgamma(z) = (z - 1/2) log z - z + log(2 pi) / 2 + P(1 / z^2) / z, by Stirling's series.
inline constexpr double kStirling[] = {-1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12};

}  // namespace npukit::host
