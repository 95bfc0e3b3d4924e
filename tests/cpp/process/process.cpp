#include "process/process.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

namespace normkit::test {
namespace {

constexpr unsigned kChildSeconds = 60;

pid_t fork_without_buffered_output() {
  (void)std::fflush(nullptr);
  const pid_t id = fork();
  if (id < 0) throw std::system_error(errno, std::generic_category(), "fork");
  return id;
}

}  // namespace

Index thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

Index resident_bytes() {
  Index mapped = 0;
  Index resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

Child::Child(const std::function<void()>& body) : id_(fork_without_buffered_output()) {
  if (id_ != 0) return;
  alarm(kChildSeconds);
  EXPECT_NO_THROW(body());
  (void)std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

Child::~Child() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

testing::AssertionResult Child::succeeds() {
  int status = -1;
  waitpid(std::exchange(id_, 0), &status, 0);
  if (status == 0) return testing::AssertionSuccess();
  const bool hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  return testing::AssertionFailure()
         << "the child " << (hung ? "hung" : "failed") << ": " << status;
}

}  // namespace normkit::test
