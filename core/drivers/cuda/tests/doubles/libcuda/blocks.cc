// A thread runs until it has to wait for others, and only then does the next get a stack of its own. Blocks run from
// the last to the first, and threads in either order by turns, so that a kernel which counts on an order goes wrong.
#include "core/drivers/cuda/tests/doubles/libcuda/blocks.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstring>

// Saves this fiber's stack pointer, and continues another fiber. swapcontext would make a system call each time.
extern "C" __attribute__((visibility("hidden"))) void npukit_switch_fiber(void** saved, void* next);
asm(R"(
  .pushsection .text
npukit_switch_fiber:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");

namespace npukit::cuda::doubles {
namespace {

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kLanes = 32;
constexpr size_t kStackSize = size_t{256} << 10;
constexpr size_t kSavedRegisters = 6;
constexpr size_t kCacheLine = 64;
constexpr size_t kSharedGuard = 1024;
constexpr char kRubbish = char(0xCD);
constexpr unsigned long kRubbishWord = 0xCDCD'CDCD'CDCD'CDCD;
constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE};

struct Thread {
  Triple index;
  void* stack_pointer;
  // Its last call across its warp.
  WarpCall call;
  unsigned mask;
  unsigned source;
  unsigned long value;
  unsigned long result;
};

// The threads that can go on, in order.
class ReadyQueue {
 public:
  bool empty() const { return taken_ == added_; }
  void Add(unsigned thread) { ring_[added_++ % kMostThreads] = thread; }
  unsigned Take() { return ring_[taken_++ % kMostThreads]; }
  void Clear() { taken_ = added_; }

 private:
  std::array<unsigned, kMostThreads> ring_;
  unsigned added_ = 0;
  unsigned taken_ = 0;
};

struct Block {
  const Grid* grid;
  unsigned size;
  bool runs_backwards;
  unsigned started;
  unsigned finished;
  unsigned stacks_in_use;
  unsigned current;
  unsigned at_barrier;
  int barrier_line;
  std::array<unsigned, kMostThreads / kLanes> waiting_lanes;
  std::array<Thread, kMostThreads> threads;
  ReadyQueue ready;
  void* caller;
  Outcome outcome;
};

Block block;
Machine machine;
char* stacks = nullptr;
thread_local bool is_in_kernel = false;
std::array<struct sigaction, NSIG> earlier_actions;

void Abandon(CUresult result, const char* cause, int line = 0) {
  block.outcome = {result, cause, line, machine.block, machine.thread};
  void* unused = nullptr;
  npukit_switch_fiber(&unused, block.caller);
}

void Select(unsigned thread) {
  block.current = thread;
  machine.thread = block.threads[thread].index;
}

unsigned InTurn(unsigned turn) { return block.runs_backwards ? block.size - 1 - turn : turn; }

void RunThreads();

void* NewFiber() {
  const unsigned number = block.stacks_in_use++;
  // Stacks that ended at the same offset would all share a few lines of the cache.
  auto* top = reinterpret_cast<void**>(stacks + (number + 1) * kStackSize - number % kCacheLine * kCacheLine);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(&RunThreads);
  return top - 2 - kSavedRegisters;
}

void Yield(void** saved) {
  if (!block.ready.empty()) {
    Select(block.ready.Take());
    npukit_switch_fiber(saved, block.threads[block.current].stack_pointer);
  } else if (block.started < block.size) {
    npukit_switch_fiber(saved, NewFiber());
  } else {
    npukit_switch_fiber(saved, block.caller);
  }
}

void RunThreads() {
  while (block.started < block.size && block.ready.empty()) {
    Select(InTurn(block.started++));
    block.grid->kernel->run(block.grid->arguments);
    ++block.finished;
  }
  void* unused = nullptr;
  Yield(&unused);
}

void Barrier(int line) {
  if (block.at_barrier > 0 && line != block.barrier_line) {
    Abandon(CUDA_ERROR_LAUNCH_FAILED, "threads wait at different barriers", line);
  }
  block.barrier_line = line;
  if (++block.at_barrier < block.size) {
    Yield(&block.threads[block.current].stack_pointer);
    return;
  }
  block.at_barrier = 0;
  for (unsigned turn = 0; turn < block.size; ++turn) {
    if (InTurn(turn) != block.current) {
      block.ready.Add(InTurn(turn));
    }
  }
}

template <class Visit>
void ForEachLane(unsigned mask, const Visit& visit) {
  for (unsigned left = mask; left != 0; left &= left - 1) {
    visit(unsigned(std::countr_zero(left)));
  }
}

unsigned LanesWith(const Thread* warp, unsigned mask, unsigned long value) {
  unsigned lanes = 0;
  ForEachLane(mask, [&](unsigned lane) { lanes |= unsigned(warp[lane].value == value) << lane; });
  return lanes;
}

void FinishWarpCall(Thread* warp, WarpCall call, unsigned mask) {
  const unsigned ballot = call == WarpCall::kBallot ? LanesWith(warp, mask, 1) : 0;
  ForEachLane(mask, [&](unsigned lane) {
    Thread& thread = warp[lane];
    if (call == WarpCall::kShuffle) {
      thread.result = mask >> thread.source & 1 ? warp[thread.source].value : kRubbishWord;
    } else {
      thread.result = call == WarpCall::kMatch ? LanesWith(warp, mask, thread.value) : ballot;
    }
  });
}

unsigned long Meet(WarpCall call, unsigned mask, unsigned long value, unsigned source) {
  const unsigned own_lane = block.current % kLanes;
  const unsigned first = block.current - own_lane;
  if (block.size - first < kLanes) {
    mask &= (1U << (block.size - first)) - 1;
  }
  if ((mask >> own_lane & 1) == 0) {
    Abandon(CUDA_ERROR_LAUNCH_FAILED, "a lane is not in the mask of its own call");
  }
  Thread* warp = &block.threads[first];
  Thread& self = warp[own_lane];
  self.call = call;
  self.mask = mask;
  self.value = value;
  self.source = source;

  unsigned& waiting = block.waiting_lanes[first / kLanes];
  waiting |= 1U << own_lane;
  bool is_last = (waiting & mask) == mask;
  if (is_last) {
    ForEachLane(mask, [&](unsigned lane) { is_last &= warp[lane].mask == mask && warp[lane].call == call; });
  }
  if (!is_last) {
    Yield(&self.stack_pointer);
    return self.result;
  }
  waiting &= ~mask;
  FinishWarpCall(warp, call, mask);
  ForEachLane(mask & ~(1U << own_lane), [&](unsigned lane) { block.ready.Add(first + lane); });
  return self.result;
}

void HandleSignal(int number, siginfo_t*, void*) {
  if (is_in_kernel) {
    Abandon(CUDA_ERROR_ILLEGAL_ADDRESS, number == SIGFPE ? "an integer division overflowed" : "an illegal address");
  }
  // The instruction runs again, and meets the earlier handler.
  sigaction(number, &earlier_actions[number], nullptr);
}

void StartMachine() {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  stacks = static_cast<char*>(mmap(nullptr, kMostThreads * kStackSize, PROT_READ | PROT_WRITE, kFlags, -1, 0));
  madvise(stacks, kMostThreads * kStackSize, MADV_NOHUGEPAGE);
  machine.barrier = Barrier;
  machine.meet = Meet;
  machine.trap = [] { Abandon(CUDA_ERROR_LAUNCH_FAILED, "a trap"); };
  machine.misalign = [](int line) { Abandon(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned address", line); };
  struct sigaction action{};
  action.sa_sigaction = HandleSignal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (const int number : kSignals) {
    sigaction(number, &action, &earlier_actions[number]);
  }
}

Triple IndexAt(uint64_t number, const Triple& size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}

size_t GuardedDynamicBytes(const Grid& grid) {
  return std::min<size_t>(grid.dynamic_shared_bytes + kSharedGuard, kMostDynamicSharedBytes);
}

void SpoilSharedMemory(const Grid& grid) {
  const ModuleInfo& module = *grid.module;
  if (!module.dynamic_shared) {
    std::fill(module.shared_begin, module.shared_end, kRubbish);
    return;
  }
  std::fill(module.shared_begin, module.dynamic_shared + GuardedDynamicBytes(grid), kRubbish);
  std::fill(module.dynamic_shared + kMostDynamicSharedBytes, module.shared_end, kRubbish);
}

bool HasLeftDynamicShared(const Grid& grid) {
  const char* start = grid.module->dynamic_shared;
  return start && std::any_of(start + grid.dynamic_shared_bytes, start + GuardedDynamicBytes(grid),
                              [](char byte) { return byte != kRubbish; });
}

void RunBlock(const Grid& grid) {
  block.runs_backwards = !block.runs_backwards;
  block.started = 0;
  block.finished = 0;
  block.stacks_in_use = 0;
  block.at_barrier = 0;
  block.waiting_lanes = {};
  block.ready.Clear();
  SpoilSharedMemory(grid);
  is_in_kernel = true;
  Yield(&block.caller);
  is_in_kernel = false;
  if (block.outcome.result != CUDA_SUCCESS) {
    return;
  }
  if (block.finished < block.size) {
    const int line = block.at_barrier > 0 ? block.barrier_line : 0;
    block.outcome = {CUDA_ERROR_LAUNCH_FAILED, "not all threads reach a barrier or a warp's call", line, machine.block};
  } else if (HasLeftDynamicShared(grid)) {
    block.outcome = {CUDA_ERROR_ILLEGAL_ADDRESS, "a write past the dynamic shared memory", 0, machine.block};
  }
}

}  // namespace

Outcome RunGrid(const Grid& grid) {
  if (!stacks) {
    StartMachine();
  }
  grid.module->machine = &machine;
  machine.grid_size = grid.size;
  machine.block_size = grid.block_size;
  block.grid = &grid;
  block.size = grid.block_size.x * grid.block_size.y * grid.block_size.z;
  block.outcome = {};
  for (unsigned thread = 0; thread < block.size; ++thread) {
    block.threads[thread].index = IndexAt(thread, grid.block_size);
  }
  const uint64_t count = uint64_t{grid.size.x} * grid.size.y * grid.size.z;
  // So that the same launch adds its atomics' terms in the same order.
  block.runs_backwards = count % 2 == 0;
  for (uint64_t left = count; left > 0 && block.outcome.result == CUDA_SUCCESS; --left) {
    machine.block = IndexAt(left - 1, grid.size);
    RunBlock(grid);
  }
  return block.outcome;
}

}  // namespace npukit::cuda::doubles
