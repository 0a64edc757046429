#pragma once

// What the report's page is made of: text, pictures and style.

#include <spool/tensor.hpp>
#include <string>
#include <string_view>

namespace spool::segment {

/// Any bytes as text, for an element or a quoted attribute. Control characters other than a line's
/// end, and bytes that are not UTF-8, are written as `\xNN`.
std::string html_text(std::string_view text);
/// A `data:` URL of uint8 [C, H, W].
std::string png_url(const Tensor& image);
/// The page's CSS.
std::string_view page_style();

}  // namespace spool::segment
