// Ops on lists of tensors.
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "core/aten/launch/fallback.h"
#include "core/aten/ops/common.h"
#include "core/aten/ops/foreach_formulas.h"
#include "core/aten/ops/strands.h"

namespace npukit::aten {
namespace {

// Calls `emit(strand, position)` for each position, at which the tensors have equal sizes. Returns the positions
// whose launch the driver declined.
template <class Emit>
Positions LaunchStrands(const Lists& lists, bool reduces, const Emit& emit) {
  const std::vector<at::TensorList> views(lists.begin(), lists.end());
  Positions declined;
  for (const Positions& group : GroupForLaunches(views, (NPUKIT_MAX_MAPS - 1) / (lists.size() + 3))) {
    try {
      StrandKernel k(views[0], group, reduces);
      for (const size_t i : group) {
        emit(k.StrandOf(views[0][i]), i);
      }
      k.Launch();
    } catch (const Declined&) {
      declined.insert(declined.end(), group.begin(), group.end());
    }
  }
  return declined;
}

// These three are kernels in the op table, and so have no formula there.
Value ZeroFormula(const ForeachOperands& operands) { return operands.code.Cast(0, operands.values[0].type()); }
Value CopyFormula(const ForeachOperands& operands) { return operands.values[1]; }
Value PowerOfScalarFormula(const ForeachOperands& operands) {
  return vm::Apply(NPUKIT_OP_POW, cast(operands.values[0], operands.dtype), operands.values[1]);
}

// Of the overload of `_foreach_NAME` or `_foreach_NAME_`, or null if torch's composite is to serve it.
ForeachFormula FormulaOf(const std::string& name, const std::string& overload, bool in_place) {
  // The composites of their functional forms call the in-place ones.
  if (name == "zero" && in_place) {
    return ZeroFormula;
  }
  if (name == "copy" && in_place) {
    return CopyFormula;
  }
  if (name == "pow" && overload == "ScalarAndTensor") {  // Capturable optimizers use it.
    return PowerOfScalarFormula;
  }
  // The tensor of these holds a number for each position, on the CPU.
  if (name.starts_with("addc") && overload == "Tensor") {
    return nullptr;
  }
  return FindForeachFormula(name, overload);
}

// Serves floats that are alike. Torch's composite serves the rest a tensor at a time, and knows the errors.
class Foreach : public c10::OperatorKernel {
 public:
  // With no formula, it is the norm.
  Foreach(runtime::Name& name, ForeachFormula formula) : name_(name), formula_(formula) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    const auto arguments = std::span(*stack).last(op.schema().arguments().size());
    const bool in_place = op.schema().returns().empty();
    const Lists lists = AlikeLists(arguments, in_place);
    if (lists.empty()) return op.callBoxedForDispatchKey(kComposite, *stack);

    std::vector<Tensor> results;
    const Positions declined = Translated([&] {
      const OpScope scope(name_);
      for (const Tensor& tensor : lists[0]) {
        results.push_back(in_place ? tensor : formula_ ? NewLike(tensor) : NewTensor({}, tensor.options()));
        if (in_place) tensor.unsafeGetTensorImpl()->bump_version();
      }
      return LaunchStrands(lists, !formula_, [&](const Strand& strand, size_t i) {
        if (!formula_) return strand.k.Store({results[i], {}}, Norm(strand, lists[0][i], arguments[1].toScalar()));
        strand.Store(results[i], formula_(Read(strand, arguments, i)));
      });
    });
    for (const size_t i : declined) {
      Stack one(arguments.begin(), arguments.end());
      for (c10::IValue& value : one) {
        if (!value.isList()) continue;
        c10::impl::GenericList item(value.toList().elementType());
        item.push_back(value.toListRef()[i]);
        value = item;
      }
      op.callBoxedForDispatchKey(kComposite, one);
      if (!in_place) results[i] = one[0].toTensorList()[0];
    }
    stack->resize(stack->size() - arguments.size());
    if (!in_place) stack->emplace_back(std::move(results));
  }

 private:
  static constexpr auto kComposite = c10::DispatchKey::CompositeExplicitAutograd;

  static bool IsReal(const c10::IValue& value) { return value.isInt() || value.isDouble(); }

  static c10::ArrayRef<c10::IValue> FirstList(std::span<const c10::IValue> arguments) {
    return arguments[arguments[0].isList() ? 0 : 1].toListRef();
  }

