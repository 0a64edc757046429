// libtiff's handle, with no state that other users of libtiff in the process could see.

#include <cstring>
#include <new>

#include "core/fail.hpp"
#include "vision/tiff.hpp"

namespace spool::detail {

Tiff::Tiff(const InputFile& file) : source{file.path(), file.size()} {
  const Options options = quiet_options();
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(),
                                      static_cast<tmsize_t>(4 * file.size()) + (1 << 28));
  handle_.reset(TIFFOpenExt(file.path().c_str(), "rm", options.get()));
  require(handle_ != nullptr);
}

Tiff::Tiff(std::string& bytes, bool is_big) : source{"the image", 0}, sink_{&bytes} {
  // To link a page to the one before, libtiff reads that back.
  const auto read = [](thandle_t self, void* to, tmsize_t count) -> tmsize_t {
    Sink& sink = *static_cast<Sink*>(self);
    if (sink.position >= sink.bytes->size()) return 0;
    const std::size_t copied = sink.bytes->copy(static_cast<char*>(to), count, sink.position);
    sink.position += copied;
    return static_cast<tmsize_t>(copied);
  };
  const auto write = [](thandle_t self, void* from, tmsize_t count) -> tmsize_t {
    Sink& sink = *static_cast<Sink*>(self);
    try {
      sink.bytes->resize(std::max<std::size_t>(sink.bytes->size(), sink.position + count));
    } catch (const std::bad_alloc&) {
      return -1;  // An exception may not pass through libtiff.
    }
    std::memcpy(sink.bytes->data() + sink.position, from, count);
    sink.position += count;
    return count;
  };
  const auto seek = [](thandle_t self, toff_t offset, int origin) -> toff_t {
    Sink& sink = *static_cast<Sink*>(self);
    if (origin != SEEK_SET) offset += origin == SEEK_END ? sink.bytes->size() : sink.position;
    return sink.position = offset;
  };
  const auto close = [](thandle_t) { return 0; };
  const auto size = [](thandle_t self) -> toff_t {
    return static_cast<Sink*>(self)->bytes->size();
  };
  handle_.reset(TIFFClientOpenExt("", is_big ? "w8" : "w", &sink_, read, write, seek, close, size,
                                  nullptr, nullptr, quiet_options().get()));
  require(handle_ != nullptr);
}

void Tiff::require(bool is_sound) const {
  if (is_sound && !made_up_pixels_) return;
  source.refuse(fmt::format(
      "{}{}{}",
      sink_.bytes != nullptr ? "cannot be written as a TIFF" : "is a damaged or unusual TIFF image",
      problem_[0] == '\0' ? "" : ": ", problem_.data()));
}

void Tiff::turn_to(std::uint64_t directory) const {
  require(TIFFCurrentDirOffset(*this) == directory || TIFFSetSubDirectory(*this, directory) == 1);
}

// How a tag's count is passed depends on who defined it: libtiff on meeting it, a later libtiff
// that knows it, or a library such as GDAL in the same process.

std::optional<TiffTag> Tiff::foreign_tag(std::uint32_t number) const {
  const TIFFField* const field = TIFFFindField(*this, number, TIFF_ANY);
  if (field == nullptr) return std::nullopt;
  const TIFFDataType type = TIFFFieldDataType(field);
  const char* values = nullptr;
  std::uint32_t count = 0;
  if (TIFFFieldPassCount(field) == 0) {
    if (type == TIFF_ASCII && TIFFGetField(*this, number, &values) == 1)
      count = std::strlen(values) + 1;
  } else if (TIFFFieldReadCount(field) == TIFF_VARIABLE2) {
    TIFFGetField(*this, number, &count, &values);
  } else {
    std::uint16_t short_count = 0;
    TIFFGetField(*this, number, &short_count, &values);
    count = short_count;
  }
  if (values == nullptr || count == 0) return std::nullopt;
  return TiffTag{number, type, count, {values, std::size_t{count} * TIFFFieldSetGetSize(field)}};
}

void Tiff::set_foreign_tag(const TiffTag& tag) const {
  if (TIFFFindField(*this, tag.number, TIFF_ANY) == nullptr) {
    const TIFFFieldInfo definition = {tag.number,
                                      TIFF_VARIABLE2,
                                      TIFF_VARIABLE2,
                                      tag.type,
                                      FIELD_CUSTOM,
                                      1,
                                      1,
                                      const_cast<char*>("GeoTIFF")};
    require(TIFFMergeFieldInfo(*this, &definition, 1) == 0);
  }
  const TIFFField* const field = TIFFFindField(*this, tag.number, TIFF_ANY);
  require(field != nullptr && TIFFFieldDataType(field) == tag.type &&
          tag.bytes.size() == std::size_t{tag.count} * TIFFFieldSetGetSize(field));
  require((TIFFFieldPassCount(field) != 0
               ? TIFFSetField(*this, tag.number, tag.count, tag.bytes.c_str())
               : TIFFSetField(*this, tag.number, tag.bytes.c_str())) == 1);
}

Tiff::Options Tiff::quiet_options() {
  Options options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  if (!options) fail<MemoryError>("there is no memory to start libtiff");
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
  return options;
}

int Tiff::on_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                   va_list arguments) {
  auto& problem = static_cast<Tiff*>(self)->problem_;
  static_cast<void>(std::vsnprintf(problem.data(), problem.size(), format, arguments));
  return 1;
}

/// The readers of tags, JPEG and faxes only warn when their data runs out. So does the reader of
/// the list of strips, whose missing entries would pass for those of a sparse file.
int Tiff::on_warning(TIFF* tiff, void* self, const char* module, const char* format,
                     va_list arguments) {
  const std::string_view origin = module != nullptr ? module : "";
  const bool is_fax = origin.starts_with("Fax") && origin.find("Decode") != std::string::npos;
  if (origin != "JPEGLib" && origin != "TIFFFetchStripThing" && !is_fax &&
      !std::string_view(format).starts_with("IO error"))
    return 1;
  static_cast<Tiff*>(self)->made_up_pixels_ = true;
  return on_error(tiff, self, module, format, arguments);
}

}  // namespace spool::detail
