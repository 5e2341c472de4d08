#include "core/aten/ops/resampling.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>

namespace npukit::aten {
namespace {

// Up to this many taps are written out in the program, where a whole line of the output shares each position.
constexpr int64_t kMostUnrolled = 8;
// A gradient is gathered unless a few inputs have so many taps that its table would be this many times too large.
constexpr int64_t kMostPadding = 4;

// A linear map along one dimension of a tensor: the taps of each position.
struct Pass {
  int64_t dim;
  std::vector<std::vector<Tap>> taps;

  int64_t Length() const { return std::ssize(taps); }

  int64_t MostTaps() const {
    int64_t most = 1;
    for (const std::vector<Tap>& own : taps) {
      most = std::max(most, std::ssize(own));
    }
    return most;
  }

  bool OnlyCopies() const {
    return std::ranges::all_of(taps, [](const std::vector<Tap>& own) { return own.size() == 1 && own[0].weight == 1; });
  }

  bool IsEven() const {
    int64_t total = Length();
    for (const std::vector<Tap>& own : taps) {
      total += std::ssize(own);
    }
    return MostTaps() * Length() <= kMostPadding * total;
  }
};

Pass PassAlong(int64_t dim, const Taps& taps, int d, int64_t from, int64_t to) {
  Pass pass = {dim, {}};
  pass.taps.reserve(to);
  for (int64_t output = 0; output < to; ++output) {
    pass.taps.push_back(taps(d, from, to, output));
  }
  return pass;
}

Pass Transposed(const Pass& pass, int64_t from) {
  Pass transposed = {pass.dim, std::vector<std::vector<Tap>>(from)};
  for (int64_t output = 0; output < pass.Length(); ++output) {
    for (const Tap& tap : pass.taps[output]) {
      TORCH_CHECK(tap.position >= 0 && tap.position < from, "grad_output is too large for its input: it has ",
                  pass.Length(), " elements along dimension ", pass.dim, ", and the input ", from);
      transposed.taps[tap.position].push_back({output, tap.weight});
    }
  }
  return transposed;
}

// The taps of an op's passes, on the device. A position with fewer than the most of its pass has weights of 0 for the
// rest. They take one copy from pinned memory, which makes the host wait for nothing, and which a graph can capture.
class Tables {
 public:
  // For resampling `like`.
  Tables(const std::vector<Pass>& passes, const Tensor& like) {
    int64_t entries = 0;
    for (const Pass& pass : passes) {
      tables_.push_back({pass.dim, entries, pass.MostTaps(), !pass.OnlyCopies()});
      entries += pass.Length() * tables_.back().count;
    }
    const bool has_weights = std::ranges::any_of(tables_, &Table::has_weights);
    const ScalarType type = Widened(like.scalar_type());
    if (has_weights) {
      Require(type, vm::kFloats);
    }
    // The weights follow the positions, in as much room.
    const Tensor words = at::detail::empty_generic({has_weights ? 2 * entries : entries}, PinnedAllocator(),
                                                   c10::DispatchKeySet(c10::DispatchKey::CPU), at::kLong, std::nullopt);
    auto* positions = words.mutable_data_ptr<int64_t>();
    std::fill_n(positions, words.numel(), 0);
    if (has_weights && type == at::kDouble) {
      Write(passes, positions, reinterpret_cast<double*>(positions + entries));
    } else {
      Write(passes, positions, has_weights ? reinterpret_cast<float*>(positions + entries) : nullptr);
    }
    positions_ = NewTensor(words.sizes(), like.options().dtype(at::kLong));
    Copy(positions_, words, true);
    if (has_weights) {
      weights_ = positions_.narrow(0, entries, entries).view(type);
    }
  }

  // Each element of `out` is the weighted sum of its taps in `input`.
  void Gather(size_t pass, const Tensor& input, const Tensor& out) const {
    const Table& table = tables_[pass];
    Kernel k(out, table.Space(out), Dims{1} << out.dim());
    Value sum;
    for (int64_t i = 0; i < table.Unrolled(); ++i) {
      const Entry entry = Read(k, table, i, input);
      const Value x = k.Load(entry.place, entry.counts);
      sum = !entry.weight ? x : sum ? fma(x, entry.weight, sum) : x * entry.weight;
    }
    k.Store(k.At(out, k.axes(0, out.dim())), table.Loops() ? k.Sum(sum) : sum);
    k.Launch();
  }

  // Each element of `terms` is weighted, and added to its taps in `sums`.
  void Scatter(size_t pass, const Tensor& terms, const Tensor& sums) const {
    const Table& table = tables_[pass];
    Kernel k(terms, table.Space(terms), Dims{1} << terms.dim());
    const Value term = k.Load(k.At(terms, k.axes(0, terms.dim())));
    for (int64_t i = 0; i < table.Unrolled(); ++i) {
      const Entry entry = Read(k, table, i, sums);
      k.Atomic(NPUKIT_SUM, entry.place, entry.weight ? term * entry.weight : term, entry.counts);
    }
    k.Launch();
  }

 private:
  struct Table {
    bool Loops() const { return count > kMostUnrolled; }
    int64_t Unrolled() const { return Loops() ? 1 : count; }
    // The tensor's elements, and for each the taps that are not unrolled.
    at::DimVector Space(const Tensor& tensor) const {
      at::DimVector sizes(tensor.sizes());
      sizes.push_back(Loops() ? count : 1);
      return sizes;
    }

    int64_t dim;
    int64_t first;  // Of its entries.
    int64_t count;  // Of entries for each position.
    bool has_weights;
  };

