#include "core/drivers/host/kernels/direct_convolution.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/drivers/host/kernels/planes.h"
#include "core/drivers/host/simd/correlation.h"

namespace npukit::host {
namespace {

constexpr int64_t kLongestReach = 1 << 24;
// Multiplications that outweigh sharing them, and values that outweigh sharing a copy.
constexpr double kLeastChunk = 1 << 18;
constexpr int64_t kCopyChunk = 1 << 14;
constexpr int64_t kTasksForThread = 4;
// The weight's gradient is summed in parts, which are enough for this many tasks if they fit this many values.
constexpr int64_t kWantedTasks = 64;
constexpr int64_t kMostPartialSums = 1 << 20;
// From this many channels on, images whose channels are innermost are transposed first.
constexpr int64_t kFewestToTranspose = 8;
constexpr Point kOnes = {1, 1, 1, 1};

// The last entries of the point are the operand's spatial dimensions.
Point Spatial(const Sizes& values, size_t first, int64_t others) {
  Point point = {others, others, others, others};
  std::copy_backward(values.begin() + first, values.end(), point.end());
  return point;
}

Images ImagesOf(const Operand& operand, std::byte* data) {
  Images images = {data, operand.dtype, operand.strides[1], Spatial(operand.sizes, 2, 1),
                   Spatial(operand.strides, 2, 0)};
  const size_t batch = kAxes + 1 - operand.sizes.size();
  images.sizes[batch] = operand.sizes[0];
  images.strides[batch] = operand.strides[0];
  return images;
}

int64_t PlacesOf(const Operand& operand) { return Volume(Spatial(operand.sizes, 2, 1)); }

void CheckShape(const ConvolutionShape& shape) {
  const auto& [output, input, weight, bias] = shape.operands;
  Sizes result = {input.sizes[0], weight.sizes[0]};
  for (size_t d = 0; d < shape.stride.size(); ++d) {
    const auto [least, most] = std::minmax({shape.stride[d], shape.dilation[d], shape.padding[d] + 1});
    DeclineUnless(least >= 1 && most <= kLongestReach, "a stride, a dilation or a padding is out of range");
    const int64_t reach = (weight.sizes[2 + d] - 1) * shape.dilation[d];
    const int64_t room = input.sizes[2 + d] + 2 * shape.padding[d] - reach - 1;
    DeclineUnless(room >= 0 && reach <= kLongestReach, "the filter reaches too far");
    result.push_back(room / shape.stride[d] + 1);
  }
  DeclineUnless(output.sizes == result && weight.sizes[1] * shape.groups == input.sizes[1], "the sizes do not agree");
  DeclineUnless(!bias.present || bias.sizes == Sizes{weight.sizes[0]}, "the bias has another size");
}

// What each place of the output reads of the input.
WindowAxes ForwardAxes(const ConvolutionShape& shape) {
  const Point places = ImagesOf(shape.operands.output, nullptr).sizes;
  const Point taps = Spatial(shape.operands.weight.sizes, 2, 1);
  WindowAxes axes;
  for (int d = 0; d < kAxes; ++d) {
    axes[d] = {places[d], Spatial(shape.stride, 0, 1)[d], {}};
    for (int64_t tap = 0; tap < taps[d]; ++tap) {
      axes[d].offsets.push_back(tap * Spatial(shape.dilation, 0, 1)[d] - Spatial(shape.padding, 0, 0)[d]);
    }
  }
  return axes;
}

int64_t Modulo(int64_t value, int64_t divisor) { return (value % divisor + divisor) % divisor; }

// What each cell of the input, one stride wide, reads of the output's gradient.
WindowAxes BackwardAxes(const ConvolutionShape& shape) {
  const Point lengths = ImagesOf(shape.operands.input, nullptr).sizes;
  WindowAxes axes = ForwardAxes(shape);
  for (int d = 0; d < kAxes; ++d) {
    WindowAxis& axis = axes[d];
    for (int64_t& offset : axis.offsets) {
      offset = (Modulo(offset, axis.step) - offset) / axis.step;
    }
    axis.places = CeilDiv(lengths[d], axis.step);
    axis.step = 1;
  }
  return axes;
}

// Calls `run(task)` for each, in chunks that are worth sharing.
template <class Run>
void ShareTasks(Pool& pool, int64_t tasks, double work, const Run& run) {
  const auto each = int64_t(std::clamp(kLeastChunk * double(tasks) / work, 1.0, double(tasks)));
  pool.Run(CeilDiv(tasks, each), [&](int64_t chunk) {
    for (int64_t task = chunk * each; task < std::min((chunk + 1) * each, tasks); ++task) {
      run(task);
    }
  });
}

// What all directions share.
class Directed : public DirectConvolution {
 protected:
  // An operand as planes: itself, or a transposed copy in the workspace.
  struct Planar {
    Operand given;
    Operand used;
    uint64_t offset = 0;
    bool is_copy = false;

