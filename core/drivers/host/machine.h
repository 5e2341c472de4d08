// Runs a schedule on tiles, in one thread.
#pragma once

#include "core/drivers/host/layout.h"

namespace npukit::host {

class Machine {
 public:
  // Uses this thread's registers, so a thread has one machine at a time.
  Machine(const ScheduledProgram& program, const Layout& layout, const npukit_launch& launch);

  // Runs groups from start to finish.
  void RunGroups(int64_t begin, int64_t end);

  // The parts of RunGroups, for a group that several threads share.
  const Schedule& schedule() const { return schedule_; }
  void SeekGroup(int64_t group);
  void BeginPass(const Pass& pass);
  void RunTiles(const Pass& pass, int64_t begin, int64_t end);
  void FinishGroup() { Run(schedule_.final_steps, rows_); }
  void* total(int i) const { return Register(schedule_.registers + 1 + i); }
  size_t rows() const { return rows_.count; }

  // The first that it met.
  const npukit_fault& fault() const { return fault_; }

 private:
  struct Shape {
    int64_t outer, inner;
    size_t count;
  };

  void Seek(int begin, int end, int64_t position);
  void Advance(int begin, int end);
  int64_t Extent(int d) const { return std::min(layout_.blocks[d], layout_.sizes[d] - index_[d]); }
  void EnterGroup();

  void Run(const std::vector<TileStep>& steps, const Shape& shape);
  bool RunLoop(const TileStep& step, const Shape& shape);
  int RunLinks(const TileStep* steps, const Shape& shape);
  void ReadTotal(const TileStep& step, const Shape& shape);
  void CheckDivisor(const TileStep& step, const Shape& shape);
  void CheckIndex(const TileStep& step, const Shape& shape);
  void Assert(const TileStep& step, const Shape& shape);
  void Index(const TileStep& step, const Shape& shape);
  void Expand(const TileStep& step, const Shape& shape);
  void Fold(const TileStep& step, const Shape& shape);

  // In machine_memory.cc.
  struct Window;
  Window Locate(const vm::Instruction& access, const Shape& shape) const;
  void* PlaceToStore(const TileStep& store, const Shape& shape, bool exactly);
  void LookPast(const vm::Instruction& access, const Matrix& window);
  void Load(const TileStep& step, const Shape& shape);
  void Write(const TileStep& step, const Shape& shape);
  template <class Visit>
  void ForEachElement(const vm::Instruction& access, const Window& window, Visit visit);

  int64_t Origin(int map) const;
  void* Register(int i) const { return registers_ + i * register_size_; }
  void* Spare() const { return Register(schedule_.registers); }
  Tile Arg(const TileStep& step, int i) const { return tiles_[step.instruction.args[i]]; }
  // Makes the step's value a splat of the first element in its register.
  void Splat(const TileStep& step);
  void Splat(const TileStep& step, vm::Scalar value);
  // The values of a tile, spelled out in `room` if it is a splat.
  static const void* Spell(Tile tile, DType type, size_t count, void* room);
  void Raise(npukit_fault_kind kind, int64_t value = 0, int64_t limit = 0);

  const ScheduledProgram& program_;
  const Layout& layout_;
  const npukit_launch& launch_;
  const Schedule& schedule_;
  size_t register_size_;
  std::byte* registers_;
  Tile* tiles_;                         // What each register stands for: itself, or memory that is read in place.
  int64_t index_[NPUKIT_MAX_RANK + 1];  // Of the tile's first point.
  Shape rows_{};
  Lookahead lookahead_;
  npukit_fault fault_{};
};

}  // namespace npukit::host
