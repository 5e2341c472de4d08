// Connectionist temporal classification (Graves et al., 2006): a launch for each step of time.
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

Value LogSumExp(Value a, Value b, Value c) {
  const Value peak = maximum(maximum(a, b), c), shift = where(peak == -INFINITY, 0, peak);
  const Value x = exp(a - shift), y = exp(b - shift), z = exp(c - shift);
  return log(maximum(x + y + z, 1)) + peak;  // The logarithm of 0 would be slow.
}

// A sample's states are its targets, with a blank before, between and after them.
class Lattice {
 public:
  Lattice(const Tensor& scores, const Tensor& targets, IntArrayRef input_lengths, IntArrayRef target_lengths,
          int64_t blank)
      : scores_(scores) {
    Require(scores.scalar_type(), vm::Bit(NPUKIT_FLOAT32) | vm::Bit(NPUKIT_FLOAT64));
    TORCH_CHECK(scores.numel() > 0, "log_probs tensor must not be empty");
    TORCH_CHECK(scores.dim() == 3 && (targets.dim() == 1 || targets.dim() == 2),
                "Expected 3-dimensional log_probs and 1- or 2-dimensional targets, but got sizes ", scores.sizes(),
                " and ", targets.sizes());
    TORCH_CHECK(targets.scalar_type() == at::kLong || targets.scalar_type() == at::kInt,
                "Expected targets of type Long or Int, but got ", targets.scalar_type());
    const int64_t batch = scores.size(1);
    TORCH_CHECK(0 <= blank && blank < scores.size(2), "blank must be in label range");
    TORCH_CHECK(std::ssize(input_lengths) == batch, "input_lengths must be of size batch_size");
    TORCH_CHECK(std::ssize(target_lengths) == batch, "target_lengths must be of size batch_size");
    std::vector<int64_t> table;
    int64_t longest = 0, total = 0;
    for (int64_t b = 0; b < batch; ++b) {
      TORCH_CHECK(input_lengths[b] >= 0 && input_lengths[b] <= scores.size(0),
                  "Expected input_lengths to have value at ",
                  input_lengths[b] < 0 ? "least 0" : "most " + std::to_string(scores.size(0)), ", but got value ",
                  input_lengths[b]);
      TORCH_CHECK(target_lengths[b] >= 0, "Expected target_lengths to have value at least 0, but got value ",
                  target_lengths[b]);
      table.insert(table.end(), {input_lengths[b], 2 * target_lengths[b] + 1, total});
      longest = std::max(longest, target_lengths[b]);
      total += target_lengths[b];
    }
    TORCH_CHECK(targets.dim() == 1 ? targets.size(0) == total : targets.size(0) == batch && targets.size(1) >= longest,
                "Expected targets of the size that target_lengths gives, but got sizes ", targets.sizes());
    const at::TensorOptions integers = scores.options().dtype(at::kLong);
    lengths_ = NewTensor({batch, 3}, integers);
    runtime::Stream& stream = DeviceOf(scores.get_device()).current_stream();
    runtime::CopyToDevice(stream, LocationOf(lengths_), table.data(), table.size() * sizeof(int64_t));

    labels_ = NewTensor({batch, 2 * longest + 1}, integers);
    Kernel k(labels_);
    const Value state = k.Index(k.axis(1)), is_target = ((state & 1) == 1) & (state < Length(k, kStates));
    const Value position = state >> 1;
    const Value label = k.Load(
        targets.dim() == 1 ? k.At(targets, {Length(k, kStart) + position}) : k.At(targets, {k.axis(0), position}),
        is_target);
    const Value valid = k.Check(label, scores.size(2), is_target);
    k.Store(labels_, where(valid, label, k.Integer(blank)));
    k.Launch();
  }

