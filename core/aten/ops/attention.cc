// Scaled dot-product attention. A device without the named kernels runs matmuls and programs on a block of queries at
// a time, so neither way holds the whole matrix of scores.
#include <ATen/Context.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/GradMode.h>

#include <bit>

#include "core/aten/device/generator.h"
#include "core/aten/device/saved_random_state.h"
#include "core/aten/launch/named_kernel.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

using runtime::RandomState;
using runtime::RandomTag;

// The scores of a block, where its least number of queries do not have more.
constexpr int64_t kBlockScores = 1 << 22;
// That number, for each feature of a head. Every block reads all the keys and values, so a thinner one would be bound
// by that. This one's scores take as much memory as they do.
constexpr int64_t kLeastQueriesPerFeature = 2;

// The least bound on the keys that a driver plans for, where their number may grow.
constexpr uint64_t kLeastKeyBound = 64;

// With the heads where they lie in `like`, so that the usual transpose and reshape afterwards copy nothing.
at::DimVector HeadStrides(const Tensor& like, int64_t channels) {
  const int64_t heads = like.size(1);
  const int64_t length = like.size(2);
  if (like.stride(1) >= like.stride(2)) {
    return {heads * length * channels, length * channels, channels, 1};
  }
  return {length * heads * channels, channels, heads * channels, 1};
}

// Whether the dimensions outside `dimension` leave it no room to grow, as after torch.cat.
bool IsPacked(const Tensor& tensor, int64_t dimension) {
  const int64_t step = tensor.stride(dimension);
  const int64_t length = tensor.size(dimension);
  bool is_followed_at_once = false;
  for (const int64_t stride : tensor.strides()) {
    if (stride > step && stride % length != 0) {
      return false;
    }
    is_followed_at_once = is_followed_at_once || (stride > step && stride == step * length);
  }
  return is_followed_at_once;
}

// The tensor as it would be if `dimension` had grown to `bound`. It may be undefined.
Shaped GrownTo(int64_t bound, const Tensor& tensor, int64_t dimension, bool is_packed) {
  if (!tensor.defined()) {
    return {tensor, {}, {}};
  }
  Shaped grown(tensor, at::DimVector(tensor.sizes()), at::DimVector(tensor.strides()));
  grown.sizes[dimension] = bound;
  for (int64_t& stride : grown.strides) {
    if (is_packed && stride > tensor.stride(dimension)) {
      stride = stride / tensor.size(dimension) * bound;
    }
  }
  return grown;
}

class Heads {
 public:
  Heads(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& given_mask, double dropout,
        bool causal, std::optional<double> scale, RandomState random)
      : query_(query),
        key_(key),
        value_(value),
        mask_(given_mask.defined() ? given_mask.expand({query.size(0), query.size(1), query.size(2), key.size(2)})
                                   : given_mask),
        dropout_(dropout),
        scale_(scale.value_or(1 / std::sqrt(double(query.size(3))))),
        causal_(causal),
        random_(std::move(random)),
        wide_(query.options().dtype(Widened(query.scalar_type()))) {}

  // Version 2 of the named kernel. With dropout, only its own backward kernel can then give the gradients.
  bool TryForwardWithOwnMask(const Tensor& out, const Tensor& log_sum) const {
    if (dropout_ > 0 && !HasBackwardWithOwnMask(out, log_sum)) {
      return false;
    }
    const bool may_be_cache = dropout_ == 0 && query_.size(2) < key_.size(2);
    return (may_be_cache && TryVariableLength(out, log_sum)) || TryForward<kernels::AttentionV2>(out, log_sum);
  }

  void Forward(const Tensor& out, const Tensor& log_sum) const {
    if (TryForward<kernels::Attention>(out, log_sum)) {
      return;
    }
    const Tensor keys = Flat(key_), values = Flat(value_);
    ForEachBlock([&](int64_t first, int64_t count) {
      const Tensor scores = Product(Rows(query_, first, count), keys.mT(), scale_), grid = Grid(scores, count);
      Kernel k(grid, grid.sizes(), Dims{1} << 3);
      const Value x = Masked(k, grid, first), peak = k.code.Reduce(NPUKIT_GREATEST, x);
      const Value e = exp(x - where(peak == -INFINITY, 0, peak)), total = k.Sum(e);
      k.Store(grid, Dropped(k, e * where(total == 0, 0, 1 / total), first));
      k.Store(k.At(log_sum, {k.axis(0), k.axis(1), k.axis(2) + first}), peak + log(total));
      k.Launch();
      Assign(out.narrow(2, first, count), Grid(Product(scores, values), count));
    });
  }

