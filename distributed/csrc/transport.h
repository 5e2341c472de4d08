// Moves bytes between the ranks of a group: through shared memory within a host, and through `Remote` beyond it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace npukit::distributed {

using Bytes = std::span<std::byte>;
using Timeout = std::chrono::milliseconds;

// The bytes of one lane arrive in order, and no lane waits for another.
enum Lane { kDeviceCollectives, kHostCollectives, kMessages, kLaneCount };

struct Transfer {
  int peer;
  Bytes bytes;
  bool sends;
};

// Starts a transfer, and gives a function that waits for it or throws.
using Remote = std::function<std::function<void(Timeout)>(const Transfer& transfer, Lane lane)>;

// A rank of this host, which may be this rank. The descriptors are borrowed.
struct Neighbour {
  int inbox;                  // Memory of InboxSize bytes that it reads its mail from.
  std::vector<int> watchers;  // Any of them becomes readable when the rank is gone.
};

class Transport {
 public:
  static size_t InboxSize(size_t neighbours);

  // `names` has the number by which users know each rank.
  Transport(int rank, std::vector<int64_t> names, const std::map<int, Neighbour>& neighbours, Remote remote);
  ~Transport();

  int size() const { return names_.size(); }
  bool is_local() const { return std::ssize(peers_) == size(); }
  std::string NameOf(int peer) const { return "rank " + std::to_string(names_[peer]); }

  // Does all of the transfers at once. Throws std::runtime_error, which names the rank that it was waiting for.
  // Threads may call it together, but not for the same lane, peer and direction.
  void Exchange(Lane lane, std::span<const Transfer> transfers, Timeout timeout);

  // Ends the group for good: every wait of this rank throws, and so does a neighbour's wait for it.
  void Fail(const std::string& reason);
  // The first reason, or "".
  std::string failure() const;

  const int rank;

 private:
  struct Inbox;
  struct Ring;
  struct Peer;

  Ring& RingOf(const Peer& receiver, const Peer& sender, Lane lane) const;
  bool Advance(Lane lane, Transfer& transfer);
  void ExchangeLocally(Lane lane, std::span<Transfer> transfers, Timeout timeout);
  std::string TroubleWith(std::span<const Transfer> transfers) const;

  const std::vector<int64_t> names_;
  const Remote remote_;
  const size_t capacity_;  // Of each ring.
  std::map<int, std::unique_ptr<Peer>> peers_;
  mutable std::mutex mutex_;
  std::string failure_;
  std::atomic<bool> failed_{false};
};

}  // namespace npukit::distributed
