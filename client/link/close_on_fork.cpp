#include "client/link/close_on_fork.h"

#include <pthread.h>

#include <list>
#include <mutex>

namespace brickcache {
namespace {

struct ForkList {
  std::mutex mutex;
  std::list<std::vector<Descriptor*>> groups;
};

/// Never destroyed, since connections may outlive the other statics.
ForkList& fork_list() {
  static ForkList* const list = [] {
    ::pthread_atfork([] { fork_list().mutex.lock(); }, [] { fork_list().mutex.unlock(); },
                     [] {
                       for (const auto& group : fork_list().groups) {
                         for (Descriptor* descriptor : group) *descriptor = {};
                       }
                       fork_list().mutex.unlock();
                     });
    return new ForkList;
  }();
  return *list;
}

}  // namespace

Handle<void*> close_on_fork(std::vector<Descriptor*> descriptors) {
  ForkList& list = fork_list();
  const std::scoped_lock lock(list.mutex);
  return {nullptr,
          [&list, group = list.groups.insert(list.groups.end(), std::move(descriptors))](void* /*none*/) {
            const std::scoped_lock inner(list.mutex);
            list.groups.erase(group);
          }};
}

}  // namespace brickcache
