#include "sunward/compiler/prove/watch_labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace sunward::prove {
namespace {

using tile::Assertion;

constexpr Range kNoLabel{std::numeric_limits<int64_t>::max(), std::numeric_limits<int64_t>::min()};

bool is_empty(Range range) { return range.min > range.max; }

void widen(Range& range, Range more) {
  range = {std::min(range.min, more.min), std::max(range.max, more.max)};
}

void widen(std::vector<Range>& labels, const std::vector<Range>& more) {
  for (size_t i = 0; i < more.size(); ++i) widen(labels[i], more[i]);
}

std::string label_text(const std::string& label, Range range) {
  if (is_empty(range)) return "no " + label;
  if (range.min == range.max) return fmt::format("{} = {}", label, range.min);
  return fmt::format("{} = {}..{}", label, range.min, range.max + 1);
}

bool satisfies(Range found, const Assertion& assertion, Range wanted) {
  if (assertion.kind == Assertion::Kind::within || is_empty(wanted))
    return is_empty(found) || (found.min >= wanted.min && found.max <= wanted.max);
  return found.min == wanted.min && found.max == wanted.max;
}

[[noreturn]] void refute(Violation violation, std::string expected, std::string found) {
  violation.found.expected = std::move(expected);
  violation.found.found = std::move(found);
  throw violation;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

std::string wanted_text(const Assertion& assertion, Range wanted) {
  if (assertion.kind == Assertion::Kind::spans || wanted.min == wanted.max)
    return label_text(assertion.label, wanted);
  return fmt::format("{} in {}..{}", assertion.label, wanted.min, wanted.max + 1);
}

}  // namespace

LabelWatcher::Formulas::Formulas(const tile::Region& region)
    : dims_(to_dims(extents_of(region.axes))), steps_(region.axes) {
  for (const Index& margin : region.domain.non_negatives()) margins_.push_back(steps_.add(margin));
}

bool LabelWatcher::Formulas::evaluate(int64_t offset) {
  slots_.resize(steps_.steps().size());
  for (size_t dim = dims_.size(); dim-- > 0; offset /= dims_[dim])
    slots_[dim] = offset % dims_[dim];
  steps_.evaluate(slots_);
  return std::ranges::all_of(margins_, [&](FlatIndices::Slot slot) { return slots_[slot] >= 0; });
}

LabelWatcher::LabelWatcher(const tile::Kernel& kernel)
    : kernel_(kernel), taggers_(kernel.buffers.size()), elements_(kernel.buffers.size()) {
  for (const Assertion& meeting : kernel.invariants.meetings) open_channels(meeting);
  for (const tile::Result& result : kernel.invariants.results) {
    for (const Assertion& assertion : result.assertions) open_channels(assertion);
  }
  tile::for_each_operation(kernel.body, [&](const tile::Operation& operation) {
    for (const Assertion& assertion : operation.assertions) open_channels(assertion);
  });
  for (const tile::Tag& tag : kernel.invariants.tags) {
    Tagger& tagger = taggers_[tag.region.buffer].emplace_back(Tagger{Formulas(tag.region)});
    for (const auto& [name, value] : tag.labels) {
      for (const bool for_meeting : {false, true}) {
        if (const auto found = channels_.find({name, for_meeting}); found != channels_.end())
          tagger.channels.emplace_back(found->second, tagger.formulas.add(value));
      }
    }
  }
}

size_t LabelWatcher::channel(const std::string& label, bool for_meeting) {
  const auto [entry, is_new] = channels_.try_emplace({label, for_meeting}, channels_.size());
  if (is_new && for_meeting) meeting_channels_.push_back(entry->second);
  return entry->second;
}

void LabelWatcher::open_channels(const Assertion& assertion) {
  const bool meets = assertion.kind == Assertion::Kind::meets;
  const size_t own = channel(assertion.label, meets);
  asserted_channels_[&assertion] = {own, meets ? channel(assertion.other, true) : own};
}

void LabelWatcher::add_labels(Labels& labels, tile::BufferId buffer, int64_t offset) {
  for (auto& [formulas, channels] : taggers_[buffer]) {
    if (!formulas.evaluate(offset)) continue;
    for (const auto& [own, slot] : channels) widen(labels[own], {formulas[slot], formulas[slot]});
  }
  if (const auto found = elements_[buffer].find(offset); found != elements_[buffer].end())
    widen(labels, found->second.labels);
}

void LabelWatcher::check_meeting(const Assertion& meeting, int line,
                                 const tile::Position& position) {
  const auto [own, other] = asserted_channels_.at(&meeting);
  for (const size_t side : {1, 2}) {
    const Range a = sides_.at(side)[own];
    const Range b = sides_.at(3 - side)[other];
    if (is_empty(a) || is_empty(b) || std::min(a.min, b.min) == std::max(a.max, b.max)) continue;
    refute({Property::assertion, line, fmt::format("the factors break {}", meeting.text()),
            position.iteration()},
           a.min == a.max ? label_text(meeting.other, a) : "one value of each",
           label_text(meeting.label, a) + ", " + label_text(meeting.other, b));
  }
}

void LabelWatcher::point(const tile::Operation& operation, int64_t target,
                         std::span<const tile::Touch> reads, const tile::Position& position) {
  if (channels_.empty()) return;
  for (Labels& side : sides_) side.assign(channels_.size(), kNoLabel);
  for (const auto& [buffer, offset, side] : reads)
    add_labels(sides_.at(static_cast<size_t>(side)), buffer, offset);
  Labels& all = sides_[0];
  widen(all, sides_[1]);
  widen(all, sides_[2]);
  if (tile::is_product(operation)) {
    for (const Assertion& meeting : kernel_.invariants.meetings)
      check_meeting(meeting, operation.line, position);
  }
  for (const Assertion& assertion : operation.assertions) {
    if (assertion.kind == Assertion::Kind::meets) {
      check_meeting(assertion, operation.line, position);
      continue;
    }
    const Range found = all[asserted_channels_.at(&assertion).first];
    const Range wanted{position.value_of(assertion.begin), position.value_of(assertion.end) - 1};
    if (satisfies(found, assertion, wanted)) continue;
    refute({Property::assertion, operation.line, "the value breaks " + assertion.text(),
            position.iteration()},
           wanted_text(assertion, wanted), label_text(assertion.label, found));
  }
  if (operation.reducer && !tile::is_product(operation)) {
    for (const size_t own : meeting_channels_) all[own] = kNoLabel;
  }
  Element& element = elements_[operation.target->source][target];
  if (operation.reducer) widen(all, element.labels);
  element.labels = all;
  if (kernel_.buffers[operation.target->source].scope != tile::Scope::output) return;
  element.store = &operation;
  element.at.assign(position.values().begin(), position.values().end());
  if (!variables_.contains(&operation)) variables_[&operation] = position.iteration();
}

void LabelWatcher::sort(const tile::Sort& sort) {
  Labels all(channels_.size(), kNoLabel);
  const int64_t count = kernel_.buffers[sort.keys].shape[0].value();
  for (int64_t i = 0; i < count; ++i) add_labels(all, sort.keys, i);
  for (const size_t own : meeting_channels_) all[own] = kNoLabel;
  const int64_t kept = kernel_.buffers[sort.order].shape[0].value();
  for (int64_t i = 0; i < kept; ++i) elements_[sort.order][i] = {all};
}

tile::Iteration LabelWatcher::iteration_of(const Element& element) const {
  if (element.store == nullptr) return {};
  tile::Iteration iteration = variables_.at(element.store);
  for (size_t i = 0; i < iteration.size(); ++i) iteration[i].second = element.at[i];
  return iteration;
}

void LabelWatcher::check_result(const tile::Result& result) {
  Formulas formulas(result.region);
  std::vector<std::pair<FlatIndices::Slot, FlatIndices::Slot>> ends;
  ends.reserve(result.assertions.size());
  for (const Assertion& assertion : result.assertions)
    ends.emplace_back(formulas.add(assertion.begin), formulas.add(assertion.end));
  std::map<int64_t, const Element*> in_order;
  for (const auto& [offset, element] : elements_[result.region.buffer]) in_order[offset] = &element;
  for (const auto& [offset, element] : in_order) {
    if (!formulas.evaluate(offset)) continue;
    for (size_t i = 0; i < ends.size(); ++i) {
      const Assertion& assertion = result.assertions[i];
      const Range found = element->labels[asserted_channels_.at(&assertion).first];
      const Range wanted{formulas[ends[i].first], formulas[ends[i].second] - 1};
      if (satisfies(found, assertion, wanted)) continue;
      refute(
          {Property::assertion, element->store != nullptr ? element->store->line : assertion.line,
           fmt::format("what it leaves in {} breaks {}, of line {}",
                       element_text(kernel_.buffers[result.region.buffer], offset, 1),
                       assertion.text(), assertion.line),
           iteration_of(*element)},
          wanted_text(assertion, wanted), label_text(assertion.label, found));
    }
  }
}

void LabelWatcher::end_task() {
  for (const tile::Result& result : kernel_.invariants.results) check_result(result);
  for (auto& elements : elements_) elements.clear();
}

}  // namespace sunward::prove
