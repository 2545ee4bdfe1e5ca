#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "sunward/tuning/judge/foreign_array.h"

namespace sunward {

/// The rule of the benchmark that a problem comes from. Its verdict is shown, and decides nothing.
struct UpstreamRule {
  std::string name;
  double absolute = 0;
  double relative = 0;
  double matched_share = 1;
  double error_cap = std::numeric_limits<double>::infinity();
  /// SOL-ExecBench also refuses all zeros, and any infinity unless -inf is allowed.
  bool wants_finite = false;
  bool allows_negative_infinity = false;
};

/// How two arrays differ. Elements that are equal, or both NaN, count as no error.
struct Differences {
  double largest = 0;
  double largest_relative = 0;  ///< To the element's size plus a typical element's.
  bool has_nan = false;         ///< Where none was expected.
  bool has_infinity = false;

  int64_t expected_not_finite = 0;
  bool upstream_passes = true;

  /// The elements that are outside the tolerance, and the one that is so by most.
  struct Wrong {
    int64_t count = 0;
    int64_t first = 0;
    int64_t last = 0;
    int64_t worst = 0;
    double got = 0;
    double expected = 0;
    double allowed = 0;
    double excess = 0;
  };
  Wrong wrong;
};

/// Evenly spread elements: all of a small array.
std::vector<double> sample_of(const ForeignArray& array);
/// The median size of those that are finite and not zero.
double typical_of(const std::vector<double>& sample);

/// An element may be off by `tolerance` of its own size plus `typical`.
Differences compare(const ForeignArray& got, const ForeignArray& expected, double tolerance,
                    double typical, const std::optional<UpstreamRule>& upstream = std::nullopt);

/// The values that rounding alone can give for one output: a centre, and for each element the
/// farthest that another way to compute it has come from there.
class Envelope {
 public:
  /// What it takes for each element.
  static constexpr int64_t kBytes = sizeof(double) + sizeof(float);

  explicit Envelope(const ForeignArray& centre);

  void include(const ForeignArray& other);
  /// As `compare`, but a few times that distance is allowed too, and that of most elements.
  Differences::Wrong outside(const ForeignArray& got, double tolerance) const;
  /// The same, but only where the centre is finite and no other way has come far from it.
  Differences::Wrong outside_where_settled(const ForeignArray& got, double tolerance) const;
  /// Allows any value where `other` is not exactly the centre.
  void give_up_where_unequal(const ForeignArray& other);
  /// Whether rounding is as large as the values themselves.
  bool is_only_noise() const;

 private:
  /// With `unsettled`, it counts such elements there instead of judging them.
  Differences::Wrong outside(const ForeignArray& got, double tolerance, int64_t* unsettled) const;

  std::vector<double> centre_;
  std::vector<float> spread_;
};

/// Where and by how much, as a sentence.
std::string describe(const Differences::Wrong& wrong, const Port& output);

}  // namespace sunward
