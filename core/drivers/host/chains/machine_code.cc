#include "core/drivers/host/chains/machine_code.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <system_error>

#include <xbyak/xbyak.h>

namespace npukit::host {
namespace {

using Xbyak::Xmm;

constexpr size_t kBytesForStep = 256;  // More than its three loop bodies take.
constexpr size_t kBytesForFrame = 1024;

bool IsUniform(const VectorStep& step) { return step.op == VectorOp::kConstant || step.op == VectorOp::kBroadcast; }

// Gives a slot to each value that varies along a row, and to each sum. A result may take the slot of an argument.
std::vector<int> AssignSlots(const std::vector<VectorStep>& steps) {
  std::vector<size_t> last_use(steps.size());
  std::vector<int> slots(steps.size(), kNoVector);
  std::vector<size_t> busy_until;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const int arg : steps[i].args) {
      if (arg != kNoVector) {
        last_use[arg] = i;
      }
    }
    if (steps[i].op == VectorOp::kSum) {
      slots[i] = int(busy_until.size());
      busy_until.push_back(steps.size());
    }
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const VectorOp op = steps[i].op;
    if (IsUniform(steps[i]) || op == VectorOp::kStore || op == VectorOp::kSum || op == VectorOp::kPrefetch) {
      continue;
    }
    auto slot = std::ranges::find_if(busy_until, [&](size_t end) { return end <= i; });
    if (slot == busy_until.end()) {
      slot = busy_until.insert(slot, 0);
    }
    *slot = last_use[i];
    slots[i] = int(slot - busy_until.begin());
  }
  return slots;
}

bool IsCondition(const VectorStep& step) {
  return step.op == VectorOp::kCompare || step.op == VectorOp::kEqualIntegers || step.op == VectorOp::kGreaterIntegers;
}

// AVX-512 keeps the latest condition in a mask. A select that finds its own there need not test a vector, and a
// condition that only such selects use need not become one.
std::vector<bool> FindStepsOnMasks(const std::vector<VectorStep>& steps) {
  std::vector<bool> is_on_mask(steps.size());
  int latest = kNoVector;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const VectorStep& step = steps[i];
    const bool finds_mask = step.op == VectorOp::kSelect && step.args[0] == latest;
    for (const int arg : std::span(step.args).subspan(finds_mask ? 1 : 0)) {
      if (arg != kNoVector && IsCondition(steps[arg])) {
        is_on_mask[arg] = false;
      }
    }
    is_on_mask[i] = finds_mask || IsCondition(step);
    if (IsCondition(step)) {
      latest = i;
    }
  }
  return is_on_mask;
}

// The function's arguments are rdi (the operands), rsi (the rows) and rdx (the length). rcx counts along a row.
//
// The main loop takes several vectors through each step side by side, as many as the registers allow. Slots that have
// no register are on the stack. Uniform values take none: they are loaded for each use.
class Assembler : public Xbyak::CodeGenerator {
 public:
  Assembler(const VectorCode& code, int operand_count, std::span<uint8_t> room)
      : CodeGenerator(room.size(), room.data()),
        steps_(code.steps()),
        slots_(AssignSlots(steps_)),
        is_on_mask_(FindStepsOnMasks(steps_)),
        is_wide_(code.has_avx512()),
        in_bytes_(is_wide_ && code.FitsBytes()),
        vector_bytes_(is_wide_ ? 64 : 32),
        lanes_(in_bytes_ ? vector_bytes_ : vector_bytes_ / 4),
        registers_((is_wide_ ? 32 : kTailMask) - kFirstSlot),
        slot_count_(std::max(std::ranges::max(slots_) + 1, 1)),
        copies_(int(std::bit_floor(unsigned(std::clamp(registers_ / slot_count_, 1, 4))))) {
    const int frame = std::max(slot_count_ - registers_, 0) * vector_bytes_;
    const auto pointers = std::span(pointers_).first(std::min<size_t>(operand_count, pointers_.size()));
    for (size_t operand = 0; operand < pointers.size(); ++operand) {
      push(pointers[operand]);
      mov(pointers[operand], ptr[rdi + operand * sizeof(RowOperand)]);
    }
    sub(rsp, frame);
    SetUpCounts();
    Xbyak::Label row;
    L(row);
    EmitRow();
    for (int operand = 0; operand < operand_count; ++operand) {
      const Xbyak::Address row_step = ptr[rdi + operand * sizeof(RowOperand) + offsetof(RowOperand, row_step)];
      if (operand < std::ssize(pointers)) {
        add(pointers[operand], row_step);
      } else {
        mov(rax, row_step);
        add(ptr[rdi + operand * sizeof(RowOperand)], rax);
      }
    }
    dec(rsi);
    jnz(row, T_NEAR);
    add(rsp, frame);
    for (size_t operand = pointers.size(); operand-- > 0;) {
      pop(pointers[operand]);
    }
    vzeroupper();
    ret();
    EmitConstants();
  }

