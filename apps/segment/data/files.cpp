#include "data/files.hpp"

#include <algorithm>
#include <deque>
#include <spool/vision.hpp>
#include <unordered_set>

#include "data/channels.hpp"
#include "data/names.hpp"
#include "model/reader.hpp"
#include "model/text.hpp"

namespace spool::segment {
namespace {

namespace fs = std::filesystem;

/// For paths that have no links or dots in them.
bool is_below(const fs::path& inner, const fs::path& outer) {
  return !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

/// Links wait until all that is really there has been seen, so that a file keeps its own name.
class Walk {
 public:
  Walk(const fs::path& folder, Leftovers& skipped, const fs::path& other)
      : root_(fs::canonical(folder)), skipped_(skipped) {
    if (fs::is_directory(other) && !fs::equivalent(folder, other)) other_ = fs::canonical(other);
    enter(folder, root_);
    for (; !links_.empty(); links_.pop_front()) follow(links_.front());
  }

  Listing listing;

 private:
  void enter(const fs::path& folder, const fs::path& real) {
    if (real == other_ || (is_below(real, other_) && !is_below(root_, other_))) return;
    if (!seen_.insert(real).second) {
      skipped_["that link to folders already listed"].push_back(folder);
      return;
    }
    std::vector<fs::directory_entry> entries(fs::directory_iterator(folder), {});
    std::ranges::sort(entries, {},
                      [](const auto& entry) -> auto& { return entry.path().native(); });
    for (const fs::directory_entry& entry : entries) {
      const std::string name = entry.path().filename();
      if (name.starts_with('.') || name == "__MACOSX") continue;
      if (entry.is_symlink()) {
        links_.push_back(entry.path());
      } else if (entry.is_directory()) {
        enter(entry.path(), real / name);
      } else {
        add(entry.path(), real / name, entry.is_regular_file());
      }
    }
  }

  void follow(const fs::path& link) {
    std::error_code error;
    const fs::path real = fs::canonical(link, error);
    if (error) {
      skipped_["that link to nothing"].push_back(link);
    } else if (!fs::is_directory(real)) {
      add(link, real, fs::is_regular_file(real));
    } else if (is_below(root_, real) || is_below(fs::canonical(link.parent_path()), real)) {
      skipped_["that link to folders above them"].push_back(link);
    } else {
      enter(link, real);
    }
  }

  void add(const fs::path& file, const fs::path& real, bool is_regular) {
    static const std::set<std::string> extensions = {".png",    ".jpg",  ".jpeg", ".tif",
                                                     ".tiff",   ".bmp",  ".gif",  ".nii",
                                                     ".nii.gz", ".nrrd", ".nhdr"};
    const std::string extension = lower(file.native().substr(stem_of(file).size()));
    // nnU-Net's spacing of a stack, which is read with that.
    if (extension == ".json" &&
        (fs::exists(stem_of(file) + "_0000.tif") || fs::exists(stem_of(file) + "_0000.tiff")))
      return;
    if (is_regular && extension == ".json") {
      listing.json.push_back(file);
    } else if (is_regular && (extensions.contains(extension) || vision::is_image(file) ||
                              vision::is_volume(file))) {
      listing.images.push_back(file);
      if (!seen_.insert(real).second) listing.repeats.insert(file);
    } else if (!fs::exists(stem_of(file) + ".nhdr") && !fs::exists(stem_of(file) + ".hdr") &&
               !fs::exists(stem_of(file) + ".hdr.gz")) {
      // Beside a header, it is that volume's samples.
      skipped_["that are not images"].push_back(file);
    }
  }

  fs::path root_;
  fs::path other_;
  Leftovers& skipped_;
  std::unordered_set<std::string> seen_;
  std::deque<fs::path> links_;
};

}  // namespace

Listing list_files(const fs::path& folder, Leftovers& skipped, const fs::path& other) {
  if (!fs::is_directory(folder)) refuse(fmt::format("{} is not a folder", shown(folder)));
  Listing listing = std::move(Walk(folder, skipped, other).listing);
  std::ranges::sort(listing.images);
  std::ranges::sort(listing.json);
  return listing;
}

std::map<std::string, Paths> find_images(const fs::path& place,
                                         const std::vector<std::string>& channel_files) {
  const bool is_file = fs::is_regular_file(place);
  const fs::path folder = is_file ? place.parent_path() : place;
  Leftovers skipped;
  Listing listing =
      is_file ? Listing{channels_beside(place, channel_files), {}, {}} : list_files(place, skipped);
  if (listing.images.empty()) refuse_no_images(place);
  for (const fs::path& file : listing.json) skipped["that are not images"].push_back(file);
  const std::map<fs::path, Paths> others = take_other_channels(listing.images, channel_files);
  std::map<std::string, Paths> named;
  for (const fs::path& file : listing.images) {
    if (listing.repeats.contains(file) || (!others.empty() && !others.contains(file))) {
      skipped[listing.repeats.contains(file) ? "that link to images already listed"
                                             : "that are none of the channels"]
          .push_back(file);
      continue;
    }
    std::string name = stem_of(is_file ? file.filename() : file.lexically_relative(folder));
    Paths files = {file};
    if (!others.empty()) {
      std::ranges::copy(others.at(file), std::back_inserter(files));
      name.resize(name.size() - channel_files[0].size());
      // In `case/t1.nii`, the folder alone names the case.
      if (name.empty() || name.ends_with('/')) name += "mask";
    }
    if (const auto [first, is_new] = named.emplace(name, files); !is_new) {
      refuse(fmt::format("{} and {} have the same name", shown(first->second[0]), shown(file)),
             "remove or rename one");
    }
  }
  warn_of(skipped, 3);
  return named;
}

bool is_within(const fs::path& inner, const fs::path& outer) {
  const fs::path real = (fs::weakly_canonical(fs::absolute(outer)) / "").parent_path();
  for (fs::path at = fs::absolute(inner); at.has_relative_path(); at = at.parent_path()) {
    // What comes before a ".." is not above the path.
    if (is_below(fs::weakly_canonical(at), real)) return true;
    if (at.filename() == "..") break;
  }
  return false;
}

void warn_of(const Leftovers& skipped, std::size_t most) {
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

void refuse_no_images(const fs::path& folder) {
  refuse(fmt::format("there are no PNG, JPEG, TIFF, BMP, GIF, NIfTI or NRRD files in {}",
                     shown(folder)));
}

}  // namespace spool::segment
