#include "core/drivers/cuda/tests/doubles/cudnn/correlation.h"

namespace npukit::cuda::doubles::cudnn {
namespace {

// A place of the output, and the place of the input that one tap of the filter meets there.
struct Meeting {
  int64_t x;
  int64_t y;
};

// For each tap, in row-major order.
std::vector<std::vector<Meeting>> MeetingsOf(const Operation& operation) {
  const Descriptor& window = operation.settings;
  std::vector<std::vector<Meeting>> taps = {{{0, 0}}};
  for (size_t d = 2; d < operation.output().sizes.size(); ++d) {
    const int64_t inputs = operation.tensors[kX].sizes[d];
    const int64_t outputs = operation.tensors[kY].sizes[d];
    const int64_t padding = window.At(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS).integers[d - 2];
    const int64_t dilation = window.At(CUDNN_ATTR_CONVOLUTION_DILATIONS).integers[d - 2];
    const int64_t stride = window.At(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES).integers[d - 2];
    std::vector<std::vector<Meeting>> finer;
    for (const std::vector<Meeting>& outer : taps) {
      for (int64_t tap = 0; tap < operation.tensors[kW].sizes[d]; ++tap) {
        std::vector<Meeting>& meetings = finer.emplace_back();
        for (const Meeting& meeting : outer) {
          for (int64_t y = 0; y < outputs; ++y) {
            const int64_t x = y * stride + tap * dilation - padding;
            if (x >= 0 && x < inputs) {
              meetings.push_back({meeting.x * inputs + x, meeting.y * outputs + y});
            }
          }
        }
      }
    }
    taps = std::move(finer);
  }
  return taps;
}

void AddTap(size_t result, const std::vector<Meeting>& meetings, double* x, double& w, double* y) {
  double sum = 0;
  const double weight = w;
  for (const Meeting& at : meetings) {
    switch (result) {
      case kY: y[at.y] += x[at.x] * weight; break;
      case kX: x[at.x] += y[at.y] * weight; break;
      default: sum += x[at.x] * y[at.y];
    }
  }
  w += sum;
}

}  // namespace

void Correlate(const Operation& operation, std::array<Values, 3>& arrays) {
  const std::vector<std::vector<Meeting>> taps = MeetingsOf(operation);
  const int64_t batches = operation.tensors[kX].sizes[0];
  const int64_t channels = operation.tensors[kX].sizes[1];
  const int64_t filters = operation.tensors[kW].sizes[0];
  const int64_t channels_of_group = operation.tensors[kW].sizes[1];
  const int64_t filters_of_group = filters / (channels / channels_of_group);
  const int64_t input_places = operation.tensors[kX].Count() / (batches * channels);
  const int64_t output_places = operation.tensors[kY].Count() / (batches * filters);
  for (int64_t batch = 0; batch < batches; ++batch) {
    double* w = arrays[kW].data();
    for (int64_t filter = 0; filter < filters; ++filter) {
      double* y = &arrays[kY][(batch * filters + filter) * output_places];
      const int64_t first_channel = filter / filters_of_group * channels_of_group;
      for (int64_t channel = first_channel; channel < first_channel + channels_of_group; ++channel) {
        double* x = &arrays[kX][(batch * channels + channel) * input_places];
        for (const std::vector<Meeting>& meetings : taps) {
          AddTap(operation.result, meetings, x, *w, y);
          ++w;
        }
      }
    }
  }
}

}  // namespace npukit::cuda::doubles::cudnn
