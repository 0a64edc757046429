// Shows what training would read, and reports every problem instead of only the first.

#include "commands.hpp"
#include "dataset.hpp"

namespace segment {

int check(const DataOptions& options) {
  int problems = 0;
  const auto attempt = [&](const std::function<void()>& part) {
    try {
      part();
    } catch (const std::runtime_error& error) {
      std::fflush(stdout);
      fmt::print(stderr, "problem: {}\n", message_of(error));
      ++problems;
    }
  };

  const Split split(options, SIZE_MAX);
  std::vector<MaskFile> masks;
  fmt::print("{} pairs, of which {} are held out:\n", split.pairs.size(),
             std::ranges::count(split.is_held_out, true));
  for (std::size_t i = 0; i < split.pairs.size(); ++i) {
    const Pair& pair = split.pairs[i];
    fmt::print("  {}  {}{}\n", shown(pair.image), shown(pair.mask),
               split.is_held_out[i] ? "  (held out)" : "");
    attempt([&] {
      const Tensor places = std::exchange(masks.emplace_back(pair.mask, options).places, {});
      require_same_size(pair, read_picture(pair.image), places);
    });
  }
  if (!masks.empty()) {
    attempt([&] {
      const Census census(masks, options);
      fmt::print("Mask values:\n");
      census.print();
      fmt::print("That makes {} classes.\n", census.classes().count());
    });
  }
  if (problems > 0)
    throw std::runtime_error(fmt::format("found {} problem{}", problems, problems == 1 ? "" : "s"));
  return 0;
}

}  // namespace segment
