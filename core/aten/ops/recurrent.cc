// The cells of LSTM and GRU, after their matrix products. The CPU has no such ops, so a device that declines these
// programs runs the same formulas on tensors.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

// A cell's operands are matrices of one or more gates side by side. These two are the ways to compute on them.
class Fused {
 public:
  explicit Fused(const Tensor& state) : k_(state), width_(state.size(1)) { Require(state.scalar_type(), vm::kFloats); }

  Value Get(const Tensor& gates, int i = 0) { return k_.Load(At(gates, i)); }
  void Set(const Tensor& gates, std::initializer_list<Value> values) {
    for (int i = 0; const Value value : values) k_.Store(At(gates, i++), value);
  }
  static Value Sigmoid(Value x) { return 1 / (1 + exp(-x)); }
  static Value Tanh(Value x) { return vm::Apply(NPUKIT_OP_TANH, x); }
  void Finish() { k_.Launch(); }

 private:
  Place At(const Tensor& gates, int i) {
    const Affine column = k_.axis(1) + i * width_;
    return gates.dim() == 1 ? k_.At(gates, {column}) : k_.At(gates, {k_.axis(0), column});
  }

  Kernel k_;
  const int64_t width_;
};

class Stepwise {
 public:
  explicit Stepwise(const Tensor& state) : width_(state.size(1)) {}

  Tensor Get(const Tensor& gates, int i = 0) const { return gates.narrow(-1, i * width_, width_); }
  void Set(const Tensor& gates, at::TensorList values) const { gates.copy_(at::cat(values, 1)); }
  static Tensor Sigmoid(const Tensor& x) { return x.sigmoid(); }
  static Tensor Tanh(const Tensor& x) { return x.tanh(); }
  void Finish() {}

 private:
  const int64_t width_;
};

template <class Formula>
void RunCell(const Tensor& state, Formula formula) {
  try {
    Fused cell(state);
    formula(cell);
    cell.Finish();
  } catch (const Declined&) {
    Stepwise cell(state);
    formula(cell);
  }
}

Tensor NewGates(const Tensor& state, int count) {
  return NewTensor({state.size(0), count * state.size(1)}, state.options());
}

void CheckGates(const Tensor& state, int count, std::initializer_list<OptionalTensor> operands) {
  TORCH_CHECK(state.dim() == 2, "Expected a hidden state of 2 dimensions, but got ", state.dim());
  for (const OptionalTensor& gates : operands) {
    if (!IsGiven(gates)) continue;
    TORCH_CHECK(gates->size(-1) == count * state.size(1) && (gates->dim() == 1 || gates->size(0) == state.size(0)),
                "Expected gates that suit a hidden state of sizes ", state.sizes(), ", but got ", gates->sizes());
  }
}

auto Biased(auto& cell, const Tensor& gates, const OptionalTensor& bias, int i) {
  const auto x = cell.Get(gates, i);
  return IsGiven(bias) ? x + cell.Get(*bias, i) : x;
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> LstmCell(const Tensor& from_input, const Tensor& from_hidden, const Tensor& memory,
                                            const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  CheckGates(memory, 4, {from_input, from_hidden, input_bias, hidden_bias});
  const Tensor hidden = NewGates(memory, 1), next = NewGates(memory, 1), saved = NewGates(memory, 4);
  RunCell(memory, [&](auto& cell) {
    const auto gate = [&](int i) {
      const auto x = Biased(cell, from_input, input_bias, i);
      return x + Biased(cell, from_hidden, hidden_bias, i);
    };
    const auto in = cell.Sigmoid(gate(0)), forget = cell.Sigmoid(gate(1)), fresh = cell.Tanh(gate(2)),
               out = cell.Sigmoid(gate(3));
    const auto kept = forget * cell.Get(memory), c = kept + in * fresh;
    cell.Set(next, {c});
    cell.Set(hidden, {out * cell.Tanh(c)});
    cell.Set(saved, {in, forget, fresh, out});
  });
  return {hidden, next, saved};
}

std::tuple<Tensor, Tensor, Tensor> LstmCellBackward(const OptionalTensor& grad_hidden, const OptionalTensor& grad_next,
                                                    const Tensor& memory, const Tensor& next, const Tensor& saved,
                                                    bool has_bias) {
  if (!IsGiven(grad_hidden) && !IsGiven(grad_next)) return {};
  const Tensor grad_gates = NewGates(memory, 4), grad_memory = NewGates(memory, 1);
  const Tensor given = IsGiven(grad_hidden) ? *grad_hidden : memory.new_zeros(memory.sizes());
  RunCell(memory, [&](auto& cell) {
    const auto in = cell.Get(saved, 0), forget = cell.Get(saved, 1), fresh = cell.Get(saved, 2),
               out = cell.Get(saved, 3);
    const auto g = cell.Get(given), squashed = cell.Tanh(cell.Get(next));
    auto c = g * out * (1 - squashed * squashed);
    if (IsGiven(grad_next)) c = c + cell.Get(*grad_next);
    cell.Set(grad_gates, {c * fresh * in * (1 - in), c * cell.Get(memory) * forget * (1 - forget),
                          c * in * (1 - fresh * fresh), g * squashed * out * (1 - out)});
    cell.Set(grad_memory, {c * forget});
  });
  return {grad_gates, grad_memory, has_bias ? grad_gates.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor> GruCell(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden,
                                   const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  CheckGates(hidden, 3, {from_input, from_hidden, input_bias, hidden_bias});
  const Tensor next = NewGates(hidden, 1), saved = NewGates(hidden, 5);
  RunCell(hidden, [&](auto& cell) {
    const auto x = [&](int i) { return Biased(cell, from_input, input_bias, i); };
    const auto h = [&](int i) { return Biased(cell, from_hidden, hidden_bias, i); };
    const auto reset = cell.Sigmoid(x(0) + h(0)), update = cell.Sigmoid(x(1) + h(1)), recalled = h(2);
    const auto fresh = cell.Tanh(x(2) + reset * recalled), before = cell.Get(hidden);
    cell.Set(next, {fresh + update * (before - fresh)});
    cell.Set(saved, {reset, update, fresh, before, recalled});
  });
  return {next, saved};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> GruCellBackward(const Tensor& grad, const Tensor& saved,
                                                                   bool has_bias) {
  CheckGates(grad, 5, {saved});
  const Tensor to_input = NewGates(grad, 3), to_hidden = NewGates(grad, 3), grad_hidden = NewGates(grad, 1);
  RunCell(grad, [&](auto& cell) {
    const auto reset = cell.Get(saved, 0), update = cell.Get(saved, 1), fresh = cell.Get(saved, 2), g = cell.Get(grad);
    const auto to_fresh = g * (1 - update) * (1 - fresh * fresh);
    const auto to_update = g * (cell.Get(saved, 3) - fresh) * update * (1 - update);
    const auto to_reset = to_fresh * cell.Get(saved, 4) * reset * (1 - reset);
    cell.Set(to_input, {to_reset, to_update, to_fresh});
    cell.Set(to_hidden, {to_reset, to_update, to_fresh * reset});
    cell.Set(grad_hidden, {g * update});
  });
  return {to_input, to_hidden, grad_hidden, has_bias ? to_input.sum(0) : Tensor(),
          has_bias ? to_hidden.sum(0) : Tensor()};
}

}  // namespace npukit::aten
