// NIfTI-1 and 2. The headers' layouts and the quaternions are nifti_clib's. Its own reader is not
// used, since that goes by a file's name, prints its errors, and turns NaN into 0.

#include <nifti2_io.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/fail.hpp"
#include "io/raw_array.hpp"
#include "spool/ops/elementwise.hpp"
#include "vision/volumes/formats.hpp"

namespace spool::detail {
namespace {

struct NiftiType {
  int code;
  char kind;
  std::size_t bytes;
  int bands = 1;
};

constexpr std::array<NiftiType, 12> nifti_types = {{{DT_UINT8, 'u', 1},
                                                    {DT_INT8, 'i', 1},
                                                    {DT_UINT16, 'u', 2},
                                                    {DT_INT16, 'i', 2},
                                                    {DT_UINT32, 'u', 4},
                                                    {DT_INT32, 'i', 4},
                                                    {DT_UINT64, 'u', 8},
                                                    {DT_INT64, 'i', 8},
                                                    {DT_FLOAT32, 'f', 4},
                                                    {DT_FLOAT64, 'f', 8},
                                                    {DT_RGB24, 'u', 1, 3},
                                                    {DT_RGBA32, 'u', 1, 4}}};

/// By NIFTI_UNITS_METER, _MM and _MICRON, less one.
constexpr std::array<double, 3> nifti_units = {1000, 1, 1e-3};

/// The fields that place the voxels, as wide as either version has them.
struct NiftiFrame {
  bool is_flat;  ///< The file has two dims.
  int qform_code;
  int sform_code;
  std::array<double, 4> pixdim;      ///< The first is the qform's handedness.
  std::array<double, 6> quaternion;  ///< b, c and d, and then the offset.
  vision::Affine rows;
};

/// A header starts with its own size, in the file's byte order.
template <class Header>
bool counts_bytes_of(std::uint32_t first_word) {
  return first_word == sizeof(Header) || __builtin_bswap32(first_word) == sizeof(Header);
}

template <class Header>
NiftiFrame frame_in(const Header& h) {
  NiftiFrame frame = {
      h.dim[0] == 2,
      h.qform_code,
      h.sform_code,
      {},
      {h.quatern_b, h.quatern_c, h.quatern_d, h.qoffset_x, h.qoffset_y, h.qoffset_z},
      {}};
  for (std::size_t i = 0; i < 4; ++i) {
    frame.pixdim.at(i) = h.pixdim[i];
    frame.rows[0].at(i) = h.srow_x[i];
    frame.rows[1].at(i) = h.srow_y[i];
    frame.rows[2].at(i) = h.srow_z[i];
  }
  return frame;
}

/// The sform if there is one, or else the qform, as nibabel has it.
void place(vision::VolumeGrid& grid, const InputFile& file, const NiftiFrame& frame) {
  std::array<double, 3> spacing{};
  for (std::size_t i = 0; i < 3; ++i)
    spacing.at(i) = frame.pixdim.at(i + 1) == 0 ? 1 : std::abs(frame.pixdim.at(i + 1));
  if (frame.qform_code > 0) {
    const auto& [b, c, d, x, y, z] = frame.quaternion;
    const nifti_dmat44 matrix = nifti_quatern_to_dmat44(b, c, d, x, y, z, spacing[0], spacing[1],
                                                        spacing[2], frame.pixdim[0]);
    for (std::size_t i = 0; i < 3; ++i) std::ranges::copy(matrix.m[i], grid.affine.at(i).begin());
    if (frame.sform_code > 0 && is_sound(grid.affine)) grid.qform = grid.affine;
  }
  if (frame.sform_code > 0) {
    grid.affine = frame.rows;
  } else if (frame.qform_code <= 0) {
    set_spacing(grid, spacing);
    // That is what programs write when they are told nothing.
    if (!grid.unit && spacing == std::array<double, 3>{1, 1, 1}) grid.has_spacing = false;
  }
  if (!is_sound(grid.affine))
    file.refuse("is damaged: its affine is not finite, or has no three independent axes");
  keep_frame(grid, frame);
}

/// In a pair of files, the one that has the samples.
std::string partner_of(const InputFile& file) {
  const std::size_t at = file.path().rfind(".hdr");
  if (at == std::string::npos) file.refuse("is the header of a NIfTI pair, but is not named .hdr");
  return std::string(file.path()).replace(at, 4, ".img");
}

void rescale(StoredVolume& volume, double slope, double intercept) {
  if (!std::isfinite(slope) || slope == 0) return;
  if (!std::isfinite(intercept)) intercept = 0;
  if (slope == 1 && intercept == 0) return;
  Tensor& samples = volume.raster.samples;
  if (!is_floating_point(samples.dtype())) {
    volume.quantum = std::abs(slope);
    samples = samples.to(volume.raster.bits <= 16 ? DType::float32 : DType::float64);
  }
  samples = (std::move(samples) * slope) + intercept;
}

template <class Header>
StoredVolume read_version(InputFile& file, Stream& stream, std::int32_t first_word,
                          bool with_samples) {
  constexpr int version = std::is_same_v<Header, nifti_1_header> ? 1 : 2;
  Header h{};
  h.sizeof_hdr = first_word;
  stream.read(reinterpret_cast<char*>(&h) + sizeof first_word, sizeof h - sizeof first_word);
  const bool is_swapped = first_word != sizeof h;
  if (is_swapped) swap_nifti_header(&h, version);
  if (NIFTI_VERSION(h) != version)
    file.refuse("is an Analyze file, which does not say left from right", "convert it to NIfTI");
  if (h.dim[0] < 1 || h.dim[0] > 7) file.refuse("is damaged: it has no count of dims from 1 to 7");
  const int code = h.datatype;
  const auto* const type = std::ranges::find(nifti_types, code, &NiftiType::code);
  if (type == nifti_types.end())
    file.refuse(fmt::format("holds numbers of the NIfTI type {}, which Spool lacks", code));

  const auto length = [&](int d) -> std::int64_t { return d <= h.dim[0] ? h.dim[d] : 1; };
  std::int64_t channels = type->bands;
  for (int d = 4; d <= 7; ++d) {
    if (length(d) == 1) continue;
    if (channels != 1) file.refuse("has more than one axis besides those of space");
    channels = length(d);
  }
  StoredVolume volume = {
      {.format = version == 1 ? vision::VolumeFormat::nifti1 : vision::VolumeFormat::nifti2},
      {.samples = {},
       .bits = static_cast<int>(8 * type->bytes),
       .is_signed = type->kind != 'u',
       .is_color = type->bands > 1,
       .comment = std::string(h.descrip, strnlen(h.descrip, sizeof h.descrip))}};
  if (type->bands == 4) volume.raster.alpha = 3;
  set_size(volume.grid, file, {length(3), length(2), length(1)}, channels);
  if (const int unit = XYZT_TO_SPACE(h.xyzt_units); unit >= 1 && unit <= 3)
    volume.grid.unit = nifti_units.at(unit - 1);
  place(volume.grid, file, frame_in(h));
  if (!with_samples) return volume;

  std::optional<InputFile> partner;
  std::optional<Stream> apart;
  Stream& data = NIFTI_ONEFILE(h) ? stream : apart.emplace(partner.emplace(partner_of(file)));
  const double least = NIFTI_ONEFILE(h) ? sizeof h + 4 : 0;
  const double offset = std::max(least, static_cast<double>(h.vox_offset));
  data.require_room(offset);
  data.skip(static_cast<std::uint64_t>(offset) - data.bytes_read());
  std::vector<std::uint64_t> sizes(volume.grid.size.begin(), volume.grid.size.end());
  sizes.insert(type->bands > 1 ? sizes.end() : sizes.begin(), channels);
  const bool is_big_endian = is_swapped != (std::endian::native == std::endian::big);
  Tensor& samples = volume.raster.samples;
  samples = read_array(data, {type->kind, type->bytes, is_big_endian}, sizes);
  data.skip_rest();
  if (type->bands > 1) samples = samples.permute({3, 0, 1, 2}).contiguous();
  if (type->bands == 1) rescale(volume, h.scl_slope, h.scl_inter);
  return volume;
}

NiftiFrame frame_for(const vision::VolumeGrid& grid) {
  if (const auto* const kept = kept_frame<NiftiFrame>(grid)) return *kept;
  const auto [dx, dy, dz] = grid.spacing();
  NiftiFrame frame = {false, 0, 0, {1, dx, dy, dz}, {}, {}};
  if (!grid.has_orientation) return frame;
  frame.qform_code = frame.sform_code = NIFTI_XFORM_SCANNER_ANAT;
  frame.rows = grid.affine;
  nifti_dmat44 matrix{};
  for (std::size_t i = 0; i < 3; ++i) std::ranges::copy(grid.affine.at(i), matrix.m[i]);
  auto& [b, c, d, x, y, z] = frame.quaternion;
  nifti_dmat44_to_quatern(matrix, &b, &c, &d, &x, &y, &z, nullptr, nullptr, nullptr,
                          frame.pixdim.data());
  return frame;
}

template <class Header>
std::string header_bytes(const vision::Volume& volume, std::string_view magic) {
  using Real = decltype(Header::quatern_b);
  using Length = std::remove_extent_t<decltype(Header::dim)>;
  const Tensor& voxels = volume.voxels;
  NiftiFrame frame = frame_for(volume.grid);
  Header h{};
  if (volume.comment.size() >= sizeof h.descrip)
    fail<ValueError>(fmt::format("comment is longer than NIfTI's {} bytes", sizeof h.descrip - 1));
  volume.comment.copy(h.descrip, sizeof h.descrip);
  magic.copy(h.magic, sizeof h.magic);
  h.sizeof_hdr = sizeof h;
  h.vox_offset = sizeof h + 4;
  h.scl_slope = 1;
  h.dim[0] = voxels.size(0) > 1 ? 4 : (frame.is_flat && voxels.size(1) == 1 ? 2 : 3);
  for (int d = 1; d <= 7; ++d) {
    h.dim[d] = static_cast<Length>(d <= 4 ? voxels.size(-d) : 1);
    h.pixdim[d] = 1;
  }
  const RawType raw = raw_type_of(voxels.dtype());
  h.datatype = static_cast<std::int16_t>(std::ranges::find_if(nifti_types, [&](const NiftiType& t) {
                                           return t.kind == raw.kind && t.bytes == raw.bytes;
                                         })->code);
  h.bitpix = static_cast<std::int16_t>(8 * raw.bytes);

  // A unit that NIfTI lacks becomes millimetres.
  const auto* const unit = std::ranges::find(nifti_units, volume.grid.unit.value_or(0));
  const double scale = unit == nifti_units.end() ? volume.grid.unit.value_or(1) : 1;
  if (volume.grid.unit)
    h.xyzt_units = unit == nifti_units.end() ? 2 : unit - nifti_units.begin() + 1;
  const auto scaled = [&](double length) { return static_cast<Real>(length * scale); };
  h.qform_code = static_cast<std::int16_t>(frame.qform_code);
  h.sform_code = static_cast<std::int16_t>(frame.sform_code);
  for (std::size_t i = 0; i < 4; ++i) {
    h.pixdim[i] = i == 0 ? static_cast<Real>(frame.pixdim[0]) : scaled(frame.pixdim.at(i));
    h.srow_x[i] = scaled(frame.rows[0].at(i));
    h.srow_y[i] = scaled(frame.rows[1].at(i));
    h.srow_z[i] = scaled(frame.rows[2].at(i));
  }
  h.quatern_b = static_cast<Real>(frame.quaternion[0]);
  h.quatern_c = static_cast<Real>(frame.quaternion[1]);
  h.quatern_d = static_cast<Real>(frame.quaternion[2]);
  h.qoffset_x = scaled(frame.quaternion[3]);
  h.qoffset_y = scaled(frame.quaternion[4]);
  h.qoffset_z = scaled(frame.quaternion[5]);
  // Four zeros say that no extension follows.
  return std::string(reinterpret_cast<const char*>(&h), sizeof h) + std::string(4, '\0');
}

}  // namespace

bool is_nifti(InputFile& file) {
  std::uint32_t first_word = 0;
  if (file.size() < sizeof first_word) return false;
  file.seek(0);
  Stream(file).read(&first_word, sizeof first_word);
  return counts_bytes_of<nifti_1_header>(first_word) || counts_bytes_of<nifti_2_header>(first_word);
}

StoredVolume read_nifti(InputFile& file, bool with_samples) {
  file.seek(0);
  Stream stream(file);
  std::int32_t first_word = 0;
  stream.read(&first_word, sizeof first_word);
  return counts_bytes_of<nifti_1_header>(first_word)
             ? read_version<nifti_1_header>(file, stream, first_word, with_samples)
             : read_version<nifti_2_header>(file, stream, first_word, with_samples);
}

void write_nifti(const std::string& path, const vision::Volume& volume) {
  using namespace std::string_view_literals;
  const bool is_wide = volume.grid.format == vision::VolumeFormat::nifti2 ||
                       std::ranges::max(volume.voxels.shape()) > INT16_MAX;
  const std::string header = is_wide ? header_bytes<nifti_2_header>(volume, "n+2\0\r\n\x1a\n"sv)
                                     : header_bytes<nifti_1_header>(volume, "n+1");
  const std::string_view samples = bytes_of(volume.voxels);
  OutputFile file(path);
  if (path.back() == 'z' || path.back() == 'Z') {
    write_gzipped(file, {header, samples});
  } else {
    for (const std::string_view part : {std::string_view(header), samples})
      file.write(part.data(), part.size());
  }
  file.commit();
}

}  // namespace spool::detail
