#include "sunward/core/tile/printer.h"

#include <fmt/format.h>

#include <set>

#include "sunward/core/graph/syntax/formulas.h"

namespace sunward::tile {
namespace {

std::string axes_text(const TileAxes& axes) {
  std::vector<std::string> texts;
  for (const auto& [axis, mode] : axes) {
    texts.push_back(syntax::axis_text(axis));
    texts.back() +=
        std::array{"", " unrolled", " vector", " spread", " dot"}.at(static_cast<size_t>(mode));
  }
  return fmt::format("({})", fmt::join(texts, ", "));
}

std::string verb_of(const Operation& operation) {
  if (operation.asynchronous) return "async copy";
  if (operation.is_distinct) return "distinct map";
  if (!operation.reducer) return operation.value->is_load() ? "copy" : "map";
  if (is_product(operation)) return "mma";
  return fmt::format("reduce {}", name_of(*operation.reducer));
}

std::string assertions_text(const std::vector<Assertion>& assertions) {
  std::vector<std::string> texts;
  texts.reserve(assertions.size());
  for (const Assertion& assertion : assertions) texts.push_back(assertion.text());
  return fmt::to_string(fmt::join(texts, ", "));
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(&kernel) {
    std::set<std::string> taken;
    for (const Buffer& buffer : kernel.buffers) {
      names_.push_back(buffer.name);
      while (!taken.insert(names_.back()).second) names_.back() += '_';
    }
  }

  std::string print() && {
    std::vector<std::string> parameters;
    for (BufferId id = 0; id < std::ssize(kernel_->buffers); ++id) {
      const Buffer& buffer = kernel_->buffers[id];
      if (!buffer.is_parameter()) continue;
      const char* written = buffer.is_preloaded ? "inout " : "out ";
      parameters.push_back((buffer.scope == Scope::output ? written : "") + declaration(id));
    }
    line(fmt::format("sunward tile {}", kTileTextVersion));
    std::string knobs;
    for (const auto& [knob, value] : kernel_->schedule) knobs += fmt::format(" {}={}", knob, value);
    if (!knobs.empty()) line("schedule" + knobs);
    for (const auto& [name, range] : kernel_->sizes)
      line(fmt::format("size {} in {}..{}", name, range.min, range.max));
    if (kernel_->threads > 1) line(fmt::format("threads {}", kernel_->threads));
    if (kernel_->lmul > 1) line(fmt::format("lmul {}", kernel_->lmul));
    line(fmt::format("kernel ({}):", fmt::join(parameters, ", ")));
    ++depth_;
    invariants(kernel_->invariants);
    block(fmt::format("grid ({})", syntax::axes_text(kernel_->grid)), kernel_->body);
    return std::move(text_);
  }

  void operator()(const Alloc& alloc) {
    const Buffer& buffer = kernel_->buffers.at(alloc.buffer);
    line(fmt::format("alloc {} in {}{}", declaration(alloc.buffer),
                     buffer.scope == Scope::local    ? "local"
                     : buffer.scope == Scope::shared ? "shared"
                                                     : "registers",
                     buffer.is_swizzled ? " swizzled" : ""));
  }

  void operator()(const For& loop) {
    block(fmt::format("{}for {} in {}..{}", loop.unrolled ? "unrolled " : "", loop.variable,
                      loop.begin.text(), loop.end.text()),
          loop.body);
  }

  void operator()(const If& branch) {
    block("if " + branch.condition.text(), branch.then);
    if (!branch.otherwise.empty()) block("else", branch.otherwise);
  }

  void operator()(const Operation& operation) {
    std::string text = verb_of(operation) + " " + axes_text(operation.axes);
    if (operation.reducer) text += " over " + axes_text(operation.reduce_axes);
    if (!operation.domain.always()) text += " where " + operation.domain.text();
    text += fmt::format(": {} {} {}", text_of(operation.target), operation.reducer ? "<-" : "=",
                        text_of(operation.value));
    for (const Expr& element : operation.prefetches) text += " prefetch " + text_of(element);
    if (!operation.assertions.empty()) text += " assert " + assertions_text(operation.assertions);
    line(text);
  }

  void operator()(const Prefetch& hint) { line("prefetch " + text_of(hint.element)); }

  void operator()(const Sort& sort) {
    line(fmt::format("sort {} by {}{}", names_.at(sort.order), names_.at(sort.keys),
                     sort.descending ? " descending" : ""));
  }

  void operator()(const Collective& collective) {
    using enum Collective::Kind;
    std::string text(kCollectiveNames.at(static_cast<size_t>(collective.kind)));
    if (collective.kind == join) text += fmt::format(" {}", name_of(collective.reducer));
    for (size_t i = 0; i < collective.elements.size(); ++i) {
      text += i == 0 ? " " : ", ";
      if (i >= 2 && collective.transposed.at(i - 2)) text += "transposed ";
      text += text_of(collective.elements[i]);
    }
    if (collective.kind == mma_warpgroup) text += fmt::format(" columns {}", collective.count);
    if (collective.kind == join) text += " among";
    if (collective.kind == join || collective.kind == wait)
      text += fmt::format(" {}", collective.count);
    line(text);
  }

 private:
  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + '\n'; }

  std::string region_text(const Region& region, const std::string& name) const {
    std::vector<std::string> axes;
    for (const Axis& axis : region.axes) axes.push_back(axis.name);
    return fmt::format("{}[{}]{}{}", names_.at(region.buffer), fmt::join(axes, ", "),
                       name == names_.at(region.buffer) || name.empty() ? "" : " as " + name,
                       region.domain.always() ? "" : " where " + region.domain.text());
  }

  void invariants(const Invariants& all) {
    for (const Tag& tag : all.tags) {
      std::vector<std::string> labels;
      for (const auto& [name, value] : tag.labels)
        labels.push_back(name.substr(tag.name.size() + 1) + " = " + value.text());
      line(fmt::format("tag {}: {}", region_text(tag.region, tag.name), fmt::join(labels, ", ")));
    }
    if (!all.meetings.empty()) line("assert " + assertions_text(all.meetings));
    for (const auto& [region, assertions] : all.results)
      line(fmt::format("assert {}: {}", region_text(region, ""), assertions_text(assertions)));
  }

  void block(const std::string& head, const Block& body) {
    line(head + ":");
    ++depth_;
    if (body.empty()) line("pass");
    for (const Statement& statement : body) std::visit(*this, statement);
    --depth_;
  }

  std::string declaration(BufferId id) const {
    const Buffer& buffer = kernel_->buffers.at(id);
    return fmt::format("{}: {}[{}]", names_[id], name_of(buffer.type),
                       syntax::indices_text(buffer.shape));
  }

  std::string text_of(const Expr& expr) const {
    return syntax::expr_text(expr, [&](BufferId id) { return names_.at(id); });
  }

  const Kernel* kernel_;
  std::vector<std::string> names_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string print_kernel(const Kernel& kernel) { return Printer(kernel).print(); }

}  // namespace sunward::tile
