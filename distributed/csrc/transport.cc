#include "distributed/csrc/transport.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>

namespace npukit::distributed {

using namespace std::chrono_literals;

struct alignas(64) Transport::Inbox {
  void RingBell() {
    ++bell;
    if (sleepers > 0) syscall(SYS_futex, &bell, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
  }

  // Until the bell is rung again, or it is time to look whether the others still live.
  void Sleep(uint32_t seen) {
    constexpr timespec kNap = {0, 20'000'000};
    ++sleepers;
    syscall(SYS_futex, &bell, FUTEX_WAIT, seen, &kNap, nullptr, 0);
    --sleepers;
  }

  std::atomic<uint32_t> bell, sleepers, failed;
  char reason[kLongestReason];
};

// One writer and one reader. Its bytes follow it.
struct Transport::Ring {
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }

  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> read;
};

struct Transport::Peer {
  Peer(const Neighbour& neighbour, size_t place, size_t size) : place(place), size(size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, neighbour.inbox, 0);
    if (memory == MAP_FAILED)
      throw std::system_error(errno, std::generic_category(), "npuccl cannot map shared memory");
    inbox = static_cast<Inbox*>(memory);
    for (const int watcher : neighbour.watchers) watchers.push_back({fcntl(watcher, F_DUPFD_CLOEXEC, 0), POLLIN, 0});
  }
  ~Peer() {
    munmap(inbox, size);
    for (const pollfd& watcher : watchers) close(watcher.fd);
  }

  bool IsGone() const {
    std::vector<pollfd> copy = watchers;
    return poll(copy.data(), copy.size(), 0) > 0;
  }

  const size_t place, size;
  Inbox* inbox;
  std::vector<pollfd> watchers;
};

namespace {

// A rank may abort as soon as it has done its share of a collective. So its failure ends a wait for other ranks only
// once that has stalled for this long.
constexpr Timeout kPatienceAfterFailure = 1s;

// Small enough to stay in a cache between its writer and its reader.
size_t RingCapacity(size_t neighbours) {
  return std::clamp<size_t>((1 << 20) / std::max<size_t>(neighbours, 1) / 4096, 16, 128) * 4096;
}

}  // namespace

size_t Transport::InboxSize(size_t neighbours) {
  return sizeof(Inbox) + size_t{kLaneCount} * neighbours * (sizeof(Ring) + RingCapacity(neighbours));
}

Transport::Transport(int rank, std::vector<int64_t> names, const std::map<int, Neighbour>& neighbours,
                     std::shared_ptr<Remote> remote)
    : rank(rank), names_(std::move(names)), remote_(std::move(remote)), capacity_(RingCapacity(neighbours.size())) {
  for (const auto& [peer, neighbour] : neighbours) {
    auto mapped = std::make_unique<Peer>(neighbour, peers_.size(), InboxSize(neighbours.size()));
    peers_.emplace(peer, std::move(mapped));
  }
}

Transport::~Transport() = default;

Transport::Ring& Transport::RingOf(const Peer& receiver, const Peer& sender, Lane lane) const {
  const size_t offset = (lane * peers_.size() + sender.place) * (sizeof(Ring) + capacity_);
  return *reinterpret_cast<Ring*>(reinterpret_cast<std::byte*>(receiver.inbox + 1) + offset);
}

// Moves what it can without waiting, and returns whether that was anything.
bool Transport::Advance(Lane lane, Transfer& transfer) {
  const Peer &self = *peers_.at(rank), &other = *peers_.at(transfer.peer);
  Ring& ring = transfer.sends ? RingOf(other, self, lane) : RingOf(self, other, lane);
  std::atomic<uint64_t>& mine = transfer.sends ? ring.written : ring.read;
  const uint64_t filled = ring.written - ring.read, start = mine % capacity_;
  // A part at a time, so that the other side can begin.
  const size_t count =
      std::min({transfer.bytes.size(), transfer.sends ? capacity_ - filled : filled, capacity_ - start, capacity_ / 4});
  if (count == 0) return false;
  std::byte *shared = ring.data() + start, *own = transfer.bytes.data();
  std::memcpy(transfer.sends ? shared : own, transfer.sends ? own : shared, count);
  mine += count;
  transfer.bytes = transfer.bytes.subspan(count);
  other.inbox->RingBell();
  return true;
}

bool Transport::Advance(const Pending& pending, bool is_peer_gone) const {
  try {
    return pending.progress(is_peer_gone);
  } catch (const std::exception&) {
    ThrowIfFailed();
    if (pending.peer == kAnyPeer) ThrowIfPeerFailed();
    if (pending.peer == kAnyPeer && !is_peer_gone) throw;
    throw std::runtime_error(FateOf(pending.peer));
  }
}

bool Transport::IsGone(int peer) const {
  if (peer == kAnyPeer) {
    for (int other = 0; other < size(); ++other) {
      if (other != rank && !IsGone(other)) return false;
    }
    return true;
  }
  if (peer == rank) return false;
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return remote_->IsGone(peer);
  return found->second->inbox->failed || found->second->IsGone();
}

// Why a peer that is gone has failed, or "".
std::string Transport::LastWords(int peer) const {
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return remote_->LastWords(peer);
  const Inbox& inbox = *found->second->inbox;
  return inbox.failed ? inbox.reason : "";
}

