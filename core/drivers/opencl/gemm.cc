#include "core/drivers/opencl/gemm.h"

#include <clblast_c.h>
#include <dlfcn.h>

#include <filesystem>
#include <unordered_map>

namespace npukit::opencl {
namespace {

// It links to the OpenCL loader, so it can be opened only once that has been found.
void* FindInClblast(const char* symbol) {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&FindInClblast), &self);
  const std::filesystem::path path = std::filesystem::path(self.dli_fname).replace_filename("libnpukit_clblast.so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* function = library ? dlsym(library, symbol) : nullptr) {
    return function;
  }
  throw Failure(NPUKIT_INVALID, std::string("CLBlast cannot be loaded: ") + dlerror());
}

#define NPUKIT_FIND(name) reinterpret_cast<decltype(&(name))>(FindInClblast(#name))

// CLBlast looks in its caches and then fills them, with no lock between.
std::mutex clblast_mutex;

CLBlastTranspose TransposeOf(const Gemm::Matrix& matrix) {
  return matrix.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

struct Place {
  cl_mem buffer;
  size_t offset;  // In elements.
};
using Places = std::array<Place, 3>;

template <class Routine>
void EnqueueDirect(Routine routine, const Gemm& gemm, const Places& places, cl_command_queue queue) {
  const auto& [c, a, b] = gemm.matrices;
  const auto& [at_c, at_a, at_b] = places;
  Check(routine(CLBlastLayoutRowMajor, TransposeOf(a), TransposeOf(b), gemm.rows, gemm.columns, gemm.depth, gemm.alpha,
                at_a.buffer, at_a.offset, a.leading, a.batch_stride, at_b.buffer, at_b.offset, b.leading,
                b.batch_stride, 0, at_c.buffer, at_c.offset, c.leading, std::max<size_t>(c.batch_stride, 1),
                gemm.batches, &queue, nullptr),
        "matmul by CLBlast");
}

template <class Routine>
void EnqueueIndirect(Routine routine, const Gemm& gemm, const Places& places, cl_mem copies, cl_command_queue queue) {
  const auto& [c, a, b] = gemm.matrices;
  const auto& [at_c, at_a, at_b] = places;
  for (size_t batch = 0; batch < gemm.batches; ++batch) {
    Check(routine(CLBlastLayoutRowMajor, TransposeOf(a), TransposeOf(b), gemm.rows, gemm.columns, gemm.depth,
                  gemm.alpha, at_a.buffer, at_a.offset + batch * a.batch_stride, a.leading, at_b.buffer,
                  at_b.offset + batch * b.batch_stride, b.leading, 0, at_c.buffer, at_c.offset + batch * c.batch_stride,
                  c.leading, &queue, nullptr, copies),
          "matmul by CLBlast");
  }
}

void Enqueue(const Gemm& gemm, const Places& places, cl_mem copies, cl_command_queue queue) {
  static const auto direct_float = NPUKIT_FIND(CLBlastSgemmStridedBatched);
  static const auto direct_double = NPUKIT_FIND(CLBlastDgemmStridedBatched);
  static const auto indirect_float = NPUKIT_FIND(CLBlastSgemmWithTempBuffer);
  static const auto indirect_double = NPUKIT_FIND(CLBlastDgemmWithTempBuffer);
  std::lock_guard lock(clblast_mutex);
  if (copies && gemm.is_double) {
    return EnqueueIndirect(indirect_double, gemm, places, copies, queue);
  }
  if (copies) {
    return EnqueueIndirect(indirect_float, gemm, places, copies, queue);
  }
  if (gemm.is_double) {
    return EnqueueDirect(direct_double, gemm, places, queue);
  }
  EnqueueDirect(direct_float, gemm, places, queue);
}

// The indirect kernel's second form mistakes the sides of a tile that is not square, and CLBlast's tuning gives such
// tiles to some devices. Those get the direct kernel at every size.
void AvoidBrokenTuning(const Device& device, CLBlastPrecision precision) {
  using Parameters = std::unordered_map<std::string, size_t>;
  using Retrieve = CLBlastStatusCode (*)(cl_device_id, const std::string&, CLBlastPrecision, Parameters&);
  // clblast::RetrieveParameters, which the C interface lacks.
  static const auto retrieve = reinterpret_cast<Retrieve>(FindInClblast(
      "_ZN7clblast18RetrieveParametersEP13_cl_device_idRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcE"
      "EENS_9PrecisionERSt13unordered_mapIS7_mSt4hashIS7_ESt8equal_toIS7_ESaISt4pairIS8_mEEE"));
  static const auto set = NPUKIT_FIND(CLBlastOverrideParameters);
  Parameters tuning;
  Check(retrieve(device.id, "Xgemm", precision, tuning), "query of CLBlast");
  if (tuning["GEMMK"] == 0 || tuning["MWG"] == tuning["NWG"]) {
    return;
  }
  const char* name = "XGEMM_MIN_INDIRECT_SIZE";
  const size_t never = size_t{1} << 21;  // Its cube has to fit in 64 bits.
  Check(set(device.id, "GemmRoutine", precision, 1, &name, &never), "change of CLBlast's tuning");
}

// CLBlast takes no offset for its copies, so they get a sub-buffer, whose start must be aligned.
Owned<cl_mem> AlignedPart(const Device& device, const npukit_buffer& scratch) {
  const size_t alignment = device.sub_buffer_alignment;
  const cl_buffer_region region = {(scratch.offset + alignment - 1) / alignment * alignment,
                                   scratch.extent - alignment};
  return Make("new sub-buffer", cl.CreateSubBuffer, cl.ReleaseMemObject,
              BufferOf(scratch.allocation, scratch.offset, scratch.extent), CL_MEM_READ_WRITE,
              CL_BUFFER_CREATE_TYPE_REGION, &region);
}

}  // namespace

