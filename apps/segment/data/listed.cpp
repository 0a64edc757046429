#include "data/listed.hpp"

#include <algorithm>
#include <unordered_map>

#include "model/text.hpp"

namespace spool::segment {

namespace fs = std::filesystem;

std::vector<std::optional<std::size_t>> find_listed(const AnnotationFile& file,
                                                    const fs::path& path,
                                                    const std::vector<Name>& images,
                                                    const fs::path& folder) {
  const auto name_of = [&](std::size_t i) {
    return fs::path(images[i].stem + images[i].extension);
  };
  std::unordered_map<std::string, std::size_t> by_path;
  std::unordered_map<std::string, std::vector<std::size_t>> by_name;
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (!by_path.emplace(name_of(i), i).second)
      refuse(shown(folder) + " has two files named " + shown(name_of(i)), "remove one");
    by_name[name_of(i).filename()].push_back(i);
  }

  std::vector<std::optional<std::size_t>> found(images.size());
  const auto claim = [&](std::size_t image, std::size_t entry) {
    if (const std::optional<std::size_t> earlier = std::exchange(found[image], entry)) {
      refuse(fmt::format("{} lists both {} and {}, and either could be {}", shown(path),
                         shown(file.entries[*earlier].file_name),
                         shown(file.entries[entry].file_name), shown(folder / name_of(image))),
             "list each image once, by its path below --images");
    }
  };
  const fs::path root = composed(fs::canonical(folder));
  const fs::path beside = composed(fs::canonical(fs::absolute(path).parent_path()));
  std::vector<std::pair<std::size_t, fs::path>> by_name_only;
  for (std::size_t e = 0; e < file.entries.size(); ++e) {
    std::string text = file.entries[e].file_name;
    std::ranges::replace(text, '\\', '/');
    const fs::path listed = fs::path(composed(text)).lexically_normal();
    auto image = by_path.find((beside / listed).lexically_normal().lexically_relative(root));
    if (image == by_path.end()) image = by_path.find(listed);
    if (image == by_path.end()) {
      by_name_only.emplace_back(e, listed);
    } else {
      claim(image->second, e);
    }
  }

  const std::vector<std::optional<std::size_t>> by_whole_path = found;
  for (const auto& [entry, listed] : by_name_only) {
    const auto namesakes = by_name.find(listed.filename());
    if (namesakes == by_name.end()) continue;
    std::optional<std::size_t> image;
    if (namesakes->second.size() == 1) image = namesakes->second[0];
    // Of several, the end of a path from another machine may tell which is meant.
    for (std::string tail = listed; !image && tail.find('/') != std::string::npos;) {
      if (by_path.contains(tail)) image = by_path.at(tail);
      tail.erase(0, tail.find('/') + 1);
    }
    if (!image) {
      refuse(fmt::format("{} lists {}, which could be {} or {}", shown(path), shown(listed),
                         shown(folder / name_of(namesakes->second[0])),
                         shown(folder / name_of(namesakes->second[1]))),
             "give the folder of the files that it lists as --images");
    }
    if (!by_whole_path[*image]) claim(*image, entry);
  }
  return found;
}

}  // namespace spool::segment
