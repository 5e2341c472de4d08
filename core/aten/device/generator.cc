#include "core/aten/device/generator.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "core/aten/device/bridge.h"
#include "core/aten/device/graph.h"

namespace npukit::aten {
namespace {

struct PhiloxState {
  int64_t seed;
  int64_t offset;
};

class Philox final : public c10::GeneratorImpl {
 public:
  explicit Philox(c10::Device device, int64_t seed = c10::default_rng_seed_val)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), state_{seed, 0} {}

  void set_current_seed(uint64_t seed) override {
    RefuseCapture();
    state_ = {int64_t(seed), 0};
  }
  uint64_t current_seed() const override { return state_.seed; }
  uint64_t get_offset() const override { return state_.offset; }

  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % kOffsetsPerOp == 0, "offset must be a multiple of ", kOffsetsPerOp);
    RefuseCapture();
    state_.offset = offset;
  }

  // Gives the state from before.
  runtime::RandomState Advance(int64_t offsets) {
    runtime::RandomState before = {state_.seed, state_.offset};
    state_.offset = before.Advanced(offsets).offset;
    return before;
  }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_.seed;
  }

  // The seed and then the offset, as 8 little-endian bytes each. Users store this, and DTensor reads it.
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state_, "RNG state is wrong size: that of npu has ", sizeof state_,
                " bytes, not ", bytes.numel());
    PhiloxState state;
    std::memcpy(&state, bytes.data(), sizeof state);
    set_offset(state.offset);
    state_.seed = state.seed;
  }

 private:
  // A replay would not repeat the change, and so would draw other numbers than the program means.
  void RefuseCapture() const {
    if (!runtime::IsRunning() || device().index() >= runtime::DeviceCount()) return;
    TORCH_CHECK(!Capture::Current(device().index()),
                "A generator's state cannot be set while a graph is being captured. Give checkpoint() "
                "preserve_rng_state=False, or move it out of the capture.");
  }

  Philox* clone_impl() const override {
    auto* copy = new Philox(device());
    copy->state_ = state_;
    return copy;
  }

  PhiloxState state_;
};

c10::DeviceIndex Resolve(c10::DeviceIndex device) {
  const int index = device < 0 ? runtime::CurrentDeviceIndex() : device;
  Translated([&] { runtime::DeviceInfo(index); });
  return index;
}

// One for each device that there could be, so that seeding needs no driver.
std::vector<at::Generator>& DefaultGenerators() {
  static auto& generators = *[] {
    auto* all = new std::vector<at::Generator>;
    for (int i = 0; i < runtime::kMaxDevices; ++i)
      all->emplace_back(at::make_generator<Philox>(c10::Device(kNpu, i), c10::detail::getNonDeterministicRandom(true)));
    return all;
  }();
  return generators;
}

}  // namespace

at::Generator NewGenerator(c10::DeviceIndex device) {
  return at::make_generator<Philox>(c10::Device(kNpu, Resolve(device)));
}

const at::Generator& DefaultGenerator(c10::DeviceIndex device) { return DefaultGenerators()[Resolve(device)]; }

void SeedAll(uint64_t seed) {
  for (at::Generator& generator : DefaultGenerators()) {
    std::lock_guard lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

runtime::RandomState Reserve(const std::optional<at::Generator>& given, c10::Device device, int64_t ops) {
  at::Generator generator = given && given->defined() ? *given : DefaultGenerator(device.index());
  TORCH_CHECK(generator.device().type() == kNpu, "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  if (Capture* capture = Capture::Current(device.index())) {
    return capture->Draw(generator, ops);
  }
  std::lock_guard lock(generator.mutex());
  return generator.get<Philox>()->Advance(ops * kOffsetsPerOp);
}

}  // namespace npukit::aten