    std::byte* Address(std::byte* data, std::byte* workspace) const { return is_copy ? workspace + offset : data; }
  };

  explicit Directed(const ConvolutionShape& shape)
      : weight_(shape.operands.weight),
        type_(vm::ValueType(weight_.dtype)),
        value_size_(int64_t(ValueSize(type_))),
        groups_(shape.groups),
        filters_(weight_.sizes[0] / groups_),
        channels_(weight_.sizes[1]),
        taps_(Spatial(weight_.sizes, 2, 1)),
        work_(double(Volume(ImagesOf(shape.operands.output, nullptr).sizes)) * double(weight_.sizes[0]) *
              double(channels_ * Volume(taps_))) {}

  Planar PlanPlanar(const Operand& operand) {
    Planar planar = {operand, operand};
    if (operand.strides[1] != 1 || operand.sizes[1] < kFewestToTranspose || PlaceStride(operand) <= 1) {
      return planar;
    }
    int64_t count = 1;
    for (size_t d = operand.sizes.size(); d-- > 0;) {
      planar.used.strides[d] = count;
      count *= operand.sizes[d];
    }
    planar.offset = Reserve(count * vm::SizeOf(operand.dtype));
    planar.is_copy = true;
    return planar;
  }

  static Images ReadPlanar(Pool& pool, const Planar& planar, std::byte* data, std::byte* workspace) {
    if (planar.is_copy) {
      Transpose(pool, planar.used, workspace + planar.offset, planar.given, data);
    }
    return ImagesOf(planar.used, planar.Address(data, workspace));
  }

  static void Transpose(Pool& pool, const Operand& to, std::byte* target, const Operand& from, std::byte* source) {
    const int64_t places = PlacesOf(to);
    const int64_t width = RoundUp(CeilDiv(kCopyChunk, to.sizes[1]), kLanes);
    const int64_t blocks = CeilDiv(places, width);
    pool.Run(to.sizes[0] * blocks, [&](int64_t i) {
      const int64_t first = i % blocks * width;
      const auto block = [&](const Operand& operand, std::byte* data) {
        std::byte* image = data + i / blocks * operand.strides[0] * vm::SizeOf(operand.dtype);
        const Matrix whole = {image, operand.dtype, operand.sizes[1], places, operand.strides[1], PlaceStride(operand)};
        return whole.Submatrix(0, first, whole.rows, std::min(width, places - first));
      };
      CopyMatrix(block(to, target), block(from, source));
    });
  }

  const std::byte* PackChannels(const Planes& planes, const Images& first, int64_t count, const Box& box) const {
    thread_local Scratch scratch;
    const int64_t size = planes.channel_size() * value_size_;
    std::byte* values = scratch.Reserve(count * size);
    for (int64_t channel = 0; channel < count; ++channel) {
      planes.Pack(first.Channel(channel), box, values + channel * size);
    }
    return values;
  }

  const Operand weight_;
  const DType type_;
  const int64_t value_size_;
  const int64_t groups_;
  const int64_t filters_;  // These two are of one group.
  const int64_t channels_;
  const Point taps_;
  const double work_;
};

// The output from the input, or the input's gradient from the output's. With a stride, the latter is a correlation of
// stride 1 for each position in a cell, with the taps that reach that position.
class Correlator final : public Directed {
 public:
  Correlator(const ConvolutionShape& shape, bool is_forward)
      : Directed(shape),
        is_forward_(is_forward),
        rows_(is_forward ? filters_ : channels_),
        depth_(is_forward ? channels_ : filters_),
        row_stride_(weight_.strides[is_forward ? 0 : 1]),
        cell_(is_forward ? kOnes : Spatial(shape.stride, 0, 1)),
        bias_(shape.operands.bias),
        source_(PlanPlanar(is_forward ? shape.operands.input : shape.operands.output)),
        target_(PlanPlanar(is_forward ? shape.operands.output : shape.operands.input)),
        planes_(is_forward ? ForwardAxes(shape) : BackwardAxes(shape), depth_, double(rows_ * Volume(taps_)), type_),
        weights_offset_(IsPlain(weight_.dtype) ? 0 : Reserve(2 * weight_.Extent())) {
    ListTerms(ForwardAxes(shape));
  }