uint64_t Gemm::ScratchSize(const Device& device) const {
  static const auto for_float = NPUKIT_FIND(CLBlastSGemmTempBufferSize);
  static const auto for_double = NPUKIT_FIND(CLBlastDGemmTempBufferSize);
  constexpr size_t kOffset = 1;  // Any but 0 makes the indirect kernel copy a matrix.
  const auto& [c, a, b] = matrices;
  const auto ask = is_double ? for_double : for_float;
  cl_command_queue queue = device.service_queue();
  size_t size = 0;
  std::lock_guard lock(clblast_mutex);
  AvoidBrokenTuning(device, is_double ? CLBlastPrecisionDouble : CLBlastPrecisionSingle);
  Check(ask(CLBlastLayoutRowMajor, TransposeOf(a), TransposeOf(b), rows, columns, depth, kOffset, a.leading, kOffset,
            b.leading, kOffset, c.leading, &queue, &size),
        "query of CLBlast");
  return size == 0 ? 0 : size + device.sub_buffer_alignment;
}

void Gemm::Launch(Stream& stream, uint64_t id, const std::array<npukit_buffer, 3>& buffers,
                  const npukit_buffer& scratch) const {
  const size_t element_size = is_double ? sizeof(double) : sizeof(float);
  Places places;
  for (const int i : {kC, kA, kB}) {
    const npukit_buffer& buffer = buffers[i];
    places[i] = {BufferOf(buffer.allocation, buffer.offset, buffer.extent), buffer.offset / element_size};
  }
  const Owned<cl_mem> copies = scratch.extent == 0 ? nullptr : AlignedPart(stream.device, scratch);
  const auto enqueue = [gemm = *this, places, copies](cl_command_queue queue, cl_mem) {
    Enqueue(gemm, places, copies.get(), queue);
  };
  stream.Submit({.enqueue = enqueue, .launch_id = id});
}

}  // namespace npukit::opencl
