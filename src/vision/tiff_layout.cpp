// Which of a TIFF's directories make up its image.

#include <algorithm>

#include "core/fail.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {
namespace {

/// MetaMorph's, with an entry for each plane.
constexpr std::uint32_t stk_planes_tag = 33629;

enum class Role : std::uint8_t { page, reduced, validity_mask };

struct Directory {
  std::uint64_t offset;
  Role role;
  std::int64_t height;
  std::int64_t width;

  [[nodiscard]] std::int64_t longest_side() const { return std::max(height, width); }
  [[nodiscard]] bool has_size_of(const Directory& other) const {
    return height == other.height && width == other.width;
  }
};

Role role_of(const Tiff& tiff) {
  const auto type = tiff.field<std::uint32_t>(TIFFTAG_SUBFILETYPE);
  if ((type & FILETYPE_REDUCEDIMAGE) != 0) return Role::reduced;
  return (type & FILETYPE_MASK) != 0 ? Role::validity_mask : Role::page;
}

/// All directories, or those up to the page after `last_page`. One that cannot be read is refused,
/// since it may be the rest of a stack.
std::vector<Directory> list_directories(const Tiff& tiff, std::optional<std::int64_t> last_page) {
  std::vector<Directory> list;
  for (std::int64_t page = -1;; tiff.require(TIFFReadDirectory(tiff) == 1)) {
    list.push_back({TIFFCurrentDirOffset(tiff), role_of(tiff), tiff.height(), tiff.width()});
    if (list.back().role == Role::page) ++page;
    if (last_page && *last_page >= 0 && page > *last_page) return list;
    if (TIFFLastDirectory(tiff) == 0) continue;
    // An overview or a mask that was saved by itself is its file's image.
    if (page < 0) list.front().role = Role::page;
    return list;
  }
}

/// The pages that are not merely smaller copies, which some writers do not flag.
std::vector<Directory> full_size(std::vector<Directory> pages) {
  const Directory largest = *std::ranges::max_element(pages, {}, &Directory::longest_side);
  std::erase_if(pages, [&](const Directory& page) {
    return page.height <= largest.height && page.width <= largest.width &&
           !page.has_size_of(largest);
  });
  return pages;
}

/// A page's mask follows it. That of a file's only image may be anywhere.
std::optional<std::uint64_t> validity_mask_of(const Tiff& tiff, const std::vector<Directory>& list,
                                              const Directory& page, bool is_only_image) {
  auto first = list.begin();
  auto last = list.end();
  if (!is_only_image) {
    first = std::ranges::find(list, page.offset, &Directory::offset) + 1;
    last = std::ranges::find(first, last, Role::page, &Directory::role);
  }
  const auto mask = std::ranges::find(first, last, Role::validity_mask, &Directory::role);
  if (mask == last) return std::nullopt;
  if (!mask->has_size_of(page))
    tiff.source.refuse("has a validity mask of another size than its image");
  return mask->offset;
}

void require_flat(const Tiff& tiff) {
  const auto stk = tiff.foreign_tag(stk_planes_tag);
  const std::int64_t planes =
      std::max(tiff.field<std::uint32_t>(TIFFTAG_IMAGEDEPTH, 1), stk ? stk->count : 1);
  if (planes > 1) {
    tiff.source.refuse(fmt::format("is a stack of {} planes in one directory", planes),
                       "save it from ImageJ, or as an OME-TIFF");
  }
}

/// The pages of an image's planes, in their order.
std::vector<std::uint64_t> ordered_pages(const Tiff& tiff, const std::vector<Directory>& list,
                                         const std::vector<Directory>& pages,
                                         const std::vector<std::int64_t>& order) {
  std::vector<std::uint64_t> offsets(pages.size());
  std::ranges::transform(pages, offsets.begin(), &Directory::offset);
  if (order.empty()) return offsets;
  std::vector<std::uint64_t> ordered(order.size());
  std::ranges::transform(order, ordered.begin(), [&](std::int64_t i) {
    return i >= 0 && i < std::ssize(list) ? list[i].offset : 0;
  });
  if (!std::ranges::is_permutation(ordered, offsets))
    tiff.source.refuse("is damaged: its description puts planes on pages that it lacks");
  return ordered;
}

/// The directories of a file, those of its pages of full size, and what it says of them.
struct Pages {
  explicit Pages(const Tiff& tiff) {
    // Spool's own descriptions of images are comments.
    const bool is_comment = tiff.text(TIFFTAG_SOFTWARE) == tiff_software;
    const std::string description = tiff.text(TIFFTAG_IMAGEDESCRIPTION);
    list = pages = list_directories(tiff, std::nullopt);
    std::erase_if(pages, [](const Directory& directory) { return directory.role != Role::page; });
    pages = full_size(std::move(pages));
    tiff.turn_to(pages.front().offset);
    if (!is_comment) planes = described_planes(tiff, description);
  }

