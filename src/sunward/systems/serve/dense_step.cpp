#include <algorithm>

#include "sunward/systems/serve/compiled_step.h"
#include "sunward/systems/serve/page_tables.h"

namespace sunward::serve {
namespace {

class DenseStep final : public CompiledStep {
 public:
  DenseStep(memory::CachedModule module, const Capacity& capacity, memory::Placer* placer)
      : module_(std::move(module)),
        entry_(*module_.entries.at(0)),
        is_on_device_(is_device(entry_.manifest().target)),
        tables_(capacity) {
    const std::vector<Port> ports = largest_inputs(entry_);
    for (size_t i = ports.size() - entry_.manifest().updates.size(); i < ports.size(); ++i) {
      const int64_t bytes = ports[i].byte_size();
      state_bytes_ += bytes;
      std::shared_ptr<std::byte> own;
      if (capacity.far_pages > 0)
        own = placer->place_pool(bytes, bytes - (bytes / capacity.pages * capacity.far_pages));
      if (!is_on_device_) {
        states_.emplace_back(ports[i].type, ports[i].dims, own ? own : allocate(bytes));
      } else if (own) {
        entry_.lend_resident(i, lent_.emplace_back(own).get());
      }
    }
  }

  memory::Failures run(const std::vector<Span>& batch, std::vector<Array> inputs,
                       const Array& log_probabilities) override {
    std::ranges::copy(tables_.describe(batch), std::back_inserter(inputs));
    if (is_on_device_) {
      run_on_device(batch, std::move(inputs), log_probabilities);
    } else {
      std::vector<Array> outputs{log_probabilities};
      inputs.insert(inputs.end(), states_.begin(), states_.end());
      outputs.insert(outputs.end(), states_.begin(), states_.end());
      entry_.run(inputs, outputs);
    }
    return {};
  }

  std::span<const Scored> best() const override { return best_; }

  void copy_page(const PageCopy& copy) override {
    if (is_on_device_) entry_.copy_resident(copy.to, copy.from);
    for (const Array& pool : states_)
      std::ranges::copy(memory::rows_of(pool, copy.from, 1).bytes(),
                        memory::rows_of(pool, copy.to, 1).data());
  }

  std::map<std::string, double> figures() override { return {{"kv_bytes", state_bytes_}}; }

 private:
  void run_on_device(const std::vector<Span>& batch, std::vector<Array> inputs, const Array& rows) {
    Dims given;
    int64_t row = 0;
    for (const Span& span : batch) {
      for (const int64_t end = row + span.wanted; row < end; ++row) {
        if (!span.needs_only_best) given.push_back(row);
      }
    }
    if (given.empty()) given.push_back(0);  // No size can be zero.
    inputs.push_back(Array::of_integers(DType::i32, {std::ssize(given)}, given));
    const Array tokens(DType::i64, {rows.dims()[0]});
    const Array values(DType::f32, tokens.dims());
    entry_.run_resident(inputs, {memory::rows_of(rows, 0, std::ssize(given)), tokens, values});
    best_.clear();
    for (int64_t i = 0; i < tokens.size(); ++i)
      best_.push_back(
          {static_cast<Token>(tokens.at(i).integer), static_cast<float>(values.real_at(i))});
  }

  std::vector<std::shared_ptr<std::byte>> lent_;  ///< To a device, for its states.
  memory::CachedModule module_;
  const Model& entry_;
  bool is_on_device_;
  PageTables tables_;
  std::vector<Array> states_;  ///< A device keeps them itself.
  int64_t state_bytes_ = 0;
  std::vector<Scored> best_;
};

}  // namespace

std::vector<Port> largest_inputs(const Model& entry) {
  Dims largest;
  for (const auto& size : entry.manifest().ranges) largest.push_back(size.range.max);
  return entry.inputs_at(largest);
}

std::unique_ptr<CompiledStep> dense_step(memory::CachedModule module, const Capacity& capacity,
                                         memory::Placer* placer) {
  return std::make_unique<DenseStep>(std::move(module), capacity, placer);
}

}  // namespace sunward::serve
