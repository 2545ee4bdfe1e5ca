#include "sunward/analysis/profile/alignment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace sunward::profile {
namespace {

size_t longest_common_subsequence(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  for (const char letter : a) {
    const std::vector<size_t> above = row;
    for (size_t j = 0; j < b.size(); ++j)
      row[j + 1] = letter == b[j] ? above[j] + 1 : std::max(row[j], above[j + 1]);
  }
  return row.back();
}

std::vector<std::pair<size_t, size_t>> aligned(const std::string& a, const std::string& b) {
  return align(a.size(), b.size(), [&](size_t i, size_t j) { return int{a.at(i) == b.at(j)}; });
}

TEST(AlignmentProperty, PairsAsManyAsCanBe) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string a(random() % 30, ' ');
    std::string b(random() % 30, ' ');
    for (std::string* text : {&a, &b})
      std::ranges::generate(*text, [&] { return 'a' + (random() % 4); });
    const auto pairs = aligned(a, b);
    ASSERT_EQ(pairs.size(), longest_common_subsequence(a, b)) << a << " " << b;
    for (const auto& [i, j] : pairs) ASSERT_EQ(a[i], b[j]);
  }
}

TEST(Alignment, KeepsInStepAlongLongListsOfDifferentLengths) {
  std::string kernels;
  std::string layers;
  for (int block = 0; block < 1000; ++block) {
    kernels += "mxm";
    layers += "maaaambb";
  }
  EXPECT_EQ(aligned(kernels, layers).size(), 2000);
  EXPECT_EQ(aligned(layers, kernels).size(), 2000);
}

}  // namespace
}  // namespace sunward::profile
