#include "sunward/app/report/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "sunward/core/base/units.h"

namespace sunward {
namespace {

constexpr size_t kMostDots = 500;
constexpr size_t kMostBars = 12;
constexpr double kLeft = 84, kRight = 545, kTop = 14, kBottom = 296;

/// Whole powers of ten, over a stretch of the picture.
struct LogScale {
  int low = 0;
  int high = 0;
  double from = 0;
  double to = 0;

  LogScale(const std::vector<double>& values, double from, double to)
      : low(static_cast<int>(std::floor(std::log10(std::ranges::min(values) / 1.2)))),
        high(static_cast<int>(std::ceil(std::log10(std::ranges::max(values) * 1.2)))),
        from(from),
        to(to) {}

  double operator()(double value) const {
    return from + ((to - from) * (std::log10(value) - low) / (high - low));
  }
  double least() const { return std::pow(10.0, low); }
};

std::string svg_line(const char* style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2,
                     y2);
}

std::string svg_label(const char* anchor, double x, double y, std::string_view text) {
  return fmt::format(R"(<text text-anchor="{}" x="{:.1f}" y="{:.1f}">{}</text>)", anchor, x, y,
                     escaped(text));
}

std::string grid_svg(const LogScale& x, const LogScale& y) {
  std::string svg;
  for (int power = x.low; power <= x.high; ++power) {
    const double value = std::pow(10.0, power);
    svg += svg_line("grid", x(value), kTop, x(value), kBottom) +
           svg_label("middle", x(value), kBottom + 16, fmt::format("{:g}", value));
  }
  for (int power = y.low; power <= y.high; ++power) {
    const double value = std::pow(10.0, power);
    svg += svg_line("grid", kLeft, y(value), kRight, y(value)) +
           svg_label("end", kLeft - 6, y(value) + 4, metric_text(value, "FLOP/s"));
  }
  return svg + svg_label("middle", (kLeft + kRight) / 2, kBottom + 36, "FLOPs for each byte");
}

std::string roofs_svg(const Page::Roofs& roofs, const LogScale& x, const LogScale& y) {
  const double peak = roofs.flops_per_second;
  std::string svg = svg_label("end", kRight, y(peak) - 6, metric_text(peak, "FLOP/s"));
  for (const auto& [name, rate] : roofs.bandwidths) {
    const double start = std::max(x.least(), y.least() / rate);
    svg += svg_line("roof", x(start), y(start * rate), x(peak / rate), y(peak)) +
           svg_line("roof", x(peak / rate), y(peak), kRight, y(peak)) +
           svg_label("start", x(start) + 14, y(start * rate) + 2,
                     name + " " + metric_text(rate, "B/s"));
  }
  return svg;
}

/// A logarithmic axis that ends at its values, with ticks at round numbers.
struct FittedScale {
  double low = 0;
  double high = 0;
  double from = 0;
  double to = 0;

  FittedScale(const std::vector<double>& values, double from, double to)
      : low(std::ranges::min(values) / 1.3),
        high(std::ranges::max(values) * 1.3),
        from(from),
        to(to) {}

  double operator()(double value) const {
    return from + ((to - from) * std::log(value / low) / std::log(high / low));
  }

  std::vector<double> ticks() const {
    const std::vector<double> steps = high / low < 10    ? std::vector{1.0, 1.5, 2.0, 3.0, 5.0, 7.0}
                                      : high / low < 1e4 ? std::vector{1.0, 2.0, 5.0}
                                                         : std::vector{1.0};
    std::vector<double> ticks;
    for (double power = std::pow(10.0, std::floor(std::log10(low))); power < high; power *= 10) {
      for (const double step : steps)
        if (step * power >= low && step * power <= high) ticks.push_back(step * power);
    }
    return ticks;
  }
};

std::string axes_svg(const Page::Plot& plot, const FittedScale& x, const FittedScale& y) {
  std::string svg;
  for (const double value : x.ticks())
    svg += svg_line("grid", x(value), kTop, x(value), kBottom) +
           svg_label("middle", x(value), kBottom + 16, fmt::format("{:g}", value));
  for (const double value : y.ticks())
    svg += svg_line("grid", kLeft, y(value), kRight, y(value)) +
           svg_label("end", kLeft - 6, y(value) + 4, fmt::format("{:g}", value));
  return svg + svg_label("middle", (kLeft + kRight) / 2, kBottom + 36, plot.x_label) +
         fmt::format(R"svg(<g transform="rotate(-90)">{}</g>)svg",
                     svg_label("middle", -(kTop + kBottom) / 2, 20, plot.y_label));
}

/// With its entry in the legend, below the axes.
std::string curve_svg(const Page::Plot::Curve& curve, size_t index, const FittedScale& x,
                      const FittedScale& y) {
  constexpr std::array kColours{"#888888", "#2f7ed8", "#1b9e77", "#d97706"};
  std::string corners;
  std::string dots;
  for (const Page::Plot::Point& point : curve.points) {
    corners += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2"><title>{}: {}</title></circle>)",
                        x(point.x), y(point.y), escaped(curve.name), escaped(point.note));
  }
  const double left = kLeft + (115 * static_cast<double>(index));
  return fmt::format(
      R"(<g class="curve" stroke="{0}" fill="{0}"><polyline points="{1}"/>{2}{3}{4}</g>)",
      kColours[index % kColours.size()], corners, dots,
      svg_line("key", left, kBottom + 54, left + 18, kBottom + 54),
      svg_label("start", left + 24, kBottom + 58, curve.name));
}

}  // namespace

