#include "sunward/compiler/compile/batch_invariance.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "sunward/compiler/compile/example_inputs.h"
#include "sunward/error.h"

namespace sunward {
namespace {

/// A prime, past a few register tiles and vectors.
constexpr int64_t kRows = 41;

/// The array with only these places along the dimension that `fewer` has shorter.
Array take_rows(const Array& array, const Dims& fewer, const Dims& rows) {
  const Dims& dims = array.dims();
  const auto dim = std::ranges::mismatch(dims, fewer).in1;
  if (dim == dims.end()) return array;
  const int64_t bytes = element_count({dim + 1, dims.end()}) * size_of(array.type());
  Array taken(array.type(), fewer);
  std::byte* next = taken.data();
  for (int64_t outer = 0; outer < element_count({dims.begin(), dim}); ++outer) {
    for (const int64_t row : rows)
      next = std::copy_n(array.data() + (((outer * *dim) + row) * bytes), bytes, next);
  }
  return taken;
}

void test_rows(const Model& entry, const std::vector<Array>& inputs,
               const std::vector<Array>& outputs, const Dims& sizes, const Dims& rows) {
  std::vector<Array> own;
  for (const Port& port : entry.inputs_at(sizes))
    own.push_back(take_rows(inputs[own.size()], port.dims, rows));
  const std::vector<Array> found = entry.run(own);
  for (size_t i = 0; i < found.size(); ++i) {
    const bool has_rows = found[i].dims() != outputs[i].dims();
    if (!has_rows || found[i].text() == take_rows(outputs[i], found[i].dims(), rows).text())
      continue;
    const Manifest& manifest = entry.manifest();
    throw VerificationError(
        "the entry {} is not invariant to {}: its output {} changes when {} of the rows are run "
        "apart",
        quote(manifest.entry), quote(manifest.batch_invariant), quote(manifest.outputs[i].name),
        rows.size());
  }
}

}  // namespace

void check_batch_dimensions(const Graph& graph, const std::string& batch) {
  const auto symbol = std::ranges::find(graph.symbols, batch, &SizeSymbol::name);
  if (symbol == graph.symbols.end())
    throw InputError("batch invariance needs a size with a range, and {} is none", quote(batch));
  const auto uses_it = [&](const Size& size) { return size.uses(symbol->variable); };
  for (const std::vector<TensorId>* ports : {&graph.inputs, &graph.outputs}) {
    for (const TensorId id : *ports) {
      const Shape& shape = graph.tensor(id).shape;
      const auto whole = std::ranges::count(shape, Index::symbol(symbol->variable, symbol->range));
      if (whole <= 1 && std::ranges::count_if(shape, uses_it) == whole) continue;
      throw InputError("batch invariance needs {} to be one whole dimension of {}", quote(batch),
                       quote(graph.tensor(id).name));
    }
  }
}

void test_batch_invariance(const Model& entry) {
  const Manifest& manifest = entry.manifest();
  const auto batch = std::ranges::find(manifest.ranges, manifest.batch_invariant, &SizeRange::name);
  if (manifest.batch_invariant.empty()) return;
  Dims sizes = sizes_for(manifest.ranges, {});
  int64_t& count = sizes.at(batch - manifest.ranges.begin());
  const auto [least, most] = batch->range;
  count = std::min(least + kRows - 1, most);
  Dims order(count);
  const std::vector<Array> inputs = example_inputs(entry.inputs_at(sizes), manifest.example_limits);
  // A row may read what others write to a state, as a prefill does, so that is written first.
  entry.run(inputs, Model::States::update);
  const std::vector<Array> outputs = entry.run(inputs);
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat.
  for (const int64_t wanted : {least, least + 1, least + 6, count - 1}) {
    if (wanted >= std::ssize(order)) continue;
    std::ranges::shuffle(order, random);
    count = wanted;
    test_rows(entry, inputs, outputs, sizes, {order.begin(), order.begin() + wanted});
  }
}

}  // namespace sunward
