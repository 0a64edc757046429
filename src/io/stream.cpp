#include "io/stream.hpp"

#include <array>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t piece_size = std::size_t{1} << 18;
/// Deflate cannot pack anything more tightly.
constexpr double best_ratio = 1032;

Stream::Coding coding_of(InputFile& file) {
  std::array<std::uint8_t, 2> start{};
  if (file.size() >= start.size()) file.read(start.data(), start.size());
  file.seek(0);
  return start[0] == 0x1F && start[1] == 0x8B ? Stream::Coding::gzip : Stream::Coding::plain;
}

}  // namespace

Stream::Stream(InputFile& file) : Stream(file, file.size(), coding_of(file)) {}

Stream::Stream(InputFile& file, std::uint64_t bytes, Coding coding, std::string member)
    : file_(file), size_(bytes), left_(bytes), coding_(coding), member_(std::move(member)) {
  if (coding == Coding::plain) return;
  packed_.resize(piece_size);
  if (inflateInit2(&inflater_, coding == Coding::gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK)
    fail<MemoryError>("there is no memory to decompress with");
}

Stream::~Stream() {
  if (coding_ != Coding::plain) inflateEnd(&inflater_);
}

std::size_t Stream::take(std::uint8_t* to, std::size_t most) {
  const std::size_t count = std::min<std::uint64_t>(most, left_);
  file_.read(to, count);
  left_ -= count;
  return count;
}

void Stream::refill() {
  if (inflater_.avail_in > 0) return;
  inflater_.next_in = packed_.data();
  inflater_.avail_in = static_cast<uInt>(take(packed_.data(), packed_.size()));
}

std::size_t Stream::read_some(std::uint8_t* to, std::size_t bytes) {
  if (coding_ == Coding::plain) return take(to, bytes);

  inflater_.next_out = to;
  inflater_.avail_out = static_cast<uInt>(bytes);
  while (inflater_.avail_out > 0 && !has_ended_) {
    refill();
    const int status = inflate(&inflater_, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) refuse("is cut short");
    if (status != Z_OK && status != Z_STREAM_END)
      refuse(
          fmt::format("is damaged: {}", inflater_.msg != nullptr ? inflater_.msg : zError(status)));
    if (status != Z_STREAM_END) continue;
    // A gzip file may be several, end to end, and may be padded with zeros.
    for (refill(); inflater_.avail_in > 0 && *inflater_.next_in == 0; refill()) {
      ++inflater_.next_in;
      --inflater_.avail_in;
    }
    has_ended_ = coding_ != Coding::gzip || inflater_.avail_in == 0;
    if (!has_ended_) inflateReset(&inflater_);
  }
  return bytes - inflater_.avail_out;
}

void Stream::read(void* to, std::uint64_t bytes) {
  for (std::uint64_t done = 0; done < bytes; done += piece_size) {
    std::uint8_t* const piece = static_cast<std::uint8_t*>(to) + done;
    const std::size_t count = std::min<std::uint64_t>(bytes - done, piece_size);
    if (read_some(piece, count) != count) refuse("is cut short");
    checksum_ = static_cast<std::uint32_t>(crc32_z(checksum_, piece, count));
  }
  bytes_read_ += bytes;
}

void Stream::skip(std::uint64_t bytes) {
  std::vector<std::uint8_t> piece(std::min<std::uint64_t>(bytes, piece_size));
  for (; bytes > piece_size; bytes -= piece_size) read(piece.data(), piece_size);
  read(piece.data(), bytes);
}

void Stream::skip_rest() {
  while (coding_ != Coding::plain && !has_ended_) {
    std::array<std::uint8_t, 4096> ignored{};
    read_some(ignored.data(), ignored.size());
  }
}

void Stream::require_room(double bytes) const {
  if (bytes > static_cast<double>(size_) * (coding_ == Coding::plain ? 1 : best_ratio))
    refuse(fmt::format("is cut short: its header promises {}", describe_bytes(bytes)));
}

std::uint32_t Stream::finish() {
  std::uint8_t extra = 0;
  if (read_some(&extra, 1) != 0) refuse("has more data than its header describes");
  return checksum_;
}

std::string Stream::message_of(std::string_view problem) const {
  return member_.empty()
             ? fmt::format("{} {}", file_.path(), problem)
             : fmt::format("{} has a member \"{}\" that {}", file_.path(), member_, problem);
}

void Stream::refuse(std::string_view problem, std::string fix) const {
  fail<FileError>(message_of(problem), {.fix = std::move(fix)});
}

void Stream::decline(std::string_view problem, std::string fix) {
  declined_ = {message_of(problem), fix};
  refuse(problem, std::move(fix));
}

}  // namespace spool::detail
