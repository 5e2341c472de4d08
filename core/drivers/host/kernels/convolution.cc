// Convolution and its gradients. A filter of one place makes them matrix products, in the layouts that they have, and
// so does unfolding the windows of planes. The others are direct convolutions, or go to oneDNN where it has a faster
// kernel. It chooses the layouts, and operands are reordered through the workspace.
#include <numeric>

#include "core/drivers/host/kernels/deep_product.h"
#include "core/drivers/host/kernels/direct_convolution.h"
#include "core/drivers/host/kernels/matrix_unit.h"

namespace npukit::host {
namespace {

using Layout = dnnl::memory::desc;

using Direction = ConvolutionDirection;

using Fused = kernels::ConvolutionWithEpilogue;
using InputGradient = kernels::ConvolutionBackwardInput;
using WeightGradient = kernels::ConvolutionBackwardWeight;

// Which operands are the output, the input and the weight, in each direction.
constexpr int kPlaces[][3] = {{Fused::kOut, Fused::kInput, Fused::kWeight},
                              {InputGradient::kGradOut, InputGradient::kGradInput, InputGradient::kWeight},
                              {WeightGradient::kGradOut, WeightGradient::kInput, WeightGradient::kGradWeight}};

// The plain forward kernel ends with the bias, and the gradients before it.
constexpr int kBias = Fused::kBias;
constexpr int kScale = Fused::kScale;
constexpr int kAddend = Fused::kAddend;

constexpr int64_t kLongestPixel = 4, kFewestDirectPlaces = 256, kManyChannels = 32;
constexpr int64_t kLongestStep = 1 << 20;  // Unfolding counts columns in 32 bits.

// A row for each channel, and a column for each place of each image.
Pieces ByChannel(const Operand& images, std::byte* data) {
  const int64_t places = std::reduce(images.sizes.begin() + 2, images.sizes.end(), int64_t{1}, std::multiplies());
  const int64_t count = images.sizes[0], step = PlaceStride(images);
  const bool joined = images.strides[0] == places * step;
  return {{data, images.dtype, images.sizes[1], joined ? count * places : places, images.strides[1], step},
          joined ? 1 : count,
          images.strides[0]};
}

class Convolution final : public Plan {
 public:
  template <class Kernel>
  Convolution(const kit::Parsed<Kernel>& request, Pool& pool, Direction direction,
              npukit_epilogue epilogue = NPUKIT_EPILOGUE_NONE)
      : Plan(request),
        direction_(direction),
        stride_(request.attributes.stride.begin(), request.attributes.stride.end()),
        padding_(request.attributes.padding.begin(), request.attributes.padding.end()),
        gaps_(request.attributes.dilation.begin(), request.attributes.dilation.end()),
        epilogue_(epilogue) {
    for (int64_t& gap : gaps_) {
      --gap;
    }
    Prepare(request.attributes.groups, pool);
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    if (tiling_) {
      std::optional<Windows> windows = windows_;
      if (windows) windows->data = reinterpret_cast<const float*>(AddressOf(launch.buffers[1]));
      return tiling_->Run(pool, [product = AsProduct(launch.buffers, windows)](int64_t) -> auto& { return product; });
    }
    std::byte* workspace = AddressOf(launch.workspace);
    if (deep_) return deep_->Run(pool, AsProduct(launch.buffers, {}), workspace);
    if (direct_) {
      const auto [output, input, weight] = kPlaces[int(direction_)];
      const auto address = [&](int i) { return Has(i) ? AddressOf(launch.buffers[i]) : nullptr; };
      return direct_->Run(pool, {address(output), address(input), address(weight), address(kBias)}, workspace);
    }
    onednn::Runner runner(&pool);
    const auto chosen = [&](size_t i) -> onednn::Runner::Argument {
      std::byte* given = i < operands.size() ? AddressOf(launch.buffers[i]) : nullptr;
      return {kRoles[int(direction_)][i], chosen_[i], reorders_[i] ? workspace + offsets_[i] : given};
    };
    const auto reorder = [&](size_t i) {
      if (!reorders_[i]) return;
      runner.Run(reorders_[i], {{i ? DNNL_ARG_FROM : DNNL_ARG_TO, given_[i], AddressOf(launch.buffers[i])},
                                {i ? DNNL_ARG_TO : DNNL_ARG_FROM, chosen_[i], chosen(i).data},
                                {DNNL_ARG_SCRATCHPAD, reorder_scratchpads_[i], workspace + scratchpad_offset_}});
    };
    for (size_t i = 1; i < operands.size(); ++i) reorder(i);
    runner.Run(primitive_, {chosen(0),
                            chosen(1),
                            chosen(2),
                            chosen(3),
                            {DNNL_ARG_SCRATCHPAD, scratchpad_, workspace + scratchpad_offset_}});
    reorder(0);
  }

