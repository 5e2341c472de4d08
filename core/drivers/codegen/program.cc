#include "core/drivers/codegen/program.h"

#include <algorithm>

#include "core/drivers/kit/programs.h"

namespace npukit::codegen {
namespace {

static_assert(kPackBytes <= NPUKIT_VECTOR_BYTES, "A binding knows no more of a buffer's alignment");

// The space of the stages, with RowSplit's maps. A layer of an array has the rows side by side.
Space SpaceOfStage(const Space& whole, int64_t part_size, vm::RowSplit::Over over) {
  const int64_t rows = whole.rows();
  Space space = whole;
  Dimension parts = {DivideUp(whole.elements(), part_size), std::vector<int64_t>(whole.offsets.size())};
  parts.strides.insert(parts.strides.end(), {0, rows, rows});
  space.offsets.insert(space.offsets.end(), {0, 0, rows});
  int64_t stride = 1;
  for (Dimension& dimension : space.parallel) {
    dimension.strides.resize(space.offsets.size(), stride);
    stride *= dimension.size;
  }
  for (Dimension& dimension : space.reduced) {
    dimension.strides.resize(space.offsets.size(), 0);
  }
  if (over == vm::RowSplit::Over::kRows) {
    space.reduced = {parts};
  } else {
    space.parallel.push_back(parts);
    space.part_size = part_size;
  }
  return space;
}

}  // namespace

Program::Program(const npukit_program& program, const Target& target, Compiler compiler)
    : target_(target),
      compiler_(std::move(compiler)),
      name_(kit::NameOf(program)),
      instructions_(program.instructions, program.instructions + program.instruction_count),
      given_(kit::WithInstructions(program, instructions_.data())) {
  kit::CheckProgram(given_);
  whole_ = std::make_unique<Routine>(given_);
  // Besides the buffers, a kernel takes its words and the record of a fault.
  kit::DeclineUnless(sizeof(int64_t) * (2 + whole_->origins.buffers.size()) <= target.most_argument_bytes,
                     "it has more buffers than a kernel of the device has arguments");
}

Binding Program::Bind(const npukit_launch& layout) {
  Binding binding = {kit::BoundLayout(given_, layout)};
  std::vector<BufferOrigin> buffers;
  for (const int slot : whole_->origins.buffers) {
    buffers.push_back({slot});
  }
  const Space space = SpaceOf(*whole_, layout);
  std::vector<Geometry> geometries = ArrangeOver(*whole_, space, buffers, layout);
  if (const int64_t part_size = PartSizeFor(*whole_, geometries[0], target_); part_size > 0 && MaySplit(space)) {
    AddStages(space, part_size, buffers, layout, binding);
  }
  if (binding.dispatches.empty()) {
    AddDispatches(*whole_, std::move(geometries), buffers, whole_->origins.scalars, binding);
  }
  return binding;
}

std::vector<Geometry> Program::ArrangeOver(const Routine& routine, const Space& space,
                                           const std::vector<BufferOrigin>& buffers,
                                           const npukit_launch& layout) const {
  std::vector<uint64_t> addresses;
  addresses.reserve(buffers.size());
  for (const BufferOrigin& buffer : buffers) {
    addresses.push_back(buffer.slot == BufferOrigin::kWorkspace ? buffer.offset : layout.buffers[buffer.slot].offset);
  }
  return Arrange(routine, space, addresses, target_);
}

void Program::AddDispatches(const Routine& routine, std::vector<Geometry> geometries,
                            const std::vector<BufferOrigin>& buffers, const std::vector<int>& scalars,
                            Binding& binding) {
  for (Geometry& geometry : geometries) {
    const size_t arguments = WordLayout(routine, geometry.variant).count() + 1 + buffers.size();
    geometry.variant.has_table = sizeof(int64_t) * arguments > target_.most_argument_bytes;
    kit::DeclineUnless(!geometry.variant.has_table || target_.dialect->has_tables,
                       "it has more maps and dimensions than fit in a kernel's arguments");
    const std::shared_ptr<Kernel> kernel = KernelFor(routine, geometry.variant);
    for (int64_t first = 0; first < geometry.groups; first += target_.most_groups) {
      binding.dispatches.emplace_back(routine, geometry, first, target_, buffers, scalars, kernel);
    }
  }
}

std::shared_ptr<Kernel> Program::KernelFor(const Routine& routine, const Variant& variant) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Kernel>& kernel = kernels_[{&routine, variant}];
  if (!kernel) {
    kernel = compiler_(WriteSource(routine, variant, target_, name_));
  }
  return kernel;
}

bool Program::MaySplit(const Space& space) {
  std::call_once(split_once_, [&] {
    split_ = vm::SplitRows(whole_->program());
    for (size_t i = 0; split_ && i < split_->stages.size(); ++i) {
      stages_.emplace_back(split_->stages[i].code->program());
    }
  });
  const auto has_arguments = [&](const Routine& stage) {
    return sizeof(int64_t) * (2 + stage.origins.buffers.size()) <= target_.most_argument_bytes;
  };
  const auto stores_row_to_one_place = [&](const vm::Instruction& access) {
    const auto repeats = [&](const Dimension& dimension) { return dimension.strides[access.map] == 0; };
    return access.opcode == NPUKIT_OP_STORE && access.scope == NPUKIT_ELEMENT && !vm::HasArg(access, 1) &&
           std::ranges::all_of(space.reduced, repeats);
  };
  return split_ && std::ranges::all_of(stages_, has_arguments) &&
         std::ranges::none_of(whole_->accesses, stores_row_to_one_place);
}

void Program::AddStages(const Space& space, int64_t part_size, std::vector<BufferOrigin> buffers,
                        const npukit_launch& layout, Binding& binding) {
  uint64_t workspace_size = 0;
  for (const vm::RowSplit::Array& array : split_->arrays) {
    const int64_t layers = array.has_layers ? DivideUp(space.elements(), part_size) + 1 : 1;
    const int64_t extent = layers * space.rows() * vm::SizeOf(array.dtype);
    buffers.push_back({BufferOrigin::kWorkspace, workspace_size, uint64_t(extent)});
    workspace_size += DivideUp(extent, kPackBytes) * kPackBytes;
  }
  if (workspace_size > kLargestWorkspace) {
    return;
  }
  binding.workspace_size = workspace_size;
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Routine& stage = stages_[i];
    Space own = SpaceOfStage(space, part_size, split_->stages[i].over).WithMaps(stage.origins.maps);
    if (!stage.facts.uses_elements) {
      own.reduced.clear();
    }
    const std::vector<BufferOrigin> own_buffers = Picked(buffers, stage.origins.buffers);
    AddDispatches(stage, ArrangeOver(stage, own, own_buffers, layout), own_buffers,
                  Picked(whole_->origins.scalars, stage.origins.scalars), binding);
  }
}

npukit_kernel_launch AsBound(const npukit_launch& launch, const Program& program, const npukit_buffer& workspace) {
  return {sizeof(npukit_kernel_launch), program.scalar_count(), launch.id, launch.buffers, launch.scalars, workspace};
}

}  // namespace npukit::codegen