  template <class Named>
  bool TryBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value, const Tensor& grad,
                   const Tensor& out, const Tensor& log_sum) const {
    return TryNamed<Named>({.grad_query = grad_query,
                            .grad_key = grad_key,
                            .grad_value = grad_value,
                            .grad_out = grad,
                            .out = out,
                            .logsumexp = log_sum,
                            .query = query_,
                            .key = key_,
                            .value = value_,
                            .mask = mask_},
                           AttributesFor<Named>());
  }

  void Backward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value, const Tensor& grad,
                const Tensor& out, const Tensor& log_sum) const {
    if (TryBackward<kernels::AttentionBackward>(grad_query, grad_key, grad_value, grad, out, log_sum)) {
      return;
    }
    const Tensor keys = Flat(key_), values = Flat(value_);
    const Tensor key_sums = Zeros(keys.sizes(), wide_), value_sums = Zeros(values.sizes(), wide_);
    ForEachBlock([&](int64_t first, int64_t count) {
      const Tensor queries = Rows(query_, first, count), grads = Rows(grad, first, count);
      const Tensor weights = Product(queries, keys.mT(), scale_), slopes = Product(grads, values.mT());
      const Tensor grid = Grid(weights, count), slope_grid = Grid(slopes, count);
      Kernel k(grid, grid.sizes(), Dims{1} << 3);
      const Value shift = k.Load(k.At(log_sum, {k.axis(0), k.axis(1), k.axis(2) + first}));
      const Value power = exp(Masked(k, grid, first) - where(shift == -INFINITY, 0, shift));
      // The shift was rounded, so the total is only near 1, and the difference below would magnify that.
      const Value total = k.Sum(power), weight = power / where(total > 0, total, 1);
      const Value kept = Dropped(k, weight, first), term = kept * k.Load(slope_grid);
      k.Store(slope_grid, term - weight * k.Sum(term));
      k.Store(grid, kept);
      k.Launch();
      Gemm(value_sums, weights.mT(), grads, value_sums);
      Gemm(key_sums, slopes.mT(), queries, key_sums, 1, scale_);
      Assign(grad_query.narrow(2, first, count), Grid(Product(slopes, keys, scale_), count));
    });
    Assign(grad_key, key_sums.view(key_.sizes()));
    Assign(grad_value, value_sums.view(value_.sizes()));
  }

 private:
  template <class Named>
  typename Named::Attributes AttributesFor() const {
    return {.scale = scale_, .causal = causal_, .dropout = dropout_ > 0 ? dropout_ : 0};
  }

  template <class Named>
  bool TryNamed(const OperandsOf<Named>& operands, const typename Named::Attributes& attributes) const {
    const RandomTag tags[] = {{Named::kSeed, RandomTag::kSeed, random_}, {Named::kOffset, RandomTag::kOffset, random_}};
    const RandomState now = random_.Resolved();
    typename Named::Scalars scalars{};
    scalars.seed = now.seed;
    scalars.offset = now.offset;
    if constexpr (std::is_same_v<Named, kernels::AttentionV2>) {
      scalars.key_length = key_.size(2);
    }
    return TryNamedKernel<Named>(operands, attributes, scalars, std::span(tags, random_.source ? std::size(tags) : 0));
  }

  template <class Named>
  bool TryForward(const Tensor& out, const Tensor& log_sum) const {
    return TryNamed<Named>(
        {.out = out, .logsumexp = log_sum, .query = query_, .key = key_, .value = value_, .mask = mask_},
        AttributesFor<Named>());
  }

  // A cache that grows then needs a new plan only when its length doubles.
  bool TryVariableLength(const Tensor& out, const Tensor& log_sum) const {
    const auto bound = int64_t(std::bit_ceil(std::max<uint64_t>(key_.size(2), kLeastKeyBound)));
    kernels::AttentionV2::Attributes attributes = AttributesFor<kernels::AttentionV2>();
    attributes.variable_length = true;
    attributes.packed_keys = IsPacked(key_, 2) && IsPacked(value_, 2);
    attributes.packed_mask = mask_.defined() && IsPacked(mask_, 3);
    return TryNamed<kernels::AttentionV2>({.out = out,
                                           .logsumexp = log_sum,
                                           .query = query_,
                                           .key = GrownTo(bound, key_, 2, attributes.packed_keys),
                                           .value = GrownTo(bound, value_, 2, attributes.packed_keys),
                                           .mask = GrownTo(bound, mask_, 3, attributes.packed_mask)},
                                          attributes);
  }

  // For a `grad_out` that lies as `out` does. That new tensor stands in for the gradients, which will be as aligned.
  bool HasBackwardWithOwnMask(const Tensor& out, const Tensor& log_sum) const {
    const auto gradient_of = [&](const Tensor& input) {
      return Shaped(out, at::DimVector(input.sizes()), HeadStrides(input, input.size(3)));
    };
    return HasNamedKernel<kernels::AttentionBackwardV2>({.grad_query = gradient_of(query_),
                                                         .grad_key = gradient_of(key_),
                                                         .grad_value = gradient_of(value_),
                                                         .grad_out = out,
                                                         .out = out,
                                                         .logsumexp = log_sum,
                                                         .query = query_,
                                                         .key = key_,
                                                         .value = value_,
                                                         .mask = mask_},
                                                        AttributesFor<kernels::AttentionBackwardV2>());
  }

  template <class Visit>
  void ForEachBlock(Visit visit) const {
    const int64_t scores_per_query = query_.size(0) * query_.size(1) * key_.size(2);
    const int64_t step = std::max(kBlockScores / scores_per_query, kLeastQueriesPerFeature * query_.size(3));
    for (int64_t first = 0; first < query_.size(2); first += step) visit(first, std::min(step, query_.size(2) - first));
  }

  // A matrix for each key head, in which the query heads that share it lie one below the other.
  Tensor Flat(const Tensor& heads) const {
    const Tensor copy = NewTensor(heads.sizes(), wide_);
    Assign(copy, heads);
    return copy.view({key_.size(0) * key_.size(1), -1, heads.size(3)});
  }
  Tensor Rows(const Tensor& heads, int64_t first, int64_t count) const { return Flat(heads.narrow(2, first, count)); }
  Tensor Grid(const Tensor& flat, int64_t count) const {
    return flat.view({query_.size(0), query_.size(1), count, -1});
  }

  Tensor Product(const Tensor& a, const Tensor& b, double alpha = 1) const {
    const Tensor out = NewTensor({a.size(0), a.size(1), b.size(2)}, wide_);
    Gemm(out, a, b, {}, 0, alpha);
    return out;
  }

  Value Masked(Kernel& k, const Tensor& scores, int64_t first) const {
    const auto [batch, head, query, key] = k.axes<4>();
    Value x = k.Load(scores);
    if (mask_.defined()) x = x + cast(k.Load(k.At(mask_, {batch, head, query + first, key})), x.type());
    return causal_ ? where(k.Index(query + first - key) >= 0, x, -INFINITY) : x;
  }

  Value Dropped(Kernel& k, Value weight, int64_t first) const {
    if (dropout_ == 0) return weight;
    const auto [batch, head, query, key] = k.axes<4>();
    const Value index =
        k.Index(((batch * query_.size(1) + head) * query_.size(2) + query + first) * key_.size(2) + key);
    const Value seed = k.RandomArgument(RandomTag::kSeed, random_);
    const Value word = k.code.Philox(seed, k.RandomArgument(RandomTag::kOffset, random_), index);
    const Value kept = (cast(word, NPUKIT_INT64) & 0xFFFFFFFF) >= k.Integer(std::ceil(dropout_ * 0x1p32));
    return where(kept, weight * k.Real(dropout_ < 1 ? 1 / (1 - dropout_) : 0, weight.type()), 0);
  }

  const Tensor &query_, &key_, &value_;
  const Tensor mask_;
  const double dropout_, scale_;
  const bool causal_;
  const RandomState random_;
  const at::TensorOptions wide_;
  // There is no CPU kernel to fall back to.
  const OpScope scope_{runtime::Op{.name = &OpScope::current(), .may_fall_back = false}};
};

