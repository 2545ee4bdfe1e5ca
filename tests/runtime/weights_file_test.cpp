#include "sunward/runtime/weights_file.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

#include "sunward/core/base/hash.h"
#include "sunward/runtime/embedded/checksum.h"

namespace sunward {
namespace {

std::string with_bit_flipped(std::string bytes, size_t bit) {
  bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << (bit % 8)));
  return bytes;
}

TEST(WeightsChecksum, TellsApartAllChangesOfOneOrTwoBits) {
  std::set<uint64_t> sums;
  size_t count = 0;
  const auto add = [&](const std::string& bytes) {
    Checksum sum;
    sum.add(bytes.data(), bytes.size());
    sums.insert(sum.value());
    ++count;
  };
  const std::string zeros(2 * Checksum::kBlockBytes, '\0');
  add(zeros);
  for (size_t bit = 0; bit < 8 * zeros.size(); ++bit) add(with_bit_flipped(zeros, bit));
  // A word, and the next one in its lane.
  for (size_t first = 0; first < 64; ++first) {
    for (size_t second = 512; second < 576; ++second)
      add(with_bit_flipped(with_bit_flipped(zeros, first), second));
  }
  EXPECT_EQ(sums.size(), count);
}

/// As version 0.1.0 wrote arrays of f32.
std::string first_format_file(const std::vector<std::string>& arrays) {
  std::string data;
  std::string entries;
  std::string fingerprints;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const size_t start = data.size();
    data += arrays[i];
    data.resize((data.size() + 63) / 64 * 64);
    entries += fmt::format(R"(,"w{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{},{}]}})", i,
                           (data.size() - start) / 4, start, data.size());
    fingerprints += fingerprint(arrays[i]);
  }
  std::string header = fmt::format(R"({{"__metadata__":{{"fingerprint":"{}"}}{}}})",
                                   fingerprint(fingerprints + entries), entries);
  header.resize(((header.size() + 8 + 63) / 64 * 64) - 8, ' ');
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

bool is_damaged(const std::string& bytes) {
  const TemporaryFolder folder;
  write_file(folder.path() / "weights", bytes);
  return is_damaged_first_format(folder.path() / "weights");
}

TEST(WeightsOfTheFirstFormat, AreCheckedByTheirFingerprint) {
  const std::string ends_in_zeros = std::string(8, 'b') + std::string(12, '\0');
  const std::string file = first_format_file({std::string(128, 'a'), ends_in_zeros, "", "cccc"});
  EXPECT_FALSE(is_damaged(file));
  EXPECT_FALSE(is_damaged(first_format_file({})));
  for (size_t bit = 8 * (file.size() - 256); bit < 8 * file.size(); bit += 13)
    EXPECT_TRUE(is_damaged(with_bit_flipped(file, bit))) << bit;
}

TEST(WeightsOfTheFirstFormat, PassWhenTheirSizesCannotBeFound) {
  EXPECT_FALSE(is_damaged(first_format_file(std::vector(40, std::string(64, '\0')))));
}

}  // namespace
}  // namespace sunward
