// Moves bytes between the ranks of a group: through shared memory within a host, and through `Remote` beyond it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "distributed/csrc/interrupts.h"
#include "distributed/csrc/remote.h"

namespace npukit::distributed {

// A rank of this host, which may be this rank. The descriptors are borrowed.
struct Neighbour {
  int inbox;                  // Memory of InboxSize bytes that it reads its mail from.
  std::vector<int> watchers;  // Any of them becomes readable when the rank is gone.
};

class Transport {
 public:
  static constexpr int kAnyPeer = -1;

  // Something that another thread is doing, and the rank that it depends on.
  struct Pending {
    int peer;
    Progress progress;
  };

  static size_t InboxSize(size_t neighbours);

  // `names` has the number by which users know each rank.
  Transport(int rank, std::vector<int64_t> names, const std::map<int, Neighbour>& neighbours,
            std::shared_ptr<Remote> remote);
  ~Transport();

  int size() const { return names_.size(); }
  bool is_local() const { return std::ssize(peers_) == size(); }
  std::string NameOf(int peer) const { return "rank " + std::to_string(names_[peer]); }

  // Does all of the transfers at once. Throws std::runtime_error, which names the rank that it was waiting for, or
  // runtime::Interrupted. After either, the caller must fail the group. Threads may call it together, but not for the
  // same lane, peer and direction.
  void Exchange(Lane lane, std::span<const Transfer> transfers, Timeout timeout);
  // Waits for all of them, and throws likewise.
  void Await(std::vector<Pending> pending, Timeout timeout);

  // Ends the group for good: every wait of this rank throws, and so do the other ranks' waits.
  void Fail(const std::string& reason);
  // The first reason, or "".
  std::string failure() const;
  void ThrowIfFailed() const;

  // Whether the peer has died, failed or left. For kAnyPeer, whether all have.
  bool IsGone(int peer) const;
  // Says what became of a peer that is gone.
  std::string FateOf(int peer) const;

  const int rank;
  // Ends the waits that are not the transport's. It is set before the first call.
  std::function<void()> on_failure = [] {};

 private:
  struct Inbox;
  struct Ring;
  struct Peer;

  Ring& RingOf(const Peer& receiver, const Peer& sender, Lane lane) const;
  bool Advance(Lane lane, Transfer& transfer);
  bool Advance(const Pending& pending, bool is_peer_gone) const;
  void ExchangeLocally(Lane lane, std::span<Transfer> transfers, std::vector<Pending>& pending, Timeout timeout);
  std::string TroubleWith(std::span<const Transfer> transfers) const;
  void LookAround(std::vector<Pending>& pending, Clock::duration idle) const;
  void ThrowIfPeerFailed() const;
  std::string LastWords(int peer) const;

  const std::vector<int64_t> names_;
  const std::shared_ptr<Remote> remote_;
  const size_t capacity_;  // Of each ring.
  std::map<int, std::unique_ptr<Peer>> peers_;
  mutable std::mutex mutex_;
  std::string failure_;
  std::atomic<bool> failed_{false};
};

}  // namespace npukit::distributed