  std::vector<Directory> list;
  std::vector<Directory> pages;
  TiffPlanes planes;
};

}  // namespace

bool has_stack(const Tiff& tiff) {
  const Pages found(tiff);
  const std::int64_t count = std::ssize(found.pages);
  return found.planes.are_channels ? count > found.planes.count
                                   : count > 1 || found.planes.count > 1;
}

std::pair<TiffLayout, TiffPlanes> find_stack(const Tiff& tiff) {
  const Pages found(tiff);
  require_flat(tiff);
  const bool is_run = found.pages.size() == 1 && found.planes.may_share_directory;
  const bool is_whole = std::ssize(found.planes.order) == std::ssize(found.pages);
  return {{ordered_pages(tiff, found.list, found.pages,
                         is_whole ? found.planes.order : std::vector<std::int64_t>()),
           is_run ? found.planes.count : 1, std::nullopt, true},
          found.planes};
}

TiffLayout find_image(const Tiff& tiff, std::optional<std::int64_t> page) {
  // Spool's own descriptions are comments, which may have been copied from any file.
  const bool is_own = tiff.text(TIFFTAG_SOFTWARE) == tiff_software;
  std::string description = tiff.text(TIFFTAG_IMAGEDESCRIPTION);
  const std::vector<Directory> list = list_directories(tiff, page);
  std::vector<Directory> pages = list;
  std::erase_if(pages, [](const Directory& directory) { return directory.role != Role::page; });
  const bool picks_page = page && pages.size() > 1;
  if (page && (*page < 0 || *page >= std::ssize(pages))) {
    tiff.source.refuse(
        fmt::format("has no page {}: it has {}, counted from 0", *page, pages.size()));
  }
  pages = page ? std::vector{pages[*page]} : full_size(std::move(pages));
  const Directory& first = pages.front();
  TiffLayout layout = {{first.offset}, 1, validity_mask_of(tiff, list, first, !picks_page)};
  tiff.turn_to(first.offset);
  require_flat(tiff);
  if (picks_page) return layout;

  if (std::string own = tiff.text(TIFFTAG_IMAGEDESCRIPTION); !own.empty())
    description = std::move(own);
  const TiffPlanes planes = is_own ? TiffPlanes() : described_planes(tiff, description);
  const std::int64_t count = std::ssize(pages);
  if (count == 1 && planes.count == 1) return layout;
  if (count == 1 && planes.may_share_directory) {
    if (!planes.are_channels) {
      tiff.source.refuse(fmt::format("is a stack of {} planes in one directory", planes.count),
                         "read it with load_volume");
    }
    layout.planes_per_page = planes.count;
    return layout;
  }
  if (planes.are_channels && count < planes.count) {
    tiff.source.refuse(fmt::format("has pages for only {} of its {} channels", count, planes.count),
                       "save all its channels in one file");
  }
  if (!planes.are_channels || count != planes.count) {
    tiff.source.refuse(fmt::format("is a stack of {} pages", std::max(count, planes.count)),
                       "read it with load_volume, or read one page with the option page");
  }
  if (count > most_tiff_channels) {
    tiff.source.refuse(
        fmt::format("has {} channels, but the limit is {}", count, most_tiff_channels));
  }
  layout.pages = ordered_pages(tiff, list, pages, planes.order);
  return layout;
}

}  // namespace spool::detail
