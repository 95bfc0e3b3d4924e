// Lets other Python threads run.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace normkit::python {

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Once the interpreter is exiting, Python before 3.14 ends a thread that asks for the GIL by
  // unwinding it, which would abort here. Such a thread waits for the process to end instead.
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace normkit::python
