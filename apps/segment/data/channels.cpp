#include "data/channels.hpp"

#include <spool/vision.hpp>

#include "model/reader.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// A file's stem without its suffix, and which that is. Of `_t1` and `_ce_t1`, the longer counts.
std::optional<std::pair<std::string, std::size_t>> channel_of(
    const fs::path& file, const std::vector<std::string>& suffixes) {
  const std::string stem = stem_of(file);
  std::optional<std::pair<std::string, std::size_t>> found;
  for (std::size_t c = 0; c < suffixes.size(); ++c) {
    const std::size_t rest = stem.size() - suffixes[c].size();
    if (stem.ends_with(suffixes[c]) && (!found || rest < found->first.size()))
      found = {stem.substr(0, rest), c};
  }
  return found;
}

}  // namespace

std::map<fs::path, Paths> take_other_channels(Paths& files,
                                              const std::vector<std::string>& suffixes) {
  std::map<std::string, Paths> images;
  std::erase_if(files, [&](const fs::path& file) {
    const auto channel = channel_of(file, suffixes);
    if (!channel) return false;
    fs::path& own =
        images.try_emplace(channel->first, suffixes.size()).first->second[channel->second];
    if (!own.empty())
      refuse(fmt::format("{} and {} have the same name", shown(own), shown(file)), "remove one");
    own = file;
    return channel->second > 0;
  });
  std::map<fs::path, Paths> others;
  for (const auto& [stem, channels] : images) {
    if (const auto missing = std::ranges::find_if(channels, &fs::path::empty);
        missing != channels.end()) {
      refuse(fmt::format("{} has no file for its channel {}",
                         shown(*std::ranges::find_if_not(channels, &fs::path::empty)),
                         shown(suffixes[missing - channels.begin()])),
             "add it, or move the image's other files away");
    }
    others[channels[0]].assign(channels.begin() + 1, channels.end());
  }
  return others;
}

Paths channels_beside(const fs::path& file, const std::vector<std::string>& suffixes) {
  const auto own = channel_of(file, suffixes);
  if (!own) return {file};
  Paths files;
  for (const std::string& suffix : suffixes) {
    const fs::path other = own->first + suffix + file.native().substr(stem_of(file).size());
    if (fs::exists(other)) files.push_back(other);
  }
  return files;
}

std::vector<std::string> numbered_channels(const Paths& images, const Paths& masks) {
  constexpr std::size_t length = 5;
  std::set<std::string> suffixes;
  std::set<fs::path> cases;
  for (const fs::path& image : images) {
    const std::string stem = stem_of(image.filename());
    if (stem.size() <= length) return {};
    suffixes.insert(stem.substr(stem.size() - length));
    cases.insert(stem.substr(0, stem.size() - length));
  }
  for (int c = 0; const std::string& suffix : suffixes) {
    if (suffix != fmt::format("_{:04}", c++)) return {};
  }
  const std::size_t matched = std::ranges::count_if(
      masks, [&](const fs::path& mask) { return cases.contains(stem_of(mask.filename())); });
  // A lone suffix on images is paired as any other is, and stays in the names of their predictions.
  if (2 * matched <= masks.size() || (suffixes.size() == 1 && !vision::is_volume(images[0])))
    return {};
  return {suffixes.begin(), suffixes.end()};
}

}  // namespace spool::segment
