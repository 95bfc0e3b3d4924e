#include "torch_threads.hpp"

#include <optional>

#if __has_include(<dlfcn.h>)
#include <dlfcn.h>
#endif

namespace normkit::python {
namespace {

/// GNU's interface, which LLVM's and Intel's runtimes have too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_index)() = nullptr;
  int (*team_size)() = nullptr;

  [[nodiscard]] bool is_complete() const {
    return parallel != nullptr && thread_index != nullptr && team_size != nullptr;
  }
};

// Loads nothing: a second runtime in the process would be a second pool.
OpenMp find_openmp() {
#if __has_include(<dlfcn.h>)
  if (!import_member("torch._C", "has_openmp").is(Py_True)) return {};
  const auto look_in = [](void* library) {
    return OpenMp{
        .parallel = reinterpret_cast<decltype(OpenMp::parallel)>(dlsym(library, "GOMP_parallel")),
        .thread_index = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_thread_num")),
        .team_size = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_threads"))};
  };
  // In the loader's order, so that a preloaded runtime wins here as it does for PyTorch.
  if (const OpenMp global = look_in(RTLD_DEFAULT); global.is_complete()) return global;
  const nb::str path(import_member("torch._C", "__file__"));
  if (void* torch = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return look_in(torch);
#endif
  return {};
}

struct Region {
  const OpenMp* openmp;
  int count;
  ParallelFor::Task task;
  void* argument;
};

void run_on_team(void* openmp, int count, ParallelFor::Task task, void* argument) {
  Region region{static_cast<const OpenMp*>(openmp), count, task, argument};
  const auto body = [](void* erased) {
    const Region& shared = *static_cast<const Region*>(erased);
    const int team = shared.openmp->team_size();
    for (int i = shared.openmp->thread_index(); i < shared.count; i += team) {
      shared.task(shared.argument, i);
    }
  };
  // The whole team, as in PyTorch: GNU's runtime ends the threads that a smaller one leaves out.
  region.openmp->parallel(body, &region, 0, 0);
}

void run_in_turn(void* /*user*/, int count, ParallelFor::Task task, void* argument) {
  for (int i = 0; i < count; ++i) task(argument, i);
}

}  // namespace

nb::handle as_pytorch() {
  static const nb::handle marker =
      immortal(checked(PyObject_CallNoArgs(reinterpret_cast<PyObject*>(&PyBaseObject_Type))));
  return marker;
}

ParallelFor torch_threads() {
  // The GIL guards these. A static initializer's own lock could deadlock with it.
  static nb::handle get_count;
  static std::optional<OpenMp> openmp;
  if (!openmp) {
    get_count = import_member("torch", "get_num_threads");
    openmp = find_openmp();
  }
  const int count = nb::cast<int>(get_count());
  if (count <= 1) return {.run = run_in_turn};
  if (!openmp->is_complete()) return {};
  return {.run = run_on_team, .user = &*openmp, .threads = count};
}

}  // namespace normkit::python