 private:
  // Registers 0 to 2 take the arguments that have none of their own.
  static constexpr int kTemporary = 3;
  static constexpr int kFirstSlot = 4;
  static constexpr int kTailMask = 15;  // AVX-512 has k1 for that, k2 to spare, and one more for each copy.

  Xmm Vector(int number) const { return {is_wide_ ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, number}; }
  Xmm HalfVector(int number) const { return {is_wide_ ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, number}; }
  bool IsSpilled(int value) const { return slots_[value] >= registers_; }
  Xmm Home(int value, int copy) const { return Vector(kFirstSlot + slots_[value] * copies_ + copy); }
  Xbyak::Address Spill(int value) const { return ptr[rsp + (slots_[value] - registers_) * vector_bytes_]; }
  Xbyak::Address Constant(uint32_t bits) { return ptr[rip + constants_[bits]]; }

  // The first operands' rows are in registers. The others are fetched into rax for each use.
  Xbyak::Reg64 PointerOf(const VectorStep& access) const {
    return access.immediate < pointers_.size() ? pointers_[access.immediate] : rax;
  }
  void PointAt(const VectorStep& access) {
    if (access.immediate >= pointers_.size()) {
      mov(rax, ptr[rdi + access.immediate * sizeof(RowOperand)]);
    }
  }

  // r8 is where the whole vectors end, and r9 the last place at which the main loop may start.
  void SetUpCounts() {
    mov(r8, rdx);
    and_(r8, -lanes_);
    lea(r9, ptr[rdx - copies_ * lanes_]);
    mov(ecx, edx);
    and_(ecx, lanes_ - 1);
    if (is_wide_) {
      mov(rax, -1);
      bzhi(rax, rax, rcx);
      kmovq(k1, rax);
    } else {
      lea(rax, ptr[rip + mask_end_]);
      neg(rcx);
      vmovups(Vector(kTailMask), ptr[rax + rcx * 4]);
    }
  }

  void EmitRow() {
    ForEachSum([&](int sum) {
      for (int copy = 0; copy < copies_; ++copy) {
        vxorps(Home(sum, copy), Home(sum, copy), Home(sum, copy));
      }
    });
    xor_(ecx, ecx);
    if (copies_ > 1) {
      EmitLoop(copies_, [&] { cmp(rcx, r9); });
    }
    EmitLoop(1, [&] {
      lea(rax, ptr[rcx + 1]);
      cmp(rax, r8);
    });
    const auto is_narrow = [](const VectorStep& step) { return vm::SizeOf(step.dtype) < 4; };
    if (is_wide_ || std::ranges::none_of(steps_, is_narrow)) {
      Xbyak::Label end;
      cmp(rcx, rdx);
      jge(end, T_NEAR);
      is_tail_ = true;
      EmitBody(1);
      L(end);
    }
    ForEachSum([&](int sum) {
      for (int copy = copies_ - 1; copy > 0; --copy) {
        vaddps(Home(sum, (copy - 1) / 2), Home(sum, (copy - 1) / 2), Home(sum, copy));
      }
      PointAt(steps_[sum]);
      vmovups(ptr[PointerOf(steps_[sum])], Home(sum, 0));
    });
  }

