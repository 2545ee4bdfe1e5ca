#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

#include "sunward/core/graph/interpreter.h"
#include "sunward/core/graph/interpreter/memo.h"
#include "sunward/core/graph/interpreter/node_kinds.h"
#include "sunward/core/graph/interpreter/shaker.h"
#include "sunward/error.h"

namespace sunward {
namespace interpreter {
namespace {

/// A tensor whose node is evaluated only at the elements that are asked for.
class LazyTensor {
 public:
  LazyTensor(const Context& context, const Node& node)
      : context_(context),
        node_(&node),
        dims_(to_dims(context.graph->tensor(node.output).shape)),
        memo_(element_count(dims_)) {}

  const Memo& memo() const { return memo_; }

  void mark_if_varying(Shaker& shaker) const {
    const auto varies = [&](TensorId id) { return shaker.varies(id); };
    if (!varies(node_->output) && std::ranges::any_of(node_->inputs(), varies))
      shaker.mark_varying(node_->output);
  }

  /// Puts these elements in the memo.
  void compute(std::span<const int64_t> offsets) {
    if (node_->is_map()) {
      evaluate_body(offsets, [&](int64_t offset, Scalar value) { put(offset, value); });
      return;
    }
    for (const int64_t offset : offsets) {
      if (memo_.find(offset) != nullptr) continue;
      if (node_->reduce() != nullptr) {
        if (!reduction_) reduction_.emplace(context_, *node_);
        put(offset, reduction_->at(offset));
      } else if (const auto* scatter = std::get_if<Scatter>(&node_->kind)) {
        put(offset, replay_writes(*scatter, offset));
      } else {
        compute_line(offset);
      }
    }
  }

 private:
  void put(int64_t offset, Scalar value) {
    const DType type = context_.graph->tensor(node_->output).type;
    memo_.put(offset, is_short_float(type) ? rounded(value, type) : value);
  }

  /// Calls `use(point, value)` for each of these row-major points of the node's axes, in order.
  template <class Use>
  void evaluate_body(std::span<const int64_t> points, const Use& use) {
    if (!body_) {
      body_.emplace(context_, node_->axes, std::vector{node_->body});
      extents_ = to_dims(extents_of(node_->axes));
    }
    while (!points.empty()) {
      const auto part = points.first(std::min<size_t>(points.size(), kLanes));
      body_->indices().place_lanes(0, extents_, part);
      body_->evaluate(std::ssize(part));
      const std::span<const Scalar> values = body_->values();
      for (size_t i = 0; i < part.size(); ++i) use(part[i], values[i]);
      points = points.subspan(part.size());
    }
  }

  void compute_line(int64_t offset) {
    if (!lines_) lines_.emplace(context_, *node_, dims_);
    const int64_t line = lines_->line_of(offset);
    int64_t position = 0;
    for (const Scalar value : lines_->evaluate(line)) {
      put(lines_->offset_of(line, position++), value);
    }
  }

  Scalar replay_writes(const Scatter& scatter, int64_t offset) {
    if (!writers_) {
      const std::vector<int64_t> targets = scatter_targets(context_, *node_);
      auto& writers = writers_.emplace();
      for (int64_t i = 0; i < std::ssize(targets); ++i) writers[targets[i]].push_back(i);
    }
    Scalar value = {};
    context_.source->fetch(scatter.base, {&offset, 1}, &value);
    if (const auto found = writers_->find(offset); found != writers_->end()) {
      Shaker* shaker = context_.shaker;
      if (shaker != nullptr) shaker->shuffle(found->second);
      evaluate_body(found->second, [&](int64_t /*point*/, Scalar update) {
        const Scalar old =
            std::exchange(value, scattered(*node_, context_.precision, value, update));
        if (shaker != nullptr && scatter.combine)
          value = shaker->shake_step(*scatter.combine, node_->body.type(), old, update, value);
      });
    }
    return value;
  }

  Context context_;
  const Node* node_;
  Dims dims_;
  Dims extents_;
  Memo memo_;
  std::optional<Block> body_;
  std::optional<Reduction> reduction_;
  std::optional<Lines> lines_;
  std::optional<std::unordered_map<int64_t, std::vector<int64_t>>> writers_;
};

const Node* find_producer(const Graph& graph, TensorId id) {
  // Until a graph is rewritten, its nodes are in the order of their outputs.
  auto found = std::ranges::lower_bound(graph.nodes, id, {}, &Node::output);
  if (found == graph.nodes.end() || found->output != id)
    found = std::ranges::find(graph.nodes, id, &Node::output);
  return found == graph.nodes.end() ? nullptr : &*found;
}

struct Request {
  TensorId tensor = 0;
  std::vector<int64_t> offsets;
};

/// Unwinds a chain of fetches that has grown too deep for the stack. The request is then served
/// first, and the chain started again; what it had finished is in the memos.
struct Postponed : std::exception {
  explicit Postponed(Request request) : request(std::move(request)) {}
  Request request;
};

class LazyTensors : public TensorSource {
 public:
  LazyTensors(const Graph& graph, const std::map<TensorId, StridedValues>& known,
              Precision precision, Shaker* shaker = nullptr)
      : context_{&graph, this, precision, shaker}, stored_(known) {}