  // [batch, time, state]: the log-probability of the paths from the start to a state, or from it to the end.
  Tensor Paths(bool forward) const {
    const int64_t steps = scores_.size(0), states = labels_.size(1), back = forward ? -1 : 1;
    // A margin of impossible states, and a time before the first, leave a step nothing to test.
    const Tensor paths = NewTensor({labels_.size(0), steps + 2, states + 2 * kMargin}, scores_.options());
    WriteScores(paths, forward);
    const Tensor skips = SkipPenalties(back);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = forward ? i + 1 : steps - i;
      Kernel k(labels_);
      const auto [b, s] = k.axes<2>();
      const auto earlier = [&](int64_t hop) { return k.Load(k.At(paths, {b, time + back, s + kMargin + hop * back})); };
      const Value stay = earlier(0), step = earlier(1), far = earlier(2), skip = far + k.Load(skips);
      const Place here = k.At(paths, {b, time, s + kMargin});
      const Value sum = LogSumExp(stay, step, skip);
      k.Store(here, sum + k.Load(here));
      k.Launch();
    }
    return paths.narrow(1, 1, steps).narrow(2, kMargin, states);
  }

  Tensor Loss(const Tensor& alpha) const {
    const Tensor loss = NewTensor({labels_.size(0)}, scores_.options());
    Kernel k(loss);
    const Value duration = Length(k, kSteps), count = Length(k, kStates), last = duration - 1;
    const auto ending = [&](int back) {
      const Value exists = (duration > 0) & (count >= back);
      return where(exists, k.Load(k.At(alpha, {k.axis(0), last, count - back}), exists), -INFINITY);
    };
    const Value blank = ending(1), target = ending(2);
    const Value sum = LogSumExp(blank, target, k.code.Cast(-INFINITY, blank.type()));
    k.Store(loss, where((duration == 0) & (count == 1), 0, -sum));
    k.Launch();
    return loss;
  }

  // As torch's, this is the gradient of the scores before their log_softmax.
  Tensor Gradient(const Tensor& grad, const Tensor& loss, const Tensor& alpha, bool zero_infinity) const {
    const Tensor beta = Paths(false), result = NewTensor(scores_.sizes(), scores_.options());
    for (const bool by_state : {false, true}) {
      Kernel k(scores_, {scores_.size(1), scores_.size(0), by_state ? labels_.size(1) : scores_.size(2)});
      const auto [b, time, last] = k.axes<3>();
      const Value total = k.Load(k.At(loss, {b})), slope = k.Load(k.At(grad, {b}));
      Value counts = k.Index(time) < Length(k, kSteps);
      if (zero_infinity) counts = counts & (total != INFINITY);
      if (by_state) {
        const Value label = k.Load(k.At(labels_, {b, last})), score = k.Load(k.At(scores_, {time, b, label}));
        const Value before = k.Load(alpha), share = exp(before + k.Load(beta) + total - score);
        k.Atomic(NPUKIT_SUM, k.At(result, {time, b, label}), -share * slope, counts);
      } else {
        const Value impossible = total * 0, probability = exp(k.Load(k.At(scores_, {time, b, last})));
        k.Store(k.At(result, {time, b, last}), where(counts, (probability + impossible) * slope, 0));
      }
      k.Launch();
    }
    return result;
  }

 private:
  enum Column { kSteps, kStates, kStart };
  static constexpr int64_t kMargin = 2;

  // Each state's score at each time. Outside a sample's times, only the state that its paths come from is possible.
  void WriteScores(const Tensor& paths, bool forward) const {
    Kernel k(paths);
    const auto [b, padded_time, padded_state] = k.axes<3>();
    const Value time = k.Index(padded_time - 1), state = k.Index(padded_state - kMargin);
    const Value duration = Length(k, kSteps), count = Length(k, kStates);
    const Value exists = (state >= 0) & (state < count), is_during = (time >= 0) & (time < duration);
    const Value label = k.Load(k.At(labels_, {b, padded_state - kMargin}), exists);
    const Value is_scored = exists & is_during;
    const Value score = k.Load(k.At(scores_, {padded_time - 1, b, label}), is_scored);
    const Value is_origin = forward ? (time < 0) & (state == 0) : (time >= duration) & (state + 1 == count);
    k.Store(paths, where(is_scored | is_origin, score, -INFINITY));
    k.Launch();
  }

  // 0 where a path may leave out the blank before a state, and otherwise -infinity.
  Tensor SkipPenalties(int64_t back) const {
    const Tensor skips = NewTensor(labels_.sizes(), scores_.options());
    Kernel k(skips);
    const auto [b, s] = k.axes<2>();
    const Value exists = k.Inside(s + 2 * back, labels_.size(1));
    const Value other = k.Load(k.At(labels_, {b, s + 2 * back}), exists), differs = other != k.Load(labels_);
    k.Store(skips, where(exists & differs, k.code.Cast(0, ValueTypeOf(skips)), -INFINITY));
    k.Launch();
    return skips;
  }

  // Of the sample along the kernel's first axis.
  Value Length(Kernel& k, Column column) const { return k.Load(k.At(lengths_, {k.axis(0), int64_t{column}})); }

  const Tensor& scores_;
  Tensor lengths_, labels_;
};

std::vector<int64_t> Lengths(const Tensor& lengths) {
  TORCH_CHECK(c10::isIntegralType(lengths.scalar_type(), false), "The lengths must be integral");
  const Tensor host = lengths.to(at::kCPU, at::kLong).contiguous();
  return {host.const_data_ptr<int64_t>(), host.const_data_ptr<int64_t>() + host.numel()};
}

}  // namespace

std::tuple<Tensor, Tensor> CtcLoss(const Tensor& scores, const Tensor& targets, IntArrayRef input_lengths,
                                   IntArrayRef target_lengths, int64_t blank, bool) {
  const Lattice lattice(scores, targets, input_lengths, target_lengths, blank);
  const Tensor alpha = lattice.Paths(true).contiguous();
  return {lattice.Loss(alpha), alpha};
}

std::tuple<Tensor, Tensor> CtcLoss(const Tensor& scores, const Tensor& targets, const Tensor& input_lengths,
                                   const Tensor& target_lengths, int64_t blank, bool zero_infinity) {
  return CtcLoss(scores, targets, Lengths(input_lengths), Lengths(target_lengths), blank, zero_infinity);
}

Tensor CtcLossBackward(const Tensor& grad, const Tensor& scores, const Tensor& targets, IntArrayRef input_lengths,
                       IntArrayRef target_lengths, const Tensor& loss, const Tensor& alpha, int64_t blank,
                       bool zero_infinity) {
  return Lattice(scores, targets, input_lengths, target_lengths, blank).Gradient(grad, loss, alpha, zero_infinity);
}

Tensor CtcLossBackward(const Tensor& grad, const Tensor& scores, const Tensor& targets, const Tensor& input_lengths,
                       const Tensor& target_lengths, const Tensor& loss, const Tensor& alpha, int64_t blank,
                       bool zero_infinity) {
  return CtcLossBackward(grad, scores, targets, Lengths(input_lengths), Lengths(target_lengths), loss, alpha, blank,
                         zero_infinity);
}

}  // namespace npukit::aten
