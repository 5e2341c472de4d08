#include "core/drivers/host/run_program.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/drivers/host/machine.h"

namespace npukit::host {
namespace {

// A chunk has to outweigh claiming it, and fetching its operands from another core's cache.
constexpr double kChunkCost = 64 * 1024;
// With fewer groups than this, long rows are cut into segments.
constexpr int64_t kEnoughGroups = 32;
constexpr int64_t kMostSegments = 256;
// A segment leaves a partial total for each row, and one thread merges them all, so it takes this much of a row.
constexpr int64_t kShortestSegment = 128;
constexpr int64_t kNarrowestSlice = 2 * kLanes;

class Launcher {
 public:
  Launcher(Pool& pool, const ScheduledProgram& program, const Layout& layout, const npukit_launch& launch)
      : pool_(pool), program_(program), launch_(launch), layout_(layout) {}

  npukit_fault Run() {
    const int64_t groups = layout_.groups;
    int64_t worth = std::min(CostOf(program_, launch_) / kChunkCost, 1e6);
    // Writes that may collide stay in one thread, in a fixed order.
    if (program_.facts.writes_may_collide) {
      if (worth >= 2 && groups > 0 && TrySlices(worth)) return fault_;
      worth = 1;
    }
    const int64_t* sizes = layout_.sizes;
    const int64_t length =
        std::reduce(sizes + layout_.parallel_rank, sizes + layout_.rank, int64_t{1}, std::multiplies());
    // Each segment of a later pass merges all the partial totals, so a program with several passes has fewer.
    const int64_t most =
        program_.streaming.passes.size() == 1 && groups <= kEnoughGroups ? kMostSegments : 2 * kEnoughGroups;
    segments_ = std::min({worth / groups, layout_.tiles_per_group, most / groups, length / kShortestSegment});
    if (segments_ > 1 && !program_.facts.has_scans && !program_.streaming.passes.empty()) {
      RunSegments();
    } else if (worth < 2) {
      Share(1, [&](Machine& machine, int64_t) { machine.RunGroups(0, groups); });
    } else {
      const int64_t each = CeilDiv(groups, std::min({worth, groups, int64_t{16} * pool_.threads()}));
      Share(CeilDiv(groups, each),
            [&](Machine& machine, int64_t i) { machine.RunGroups(i * each, std::min((i + 1) * each, groups)); });
    }
    return fault_;
  }

 private:
  template <class Chunk>
  void Share(int64_t count, Chunk chunk) {
    pool_.Run(count, [&](int64_t i) {
      Machine machine(program_, layout_, launch_);
      chunk(machine, i);
      if (machine.fault().kind == NPUKIT_NO_FAULT) return;
      std::lock_guard lock(lock_);
      if (fault_.kind == NPUKIT_NO_FAULT || i < faulty_chunk_) fault_ = machine.fault(), faulty_chunk_ = i;
    });
  }

  bool TrySlices(int64_t worth) {
    // A slice of a reduction could have other tiles, and so other sums.
    for (int d = 0; d < layout_.parallel_rank && program_.resident.passes.empty(); ++d) {
      // Each slice of the columns reads all the indices again, so there are no more of those than threads.
      const bool is_inner = d == layout_.inner;
      const int64_t unit = is_inner ? kNarrowestSlice : 1, size = layout_.sizes[d], units = size / unit;
      const int64_t count = std::min({worth, units, int64_t{is_inner ? 1 : 4} * pool_.threads()});
      if (count < 2 || !program_.collisions.AreApart(layout_, d, launch_.scalars)) continue;
      Share(count, [&](Machine& machine, int64_t i) {
        machine.RunSlice(d, units * i / count * unit, i + 1 == count ? size : units * (i + 1) / count * unit);
      });
      return true;
    }
    return false;
  }

  // Each pass leaves a partial total for each segment. Whoever needs the whole merges them, in order.
  void RunSegments() {
    const std::vector<Pass>& passes = program_.streaming.passes;
    const int64_t rows = layout_.blocks[layout_.by_columns ? layout_.inner : layout_.outer];
    const int64_t lanes = RoundUp(rows, kLanes), tiles = layout_.tiles_per_group;
    std::vector<int64_t> partials(program_.totals.size() * layout_.groups * segments_ * lanes);
    const auto partial = [&](int total, int64_t group, int64_t segment) {
      return &partials[((total * layout_.groups + group) * segments_ + segment) * lanes];
    };
    const auto replay = [&](Machine& machine, int64_t group, size_t pass_count) {
      machine.SeekGroup(group);
      for (const Pass& pass : std::span(passes).first(pass_count)) {
        machine.BeginPass(pass);
        for (const int total : pass.totals) {
          for (int64_t segment = 0; segment < segments_; ++segment) {
            program_.totals[total].merge(machine.total(total), partial(total, group, segment), 1, machine.rows(),
                                         lanes);
          }
        }
      }
    };
    for (size_t phase = 0; phase < passes.size(); ++phase) {
      Share(layout_.groups * segments_, [&](Machine& machine, int64_t i) {
        const int64_t group = i / segments_, segment = i % segments_;
        replay(machine, group, phase);
        machine.BeginPass(passes[phase]);
        machine.RunTiles(passes[phase], tiles * segment / segments_, tiles * (segment + 1) / segments_);
        for (const int total : passes[phase].totals) {
          std::memcpy(partial(total, group, segment), machine.total(total), 8 * machine.rows());
        }
      });
    }
    Share(1, [&](Machine& machine, int64_t) {
      for (int64_t group = 0; group < layout_.groups; ++group) {
        replay(machine, group, passes.size());
        machine.FinishGroup();
      }
    });
  }

  Pool& pool_;
  const ScheduledProgram& program_;
  const npukit_launch& launch_;
  const Layout& layout_;
  int64_t segments_ = 1;
  SpinLock lock_;  // Guards the fault.
  npukit_fault fault_{};
  int64_t faulty_chunk_ = 0;
};

}  // namespace

double CostOf(const ScheduledProgram& program, const npukit_launch& launch) {
  double cost = program.cost;
  for (int d = 0; d < launch.rank; ++d) cost *= std::max<int64_t>(launch.sizes[d], 1);
  return cost;
}

npukit_fault RunProgram(Pool& pool, const ScheduledProgram& program, const npukit_launch& launch) {
  return RunProgram(pool, program, Layout(program, launch), launch);
}

npukit_fault RunProgram(Pool& pool, const ScheduledProgram& program, const Layout& layout,
                        const npukit_launch& launch) {
  return Launcher(pool, program, layout, launch).Run();
}

}  // namespace npukit::host