  struct Entry {
    Place place;
    Value weight;  // These two are absent if each position is a copy of one other.
    Value counts;
  };

  template <class Weight>
  void Write(const std::vector<Pass>& passes, int64_t* positions, Weight* weights) const {
    for (size_t p = 0; p < passes.size(); ++p) {
      for (int64_t position = 0; position < passes[p].Length(); ++position) {
        int64_t entry = tables_[p].first + position * tables_[p].count;
        for (const Tap& tap : passes[p].taps[position]) {
          positions[entry] = tap.position;
          if (weights) {
            weights[entry] = tap.weight;
          }
          ++entry;
        }
      }
    }
  }

  // Unrolled tap `i` of each point, which is in `tapped`.
  Entry Read(Kernel& k, const Table& table, int64_t i, const Tensor& tapped) const {
    const Affine entry = k.axis(table.dim) * table.count + k.axis(tapped.dim()) + (table.first + i);
    Subscripts at = k.axes(0, tapped.dim());
    at[table.dim] = k.Load({positions_, entry});
    if (!table.has_weights) {
      return {k.At(tapped, at), {}, {}};
    }
    const Value weight = k.Load({weights_, entry});
    return {k.At(tapped, at), weight, weight != 0};
  }

  std::vector<Table> tables_;
  Tensor positions_;
  Tensor weights_;
};

at::DimVector Resized(const Tensor& tensor, int64_t dim, int64_t size) {
  at::DimVector sizes(tensor.sizes());
  sizes[dim] = size;
  return sizes;
}

at::TensorOptions Between(const Tensor& tensor, bool is_widened) {
  const ScalarType type = is_widened ? Widened(tensor.scalar_type()) : tensor.scalar_type();
  return tensor.options().dtype(type).memory_format(tensor.suggest_memory_format());
}

// What lies between the passes is in the memory format of `like`.
void GatherAll(const std::vector<Pass>& passes, const Tensor& input, const Tensor& out, const Tensor& like) {
  const Tables tables(passes, input);
  Tensor current = input;
  bool has_computed = false;
  for (size_t p = 0; p < passes.size(); ++p) {
    has_computed |= !passes[p].OnlyCopies();
    const at::DimVector sizes = Resized(current, passes[p].dim, passes[p].Length());
    const Tensor next = p + 1 == passes.size() ? out : NewTensor(sizes, Between(like, has_computed));
    tables.Gather(p, current, next);
    current = next;
  }
}

// This needs no zeros and no atomics, and so is deterministic on every driver.
bool TryGatherGradient(const std::vector<Pass>& passes, const Tensor& grad, const Tensor& grad_input) {
  std::vector<Pass> transposes;
  for (const Pass& pass : passes) {
    transposes.push_back(Transposed(pass, grad_input.size(pass.dim)));
  }
  if (grad.numel() == 0 || !std::ranges::all_of(transposes, &Pass::IsEven)) {
    return false;
  }
  if (grad_input.numel() > grad.numel()) {
    std::ranges::reverse(transposes);
  }
  GatherAll(transposes, grad, grad_input, grad_input);
  return true;
}

void ScatterAll(const std::vector<Pass>& passes, const Tensor& grad, const Tensor& grad_input) {
  const Tables tables(passes, grad);
  Tensor current = grad;
  for (size_t p = 0; p < passes.size(); ++p) {
    const int64_t dim = passes[p].dim;
    const Tensor next = Zeros(Resized(current, dim, grad_input.size(dim)), Between(grad_input, true));
    tables.Scatter(p, current, next);
    current = next;
  }
  Assign(grad_input, current);
}

}  // namespace

void Resample(const Tensor& input, int spatial, const Taps& taps, const Tensor& out) {
  if (out.numel() == 0) return;
  std::vector<Pass> passes;
  for (int d = spatial - 1; d >= 0; --d) {
    const int64_t dim = input.dim() - spatial + d;
    passes.push_back(PassAlong(dim, taps, d, input.size(dim), out.size(dim)));
  }
  // Along the last dimension each element is picked apart, so that is done where there are fewest.
  if (out.numel() < input.numel()) {
    std::ranges::reverse(passes);
  }
  GatherAll(passes, input, out, input);
}

void ResampleBackward(const Tensor& grad, int spatial, const Taps& taps, const Tensor& grad_input) {
  if (grad_input.numel() == 0) return;
  TORCH_CHECK(grad.dim() == grad_input.dim(), "Expected grad_output to have ", grad_input.dim(),
              " dimensions, but got ", grad.dim());
  const int64_t planes = grad.dim() - spatial;
  TORCH_CHECK(grad.sizes().slice(0, planes) == grad_input.sizes().slice(0, planes), "grad_output of sizes ",
              grad.sizes(), " does not fit an input of sizes ", grad_input.sizes());
  std::vector<Pass> passes;
  for (int d = 0; d < spatial; ++d) {
    passes.push_back(PassAlong(planes + d, taps, d, grad_input.size(planes + d), grad.size(planes + d)));
  }
  if (!TryGatherGradient(passes, grad, grad_input)) {
    ScatterAll(passes, grad, grad_input);
  }
}

Tensor NewSpatial(const Tensor& tensor, IntArrayRef spatial) {
  at::DimVector sizes(tensor.sizes().slice(0, tensor.dim() - spatial.size()));
  sizes.append(spatial.begin(), spatial.end());
  const bool batched = std::ssize(spatial) + 2 == tensor.dim();
  return NewTensor(
      sizes, tensor.options().memory_format(batched ? tensor.suggest_memory_format() : at::MemoryFormat::Contiguous));
}

}  // namespace npukit::aten
