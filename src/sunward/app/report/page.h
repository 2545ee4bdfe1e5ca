#pragma once

#include <map>

#include "sunward/analysis/bound/demand.h"
#include "sunward/app/report/sheet.h"
#include "sunward/core/machine/machine.h"

namespace sunward {

/// What a report shows, whichever command made it. All text but the sources is printable.
struct Page {
  /// A layer or a kernel, in the two charts.
  struct Mark {
    std::string name;
    double seconds = 0;
    double bound_seconds = 0;
    double flops = 0;
    double bytes = 0;
  };
  struct Roofs {
    double flops_per_second = 0;  ///< Without it there is no roofline.
    std::vector<std::pair<std::string, double>> bandwidths;
  };
  /// Lines on two logarithmic axes, so their figures are positive.
  struct Plot {
    struct Point {
      double x = 0;
      double y = 0;
      std::string note;
    };
    struct Curve {
      std::string name;
      std::vector<Point> points;
    };

    std::string title;
    std::string x_label;
    std::string y_label;
    std::string caption;
    std::vector<Curve> curves;
  };

  /// Something that took a stretch of time, in a row of the timeline.
  struct Stretch {
    std::string row;
    std::string name;
    double begin = 0;
    double end = 0;
    bool is_wasted = false;
  };

  std::string title;
  std::string verdict;  ///< One sentence.
  std::vector<Fact> facts;
  Roofs roofs;
  std::vector<Mark> marks;  ///< The most notable come first.
  bool marks_are_bounds = false;
  std::vector<Sheet> sheets;  ///< The first is the one that is exported.
  std::vector<std::pair<std::string, std::string>> sources;  ///< Each under a name.
  Plot plot;
  std::vector<Stretch> timeline;
  bool opens_sources = false;
};

Page::Roofs roofs_of(const Machine& machine, DType type);
Page::Mark mark_of(std::string_view name, double seconds, double bound_seconds, const Work& work);

/// One file, which fetches nothing.
std::string html_text(const Page& page);
/// For a notebook: the verdict, the facts and the top of each table.
std::string html_fragment(const Page& page);

}  // namespace sunward
