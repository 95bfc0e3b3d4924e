/* Named arguments, written in place. */
#pragma once

#define TENSOR(name, tensor) {(name), NORMKIT_ARGUMENT_TENSOR, &(tensor), 0}
#define INT(name, value) {(name), NORMKIT_ARGUMENT_INT, &(const int64_t){value}, 0}
#define DOUBLE(name, value) {(name), NORMKIT_ARGUMENT_DOUBLE, &(const double){value}, 0}
#define STRING(name, value) {(name), NORMKIT_ARGUMENT_STRING, (value), 0}
#define LIST(...)                          \
  (const normkit_argument[]){__VA_ARGS__}, \
      sizeof((const normkit_argument[]){__VA_ARGS__}) / sizeof(normkit_argument)
#define RUN(op, ...) normkit_run((op), LIST(__VA_ARGS__), NULL)
