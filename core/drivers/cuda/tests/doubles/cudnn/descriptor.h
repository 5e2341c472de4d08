// Backend descriptors, and the rules of their attributes, from the reference of cuDNN's graph library.
#pragma once

#include <cudnn_graph.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

namespace npukit::cuda::doubles::cudnn {

struct Refusal : std::runtime_error {
  Refusal(cudnnStatus_t status, const std::string& reason) : runtime_error(reason), status(status) {}
  cudnnStatus_t status;
};

inline void Require(bool condition, const char* rule, cudnnStatus_t status = CUDNN_STATUS_BAD_PARAM) {
  if (!condition) {
    throw Refusal(status, rule);
  }
}

struct Engine;
struct Graph;

using Integers = std::vector<int64_t>;
using Name = cudnnBackendAttributeName_t;

struct Descriptor {
  // Enumerations, bools and pointers are integers.
  struct Attribute {
    cudnnBackendAttributeType_t type;
    Integers integers;
    double real = 0;
    std::vector<Descriptor> descriptors;  // As they were when it was set.
  };

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  void Set(Name name, cudnnBackendAttributeType_t given_type, int64_t count, const void* values);
  // Refuses a missing attribute, and one whose descriptors are not finalized.
  void CheckComplete() const;

  bool Has(Name name) const { return attributes.contains(name); }
  const Attribute& At(Name name) const { return *attributes.at(name); }
  int64_t Integer(Name name) const { return Has(name) ? At(name).integers[0] : 0; }
  const Descriptor& Child(Name name) const { return At(name).descriptors[0]; }

  cudnnBackendDescriptorType_t type;
  bool is_finalized = false;
  std::map<Name, std::shared_ptr<const Attribute>> attributes;

  // Of an engine or its configuration, which only the heuristics make.
  std::shared_ptr<const Engine> engine;
  std::shared_ptr<const Graph> graph;  // Of those, and of an operation graph.
};

}  // namespace npukit::cuda::doubles::cudnn
