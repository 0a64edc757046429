#include "report/html.hpp"

#include <utf8proc.h>

#include <spool/format.hpp>
#include <spool/vision.hpp>

namespace spool::segment {

std::string html_text(std::string_view text) {
  std::string html;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    const bool is_odd =
        length < 1 || (code != '\n' && utf8proc_category(code) == UTF8PROC_CATEGORY_CC);
    if (is_odd) {
      html += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if (std::string_view("<>&'\"").find(text[0]) != std::string_view::npos) {
      html += fmt::format("&#{};", code);
    } else {
      html += text.substr(0, length);
    }
    text.remove_prefix(is_odd ? 1 : length);
  }
  return html;
}

std::string png_url(const Tensor& image) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string bytes = vision::encode_png(image);
  std::string url = "data:image/png;base64,";
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    unsigned group = 0;
    for (std::size_t i = at; i < at + 3; ++i)
      group = (group << 8U) | (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0U);
    for (unsigned i = 0; i < 4; ++i)
      url += at + i <= bytes.size() ? digits[(group >> (18 - (6 * i))) % 64] : '=';
  }
  return url;
}

std::string_view page_style() {
  return R"css(
* { box-sizing: border-box; print-color-adjust: exact; }
body { margin: 0 auto; max-width: 1100px; padding: 24px 16px 48px; background: #fff; color: #1c2430;
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums; }
h1 { margin: 0 0 16px; font-size: 26px; line-height: 1.2; }
h2 { margin: 36px 0 4px; font-size: 19px; }
h1, li, dt, dd, figcaption { overflow-wrap: anywhere; }
bdi, li, dd { white-space: pre-wrap; }
p { margin: 0 0 12px; color: #586374; }
#findings { margin: 0 0 16px; padding: 12px 16px 12px 34px; border-left: 5px solid #c2410c;
  border-radius: 6px; background: #fff3e8; font-weight: 600; }
#findings li + li { margin-top: 6px; }
#summary { display: flex; gap: 10px; }
#summary div { flex: 1; padding: 10px 12px; border-radius: 8px; background: #f1f4f8; color: #586374; }
#summary b { display: block; color: #1c2430; font-size: clamp(20px, 6vw, 34px); line-height: 1.2; }

.scroll { overflow: auto; }
#images .scroll { max-height: 80vh; }
#images th:first-child { min-width: 11em; }
table { width: 100%; border-spacing: 0; }
th, td { padding: 5px 8px; border-bottom: 1px solid #e3e8ee; text-align: right; }
th { background: #fff; font-weight: 400; }
th:first-child { min-width: 7em; text-align: left; overflow-wrap: anywhere; }
thead th { position: sticky; top: 0; z-index: 1; color: #586374; font-weight: 600; }
td { white-space: nowrap; }
.short { display: inline-block; max-width: 11em; overflow: hidden; text-overflow: ellipsis;
  white-space: nowrap; vertical-align: bottom; }
.swatch { display: inline-block; width: 13px; height: 13px; margin-right: 7px;
  border: 1px solid #0006; border-radius: 3px; vertical-align: -1px; }
.bar { width: 30%; }
.bar div { height: 8px; border-radius: 4px; background: #1f5fa8; }

#curves { display: flex; flex-wrap: wrap; column-gap: 32px; }
#curves > div { flex: 1 1 380px; min-width: 0; }
.curve { display: block; width: calc(100% - 64px); height: 210px; margin: 28px 18px 28px 46px; }
.curve, .curve svg { overflow: visible; }
.curve text { fill: #586374; font-size: 12px; }
.curve line { stroke: #e3e8ee; }
.curve circle { fill: #1f5fa8; }
.curve polyline { fill: none; stroke: #1f5fa8; stroke-width: 2; stroke-linejoin: round;
  vector-effect: non-scaling-stroke; }
.curve .faint { stroke: #a9c7e8; stroke-width: 1; }
.kept line { stroke: #c2410c; stroke-dasharray: 4 3; }
.kept text { fill: #c2410c; font-weight: 600; }

#confusion table { width: auto; font-size: 13px; }
#confusion th { border: 0; white-space: nowrap; }
#confusion tbody th { position: sticky; left: 0; padding-left: 0; }
#confusion thead th { padding: 6px 0; text-align: center; vertical-align: bottom; }
#confusion thead .short { max-height: 9em; writing-mode: vertical-rl; rotate: 180deg; }
#confusion td { min-width: 46px; padding: 8px 2px; border: 1px solid #fff; text-align: center; }
#confusion .dark { color: #fff; }
#confusion .dense { font-size: 10px; line-height: 14px; }
#confusion .dense td { min-width: 15px; padding: 0; font-size: 8px; }
#confusion .dense tbody th { padding-block: 0; }
#confusion .dense .swatch { width: 9px; height: 9px; }

.key { display: flex; flex-wrap: wrap; gap: 2px 14px; font-size: 13px; }
figure { margin: 0 0 20px; break-inside: avoid; }
figcaption { margin-bottom: 4px; }
figcaption bdi { margin-right: 8px; font-weight: 600; }
figcaption span, .panels, dt { color: #586374; }
.panels { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 6px; font-size: 12px; }
.photo { min-height: 8px; background-size: 100% 100%; }
.photo, .photo img { display: block; width: 100%; image-rendering: pixelated; }
.photo img { height: 100%; }
dl { display: grid; grid-template-columns: fit-content(30%) minmax(0, 1fr); gap: 6px 20px; }
dd { margin: 0; }

@media (max-width: 600px) {
  body { font-size: 14px; }
  h1 { font-size: 21px; }
  th, td { padding-inline: 4px; }
  .bar { display: none; }
  .short { max-width: 7em; }
}
@media print { #images .scroll { max-height: none; } }
)css";
}

}  // namespace spool::segment
