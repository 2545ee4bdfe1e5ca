#include "sunward/tuning/exam/cases.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <numeric>

namespace sunward::exam {
namespace {

struct Shape {
  int difficulty;
  const char* einsum;
  /// For each axis in order of appearance: 'w' for a window's few taps, 'x' for any other.
  std::string_view axes;
};

constexpr std::array<Shape, 9> kShapes = {{
    {1, "C[m,n] += A[m,k] * B[k,n]", "xxx"},
    {1, "Y[t,o] += X[t,i] * W[o,i]", "xxx"},
    {1, "G[i,j] += P[s,i] * Q[s,j]", "xxx"},
    {2, "C[b,m,n] += A[b,m,k] * B[k,n]", "xxxx"},
    {2, "S[h,q,t] += Q[h,q,d] * K[h,t,d]", "xxxx"},
    {2, "M[i,r] += T[i,j,k] * U[j,r] * V[k,r]", "xxxx"},
    {3, "O[k,p] += I[c,p+r] * W[k,c,r]", "xxxw"},
    {3, "O[k,p] += I[c,2*p+r] * W[k,c,r]", "xxxw"},
    {3, "O[c,p,q] += I[c,p+r,2*q+s] * W[c,r,s]", "xxxww"},
}};

std::mt19937 generator_for(uint32_t seed, int difficulty, uint32_t stream) {
  std::seed_seq words{seed, static_cast<uint32_t>(difficulty), stream};
  return std::mt19937(words);
}

nlohmann::ordered_json by_axis(const Case& one, const mapping::PerAxis& values) {
  nlohmann::ordered_json named;
  for (int axis = 0; axis < one.workload.axis_count(); ++axis)
    named[one.workload.axes[axis]] = values[axis];
  return named;
}

std::vector<std::string> loop_names(const Case& one) {
  std::vector<std::string> names;
  for (const int axis : one.level.order) names.push_back(one.workload.axes[axis]);
  return names;
}

}  // namespace

CaseSource::CaseSource(uint32_t seed, int difficulty, uint32_t stream)
    : difficulty_(difficulty), random_(generator_for(seed, difficulty, stream)) {}

int64_t CaseSource::between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random_() % (most - least + 1));
}

Case CaseSource::next() {
  const Shape* shape = nullptr;
  while (shape == nullptr || shape->difficulty != difficulty_)
    shape = &kShapes.at(between(0, kShapes.size() - 1));
  std::vector<int64_t> sizes;
  for (const char axis : shape->axes) {
    if (difficulty_ == 1) {
      sizes.push_back(16 * between(1, 8));
    } else {
      sizes.push_back(axis == 'w' ? between(2, 5) : between(6, 30));
    }
  }
  return remapped(
      {.einsum = shape->einsum, .workload = mapping::workload_of(shape->einsum, sizes)});
}

Case CaseSource::remapped(Case same) {
  mapping::Level& level = same.level;
  level.order.resize(same.workload.axis_count());
  std::iota(level.order.begin(), level.order.end(), 0);
  for (int axis = 0; axis < same.workload.axis_count(); ++axis) {
    const int64_t size = same.workload.sizes[axis];
    const bool is_whole = between(0, 4) == 0;
    const int64_t part =
        difficulty_ == 1 ? size >> between(1, 3) : between((size + 4) / 5, size - 1);
    level.tiles[axis] = is_whole ? size : part;
    std::swap(level.order[axis], level.order[between(0, axis)]);
  }
  const mapping::Cost cost =
      cost_of(same.workload, {.buffers = {{.bytes = 1}}}, {.levels = {level}});
  same.traffic_bytes = cost.traffic_bytes();
  same.buffer_bytes = cost.levels[0].buffer_bytes;
  return same;
}

std::string_view rules() {
  return R"(A loop nest is cut into tiles and runs from one buffer below main memory. Every element has 4 bytes.
- There is one loop over the tiles of each axis, in the given order, outermost first. If a tile size does not divide its axis, the last tile is smaller.
- The buffer holds one tile of each tensor: the distinct elements that the current tiles of its axes touch. Its need is the sum of each tensor's largest tile.
- A tensor's tile is loaded at the first step, and again, whole, at each step where the range of one of that tensor's axes differs from the step before. Overlap with the previous tile saves nothing.
- The output is the exception: its tile is written out when it is replaced or the nest ends, and is loaded only if it has been written out before.
- Traffic is all bytes loaded plus all bytes written out.)";
}

std::string workload_text(const Case& one) {
  return fmt::format("Workload: {}\nSizes: {}", one.einsum,
                     by_axis(one, one.workload.sizes).dump());
}

std::string mapping_text(const Case& one) {
  return fmt::format("tiles {}, order {}", by_axis(one, one.level.tiles).dump(),
                     fmt::join(loop_names(one), ","));
}

std::string problem_json(const Case& one) {
  using nlohmann::ordered_json;
  ordered_json tensors;
  for (const auto& operand : one.workload.operands) {
    ordered_json indices = ordered_json::array();
    for (const auto& subscript : operand.subscripts) {
      ordered_json& index = indices.emplace_back();
      for (const auto& term : subscript.terms) index[one.workload.axes[term.axis]] = term.stride;
    }
    tensors.push_back({{"is_output", operand.is_written}, {"indices", indices}});
  }
  return ordered_json{{"tensors", tensors},
                      {"sizes", by_axis(one, one.workload.sizes)},
                      {"tiles", by_axis(one, one.level.tiles)},
                      {"order", loop_names(one)}}
      .dump();
}

}  // namespace sunward::exam
