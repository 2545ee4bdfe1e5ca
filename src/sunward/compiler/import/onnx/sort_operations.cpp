#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_map>

#include "sunward/compiler/import/onnx/model.h"
#include "sunward/error.h"

namespace sunward::onnx {
namespace {

/// For each name that a body defines, the place of its operation, or kGiven.
using Producers = std::unordered_map<std::string_view, int64_t>;
using Places = std::vector<size_t>;
constexpr int64_t kGiven = -1;

Producers producers_in(const Body& body) {
  Producers producers;
  const auto define = [&](const std::string& name, int64_t place) {
    if (name.empty() || producers.emplace(name, place).second) return;
    throw InputError("the model defines {} twice; export it again", quote(name));
  };
  for (const std::string& name : body.inputs) define(name, kGiven);
  for (const auto& [name, data] : body.constants) define(name, kGiven);
  for (int64_t place = 0; place < std::ssize(body.operations); ++place) {
    for (const std::string& name : body.operations[place].outputs) define(name, place);
  }
  return producers;
}

Names names_read_by(const Operation& operation) {
  Names names = operation.inputs;
  for (const auto& [name, attribute] : operation.attributes) {
    if (const auto* branch = std::get_if<std::shared_ptr<const Body>>(&attribute)) {
      std::ranges::copy((*branch)->captures, std::back_inserter(names));
    }
  }
  return names;
}

/// Depth first and without recursion, so that a file already in order keeps its order.
Places dependency_order(const Body& body, std::vector<Places> unvisited) {
  enum class State : uint8_t { unseen, open, done };
  std::vector<State> states(unvisited.size(), State::unseen);
  Places order;
  for (size_t root = 0; root < states.size(); ++root) {
    for (Places path(states[root] == State::unseen ? 1 : 0, root); !path.empty();) {
      const size_t place = path.back();
      states[place] = unvisited[place].empty() ? State::done : State::open;
      if (states[place] == State::done) {
        order.push_back(place);
        path.pop_back();
        continue;
      }
      const size_t next = unvisited[place].back();
      unvisited[place].pop_back();
      if (states[next] == State::unseen) path.push_back(next);
      if (states[next] != State::open) continue;
      throw InputError(
          "the graph has a cycle: the node {} depends on its own output; export the "
          "model again",
          quote(body.operations[next].label()));
    }
  }
  return order;
}

}  // namespace

void sort_operations(Body& body) {
  const Producers producers = producers_in(body);
  std::set<std::string> captures;
  const auto places_of = [&](const Names& names) {
    Places places;
    for (const std::string& name : names) {
      const auto found = producers.find(name);
      if (found == producers.end() && !name.empty()) captures.insert(name);
      if (found != producers.end() && found->second != kGiven) places.push_back(found->second);
    }
    return places;
  };
  std::vector<Places> reads;
  reads.reserve(body.operations.size());
  for (const Operation& operation : body.operations) {
    reads.push_back(places_of(names_read_by(operation)));
  }
  const Places order = dependency_order(body, reads);

  std::vector<bool> live(order.size());
  for (const size_t place : places_of(body.outputs)) live[place] = true;
  for (size_t i = order.size(); i-- > 0;) {
    if (!live[order[i]]) continue;
    for (const size_t place : reads[order[i]]) live[place] = true;
  }
  std::vector<Operation> sorted;
  for (const size_t place : order) {
    if (live[place]) sorted.push_back(std::move(body.operations[place]));
  }
  body.operations = std::move(sorted);
  body.captures.assign(captures.begin(), captures.end());
}

}  // namespace sunward::onnx