 private:
  static constexpr int kRoles[][4] = {{DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
                                      {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
                                      {DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_BIAS}};

  void Prepare(int64_t groups, Pool& pool) {
    const auto [output, input, weight] = kPlaces[int(direction_)];
    const size_t rank = operands[input].sizes.size();
    const DType dtype = operands[0].dtype;
    DeclineUnless(rank >= 3 && rank <= 5, "there must be 1 to 3 spatial dimensions");
    DeclineUnless(vm::IsFloat(dtype), "the operands must be floats");
    for (const Operand& operand : operands) DeclineUnless(!operand.present || operand.dtype == dtype, "mixed dtypes");
    const Sizes &filter = SizesOf(weight, rank), &result = SizesOf(output, rank);
    DeclineUnless(groups > 0 && filter[0] % groups == 0, "the groups do not divide the filters");
    cost = std::reduce(result.begin(), result.end(), 1.0, std::multiplies()) *
           std::reduce(filter.begin() + 1, filter.end(), 1.0, std::multiplies());
    const bool has_epilogue = operands.size() > kAddend;
    if (has_epilogue) CheckEpilogue();
    const bool is_double = dtype == NPUKIT_FLOAT64;
    if (groups == 1 && !is_double && !HasMatrixUnit(dtype) && IsProduct(operands[output], operands[input], filter)) {
      const Product shape = AsProduct(nullptr, windows_);
      if (direction_ == Direction::kBackwardWeight && DeepProduct::Suits(shape)) {
        workspace_size = deep_.emplace(shape, pool.threads()).workspace_size();
      } else {
        tiling_.emplace(shape, 1, pool.threads());
      }
      return;
    }
    DeclineUnless(!has_epilogue, "only a matrix product has an epilogue");
    if (!is_double && !PrefersDirect(groups) && TryOneDnn(groups, pool)) return;

    Sizes dilation = gaps_;
    for (int64_t& step : dilation) ++step;
    const Operand bias = Has(kBias) ? operands[kBias] : Operand{};
    direct_ = DirectConvolution::Make(
        direction_, {{operands[output], operands[input], operands[weight], bias}, stride_, padding_, dilation, groups});
    workspace_size = direct_->workspace_size();
  }

  // oneDNN wins where its vectors of channels need no reordering, where planes are too small to fill vectors of places,
  // and where the CPU multiplies halves as they are. Without AVX-512, many channels also repay its reordering.
  bool PrefersDirect(int64_t groups) const {
    const auto [output, input, weight] = kPlaces[int(direction_)];
    const Sizes& sizes = operands[output].sizes;
    const int64_t places = std::reduce(sizes.begin() + 2, sizes.end(), int64_t{1}, std::multiplies());
    const bool is_channels_last = operands[input].strides[1] == 1 && operands[input].sizes[1] > kLongestPixel;
    const bool has_many_channels = std::min(sizes[1], operands[input].sizes[1]) >= kManyChannels;
    const bool suits_one_group = operands[0].dtype == NPUKIT_FLOAT32 && (HasAvx512() || !has_many_channels);
    return !is_channels_last && places >= kFewestDirectPlaces && (groups > 1 || suits_one_group);
  }

  // False unless it has generated code for this shape. Its reference loops are a thousand times slower.
  bool TryOneDnn(int64_t groups, Pool& pool) {
    const auto [output, input, weight] = kPlaces[int(direction_)];
    const DType dtype = operands[0].dtype;
    for (size_t i = 0; i < operands.size() && operands[i].present; ++i) {
      Sizes sizes = operands[i].sizes, strides = operands[i].strides;
      if (int(i) == weight && groups > 1) {
        sizes[0] /= groups;
        strides.insert(strides.begin(), sizes[0] * strides[0]);
        sizes.insert(sizes.begin(), groups);
      }
      given_[i] = Layout(sizes, onednn::TypeOf(dtype), strides, true);
      if (!given_[i]) return false;  // It overlaps itself.
    }
    const dnnl::primitive_attr options = onednn::PlanFor(pool.threads());
    auto description = Describe(given_[output], given_[input], given_[weight], dtype, options);
    if (dtype != NPUKIT_FLOAT32 && !onednn::IsFast(description)) {
      description = Describe(given_[output], given_[input], given_[weight], NPUKIT_FLOAT32, options);
    }
    if (!onednn::IsFast(description)) return false;
    primitive_ = dnnl::primitive(description);
    LayOutWorkspace(description, options);
    return true;
  }

  bool Has(size_t operand) const { return operand < operands.size() && operands[operand].present; }

  void CheckEpilogue() const {
    ExpectSizes(kScale, {operands[Fused::kWeight].sizes[0]});
    ExpectSizes(kAddend, operands[Fused::kOut].sizes);
    DeclineUnless(!Has(kScale) || (Has(kBias) && operands[kBias].strides != Sizes{0}), "a scale needs a bias");
    DeclineUnless(!Has(kAddend) || PlaceStride(operands[kAddend]), "the addend's places are uneven");
  }

  bool IsProduct(const Operand& output, const Operand& input, const Sizes& filter) {
    Sizes result = {input.sizes[0], filter[0]};
    bool is_pointwise = true;
    for (size_t d = 0; d < stride_.size(); ++d) {
      if (std::max({stride_[d], padding_[d], gaps_[d]}) > kLongestStep || stride_[d] < 1) return false;
      const int64_t room = input.sizes[2 + d] + 2 * padding_[d] - (filter[2 + d] - 1) * (gaps_[d] + 1) - 1;
      result.push_back(room < 0 ? 0 : room / stride_[d] + 1);
      is_pointwise &= filter[2 + d] == 1 && stride_[d] == 1 && padding_[d] == 0;
    }
    if (output.sizes != result || filter[1] != input.sizes[1] || !PlaceStride(output)) return false;
    if (Has(kBias) && operands[kBias].sizes != Sizes{filter[0]}) return false;
    if (is_pointwise && PlaceStride(input)) return true;
    if (direction_ == Direction::kForward) windows_ = WindowsOf(output, input, operands[2]);
    return windows_.has_value();
  }

  std::optional<Windows> WindowsOf(const Operand& output, const Operand& input, const Operand& weight) const {
    const size_t rank = input.sizes.size();
    int64_t depth = 1;
    for (size_t d = rank - 1; d >= 1; depth *= weight.sizes[d--]) {
      if (weight.sizes[d] > 1 && weight.strides[d] != depth) return {};
    }
    if (input.dtype != NPUKIT_FLOAT32 || rank > 4 || input.strides.back() != 1 || input.sizes.back() > 1 << 30 ||
        depth / weight.sizes[1] > kMostSteps)
      return {};
    // Large planes whose windows overlap the most are copied too often for few filters: a direct one is faster.
    const int64_t places = output.sizes.back() * (rank == 4 ? output.sizes[2] : 1);
    if (stride_.back() == 1 && depth > weight.sizes[1] && weight.sizes[0] < 256 && places >= 512) return {};
    const auto axis = [&](size_t d) -> Windows::Axis {
      return {input.sizes[d], output.sizes[d], weight.sizes[d], stride_[d - 2], padding_[d - 2], gaps_[d - 2] + 1};
    };
    const int64_t extent = input.Extent() / sizeof(float);
    return Windows{nullptr,
                   extent,
                   input.strides[0],
                   input.strides[1],
                   input.strides[rank - 2],
                   rank == 4 ? axis(2) : Windows::Axis{},
                   axis(rank - 1)};
  }

  Product AsProduct(const npukit_buffer* buffers, const std::optional<Windows>& windows) const {
    const auto address = [&](int i) { return buffers ? AddressOf(buffers[i]) : nullptr; };
    const auto [o, i, w] = kPlaces[int(direction_)];
    const Pieces output = ByChannel(operands[o], address(o));
    const Pieces input = windows ? Pieces() : ByChannel(operands[i], address(i));
    const Sizes& sizes = operands[w].sizes;
    const Sizes& strides = operands[w].strides;
    const int64_t depth = std::reduce(sizes.begin() + 1, sizes.end(), int64_t{1}, std::multiplies());
    const Pieces weight = Matrix{address(w), operands[w].dtype, sizes[0], depth, strides[0], windows ? 1 : strides[1]};
    Product product = direction_ == Direction::kForward         ? Product{output, weight, input}
                      : direction_ == Direction::kBackwardInput ? Product{input, weight.Transposed(), output}
                                                                : Product{weight, output, input.Transposed()};
    for (const auto& [n, terms] : {std::pair{kBias, &product.bias}, {kScale, &product.scale}}) {
      if (Has(n))
        *terms = {address(n), operands[n].dtype, product.rows(), product.columns(), operands[n].strides[0], 0};
    }
    if (Has(kAddend)) product.addend = ByChannel(operands[kAddend], address(kAddend));
    product.epilogue = epilogue_;
    if (windows) return product.windows = &*windows, product;
    return product.out.first.row_stride == 1 && product.rows() > 1 ? product.Transposed() : product;
  }

  dnnl::primitive_desc Describe(const Layout& output, const Layout& input, const Layout& weight, DType dtype,
                                const dnnl::primitive_attr& options) const {
    const auto any = [&](const Layout& given) {
      return given.is_zero() ? Layout()
                             : Layout(given.get_dims(), onednn::TypeOf(dtype), dnnl::memory::format_tag::any);
    };
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const bool forward = direction_ == Direction::kForward;
    const dnnl::convolution_forward::primitive_desc hint(
        onednn::Engine(), forward ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training, kDirect,
        any(input), any(weight), any(given_[3]), any(output), stride_, gaps_, padding_, padding_, options, true);
    if (forward || !hint) return hint;
    if (direction_ == Direction::kBackwardInput) {
      return dnnl::convolution_backward_data::primitive_desc(onednn::Engine(), kDirect, any(input), any(weight),
                                                             any(output), stride_, gaps_, padding_, padding_, hint,
                                                             options, true);
    }
    return dnnl::convolution_backward_weights::primitive_desc(onednn::Engine(), kDirect, any(input), any(weight),
                                                              any(output), stride_, gaps_, padding_, padding_, hint,
                                                              options, true);
  }

  void LayOutWorkspace(const dnnl::primitive_desc& description, const dnnl::primitive_attr& options) {
    scratchpad_ = description.scratchpad_desc();
    size_t scratchpad_size = scratchpad_.get_size();
    for (size_t i = 0; i < 4 && !given_[i].is_zero(); ++i) {
      chosen_[i] = description.query_md(dnnl::query::exec_arg_md, kRoles[int(direction_)][i]);
      if (chosen_[i] == given_[i]) continue;
      const dnnl::reorder::primitive_desc reorder(onednn::Engine(), i ? given_[i] : chosen_[i], onednn::Engine(),
                                                  i ? chosen_[i] : given_[i], options);
      reorders_[i] = dnnl::reorder(reorder);
      reorder_scratchpads_[i] = reorder.scratchpad_desc();
      scratchpad_size = std::max(scratchpad_size, reorder_scratchpads_[i].get_size());
      offsets_[i] = scratchpad_offset_;
      scratchpad_offset_ += RoundUp(chosen_[i].get_size(), kVectorBytes);
    }
    workspace_size = scratchpad_offset_ + scratchpad_size;
  }

  const Direction direction_;
  Sizes stride_, padding_, gaps_;
  const npukit_epilogue epilogue_;
  std::optional<Windows> windows_;
  std::optional<Tiling> tiling_;
  std::optional<DeepProduct> deep_;
  std::unique_ptr<DirectConvolution> direct_;
  dnnl::primitive primitive_;
  Layout given_[4], chosen_[4], reorder_scratchpads_[4], scratchpad_;
  dnnl::reorder reorders_[4];
  size_t offsets_[4] = {}, scratchpad_offset_ = 0;
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::Convolution>& request, Pool& pool) {
  return std::make_unique<Convolution>(request, pool, Direction::kForward);
}

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::ConvolutionWithEpilogue>& request, Pool& pool) {
  return std::make_unique<Convolution>(request, pool, Direction::kForward, request.attributes.epilogue);
}

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::ConvolutionBackwardInput>& request, Pool& pool) {
  return std::make_unique<Convolution>(request, pool, Direction::kBackwardInput);
}

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::ConvolutionBackwardWeight>& request, Pool& pool) {
  return std::make_unique<Convolution>(request, pool, Direction::kBackwardWeight);
}

}  // namespace npukit::host
