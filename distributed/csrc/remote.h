// What a transport needs in order to reach other hosts.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>

namespace npukit::distributed {

using Bytes = std::span<std::byte>;
using Timeout = std::chrono::milliseconds;

inline constexpr Timeout kForever = std::chrono::years(1);
inline constexpr size_t kLongestReason = 1024;

// The bytes of one lane arrive in order, and no lane waits for another.
enum Lane { kDeviceCollectives, kHostCollectives, kMessages, kLaneCount };

struct Transfer {
  int peer;
  Bytes bytes;
  bool sends;
};

// Waits a moment for something that another thread is doing, and returns whether it is done. Throws if it has failed,
// or if it needs more from a peer that is gone. A transfer's memory is in use until this is done or destroyed.
using Progress = std::function<bool(bool is_peer_gone)>;

// Any thread may call these.
class Remote {
 public:
  virtual ~Remote() = default;

  virtual Progress Start(const Transfer& transfer, Lane lane) = 0;
  // Whether the connection to the peer has ended. It does not wait.
  virtual bool IsGone(int peer) = 0;
  // What a peer that is gone passed to Close, or "".
  virtual std::string LastWords(int peer) const = 0;
  // Ends every connection, and tells the peers why if that can be done in a moment.
  virtual void Close(const std::string& reason) = 0;
};

}  // namespace npukit::distributed