Tensor NewHeads(const Tensor& like, int64_t channels) {
  return NewTensor({like.size(0), like.size(1), like.size(2), channels}, HeadStrides(like, channels), like.options());
}

bool Fuses(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask, bool causal,
           bool grouped) {
  for (const Tensor& tensor : {query, key, value}) {
    if (tensor.is_nested() || tensor.dim() != 4 || tensor.sym_numel() == 0 || tensor.sym_size(0) != query.sym_size(0))
      return false;
  }
  if (key.sym_size(1) != value.sym_size(1) || key.sym_size(2) != value.sym_size(2) ||
      key.sym_size(3) != query.sym_size(3))
    return false;
  if (grouped ? query.sym_size(1) % key.sym_size(1) != 0 : query.sym_size(1) != key.sym_size(1)) return false;
  if (IsGiven(mask) && (causal || mask->dim() > 4 || (mask->requires_grad() && c10::GradMode::is_enabled())))
    return false;
  // There is no CPU kernel to fall back to, so the device must be able to finish.
  const runtime::Device& device = DeviceOf(query.get_device());
  const auto known = std::ranges::find(kScalarTypes, query.scalar_type());
  return device.driver.load_program && known != std::end(kScalarTypes) &&
         device.info.dtypes & vm::kFloats & vm::Bit(known - kScalarTypes);
}

}  // namespace

