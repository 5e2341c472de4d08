// A send or recv of a CPU tensor, which Gloo carries out. Ctrl-C and the group's failure end a wait for it.
#pragma once

#include "distributed/csrc/queue.h"

namespace npukit::distributed {

class HostMessage final : public c10d::Work {
 public:
  HostMessage(std::string name, c10::intrusive_ptr<c10d::Work> operation, Transport::Pending pending,
              std::shared_ptr<Transport> transport, Timeout timeout)
      : name_(std::move(name)),
        operation_(std::move(operation)),
        pending_(std::move(pending)),
        transport_(std::move(transport)),
        timeout_(timeout) {}

  // A message that is given up would block its connection, so a wait that throws fails the group.
  bool wait(Timeout timeout) override {
    if (isCompleted() && isSuccess()) {
      return true;
    }
    try {
      RunInCaller(*transport_, name_,
                  [&] { transport_->Await({pending_}, timeout == kNoTimeout ? timeout_ : timeout); });
    } catch (const c10::Error&) {
      finishAndThrow(std::current_exception());
    }
    finish();
    synchronize();
    return true;
  }

  int sourceRank() const override { return operation_->sourceRank(); }

 private:
  const std::string name_;
  const c10::intrusive_ptr<c10d::Work> operation_;
  const Transport::Pending pending_;
  const std::shared_ptr<Transport> transport_;
  const Timeout timeout_;
};

}  // namespace npukit::distributed