  template <class Visit>
  void ForEachSum(const Visit& visit) {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (steps_[i].op == VectorOp::kSum) {
        visit(i);
      }
    }
  }

  // It goes on while the comparison finds less or equal.
  template <class Compare>
  void EmitLoop(int copies, const Compare& compare) {
    Xbyak::Label start;
    Xbyak::Label end;
    compare();
    jg(end, T_NEAR);
    L(start);
    EmitBody(copies);
    add(rcx, copies * lanes_);
    compare();
    jle(start, T_NEAR);
    L(end);
  }

  void EmitBody(int copies) {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const VectorStep& step = steps_[i];
      if (IsUniform(step)) {
        continue;
      }
      FetchArguments(step);
      if (step.op == VectorOp::kLoad || step.op == VectorOp::kStore || step.op == VectorOp::kPrefetch) {
        PointAt(step);
      }
      for (int copy = 0; copy < copies; ++copy) {
        const Xmm result = slots_[i] == kNoVector || IsSpilled(i) ? Vector(0) : Home(i, copy);
        Emit(step, copy, result, Argument(step, 0, copy), Argument(step, 1, copy), Argument(step, 2, copy));
        if (IsSpilled(i)) {
          vmovups(Spill(i), result);
        }
      }
    }
  }

  void FetchArguments(const VectorStep& step) {
    for (int i = 0; i < 3 && step.args[i] != kNoVector; ++i) {
      const VectorStep& source = steps_[step.args[i]];
      if (source.op == VectorOp::kConstant) {
        Broadcast(Vector(i), Constant(source.immediate));
      } else if (source.op == VectorOp::kBroadcast) {
        PointAt(source);
        Broadcast(Vector(i), ptr[PointerOf(source)]);
      } else if (IsSpilled(step.args[i])) {
        vmovups(Vector(i), Spill(step.args[i]));
      }
    }
  }

  void Broadcast(const Xmm& out, const Xbyak::Address& place) {
    return in_bytes_ ? vpbroadcastb(out, place) : vbroadcastss(out, place);
  }

  Xmm Argument(const VectorStep& step, int i, int copy) const {
    const int value = step.args[i];
    return value == kNoVector || slots_[value] == kNoVector || IsSpilled(value) ? Vector(i) : Home(value, copy);
  }

  // `out` may be any of the arguments.
  void Emit(const VectorStep& step, int copy, const Xmm& out, const Xmm& a, const Xmm& b, const Xmm& c) {
    const int size = int(vm::SizeOf(step.dtype));
    const Xbyak::Address place = ptr[PointerOf(step) + rcx * size + copy * lanes_ * size];
    const auto immediate = uint8_t(step.immediate);
    using enum VectorOp;
    switch (step.op) {
      case kLoad: return EmitLoad(step.dtype, out, place);
      case kStore: return EmitStore(step.dtype, place, a);
      case kSum: return EmitSum(out, a);
      case kPrefetch: return prefetcht1(place);
      case kAdd: return vaddps(out, a, b);
      case kSubtract: return vsubps(out, a, b);
      case kMultiply: return vmulps(out, a, b);
      case kDivide: return vdivps(out, a, b);
      case kMultiplyAdd: return EmitMultiplyAdd(out, a, b, c);
      case kMin: return vminps(out, a, b);
      case kMax: return vmaxps(out, a, b);
      case kSqrt: return vsqrtps(out, a);
      case kRound: return is_wide_ ? vrndscaleps(out, a, immediate) : vroundps(out, a, immediate);
      case kScale: return vscalefps(out, a, b);
      case kThroughHalf: vcvtps2ph(HalfVector(kTemporary), a, 0); return vcvtph2ps(out, HalfVector(kTemporary));
      case kToFloat: return vcvtdq2ps(out, a);
      case kToInteger: return vcvttps2dq(out, a);
      case kAddIntegers: return in_bytes_ ? vpaddb(out, a, b) : vpaddd(out, a, b);
      case kSubtractIntegers: return in_bytes_ ? vpsubb(out, a, b) : vpsubd(out, a, b);
      case kMultiplyIntegers: return vpmulld(out, a, b);
      case kMinIntegers: return in_bytes_ ? vpminub(out, a, b) : vpminsd(out, a, b);
      case kMaxIntegers: return vpmaxsd(out, a, b);
      case kAnd: return vandps(out, a, b);
      case kOr: return vorps(out, a, b);
      case kXor: return vxorps(out, a, b);
      case kShiftLeft: return vpsllvd(out, a, b);
      case kShiftRight: return vpsravd(out, a, b);
      default: return is_wide_ ? EmitWithMask(step, copy, out, a, b, c) : EmitWithVector(step, out, a, b, c);
    }
  }

  void EmitMultiplyAdd(const Xmm& out, const Xmm& a, const Xmm& b, const Xmm& c) {
    if (out == a) {
      vfmadd213ps(out, b, c);
    } else if (out == b) {
      vfmadd213ps(out, a, c);
    } else {
      if (out != c) {
        vmovaps(out, c);
      }
      vfmadd231ps(out, a, b);
    }
  }

  // The steps that have a condition, on AVX-512.
  void EmitWithMask(const VectorStep& step, int copy, const Xmm& out, const Xmm& a, const Xmm& b, const Xmm& c) {
    const Xbyak::Opmask latest(3 + copy);
    const bool is_on_mask = is_on_mask_[&step - steps_.data()];
    switch (step.op) {
      case VectorOp::kKeepNaN: vcmpunordps(k2, a, a); return vblendmps(out | k2, b, a);
      case VectorOp::kSelect:
        if (is_on_mask) {
          return vblendmps(out | latest, c, b);
        }
        vptestmd(k2, a, a);
        return vblendmps(out | k2, c, b);
      case VectorOp::kCompare: vcmpps(latest, a, b, uint8_t(step.immediate)); break;
      case VectorOp::kEqualIntegers: vpcmpeqd(latest, a, b); break;
      default: vpcmpgtd(latest, a, b);
    }
    if (!is_on_mask) {
      vbroadcastss(out | latest | T_z, Constant(1));
    }
  }

  // The same on AVX2, where a condition is in the sign bits.
  void EmitWithVector(const VectorStep& step, const Xmm& out, const Xmm& a, const Xmm& b, const Xmm& c) {
    const Xmm condition = Vector(kTemporary);
    switch (step.op) {
      case VectorOp::kKeepNaN: vcmpunordps(condition, a, a); return vblendvps(out, b, a, condition);
      case VectorOp::kSelect: vpslld(condition, a, 31); return vblendvps(out, c, b, condition);
      case VectorOp::kCompare: vcmpps(condition, a, b, uint8_t(step.immediate)); break;
      case VectorOp::kEqualIntegers: vpcmpeqd(condition, a, b); break;
      default: vpcmpgtd(condition, a, b);
    }
    vpsrld(out, condition, 31);
  }

  void EmitSum(const Xmm& sum, const Xmm& term) {
    if (!is_tail_) {
      vaddps(sum, sum, term);
    } else if (is_wide_) {
      vaddps(sum | k1, sum, term);
    } else {
      vandps(Vector(kTemporary), term, Vector(kTailMask));
      vaddps(sum, sum, Vector(kTemporary));
    }
  }

  void EmitLoad(vm::DType dtype, const Xmm& out, const Xbyak::Address& place) {
    if (is_tail_ && !is_wide_) {
      return vmaskmovps(out, Vector(kTailMask), place);
    }
    const Xmm target = is_tail_ ? out | k1 | T_z : out;
    if (in_bytes_) {
      return vmovdqu8(target, place);
    }
    switch (dtype) {
      case NPUKIT_UINT8: return vpmovzxbd(target, place);
      case NPUKIT_INT8: return vpmovsxbd(target, place);
      case NPUKIT_INT16: return vpmovsxwd(target, place);
      case NPUKIT_FLOAT16: return vcvtph2ps(target, place);
      default: return vmovups(target, place);
    }
  }

  void EmitStore(vm::DType dtype, const Xbyak::Address& place, const Xmm& value) {
    if (is_tail_ && !is_wide_) {
      return vmaskmovps(place, Vector(kTailMask), value);
    }
    const Xbyak::Address target = is_tail_ ? place | k1 : place;
    const bool is_byte = vm::SizeOf(dtype) == 1;
    if (in_bytes_) {
      vmovdqu8(target, value);
    } else if (vm::SizeOf(dtype) == 4) {
      vmovups(target, value);
    } else if (dtype == NPUKIT_FLOAT16) {
      vcvtps2ph(target, value, 0);
    } else if (is_wide_) {
      return is_byte ? vpmovdb(target, value) : vpmovdw(target, value);
    } else {
      EmitTruncatingStore(is_byte, target, value);
    }
  }

  // AVX2's packs saturate, so the bits above the dtype's go first.
  void EmitTruncatingStore(bool is_byte, const Xbyak::Address& place, const Xmm& value) {
    const Xbyak::Ymm low_bits(kTemporary);
    const Xmm packed(kTemporary);
    const Xmm upper(1);
    vbroadcastss(low_bits, Constant(is_byte ? 0xFF : 0xFFFF));
    vandps(low_bits, low_bits, value);
    vextracti128(upper, low_bits, 1);
    vpackusdw(packed, packed, upper);
    if (is_byte) {
      vpackuswb(packed, packed, packed);
      vmovq(place, packed);
    } else {
      vmovups(place, packed);
    }
  }

  void EmitConstants() {
    align(4);
    for (auto& [bits, label] : constants_) {
      L(label);
      dd(bits);
    }
    // A vector that starts n lanes before the label has n lanes set.
    for (int lane = 0; lane < 2 * lanes_ && !is_wide_; ++lane) {
      if (lane == lanes_) {
        L(mask_end_);
      }
      dd(lane < lanes_ ? ~0U : 0);
    }
  }

  const std::array<Xbyak::Reg64, 8> pointers_ = {r10, r11, rbx, rbp, r12, r13, r14, r15};
  const std::vector<VectorStep>& steps_;
  const std::vector<int> slots_;
  const std::vector<bool> is_on_mask_;
  const bool is_wide_;
  const bool in_bytes_;  // Its lanes have one byte each.
  const int vector_bytes_;
  const int lanes_;
  const int registers_;  // For slots.
  const int slot_count_;
  const int copies_;
  bool is_tail_ = false;
  std::map<uint32_t, Xbyak::Label> constants_;
  Xbyak::Label mask_end_;
};

// The pages are never writable and executable at once. Null if the system refuses.
void* MapCode(std::span<const uint8_t> code) {
  void* pages = mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return nullptr;
  }
  std::memcpy(pages, code.data(), code.size());
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0) {
    munmap(pages, code.size());
    return nullptr;
  }
  return pages;
}

}  // namespace

bool MayGenerateCode() {
  static const bool kIsAllowed = [] {
    const uint8_t nothing[1] = {};
    void* pages = MapCode(nothing);
    return pages != nullptr && munmap(pages, sizeof nothing) == 0;
  }();
  return kIsAllowed;
}

MachineCode::MachineCode(const VectorCode& code, int operand_count) {
  std::vector<uint8_t> room(kBytesForFrame + (code.steps().size() + operand_count) * kBytesForStep);
  size_ = Assembler(code, operand_count, room).getSize();
  pages_ = MapCode(std::span(room).first(size_));
  if (pages_ == nullptr) {
    throw std::system_error(errno, std::generic_category(), "no memory for generated code");
  }
}

MachineCode::~MachineCode() { munmap(pages_, size_); }

}  // namespace npukit::host
