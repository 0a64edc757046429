#include "files.hpp"

#include <algorithm>
#include <cctype>
#include <set>
#include <spool/vision.hpp>
#include <stdexcept>
#include "spool/format.hpp"

namespace segment {
namespace {

namespace fs = std::filesystem;
using Named = std::map<std::string, fs::path>;

std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

/// A file with an image's name counts too, so that a damaged one is reported and not skipped.
bool is_image(const fs::path& path) {
  static const std::set<std::string> extensions = {".png",  ".jpg", ".jpeg", ".tif",
                                                   ".tiff", ".bmp", ".gif"};
  return extensions.contains(lower(path.extension())) || spool::vision::is_image(path);
}

/// In order. Hidden files and folders are passed over, and other strays are noted.
Paths list_images(const fs::path& folder, Pairing& notes) {
  if (!fs::is_directory(folder))
    throw std::runtime_error(fmt::format("{} is not a folder", shown(folder)));
  Paths found;
  for (auto entry = fs::recursive_directory_iterator(folder);
       entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.') || path.filename() == "__MACOSX") {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      (is_image(path) ? found : notes.skipped["that are not images"]).push_back(path);
    } else if (entry->is_symlink()) {
      notes.skipped["that link to other folders"].push_back(path);
    }
  }
  if (found.empty())
    throw std::runtime_error(
        fmt::format("there are no PNG, JPEG, TIFF, BMP or GIF files in {}", shown(folder)));
  std::ranges::sort(found);
  return found;
}

std::string stem_of(const fs::path& path, const fs::path& folder) {
  return path.lexically_relative(folder).replace_extension();
}

/// The stem of the image that a mask belongs to, or nothing if its name lacks the suffix.
std::string owner_of(const fs::path& mask, const fs::path& folder, const std::string& suffix) {
  for (const std::string& name :
       {stem_of(mask, folder), mask.lexically_relative(folder).string()}) {
    if (lower(name).ends_with(lower(suffix))) return name.substr(0, name.size() - suffix.size());
  }
  return "";
}

void add(Named& named, const std::string& name, const fs::path& path) {
  const auto [first, is_new] = named.emplace(name, path);
  if (!is_new) {
    throw std::runtime_error(fmt::format(
        "{} and {} have the same name\n  fix  remove one; or, if one is the other's mask, "
        "give its extension as --mask-suffix",
        shown(first->second), shown(path)));
  }
}

/// The commonest way in which a mask's stem goes on after an image's.
std::string commonest_suffix(const Paths& images, const fs::path& image_folder, const Paths& masks,
                             const fs::path& mask_folder) {
  std::set<std::string> stems;
  for (const fs::path& image : images) stems.insert(stem_of(image, image_folder));
  std::map<std::string, int> counts = {{"", 0}};
  for (const fs::path& mask : masks) {
    const std::string stem = stem_of(mask, mask_folder);
    for (std::size_t at = 1; at < stem.size(); ++at) {
      if (std::isdigit(static_cast<unsigned char>(stem[at])) == 0 &&
          stems.contains(stem.substr(0, at)))
        ++counts[stem.substr(at)];
    }
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

}  // namespace

std::string shown(const fs::path& path) {
  std::string text;
  for (const unsigned char c : path.string())
    text +=
        std::iscntrl(c) != 0 ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return text;
}

bool is_within(const fs::path& inner, const fs::path& outer) {
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(inner)).lexically_relative(fs::canonical(outer));
  return !relative.empty() && *relative.begin() != "..";
}

void Pairing::warn(std::size_t most) const {
  for (const auto& [reason, listed] : skipped) {
    const std::set<fs::path> paths(listed.begin(), listed.end());
    std::string names;
    std::size_t count = 0;
    for (const fs::path& path : paths) {
      if (count++ <= most) names += (count > 1 ? ", " : "") + (count <= most ? shown(path) : "...");
    }
    fmt::print(stderr, "warning: skipping {} {}: {}\n", paths.size(), reason, names);
  }
}

Named find_images(const fs::path& folder) {
  Pairing notes;
  Named named;
  for (const fs::path& path : list_images(folder, notes)) add(named, stem_of(path, folder), path);
  notes.warn(3);
  return named;
}

Pairing pair_files(const fs::path& images, const fs::path& masks, const std::string& suffix) {
  Pairing pairing;
  Paths image_files = list_images(images, pairing);
  Paths mask_files = list_images(masks, pairing);
  const bool is_shared = fs::equivalent(images, masks);
  // Of two folders of which one holds the other, the outer leaves the inner's files to it.
  const auto leave_out = [](Paths& files, const fs::path& inner) {
    std::erase_if(files,
                  [&](const fs::path& file) { return is_within(file.parent_path(), inner); });
  };
  if (!is_shared && is_within(masks, images)) leave_out(image_files, masks);
  if (!is_shared && is_within(images, masks)) leave_out(mask_files, images);

  Named mask_of;
  for (const fs::path& mask : is_shared&& suffix.empty() ? Paths() : mask_files) {
    const std::string owner = owner_of(mask, masks, suffix);
    if (!owner.empty()) add(mask_of, owner, mask);
    if (owner.empty() && !is_shared) pairing.skipped["without the mask suffix"].push_back(mask);
  }
  Named seen;
  for (const fs::path& image : image_files) {
    if (is_shared && !suffix.empty() && !owner_of(image, images, suffix).empty()) continue;
    const std::string stem = stem_of(image, images);
    add(seen, stem, image);
    if (const auto mask = mask_of.extract(stem)) {
      pairing.pairs.push_back({image, mask.mapped()});
    } else {
      pairing.skipped["without a mask"].push_back(image);
    }
  }
  for (const auto& [owner, mask] : mask_of) pairing.skipped["without an image"].push_back(mask);
  if (pairing.pairs.empty())
    pairing.likely_suffix = commonest_suffix(image_files, images, mask_files, masks);
  return pairing;
}

}  // namespace segment