std::string Transport::FateOf(int peer) const {
  if (peer == kAnyPeer) return "every other rank has died, failed or left the group";
  const std::string reason = LastWords(peer);
  return NameOf(peer) + (reason.empty() ? " has died or left the group" : " has failed (" + reason + ")");
}

// Throws if a wait should end for a reason other than the rank that it is waiting for just now.
void Transport::LookAround(std::vector<Pending>& pending, Clock::duration idle) const {
  runtime::CheckInterrupt();
  ThrowIfFailed();
  // A peer may have done its share before it left.
  std::erase_if(pending, [&](const Pending& one) { return IsGone(one.peer) && Advance(one, true); });
  if (idle >= kPatienceAfterFailure) ThrowIfPeerFailed();
}

// Not for a peer that has only left, or died: that matters to the calls that need it.
void Transport::ThrowIfPeerFailed() const {
  for (int peer = 0; peer < size(); ++peer) {
    if (IsGone(peer) && !LastWords(peer).empty()) throw std::runtime_error(FateOf(peer));
  }
}

std::string Transport::TroubleWith(std::span<const Transfer> transfers) const {
  std::string trouble;
  for (const Transfer& transfer : transfers) {
    const Peer& peer = *peers_.at(transfer.peer);
    if (transfer.bytes.empty()) continue;
    if (peer.inbox->failed) {
      trouble = FateOf(transfer.peer);
    } else if (peer.IsGone()) {
      return FateOf(transfer.peer);
    }
  }
  return failed_ ? "the group has failed (" + failure() + ")" : trouble;
}

void Transport::ExchangeLocally(Lane lane, std::span<Transfer> transfers, std::vector<Pending>& pending,
                                Timeout timeout) {
  Inbox& inbox = *peers_.at(rank)->inbox;
  auto idle_since = Clock::now();
  Pacer pacer;
  std::string trouble;
  while (true) {
    const uint32_t bell = inbox.bell;
    bool moved = false, unfinished = false;
    for (Transfer& transfer : transfers) {
      moved |= !transfer.bytes.empty() && Advance(lane, transfer);
      unfinished |= !transfer.bytes.empty();
    }
    if (!unfinished) return;
    // A rank may have written its last bytes just before it left, so trouble counts only after one more try.
    if (!moved && !trouble.empty()) throw std::runtime_error(trouble);
    trouble.clear();
    if (moved) idle_since = Clock::now();
    const auto idle = Clock::now() - idle_since;
    if (pacer.IsDue()) LookAround(pending, idle);
    if (idle < 200us) {
      if (!moved) sched_yield();
    } else if (idle > timeout) {
      std::string late;
      for (const Transfer& transfer : transfers) {
        const std::string name = NameOf(transfer.peer) + ", ";
        if (!transfer.bytes.empty() && !late.ends_with(name)) late += name;
      }
      trouble = "it timed out waiting for " + late + "after " + std::to_string(timeout.count()) + " ms";
    } else if ((trouble = TroubleWith(transfers)).empty()) {
      inbox.Sleep(bell);
    }
  }
}

void Transport::Exchange(Lane lane, std::span<const Transfer> transfers, Timeout timeout) {
  ThrowIfFailed();
  std::vector<Transfer> local;
  std::vector<Pending> pending;
  for (const Transfer& transfer : transfers) {
    if (transfer.bytes.empty()) continue;
    if (peers_.contains(transfer.peer)) {
      local.push_back(transfer);
      continue;
    }
    try {
      pending.push_back({transfer.peer, remote_->Start(transfer, lane)});
    } catch (const std::exception&) {
      ThrowIfFailed();
      if (!IsGone(transfer.peer)) throw;
      throw std::runtime_error(FateOf(transfer.peer));
    }
  }
  if (!local.empty()) ExchangeLocally(lane, local, pending, timeout);
  if (!pending.empty()) Await(std::move(pending), timeout);
}

void Transport::Await(std::vector<Pending> pending, Timeout timeout) {
  const auto start = Clock::now();
  Pacer pacer;
  while (!pending.empty()) {
    const int peer = pending.back().peer;
    if (Advance(pending.back(), false)) {
      pending.pop_back();
      continue;
    }
    const auto idle = Clock::now() - start;
    if (idle > timeout) {
      const std::string late = peer == kAnyPeer ? "the other ranks" : NameOf(peer);
      throw std::runtime_error("it timed out waiting for " + late + ", after " + std::to_string(timeout.count()) +
                               " ms");
    }
    if (pacer.IsDue()) LookAround(pending, idle);
  }
}

void Transport::Fail(const std::string& reason) {
  {
    std::lock_guard lock(mutex_);
    if (failed_) return;
    failure_ = reason;
    failed_ = true;
  }
  if (!peers_.empty()) {
    Inbox& inbox = *peers_.at(rank)->inbox;
    reason.copy(inbox.reason, sizeof inbox.reason - 1);
    inbox.failed = true;
    for (const auto& [_, peer] : peers_) peer->inbox->RingBell();
  }
  on_failure();
  remote_->Close(reason);
}

void Transport::ThrowIfFailed() const {
  if (failed_) throw std::runtime_error("the group has failed (" + failure() + ")");
}

std::string Transport::failure() const {
  std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace npukit::distributed