  void Run(Pool& pool, const ConvolutionOperands<std::byte*>& data, std::byte* workspace) const override {
    std::byte* const result = is_forward_ ? data.output : data.input;
    const Launch launch = {ReadPlanar(pool, source_, is_forward_ ? data.input : data.output, workspace),
                           ImagesOf(target_.used, target_.Address(result, workspace)),
                           WeightValues(pool, data.weight, workspace), data.bias};
    if (double(phases_.size()) < double(cell_[1]) * double(cell_[2]) * double(cell_[3])) {
      Clear(pool, launch.target);
    }
    // Each part of a box copies its planes again, so boxes are cut only for want of tasks.
    const int64_t boxes = groups_ * planes_.box_count();
    const int64_t jobs = std::ssize(phases_) * CeilDiv(rows_, kCorrelatedRows);
    const int64_t wanted = pool.threads() == 1 ? 1 : kTasksForThread * pool.threads();
    const int64_t parts = std::clamp<int64_t>(wanted / boxes, 1, std::min<int64_t>(jobs, pool.threads()));
    ShareTasks(pool, boxes * parts, work_, [&](int64_t task) {
      const int64_t box = task / parts;
      const int64_t part = task % parts;
      RunJobs(launch, box / planes_.box_count(), planes_.BoxAt(box % planes_.box_count()), jobs * part / parts,
              jobs * (part + 1) / parts);
    });
    if (target_.is_copy) {
      Transpose(pool, target_.given, result, target_.used, launch.target.data);
    }
  }

 private:
  // One position in a cell.
  struct Phase {
    Point position;
    std::vector<Term> terms;
  };

  struct Launch {
    Images source;
    Images target;
    const std::byte* weights;
    std::byte* bias;
  };

  void ListTerms(const WindowAxes& forward) {
    const Point tap_strides = Spatial(weight_.strides, 2, 0);
    std::map<Point, std::vector<Term>> taps_by_position;
    for (int64_t number = 0; number < Volume(taps_); ++number) {
      const Point tap = PointAt(number, taps_);
      Point position{};
      Term term = {planes_.OffsetOf(tap), 0};
      for (int d = 0; d < kAxes; ++d) {
        position[d] = Modulo(forward[d].offsets[tap[d]], cell_[d]);
        term.weight += tap[d] * tap_strides[d];
      }
      taps_by_position[position].push_back(term);
    }
    const int64_t depth_stride = weight_.strides[is_forward_ ? 1 : 0];
    for (const auto& [position, taps] : taps_by_position) {
      Phase& phase = phases_.emplace_back(position);
      for (int64_t channel = 0; channel < depth_; ++channel) {
        for (const Term& tap : taps) {
          phase.terms.push_back({tap.source + channel * planes_.channel_size(), tap.weight + channel * depth_stride});
        }
      }
    }
  }

  const std::byte* WeightValues(Pool& pool, std::byte* weight, std::byte* workspace) const {
    if (IsPlain(weight_.dtype)) {
      return weight;
    }
    std::byte* values = workspace + weights_offset_;
    const auto count = int64_t(weight_.Extent() / vm::SizeOf(weight_.dtype));
    const Matrix all = {weight, weight_.dtype, 1, count, 0, 1};
    pool.Run(CeilDiv(count, kCopyChunk), [&](int64_t chunk) {
      const int64_t first = chunk * kCopyChunk;
      const int64_t length = std::min(kCopyChunk, count - first);
      ReadMatrix(all.Submatrix(0, first, 1, length), values + first * value_size_, length);
    });
    return values;
  }

  // No tap reaches some positions.
  void Clear(Pool& pool, const Images& target) const {
    const std::vector<double> zeros(target.sizes.back());
    const int64_t count = groups_ * rows_;
    const double work = double(count * Volume(target.sizes)) * kLeastChunk / kCopyChunk;
    ShareTasks(pool, count, work, [&](int64_t channel) {
      target.Channel(channel).Write(reinterpret_cast<const std::byte*>(zeros.data()), {0, 0, 0, 1});
    });
  }

