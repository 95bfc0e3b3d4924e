/* A library that holds normkit may be closed while the pool's threads live, and opened again. */
#include <dlfcn.h>
#include <normkit/normkit.h>
#include <stdio.h>
#include <time.h>

enum { kRows = 256, kWidth = 1024 };

typedef normkit_status SetNumThreads(int);
typedef normkit_status LpNormalize(const normkit_tensor*, const normkit_tensor*,
                                   const normkit_lp_normalize_options*, const normkit_context*);

static int normalizes_on_threads(void* library) {
  SetNumThreads* set_num_threads = NULL;
  LpNormalize* lp_normalize = NULL;
  *(void**)&set_num_threads = dlsym(library, "normkit_set_num_threads");
  *(void**)&lp_normalize = dlsym(library, "normkit_lp_normalize");
  if (set_num_threads == NULL || lp_normalize == NULL) return 0;

  static float values[kRows * kWidth];
  for (int i = 0; i < kRows * kWidth; ++i) values[i] = 2;
  const int64_t shape[] = {kRows, kWidth};
  const normkit_tensor x = NORMKIT_TENSOR_INIT(values, NORMKIT_FLOAT32, 2, shape);
  if (set_num_threads(4) != NORMKIT_OK || lp_normalize(&x, &x, NULL, NULL) != NORMKIT_OK) return 0;
  return values[0] == 1.0F / 32 && values[kRows * kWidth - 1] == 1.0F / 32;
}

int main(int argc, char** argv) {
  for (int round = 0; round < 20; ++round) {
    void* const library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
    if (library == NULL || !normalizes_on_threads(library) || dlclose(library) != 0) {
      const char* const reason = dlerror();
      printf("round %d failed: %s\n", round, reason != NULL ? reason : "a wrong result");
      return 1;
    }
    /* The workers are still spinning, or have yet to start. */
    const struct timespec pause = {0, 5000000};
    nanosleep(&pause, NULL);
  }
  return 0;
}
