#pragma once

#include "sunward/app/report/page.h"

namespace sunward {

/// For HTML's text and quoted attributes.
std::string escaped(std::string_view text);

/// These give nothing if there is nothing to draw.
std::string roofline_html(const Page& page);
std::string bars_html(const Page& page);
std::string plot_html(const Page::Plot& plot);
std::string timeline_html(const std::vector<Page::Stretch>& timeline);

}  // namespace sunward