  // A job is some rows of one phase.
  void RunJobs(const Launch& launch, int64_t group, const Box& box, int64_t begin, int64_t end) const {
    thread_local Scratch scratch;
    const std::byte* sources = PackChannels(planes_, launch.source.Channel(group * depth_), depth_, box);
    const std::byte* weights = launch.weights + group * filters_ * weight_.strides[0] * value_size_;
    const int64_t pitch = planes_.plane_size();
    std::byte* sums = scratch.Reserve(kCorrelatedRows * pitch * value_size_);
    const int64_t blocks = CeilDiv(rows_, kCorrelatedRows);
    for (int64_t job = begin; job < end; ++job) {
      const Phase& phase = phases_[job % phases_.size()];
      const int64_t block = job / std::ssize(phases_);
      const int64_t row = rows_ * block / blocks;
      const int64_t count = rows_ * (block + 1) / blocks - row;
      const int64_t channel = group * rows_ + row;
      double starts[kCorrelatedRows] = {};
      if (bias_.present) {
        const Matrix all = {launch.bias, bias_.dtype, 1, bias_.sizes[0], 0, bias_.strides[0]};
        ReadMatrix(all.Submatrix(0, channel, 1, count), starts, count);
      }
      Correlate(type_, {phase.terms, sources, planes_.Span(box), count, weights + row * row_stride_ * value_size_,
                        row_stride_, starts, sums, pitch});
      Point first = phase.position;
      for (int d = 0; d < kAxes; ++d) {
        first[d] += box.first[d] * cell_[d];
      }
      const Images places = launch.target.Sampled(first, cell_, box.sizes);
      for (int64_t i = 0; i < count; ++i) {
        places.Channel(channel + i).Write(sums + i * pitch * value_size_, planes_.pitches());
      }
    }
  }

  const bool is_forward_;
  const int64_t rows_;  // The channels of one group that it writes, and that it reads.
  const int64_t depth_;
  const int64_t row_stride_;
  const Point cell_;
  const Operand bias_;
  const Planar source_;
  const Planar target_;
  const Planes planes_;
  const uint64_t weights_offset_;
  std::vector<Phase> phases_;
};

// A task takes some channels of one group through some of the boxes, and leaves partial sums in the workspace.
class WeightGradient final : public Directed {
 public:
  explicit WeightGradient(const ConvolutionShape& shape)
      : Directed(shape),
        input_(PlanPlanar(shape.operands.input)),
        gradient_(PlanPlanar(shape.operands.output)),
        block_(CeilDiv(channels_, CeilDiv(channels_, kChannelsForTask))),
        planes_(ForwardAxes(shape), block_, double(filters_ * Volume(taps_)), type_),
        row_size_(channels_ * Volume(taps_)),
        part_size_(groups_ * filters_ * row_size_),
        parts_(CountParts()),
        sums_offset_(Reserve((parts_ * part_size_ + int64_t{kLanes}) * value_size_)) {
    DeclineUnless(Volume(taps_) == 1 || PlaceStride(weight_) != 0, "the filter's taps are uneven");
    for (int64_t channel = 0; channel < block_; ++channel) {
      for (int64_t tap = 0; tap < Volume(taps_); ++tap) {
        const int64_t source = channel * planes_.channel_size() + planes_.OffsetOf(PointAt(tap, taps_));
        terms_.push_back({source, std::ssize(terms_)});
      }
    }
  }

  void Run(Pool& pool, const ConvolutionOperands<std::byte*>& data, std::byte* workspace) const override {
    const Images input = ReadPlanar(pool, input_, data.input, workspace);
    const Images gradient = ReadPlanar(pool, gradient_, data.output, workspace);
    std::byte* sums = workspace + sums_offset_;
    const int64_t blocks = CeilDiv(channels_, block_);
    const int64_t tasks = parts_ * groups_ * blocks;
    // Each slice of the filters copies the input again, so they are cut only for want of tasks.
    const int64_t slices = std::clamp<int64_t>(pool.threads() / tasks, 1, CeilDiv(filters_, kFiltersAtOnce));
    ShareTasks(pool, tasks * slices, work_, [&](int64_t task) {
      const auto [part, group, block, slice] = PointAt(task, {parts_, groups_, blocks, slices});
      const int64_t begin = filters_ * slice / slices;
      const Share share = {.part = part,
                           .channel = group * channels_ + block * block_,
                           .channels = std::min(block_, channels_ - block * block_),
                           .filter = group * filters_ + begin,
                           .filters = filters_ * (slice + 1) / slices - begin};
      const int64_t first = part * part_size_ + share.filter * row_size_ + block * block_ * Volume(taps_);
      Sum(input, gradient, share, sums + first * value_size_);
    });
    const double work = double(parts_ * part_size_) * kLeastChunk / kCopyChunk;
    ShareTasks(pool, groups_ * filters_, work, [&](int64_t filter) { WriteFilter(filter, sums, data.weight); });
  }