  // The lists of tensors, or none if the call is for the composite.
  Lists AlikeLists(std::span<const c10::IValue> arguments, bool in_place) const {
    const c10::ArrayRef<c10::IValue> first = FirstList(arguments);
    if (first.empty() || !IsNpu(first[0].toTensor()) || !first[0].toTensor().is_floating_point()) return {};
    const auto is_alike = [&leader = first[0].toTensor()](const Tensor& tensor, IntArrayRef sizes) {
      return tensor.defined() && tensor.key_set().has_backend(c10::BackendComponent::PrivateUse1Bit) &&
             tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._is_zerotensor() &&
             tensor.device() == leader.device() && tensor.dtype() == leader.dtype() && tensor.sizes() == sizes;
    };
    Lists lists;
    Tensor single;
    for (const c10::IValue& argument : arguments) {
      if (argument.isList() && argument.toListRef().size() != first.size()) return {};
      if (argument.isTensorList()) {
        lists.push_back(argument.toTensorVector());
        for (size_t i = 0; i < first.size(); ++i) {
          if (!is_alike(lists.back()[i], lists[0][i].sizes())) return {};
        }
      } else if (argument.isList()) {
        if (!std::ranges::all_of(argument.toListRef(), IsReal)) return {};
      } else if (argument.isTensor()) {
        if (!is_alike(single = argument.toTensor(), {})) return {};
      } else if (!IsReal(argument) && !(argument.isBool() && name_.text == "_foreach_copy") && !argument.isNone()) {
        return {};
      }
    }
    if (!formula_) {
      const double order = arguments[1].toScalar().toDouble();
      const bool has_empty = std::ranges::any_of(lists[0], [](const Tensor& tensor) { return tensor.numel() == 0; });
      if (!arguments[2].isNone() || has_empty || (order != 1 && order != 2 && order != INFINITY)) return {};
    }
    return !in_place || AreIndependent(lists, single) ? lists : Lists();
  }

  static ForeachOperands Read(const Strand& strand, std::span<const c10::IValue> arguments, size_t i) {
    ForeachOperands operands = {strand.k.code, DTypeOf(FirstList(arguments)[i].toTensor().scalar_type()), {}};
    auto& x = operands.values;
    for (size_t a = 0; a < arguments.size(); ++a) {
      const bool listed = arguments[a].isList();
      const c10::IValue value = listed ? arguments[a].toListRef()[i] : arguments[a];
      if (value.isTensor()) {
        x[a] = listed ? strand.Load(value.toTensor()) : strand.k.Load({value.toTensor(), {}});
      } else if (IsReal(value)) {
        x[a] = strand.k.Real(value.toScalar().toDouble(), vm::ValueType(operands.dtype));
      }
    }
    return operands;
  }

  static Value Norm(const Strand& strand, const Tensor& tensor, const Scalar& order) {
    const ForeachFormula norm = FindNormFormula(order.toDouble());
    return norm({strand.k.code, DTypeOf(tensor.scalar_type()), {strand.Load(tensor)}});
  }

  runtime::Name& name_;
  const ForeachFormula formula_;
};

void CheckSingle(const Tensor& tensor, const char* name, ScalarType type) {
  TORCH_CHECK(IsNpu(tensor), name, " must be an npu tensor.");
  TORCH_CHECK(tensor.numel() == 1, name, " must be a 1-element tensor.");
  TORCH_CHECK(tensor.scalar_type() == type, name, " must be a ", c10::getDtypeNames(type).first, " tensor.");
}

}  // namespace

void UnscaleGradients(at::TensorList gradients, Tensor& found_inf, const Tensor& inverse_scale) {
  CheckSingle(inverse_scale, "inv_scale", at::kFloat);
  CheckSingle(found_inf, "found_inf", at::kFloat);
  for (const Tensor& gradient : gradients) {
    Require(gradient.scalar_type(), vm::kFloats);
    at::assert_no_internal_overlap(gradient);
    if (gradient.device() != found_inf.device()) ThrowMixedDevices(found_inf.device(), gradient.device());
  }
  const Positions declined = LaunchStrands({gradients.vec()}, false, [&](const Strand& strand, size_t i) {
    const Value x = strand.Load(gradients[i]);
    strand.Store(gradients[i], x * strand.k.Load({inverse_scale, {}}));
    strand.k.Store({found_inf, {}}, 1, ~(abs(x) < INFINITY));
  });
  for (const size_t i : declined) {
    RunOnCpu("aten::_amp_foreach_non_finite_check_and_unscale_", "", "the driver declined its program",
             {std::vector{gradients[i]}, found_inf, inverse_scale});
  }
}

Tensor& UpdateScale(Tensor& scale, Tensor& successes, const Tensor& found_inf, double growth, double backoff,
                    int64_t interval) {
  CheckSingle(scale, "current_scale", at::kFloat);
  CheckSingle(successes, "growth_tracker", at::kInt);
  CheckSingle(found_inf, "found_inf", at::kFloat);
  const DType type = DTypeOf(WidestFloat(scale));
  Kernel k(scale, {});
  const Value before = k.Load(scale), overflowed = k.Load(found_inf) != 0, count = k.Load(successes) + 1;
  const Value grown = cast(before * k.Real(growth, type), NPUKIT_FLOAT32), shrunk = before * k.Real(backoff, type);
  const Value due = count == k.Integer(interval), kept = where(due & (grown < INFINITY), grown, before);
  k.Store(scale, where(overflowed, shrunk, kept));
  k.Store(successes, where(overflowed | due, 0, count));
  k.Launch();
  return scale;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  constexpr std::string_view kPrefix = "aten::_foreach_";
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!op.name.starts_with(kPrefix) || op.overload_name.ends_with("out")) {
      continue;
    }
    const bool in_place = op.name.ends_with('_');
    const std::string base = op.name.substr(kPrefix.size(), op.name.size() - kPrefix.size() - in_place);
    const ForeachFormula formula = FormulaOf(base, op.overload_name, in_place);
    if (!formula && base != "norm") {
      continue;
    }
    auto kernel = std::make_unique<Foreach>(runtime::Intern("_foreach_" + base), formula);
    m.impl(c10::toString(op).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
}

}  // namespace npukit::aten
