#include "distributed/csrc/gloo_remote.h"

#include "distributed/csrc/interrupts.h"

namespace npukit::distributed {
namespace {

using namespace std::chrono_literals;

// Above the tags of users' messages between CPU tensors, which share the Gloo group. Nothing is sent on the few just
// below the watches' tag.
constexpr int kFirstLaneTag = INT32_MAX - kLaneCount, kWatchTag = kFirstLaneTag - 1;

// For the bytes that a rank sent before it left, which another interface may still be carrying.
constexpr Timeout kPatienceForLastBytes = 500ms;
constexpr Timeout kPatienceForLastWords = 200ms;
constexpr Timeout kShortestWait = 1ms;  // Zero means the group's timeout.

template <size_t kSize>
Bytes BytesOf(std::array<char, kSize>& text) {
  return std::as_writable_bytes(std::span(text));
}

std::vector<at::Tensor> TensorsOver(Bytes bytes) {
  return {at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte)};
}

}  // namespace

// Wakes the threads that are waiting in Gloo, so that they can look around.
class GlooRemote::Alarm : public std::enable_shared_from_this<Alarm> {
 public:
  bool WaitBriefly(c10d::Work& operation) {
    const Sleeper sleeper(*this, operation);
    return operation.wait(kForever);
  }

 private:
  struct Sleeper {
    Sleeper(Alarm& alarm, c10d::Work& operation) : alarm(alarm), operation(operation) {
      const std::lock_guard lock(alarm.mutex_);
      if (!alarm.is_set_) {
        alarm.worker_.Submit([self = alarm.shared_from_this()] { self->RingSoon(); });
      }
      alarm.is_set_ = true;
      alarm.awaited_.push_back(&operation);
    }
    ~Sleeper() {
      const std::lock_guard lock(alarm.mutex_);
      std::erase(alarm.awaited_, &operation);
    }

    Alarm& alarm;
    c10d::Work& operation;
  };

  void RingSoon() {
    std::this_thread::sleep_for(kCheckInterval);
    const std::lock_guard lock(mutex_);
    for (c10d::Work* operation : awaited_) {
      operation->abort();
    }
    is_set_ = false;
  }

  std::mutex mutex_;
  std::vector<c10d::Work*> awaited_;
  bool is_set_ = false;
  Worker worker_;
};

GlooRemote::GlooRemote(c10::intrusive_ptr<c10d::Backend> gloo, int interface_count, const std::vector<int>& peers)
    : gloo(std::move(gloo)), interface_count_(interface_count), alarm_(std::make_shared<Alarm>()) {
  for (const int peer : peers) {
    Watch& watch = watches_[peer];
    try {
      watch.words = Post({peer, BytesOf(watch.last_words), false}, kWatchTag);
      watch.end = Post({peer, BytesOf(watch.unused), false}, kWatchTag);
    } catch (const std::exception&) {
      // It has left already, which matters only to a call that needs it.
    }
  }
}

GlooRemote::Operation GlooRemote::Post(const Transfer& transfer, int tag) {
  std::vector<at::Tensor> tensors = TensorsOver(transfer.bytes);
  return transfer.sends ? gloo->send(tensors, transfer.peer, tag) : gloo->recv(tensors, transfer.peer, tag);
}

Progress GlooRemote::Start(const Transfer& transfer, Lane lane) { return Follow(Post(transfer, kFirstLaneTag + lane)); }

Progress GlooRemote::Follow(Operation operation) {
  return [operation = std::move(operation), alarm = alarm_](bool is_peer_gone) {
    if (!is_peer_gone) {
      return alarm->WaitBriefly(*operation);
    }
    // The alarm may have rung once more, just as the last wait ended.
    return operation->wait(kPatienceForLastBytes) || operation->wait(kPatienceForLastBytes);
  };
}

bool GlooRemote::IsGone(int peer) {
  const std::lock_guard lock(mutex_);
  Operation& end = watches_.at(peer).end;
  if (!end) {
    return true;
  }
  try {
    end->abort();
    end->wait(kForever);
    return false;
  } catch (const std::exception&) {
    end.reset();
    return true;
  }
}

std::string GlooRemote::LastWords(int peer) const {
  const Reason& words = watches_.at(peer).last_words;
  return {words.begin(), std::ranges::find(words, '\0')};
}

void GlooRemote::SendLastWords(const std::string& reason) {
  Reason words{};
  reason.copy(words.data(), words.size());
  std::vector<Operation> sends;
  for (const auto& [peer, _] : watches_) {
    try {
      sends.push_back(Post({peer, BytesOf(words), true}, kWatchTag));
    } catch (const std::exception&) {
      // That peer is gone.
    }
  }
  const Clock::time_point deadline = Clock::now() + kPatienceForLastWords;
  for (const Operation& send : sends) {
    try {
      send->wait(std::max(std::chrono::ceil<Timeout>(deadline - Clock::now()), kShortestWait));
    } catch (const std::exception&) {
      // That peer will see only that the connection has ended.
    }
  }
}

void GlooRemote::Close(const std::string& reason) {
  SendLastWords(reason);
  std::array<char, 1> unused;
  std::vector<at::Tensor> tensors = TensorsOver(BytesOf(unused));
  for (int interface = 0; interface < interface_count_; ++interface) {
    try {
      gloo->recvAnysource(tensors, kWatchTag - 1 - interface)->wait(kShortestWait);
    } catch (const std::exception&) {
      // It has timed out, as it was meant to.
    }
  }
}

}  // namespace npukit::distributed
