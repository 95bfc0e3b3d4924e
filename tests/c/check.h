/* Assertions for the tests in C. A program returns `failures != 0`. */
#pragma once

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "normkit/normkit.h"

static int failures;

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK((call) == NORMKIT_OK)
#define CHECK_REFUSED(call, status, words) \
  CHECK((call) == (status) && strstr(normkit_last_error(), (words)) != NULL)
#define CHECK_INVALID(call, words) CHECK_REFUSED(call, NORMKIT_INVALID_VALUE, words)
#define CHECK_VALUES(found, ...)                         \
  CHECK(are_near((found), (const double[]){__VA_ARGS__}, \
                 sizeof((const double[]){__VA_ARGS__}) / sizeof(double)))

static inline void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  ++failures;
  printf("%s:%d: failed: %s\n  last error: %s\n", file, line, condition, normkit_last_error());
}

/* Loose, since these tests are of how arguments arrive; the C++ suite judges accuracy. */
static inline int are_near(const double* found, const double* expected, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!(fabs(found[i] - expected[i]) <= 1e-12)) return 0;
  }
  return 1;
}

static inline normkit_tensor doubles(const double* data, int rank, const int64_t* shape) {
  const normkit_tensor tensor = NORMKIT_TENSOR_INIT(data, NORMKIT_FLOAT64, rank, shape);
  return tensor;
}