int64_t ChooseAttention(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask, double,
                        bool causal, std::optional<double>, bool grouped) {
  // torch.nn.attention.sdpa_kernel names CUDA's fused backends more often than it names this one.
  const at::Context& context = at::globalContext();
  const bool allowed =
      context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() || context.userEnabledMemEfficientSDP();
  return int64_t(allowed && Fuses(query, key, value, mask, causal, grouped) ? at::SDPBackend::overrideable
                                                                            : at::SDPBackend::math);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> Attention(
    const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask, double dropout,
    bool causal, bool, std::optional<double> scale) {
  TORCH_CHECK(dropout >= 0 && dropout <= 1, "dropout probability has to be between 0 and 1, but got ", dropout);
  const RandomState random = dropout > 0 ? Reserve({}, query.device()) : RandomState{};
  const Tensor out = NewHeads(query, value.size(3));
  const Tensor log_sum = NewTensor(query.sizes().slice(0, 3), query.options().dtype(Widened(query.scalar_type())));
  const Heads heads(query, key, value, mask.value_or(Tensor()), dropout, causal, scale, random);
  const bool has_own_mask = heads.TryForwardWithOwnMask(out, log_sum);
  if (!has_own_mask) {
    heads.Forward(out, log_sum);
  }
  const SavedRandomState saved =
      Save(random.Advanced(has_own_mask && dropout > 0 ? kOwnMaskMark : 0), query.get_device());
  return {out, log_sum, {}, {}, query.size(2), key.size(2), saved.seed, saved.offset, {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> AttentionBackward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
    std::array<bool, 4> wanted, const Tensor& out, const Tensor& log_sum, const Tensor&, const Tensor&, int64_t,
    int64_t, double dropout, bool causal, const Tensor& seed, const Tensor& offset, std::optional<double> scale) {
  TORCH_CHECK(!wanted[3] || !mask.defined(), "Fused attention has no gradient for its mask");
  const Tensor grad_query = NewHeads(query, query.size(3)), grad_key = NewHeads(key, key.size(3));
  const Tensor grad_value = NewHeads(value, value.size(3));
  const RandomState saved = dropout > 0 ? Restore({seed, offset}) : RandomState{};
  const int64_t mark = saved.offset & kOwnMaskMark;
  const Heads heads(query, key, value, mask, dropout, causal, scale, saved.Advanced(-mark));
  const auto try_version_2 = [&](const Tensor& grad_out) {
    return heads.TryBackward<kernels::AttentionBackwardV2>(grad_query, grad_key, grad_value, grad_out, out, log_sum);
  };
  if (mark == 0) {
    if (dropout > 0 || !try_version_2(grad)) {
      heads.Backward(grad_query, grad_key, grad_value, grad, out, log_sum);
    }
  } else if (!try_version_2(grad)) {
    const Tensor planned_grad = NewHeads(query, value.size(3));
    Assign(planned_grad, grad);
    TORCH_CHECK(try_version_2(planned_grad),
                "The npu driver made this attention's dropout mask, but now declines its backward pass. Since the "
                "forward pass, the strides of its inputs or torch.use_deterministic_algorithms have changed.");
  }
  return {grad_query, grad_key, grad_value, {}};
}

}  // namespace npukit::aten

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(_fused_sdp_choice_stub, &npukit::aten::ChooseAttention)
}
