#include "core/conformance/convolution.h"

#include <map>

namespace npukit::conformance {
namespace {

// Each kernel computes one of these from the other two.
enum Role { kOutput, kInput, kWeight, kRoleCount };

struct Problem {
  kernels::Convolution::Attributes attributes;
  Array arrays[kRoleCount];
  Array bias;
  Array scale;
  Array addend;
  bool has_scale = false;
  bool has_addend = false;
  npukit_epilogue epilogue = NPUKIT_EPILOGUE_NONE;
};

// Drivers list how many cases they decline, so the order of the draws must not change.
Problem Draw(Case& c) {
  constexpr int64_t kBatches = 2;
  Problem problem;
  const int64_t rank = Pick(c.random, 1, 3);
  const int64_t groups = c.Varies() ? Pick(c.random, 2, 3) : 1;
  const int64_t inputs_of_group = c.Size({1, 2, 5});
  const int64_t outputs_of_group = c.Size({1, 3, 4});
  Numbers input = {kBatches, groups * inputs_of_group};
  Numbers weight = {groups * outputs_of_group, inputs_of_group};
  Numbers output = {kBatches, groups * outputs_of_group};
  problem.attributes.groups = groups;
  for (int d = 0; d < rank; ++d) {
    const int64_t stride = c.Varies() ? 2 : 1;
    const int64_t padding = Pick(c.random, 0, 2);
    const int64_t dilation = c.Varies() ? 2 : 1;
    const int64_t length = Pick(c.random, 5, rank == 1 ? 20 : 8 - rank);
    const int64_t taps = Pick(c.random, 1, 3);
    problem.attributes.stride.push_back(stride);
    problem.attributes.padding.push_back(padding);
    problem.attributes.dilation.push_back(dilation);
    input.push_back(length);
    weight.push_back(taps);
    output.push_back((length + 2 * padding - (taps - 1) * dilation - 1) / stride + 1);
  }
  const DType dtype = c.Float();
  const auto without_gaps = [&](const Numbers& sizes) { return c.New(dtype, sizes, false); };
  problem.arrays[kOutput] = without_gaps(output);
  problem.arrays[kInput] = without_gaps(input);
  problem.arrays[kWeight] = without_gaps(weight);
  problem.bias = without_gaps({output[1]});
  problem.scale = without_gaps({output[1]});
  problem.addend = without_gaps(output);
  return problem;
}

struct Sum {
  double total = 0;
  int terms = 0;
};

// By the indices of the result. Each element of the output meets each weight of its filter, and one input.
std::map<Numbers, Sum> Correlate(const Problem& problem, Role result) {
  const kernels::Convolution::Attributes& window = problem.attributes;
  const Numbers& weight = problem.arrays[kWeight].sizes;
  const Numbers filter(weight.begin() + 1, weight.end());
  std::map<Numbers, Sum> sums;
  const auto add_term = [&](const Numbers& place, const Numbers& tap) {
    const int64_t group = place[1] / (weight[0] / window.groups);
    Numbers at[kRoleCount] = {place, {place[0], group * weight[1] + tap[0]}, {place[1], tap[0]}};
    for (size_t d = 0; d < window.stride.size(); ++d) {
      const int64_t position = place[2 + d] * window.stride[d] + tap[1 + d] * window.dilation[d] - window.padding[d];
      if (position < 0 || position >= problem.arrays[kInput].sizes[2 + d]) {
        return;
      }
      at[kInput].push_back(position);
      at[kWeight].push_back(tap[1 + d]);
    }
    const int first = (result + 1) % kRoleCount;
    const int second = (result + 2) % kRoleCount;
    Sum& sum = sums[at[result]];
    sum.total += problem.arrays[first].At(at[first]) * problem.arrays[second].At(at[second]);
    ++sum.terms;
  };
  ForEachIndex(problem.arrays[kOutput].sizes,
               [&](const Numbers& place) { ForEachIndex(filter, [&](const Numbers& tap) { add_term(place, tap); }); });
  return sums;
}

void CompareResult(const Case& c, const Problem& problem, Role result) {
  std::map<Numbers, Sum> sums = Correlate(problem, result);
  ForEachIndex(problem.arrays[result].sizes, [&](const Numbers& at) {
    const Sum sum = sums[at];
    double x = sum.total;
    if (problem.has_scale) {
      x *= problem.scale(at[1]);
    }
    if (result == kOutput) {
      x += problem.bias(at[1]);
    }
    if (problem.has_addend) {
      x += problem.addend.At(at);
    }
    c.Compare("the result", problem.arrays[result], at, ApplyEpilogue(x, problem.epilogue), std::sqrt(sum.terms + 1));
  });
}

}  // namespace

void CheckConvolution(Case& c) {
  Problem problem = Draw(c);
  auto& [output, input, weight] = problem.arrays;
  if (c.Run<kernels::Convolution>({.out = &output, .input = &input, .weight = &weight, .bias = &problem.bias},
                                  problem.attributes)) {
    CompareResult(c, problem, kOutput);
  }
}

void CheckConvolutionWithEpilogue(Case& c) {
  Problem problem = Draw(c);
  problem.has_scale = !c.Varies();
  problem.has_addend = !c.Varies();
  problem.epilogue = npukit_epilogue(Pick(c.random, NPUKIT_EPILOGUE_NONE, NPUKIT_EPILOGUE_GELU));
  auto& [output, input, weight] = problem.arrays;
  const auto& [stride, padding, dilation, groups] = problem.attributes;
  if (c.Run<kernels::ConvolutionWithEpilogue>({.out = &output,
                                               .input = &input,
                                               .weight = &weight,
                                               .bias = &problem.bias,
                                               .scale = problem.has_scale ? &problem.scale : nullptr,
                                               .addend = problem.has_addend ? &problem.addend : nullptr},
                                              {.stride = stride,
                                               .padding = padding,
                                               .dilation = dilation,
                                               .groups = groups,
                                               .epilogue = problem.epilogue})) {
    CompareResult(c, problem, kOutput);
  }
}

void CheckConvolutionBackwardInput(Case& c) {
  Problem problem = Draw(c);
  auto& [output, input, weight] = problem.arrays;
  if (c.Run<kernels::ConvolutionBackwardInput>({.grad_input = &input, .grad_out = &output, .weight = &weight},
                                               problem.attributes)) {
    CompareResult(c, problem, kInput);
  }
}

void CheckConvolutionBackwardWeight(Case& c) {
  Problem problem = Draw(c);
  auto& [output, input, weight] = problem.arrays;
  if (c.Run<kernels::ConvolutionBackwardWeight>({.grad_weight = &weight, .grad_out = &output, .input = &input},
                                                problem.attributes)) {
    CompareResult(c, problem, kWeight);
  }
}

}  // namespace npukit::conformance
