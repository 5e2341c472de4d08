// Collectives and messages on host memory. Each call blocks, and throws as Transport::Exchange does.
#pragma once

#include <list>

#include "distributed/csrc/reduction.h"
#include "distributed/csrc/transport.h"

namespace npukit::distributed {

// Every collective is one or more of these. Both lists have an entry, perhaps an empty one, for each rank.
struct Step {
  explicit Step(int size) : sends(size), receives(size) {}

  std::vector<Bytes> sends, receives;
  // If set, what arrives is combined, and every entry of `receives` is the one place for the result.
  Reducer reducer = nullptr;
  // For an all-reduce: all entries of both lists are one buffer, of elements this wide.
  size_t element_size = 0;
};

// Checks that every rank has made the same call, with sizes that fit, before it moves anything.
void RunCollective(Transport& transport, Lane lane, const std::string& call, std::span<const Step> steps,
                   Timeout timeout);

void Send(Transport& transport, int peer, int tag, const std::string& dtype, Bytes bytes, Timeout timeout);

// The messages from one rank. It keeps those that come before the tag that is asked for.
class Mailbox {
 public:
  void Receive(Transport& transport, int peer, int tag, const std::string& dtype, Bytes bytes, Timeout timeout);

 private:
  struct Early {
    int tag;
    std::string dtype;
    std::vector<std::byte> bytes;
  };
  std::list<Early> early_;
};

}  // namespace npukit::distributed
