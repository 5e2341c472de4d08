#include "distributed/csrc/collective.h"

#include <algorithm>
#include <cstring>

#include "core/vm/float_mode.h"

namespace npukit::distributed {
namespace {

using std::to_string;

// Up to this many bytes, an all-reduce is quicker in one round, in which every rank does all the arithmetic.
constexpr size_t kLargestInOneRound = 16 << 10;

// The sizes of what goes one way between two ranks.
struct Load {
  void Add(Bytes bytes) { total += bytes.size(), digest = digest * 1000003 + bytes.size(); }
  bool operator==(const Load&) const = default;

  uint64_t total = 0, digest = 0;
};

struct Header {
  char call[92] = {};
  int32_t tag = 0;
  Load sends, expects;
};

Bytes BytesOf(Header& header) { return std::as_writable_bytes(std::span(&header, 1)); }

void Check(const Transport& transport, int peer, const Header& ours, const Header& theirs) {
  const std::string name = transport.NameOf(peer);
  if (std::strcmp(ours.call, theirs.call) != 0) throw std::runtime_error(name + " called " + theirs.call + " instead");
  if (theirs.sends != ours.expects) {
    throw std::runtime_error(name + " sends " + to_string(theirs.sends.total) +
                             " bytes, but this rank's tensors take " + to_string(ours.expects.total) +
                             " from it, or are of other sizes");
  }
  if (theirs.expects != ours.sends) {
    throw std::runtime_error(name + " expects " + to_string(theirs.expects.total) +
                             " bytes, but this rank's tensors give it " + to_string(ours.sends.total) +
                             ", or are of other sizes");
  }
}

Bytes Part(Bytes bytes, size_t offset, size_t most) {
  return bytes.subspan(std::min(offset, bytes.size()))
      .first(std::min(most, bytes.size() - std::min(offset, bytes.size())));
}

class Collective {
 public:
  Collective(Transport& transport, Lane lane, Timeout timeout)
      : transport_(transport), lane_(lane), timeout_(timeout), rank_(transport.rank), size_(transport.size()) {}

  void Agree(const std::string& call, std::span<const Step> steps) {
    std::vector<Header> ours(size_), theirs(size_);
    for (int peer = 0; peer < size_; ++peer) {
      call.copy(ours[peer].call, sizeof ours[peer].call - 1);
      for (const Step& step : steps)
        ours[peer].sends.Add(step.sends[peer]), ours[peer].expects.Add(step.receives[peer]);
    }
    Move([&](int peer) { return BytesOf(ours[peer]); }, [&](int peer) { return BytesOf(theirs[peer]); });
    for (int peer = 0; peer < size_; ++peer) Check(transport_, peer, ours[peer], theirs[peer]);
  }

  void Run(const Step& step) {
    if (step.reducer) return Reduce(step);
    Move([&](int peer) { return step.sends[peer]; }, [&](int peer) { return step.receives[peer]; });
  }

 private:
  template <class Source, class Target>
  void Move(const Source& source, const Target& target) {
    if (pacer_.IsDue()) runtime::CheckInterrupt();
    transfers_.clear();
    for (int i = 1; i < size_; ++i) {
      const int peer = (rank_ + i) % size_;
      transfers_.insert(transfers_.end(), {{peer, source(peer), true}, {peer, target(peer), false}});
    }
    transport_.Exchange(lane_, transfers_, timeout_);
    const Bytes from = source(rank_), to = target(rank_);
    if (!from.empty() && from.data() != to.data())
      std::memmove(to.data(), from.data(), std::min(from.size(), to.size()));
  }

  // In chunks, whose terms stay in the cache. In an all-reduce each rank combines a share, and hands it round.
  void Reduce(const Step& step) {
    std::vector<Bytes> shares = step.sends;
    Bytes result = step.receives[rank_];
    const bool hands_round = step.element_size && result.size() > kLargestInOneRound;
    if (hands_round) {
      const size_t each = (result.size() / step.element_size + size_ - 1) / size_ * step.element_size;
      for (int peer = 0; peer < size_; ++peer) shares[peer] = Part(result, peer * each, each);
      result = shares[rank_];
    }
    size_t longest = 0;
    for (const Bytes share : shares) longest = std::max(longest, share.size());
    const size_t chunk = std::min<size_t>(transport_.is_local() ? 128 << 10 : 2 << 20, (longest + 63) / 64 * 64);
    thread_local std::vector<std::byte> scratch;
    scratch.resize(std::max(scratch.size(), chunk * size_));
    std::vector<const std::byte*> terms(size_);
    for (size_t offset = 0; offset < longest; offset += chunk) {
      const auto share_of = [&](int peer) { return Part(shares[peer], offset, chunk); };
      const Bytes out = Part(result, offset, chunk);
      const auto term_of = [&](int peer) {
        return peer == rank_ ? share_of(peer) : Bytes(&scratch[peer * chunk], out.size());
      };
      Move(share_of, term_of);
      for (int peer = 0; peer < size_; ++peer) terms[peer] = term_of(peer).data();
      {
        const vm::DefaultFloatMode float_mode;
        step.reducer(out.data(), terms, out.size());
      }
      if (hands_round) Move([&](int) { return out; }, share_of);
    }
  }

  Transport& transport_;
  const Lane lane_;
  const Timeout timeout_;
  const int rank_, size_;
  std::vector<Transfer> transfers_;
  Pacer pacer_;
};

void Pass(Transport& transport, const Transfer& transfer, Timeout timeout) {
  transport.Exchange(kMessages, {&transfer, 1}, timeout);
}

}  // namespace

void RunCollective(Transport& transport, Lane lane, const std::string& call, std::span<const Step> steps,
                   Timeout timeout) {
  Collective collective(transport, lane, timeout);
  collective.Agree(call, steps);
  for (const Step& step : steps) collective.Run(step);
}

void Send(Transport& transport, int peer, int tag, const std::string& dtype, Bytes bytes, Timeout timeout) {
  Header header;
  dtype.copy(header.call, sizeof header.call - 1);
  header.tag = tag;
  header.sends.Add(bytes);
  Pass(transport, {peer, BytesOf(header), true}, timeout);
  Pass(transport, {peer, bytes, true}, timeout);
}

void Mailbox::Receive(Transport& transport, int peer, int tag, const std::string& dtype, Bytes bytes, Timeout timeout) {
  const auto check = [&](const std::string& sent, size_t size) {
    if (sent == dtype && size == bytes.size()) return;
    throw std::runtime_error(transport.NameOf(peer) + " sent " + to_string(size) + " bytes of " + sent +
                             ", but this rank's tensor is " + to_string(bytes.size()) + " bytes of " + dtype);
  };
  if (const auto found = std::ranges::find(early_, tag, &Early::tag); found != early_.end()) {
    check(found->dtype, found->bytes.size());
    std::ranges::copy(found->bytes, bytes.begin());
    return void(early_.erase(found));
  }
  while (true) {
    Header header;
    Pass(transport, {peer, BytesOf(header), false}, timeout);
    if (header.tag == tag)
      return check(header.call, header.sends.total), Pass(transport, {peer, bytes, false}, timeout);
    Early& early = early_.emplace_back(header.tag, header.call, std::vector<std::byte>(header.sends.total));
    Pass(transport, {peer, early.bytes, false}, timeout);
  }
}

}  // namespace npukit::distributed
