#include "platform/abort_trap.hpp"

#include <pthread.h>

#include <csetjmp>
#include <csignal>
#include <mutex>

namespace normkit {
namespace {

// NOLINTBEGIN(*-avoid-non-const-global-variables): a signal handler has nothing else.
std::mutex mutex;
int trapping_threads = 0;
struct sigaction previous;
// Not thread_local, whose first use in a loaded library allocates.
pthread_key_t place_key;
// NOLINTEND(*-avoid-non-const-global-variables)

void on_abort(int signal, siginfo_t* info, void* context) {
  if (void* const place = pthread_getspecific(place_key))
    siglongjmp(*static_cast<sigjmp_buf*>(place), 1);
  if ((previous.sa_flags & SA_SIGINFO) != 0) return previous.sa_sigaction(signal, info, context);
  if (previous.sa_handler == SIG_IGN) return;
  if (previous.sa_handler != SIG_DFL) return previous.sa_handler(signal);
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

class Trap {
 public:
  explicit Trap(sigjmp_buf* place) {
    [[maybe_unused]] static const int created = pthread_key_create(&place_key, nullptr);
    pthread_setspecific(place_key, place);
    // Some systems' `abort` would not run the handler of a blocked signal.
    sigset_t abort_alone;
    sigemptyset(&abort_alone);
    sigaddset(&abort_alone, SIGABRT);
    pthread_sigmask(SIG_UNBLOCK, &abort_alone, &callers_mask_);
    const std::scoped_lock lock(mutex);
    if (trapping_threads++ > 0) return;
    struct sigaction own{};
    own.sa_sigaction = on_abort;
    own.sa_flags = SA_SIGINFO | SA_NODEFER;  // So that a signal passed on is raised at once.
    struct sigaction found{};
    sigaction(SIGABRT, &own, &found);
    if (found.sa_sigaction != on_abort) previous = found;
  }
  Trap(const Trap&) = delete;
  Trap& operator=(const Trap&) = delete;

  ~Trap() {
    pthread_sigmask(SIG_SETMASK, &callers_mask_, nullptr);
    pthread_setspecific(place_key, nullptr);
    const std::scoped_lock lock(mutex);
    if (--trapping_threads > 0) return;
    struct sigaction found{};
    sigaction(SIGABRT, &previous, &found);
    // The program has set a handler of its own meanwhile.
    if (found.sa_sigaction != on_abort) sigaction(SIGABRT, &found, nullptr);
  }

 private:
  sigset_t callers_mask_{};  ///< Apple's `abort` blocks every other signal before it raises.
};

}  // namespace

bool survives(const std::function<void()>& call) {
  sigjmp_buf place;
  const Trap trap(&place);
  if (sigsetjmp(place, 0) != 0) return false;
  call();
  return true;
}

}  // namespace normkit
