#include "support/refusal.hpp"

#include "support/operator.hpp"

namespace normkit::test {

testing::AssertionResult throws(const std::function<void()>& action, ErrorCode code,
                                const std::vector<std::string>& words) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ", not "
                                         << static_cast<int>(code) << ", came with: " << message;
    }
    for (const std::string& word : words) {
      if (message.find(word) == std::string::npos) {
        return testing::AssertionFailure() << '"' << word << "\" is missing from: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

testing::AssertionResult is_refused(const PlacedCall& placed, ErrorCode code,
                                    std::vector<std::string> words, const Context& context) {
  words.push_back(std::string(placed.call().op->name) + ": ");
  testing::AssertionResult thrown = throws([&] { placed.run(context); }, code, words);
  return thrown ? placed.is_untouched() : thrown << "\nin a spoiled " << to_string(placed.call());
}

}  // namespace normkit::test
