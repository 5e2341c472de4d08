#pragma once

#include <vector>

#include "core/runtime/device/stream.h"

namespace npukit::runtime {

// Keeps memory from being reused until the streams that were said to use it are done with it.
class Users {
 public:
  void Add(Stream& stream);
  void Remove(Stream& stream) { std::erase(streams_, &stream); }
  // Notes how far each of the streams has to get. Returns whether there is any.
  bool Close();
  bool Finished();

  const Events& events() const { return events_; }
  const std::vector<Stream*>& streams() const { return streams_; }

 private:
  std::vector<Stream*> streams_;
  Events events_;
};

}  // namespace npukit::runtime