 private:
  static constexpr int64_t kChannelsForTask = 32;
  static constexpr int64_t kFiltersAtOnce = 4;

  struct Share {
    int64_t part;
    int64_t channel;
    int64_t channels;
    int64_t filter;
    int64_t filters;
  };

  int64_t CountParts() const {
    const int64_t wanted = CeilDiv(kWantedTasks, groups_ * CeilDiv(channels_, block_));
    return std::clamp<int64_t>(std::min(wanted, kMostPartialSums / part_size_), 1, planes_.box_count());
  }

  void Sum(const Images& input, const Images& gradient, const Share& share, std::byte* sums) const {
    thread_local Scratch scratch;
    const std::span terms = std::span(terms_).first(share.channels * Volume(taps_));
    for (int64_t filter = 0; filter < share.filters; ++filter) {
      std::memset(sums + filter * row_size_ * value_size_, 0, terms.size() * value_size_);
    }
    const int64_t pitch = planes_.plane_size();
    std::byte* factors = scratch.Reserve(kFiltersAtOnce * pitch * value_size_);
    const int64_t boxes = planes_.box_count();
    for (int64_t number = boxes * share.part / parts_; number < boxes * (share.part + 1) / parts_; ++number) {
      const Box box = planes_.BoxAt(number);
      const std::byte* sources = PackChannels(planes_, input.Channel(share.channel), share.channels, box);
      const Images places = gradient.Sampled(box.first, kOnes, box.sizes);
      // The gaps stay 0 from one filter to the next.
      std::memset(factors, 0, std::min(kFiltersAtOnce, share.filters) * pitch * value_size_);
      for (int64_t done = 0; done < share.filters; done += kFiltersAtOnce) {
        const int64_t count = std::min(kFiltersAtOnce, share.filters - done);
        for (int64_t i = 0; i < count; ++i) {
          places.Channel(share.filter + done + i).Read(factors + i * pitch * value_size_, planes_.pitches());
        }
        Contract(type_, {terms, sources, planes_.Span(box), count, factors, pitch,
                         sums + done * row_size_ * value_size_, row_size_});
      }
    }
  }

  void WriteFilter(int64_t filter, const std::byte* sums, std::byte* weight) const {
    thread_local Scratch scratch;
    std::byte* room = scratch.Reserve(RoundUp(row_size_, kLanes) * value_size_);
    const std::byte* total = sums + filter * row_size_ * value_size_;
    for (int64_t part = 1; part < parts_; ++part) {
      const std::byte* next = sums + (part * part_size_ + filter * row_size_) * value_size_;
      const Tile terms[] = {Tile::Dense(total), Tile::Dense(next)};
      FindLoop(NPUKIT_OP_ADD, type_)(room, terms, row_size_);
      total = room;
    }
    std::byte* first = weight + filter * weight_.strides[0] * vm::SizeOf(weight_.dtype);
    const int64_t taps = Volume(taps_);
    WriteMatrix({first, weight_.dtype, channels_, taps, weight_.strides[1], PlaceStride(weight_)}, total, taps);
  }

  const Planar input_;
  const Planar gradient_;
  const int64_t block_;  // The channels of a task.
  const Planes planes_;
  const int64_t row_size_;
  const int64_t part_size_;
  const int64_t parts_;
  const uint64_t sums_offset_;
  std::vector<Term> terms_;
};

}  // namespace

int64_t PlaceStride(const Operand& images) {
  int64_t step = 0;
  int64_t places = 1;
  for (size_t d = images.sizes.size() - 1; d >= 2; --d) {
    if (images.sizes[d] == 1) {
      continue;
    }
    if (places == 1) {
      step = images.strides[d];
    }
    if (images.strides[d] != step * places) {
      return 0;
    }
    places *= images.sizes[d];
  }
  return places == 1 ? images.strides[0] : step;
}

std::unique_ptr<DirectConvolution> DirectConvolution::Make(ConvolutionDirection direction,
                                                           const ConvolutionShape& shape) {
  CheckShape(shape);
  if (direction == ConvolutionDirection::kBackwardWeight) {
    return std::make_unique<WeightGradient>(shape);
  }
  return std::make_unique<Correlator>(shape, direction == ConvolutionDirection::kForward);
}

uint64_t DirectConvolution::Reserve(uint64_t size) {
  const uint64_t offset = workspace_size_;
  workspace_size_ += RoundUp(int64_t(size), kVectorBytes);
  return offset;
}

}  // namespace npukit::host