std::string plot_html(const Page::Plot& plot) {
  std::vector<double> across;
  std::vector<double> up;
  for (const Page::Plot::Curve& curve : plot.curves) {
    for (const Page::Plot::Point& point : curve.points) {
      across.push_back(point.x);
      up.push_back(point.y);
    }
  }
  if (across.empty()) return "";
  const FittedScale x(across, kLeft, kRight);
  const FittedScale y(up, kBottom, kTop);
  std::string svg = axes_svg(plot, x, y);
  for (size_t i = 0; i < plot.curves.size(); ++i) svg += curve_svg(plot.curves[i], i, x, y);
  return fmt::format(
      "<figure><h2>{0}</h2>\n<svg viewBox=\"0 0 560 364\" role=\"img\" "
      "aria-label=\"{0}\">{1}</svg>\n"
      "<figcaption>{2}</figcaption></figure>\n",
      escaped(plot.title), svg, escaped(plot.caption));
}

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    switch (c) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      case '"': html += "&quot;"; break;
      default: html += c;
    }
  }
  return html;
}

std::string roofline_html(const Page& page) {
  std::vector<Page::Mark> marks = page.marks;
  std::erase_if(marks, [](const Page::Mark& own) {
    return own.flops <= 0 || own.bytes <= 0 || own.seconds <= 0;
  });
  marks.resize(std::min(marks.size(), kMostDots));
  if (marks.empty() || page.roofs.flops_per_second <= 0) return "";
  std::vector<double> intensities;
  std::vector<double> rates{page.roofs.flops_per_second};
  for (const auto& [name, rate] : page.roofs.bandwidths) intensities.push_back(rates[0] / rate);
  for (const Page::Mark& mark : marks) {
    intensities.push_back(mark.flops / mark.bytes);
    rates.push_back(mark.flops / mark.seconds);
  }
  const LogScale x(intensities, kLeft, kRight);
  const LogScale y(rates, kBottom, kTop);
  const double longest = std::ranges::max(marks, {}, &Page::Mark::seconds).seconds;
  std::string svg = grid_svg(x, y) + roofs_svg(page.roofs, x, y);
  for (const Page::Mark& mark : std::views::reverse(marks)) {
    svg +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}: {}</title></circle>)",
                    x(mark.flops / mark.bytes), y(mark.flops / mark.seconds),
                    2.5 + (7 * std::sqrt(mark.seconds / longest)), escaped(mark.name),
                    seconds_text(mark.seconds));
  }
  return fmt::format(
      "<figure><h2>Roofline</h2>\n<svg viewBox=\"0 0 560 340\" role=\"img\" "
      "aria-label=\"Roofline\">{}</svg>\n"
      "<figcaption>Each dot is a layer{}, and a larger one takes longer.</figcaption></figure>\n",
      svg, page.marks_are_bounds ? " at its bound" : "");
}

std::string bars_html(const Page& page) {
  std::vector<Page::Mark> marks = page.marks;
  marks.resize(std::min(marks.size(), kMostBars));
  std::erase_if(marks, [](const Page::Mark& own) { return own.seconds <= 0; });
  if (marks.empty()) return "";
  const double longest = std::ranges::max(marks, {}, &Page::Mark::seconds).seconds;
  std::string rows;
  for (const Page::Mark& mark : marks) {
    const double lost =
        page.marks_are_bounds ? 0 : std::max(mark.seconds - mark.bound_seconds, 0.0);
    rows += fmt::format(
        R"(<span title="{}">{}</span><div><i style="width:{:.1f}%"></i><b style="width:{:.1f}%"></b></div><span>{}</span>)"
        "\n",
        escaped(mark.name), escaped(shortened(mark.name, 34)),
        100 * (mark.seconds - lost) / longest, 100 * lost / longest,
        seconds_text(page.marks_are_bounds ? mark.seconds : lost));
  }
  return fmt::format(
      "<figure><h2>{}</h2>\n<div class=\"bars\">{}</div>\n<figcaption>{}</figcaption></figure>\n",
      page.marks_are_bounds ? "Bound by layer" : "Lost time by layer", rows,
      page.marks_are_bounds ? "Each layer on its own."
                            : "Grey is the bound, and orange the time beyond it.");
}

std::string timeline_html(const std::vector<Page::Stretch>& timeline) {
  if (timeline.empty()) return "";
  const double whole = std::ranges::max(timeline, {}, &Page::Stretch::end).end;
  std::map<std::string, std::string> rows;
  for (const Page::Stretch& one : timeline)
    rows[one.row] +=
        fmt::format(R"(<{0} title="{1}, {2}" style="left:{3:.2f}%;width:{4:.2f}%">{1}</{0}>)",
                    one.is_wasted ? "i" : "b", escaped(one.name), seconds_text(one.end - one.begin),
                    100 * one.begin / whole, 100 * (one.end - one.begin) / whole);
  std::string html;
  for (const auto& [name, stretches] : rows)
    html += fmt::format("<span>{}</span><div>{}</div>\n", escaped(name), stretches);
  return fmt::format(
      "<figure class=\"wide\"><h2>Timeline</h2>\n<div class=\"timeline\">{}</div>\n<figcaption>It "
      "spans {}, measured. Grey work "
      "failed or was not needed.</figcaption></figure>\n",
      html, seconds_text(whole));
}

}  // namespace sunward