  std::vector<Scalar> serve(Request request) {
    std::vector<Request> pending;
    pending.push_back(std::move(request));
    std::vector<Scalar> values;
    while (!pending.empty()) {
      try {
        depth_ = 0;
        values.resize(pending.back().offsets.size());
        fetch(pending.back().tensor, pending.back().offsets, values.data());
        pending.pop_back();
      } catch (Postponed& postponed) {
        pending.push_back(std::move(postponed.request));
      }
    }
    return values;
  }

  const StridedValues* stored(TensorId id) override {
    if (const auto found = stored_.find(id); found != stored_.end()) return &found->second;
    const auto& data = context_.graph->tensor(id).data;
    return data ? &(stored_[id] = row_major(*data)) : nullptr;
  }

  void fetch(TensorId id, std::span<const int64_t> offsets, Scalar* values) override {
    if (const StridedValues* known = stored(id)) {
      read_strided(id, *known, offsets, values);
      return;
    }
    LazyTensor& tensor = lazy(id);
    std::vector<int64_t> missing = look_up(tensor.memo(), offsets, values);
    if (missing.empty()) return;
    if (!std::ranges::is_sorted(missing)) std::ranges::sort(missing);
    missing.erase(std::ranges::unique(missing).begin(), missing.end());
    if (depth_ == kMaxDepth) throw Postponed({id, std::move(missing)});
    ++depth_;
    tensor.compute(missing);
    if (context_.shaker != nullptr) tensor.mark_if_varying(*context_.shaker);
    --depth_;
    look_up(tensor.memo(), offsets, values);
  }

 private:
  static constexpr int kMaxDepth = 256;

  /// Returns the offsets that are not in the memo.
  static std::vector<int64_t> look_up(const Memo& memo, std::span<const int64_t> offsets,
                                      Scalar* values) {
    std::vector<int64_t> missing;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (const Scalar* value = memo.find(offsets[i])) {
        values[i] = *value;
      } else {
        missing.push_back(offsets[i]);
      }
    }
    return missing;
  }

  void read_strided(TensorId id, const StridedValues& known, std::span<const int64_t> offsets,
                    Scalar* values) const {
    const Tensor& tensor = context_.graph->tensor(id);
    const Dims dims = to_dims(tensor.shape);
    std::vector<int64_t> places;
    for (int64_t rest : offsets) {
      int64_t place = 0;
      for (size_t d = dims.size(); d-- > 0; rest /= dims[d]) {
        place += rest % dims[d] * known.strides.at(d);
      }
      if (place < 0 || place >= known.data.size()) {
        throw Error("the strides of tensor {} lead outside its data", id);
      }
      places.push_back(place);
    }
    gather(known.data, tensor.type, 0, places, values);
  }

  LazyTensor& lazy(TensorId id) {
    if (const auto found = lazy_.find(id); found != lazy_.end()) return found->second;
    const Node* node = find_producer(*context_.graph, id);
    if (node == nullptr) {
      throw Error("tensor {} ({}) is read but has no value", id,
                  quote(context_.graph->tensor(id).name));
    }
    return lazy_.try_emplace(id, context_, *node).first->second;
  }

  Context context_;
  std::map<TensorId, StridedValues> stored_;

  std::unordered_map<TensorId, LazyTensor> lazy_;
  int depth_ = 0;
};

}  // namespace
}  // namespace interpreter

std::vector<Scalar> interpret_elements(const Graph& graph, TensorId tensor,
                                       const std::vector<int64_t>& offsets,
                                       const std::map<TensorId, StridedValues>& known,
                                       Precision precision) {
  const int64_t size = element_count(to_dims(graph.tensor(tensor).shape));
  for (const int64_t offset : offsets) {
    if (offset < 0 || offset >= size) throw Error("tensor {} has no element {}", tensor, offset);
  }
  return interpreter::LazyTensors(graph, known, precision).serve({tensor, offsets});
}

std::vector<Scalar> interpret_shaken(const Graph& graph, TensorId tensor,
                                     const std::vector<int64_t>& offsets,
                                     const std::map<TensorId, StridedValues>& known,
                                     const Shaking& shaking, uint64_t seed) {
  const auto run = [&](interpreter::Shaker& shaker) {
    for (const auto& [id, values] : known) shaker.mark_varying(id);
    return interpreter::LazyTensors(graph, known, Precision::fp64, &shaker)
        .serve({tensor, offsets});
  };
  interpreter::Shaker shaker(shaking, seed);
  if (seed % 4 == 3) {
    interpreter::Shaker earlier(shaking, ~seed);
    run(earlier);
    shaker.follow(std::move(earlier));
  }
  return run(shaker);
}

}  // namespace sunward
