// Not GoogleTest's own, since Zig's linker for macOS doesn't look for `main` in an archive.
#include <gtest/gtest.h>

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
