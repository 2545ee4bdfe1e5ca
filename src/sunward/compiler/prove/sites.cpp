#include "sunward/compiler/prove/sites.h"

#include <algorithm>

#include "sunward/compiler/prove/digits.h"
#include "sunward/compiler/prove/prover.h"

namespace sunward::prove {
namespace {

using tile::Block;
using Side = tile::Touch::Side;

constexpr size_t kMostSites = 20000;

/// How many commits a block makes, if that is the same wherever it runs.
std::optional<int64_t> fixed_commits(const Block& block) {
  int64_t count = 0;
  for (const tile::Statement& statement : block) {
    if (const auto* collective = std::get_if<tile::Collective>(&statement)) {
      count += collective->kind == tile::Collective::Kind::commit ? 1 : 0;
    } else if (const auto* loop = std::get_if<tile::For>(&statement)) {
      const auto each = fixed_commits(loop->body);
      const Index turns = loop->end - loop->begin;
      if (!each || (*each > 0 && !turns.is_constant())) return std::nullopt;
      count += *each * std::max<int64_t>(turns.constant_term(), 0);
    } else if (const auto* branch = std::get_if<tile::If>(&statement)) {
      const auto each = fixed_commits(branch->then);
      if (!each || each != fixed_commits(branch->otherwise)) return std::nullopt;
      count += *each;
    }
  }
  return count;
}

/// Turns `t = select(test, value, t)` into a store where the test holds.
tile::Operation without_mask(tile::Operation operation) {
  while (!operation.reducer && operation.value->kind == ExprNode::Kind::select &&
         operation.value->operands[0]->kind == ExprNode::Kind::test &&
         operation.value->operands[2] == operation.target) {
    operation.domain = operation.domain & operation.value->operands[0]->guard;
    operation.value = Expr(operation.value->operands[1]);
  }
  return operation;
}

bool uses_an_axis(const Index& index) {
  bool found = false;
  index.for_each_atom([&](const Atom& atom) { found |= atom.kind == Atom::Kind::axis; });
  return found;
}

void add_formulas(const tile::Operation& operation, Indices& all) {
  std::ranges::copy(operation.domain.non_negatives(), std::back_inserter(all));
  for (const Expr& expr : {operation.target, operation.value}) {
    for (const Expr& read : loads_in(expr)) {
      std::ranges::copy(read->indices, std::back_inserter(all));
      std::ranges::copy(read->guard.non_negatives(), std::back_inserter(all));
    }
  }
}

class SiteFinder {
 public:
  explicit SiteFinder(Sites& sites) : sites_(sites) {}

  void find(int64_t threads) {
    Context context{.site = {.commits = 0}};
    Indices uses;
    tile::for_each_operation(sites_.kernel.body,
                             [&](const tile::Operation& own) { add_formulas(own, uses); });
    thread_cuts_ = exact_cuts({"thread", threads}, uses);
    for (const Axis& axis : sites_.kernel.grid)
      sites_.task.push_back(enter_by_digits(context, axis, uses));
    sites_.grid_levels = context.site.levels.size();
    sites_.outer_levels.assign(sites_.kernel.buffers.size(), sites_.grid_levels);
    walk(sites_.kernel.body, context);
  }

 private:
  struct Context {
    Site site;
    Substitution names;
  };

  /// Gives the number of turns that have passed.
  Index enter(Context& context, const std::string& name, const Index& begin, const Index& end) {
    const Index first = begin.substitute(context.names);
    const Index count = end.substitute(context.names) - first;
    const Axis level = new_variable(uses_an_axis(count) ? largest(count) : count);
    context.names[name] = first + level.index();
    add_level(context.site, level, count);
    return level.index();
  }

  /// For an axis that carries nothing from one turn to the next.
  Index enter_by_digits(Context& context, const Axis& axis, const Indices& uses) {
    if (uses_an_axis(axis.extent)) return enter(context, axis.name, 0, axis.extent);
    const Axis whole = new_variable(axis.extent);
    context.names[axis.name] = whole.index();
    const auto [digits, value] = split_into_digits(whole, substitute(uses, context.names));
    for (const Axis& digit : digits) add_level(context.site, digit, digit.extent);
    context.site.facts.add(axis.extent - 1 - value);
    return context.names[axis.name] = value;
  }

  Axis new_variable(const Size& extent) { return {"$" + std::to_string(variables_++), extent}; }

  static void add_level(Site& site, const Axis& level, const Index& count) {
    site.facts.add(count - 1 - level.index());
    if (largest(count) <= 1) return;
    site.levels.push_back(level);
    site.counts.push_back(count);
  }

  void walk(const Block& block, Context context) {
    if (context.site.facts.is_plainly_false()) return;
    for (const tile::Statement& statement : block)
      std::visit([&](const auto& own) { add(own, context); }, statement);
  }

  static void count_commits(Context& context, std::optional<int64_t> each, const Index& times) {
    std::optional<Index>& commits = context.site.commits;
    commits = commits && each ? std::optional(*commits + (*each * times)) : std::nullopt;
  }

  void add(const tile::Alloc& alloc, Context& context) {
    sites_.outer_levels[alloc.buffer] = context.site.levels.size();
  }

  void add(const tile::Prefetch& /*hint*/, Context& /*context*/) {}

  void add(const tile::For& loop, Context& context) {
    const std::optional<int64_t> each = fixed_commits(loop.body);
    Context inner = context;
    count_commits(inner, each, enter(inner, loop.variable, loop.begin, loop.end));
    walk(loop.body, std::move(inner));
    count_commits(context, each, max((loop.end - loop.begin).substitute(context.names), 0));
  }

  void add(const tile::If& branch, Context& context) {
    const auto under = [&](const Predicate& condition, const Block& body) {
      Context inner = context;
      inner.site.facts.add(Facts(condition).substitute(context.names));
      walk(body, std::move(inner));
    };
    under(branch.condition, branch.then);
    for (const Predicate& part : complement(branch.condition)) under(part, branch.otherwise);
    Index taken = 1;
    const std::optional<int64_t> then = fixed_commits(branch.then);
    const std::optional<int64_t> otherwise = fixed_commits(branch.otherwise);
    for (const Index& margin : branch.condition.non_negatives()) {
      if (then != otherwise) taken = min(taken, max(margin.substitute(context.names) + 1, 0));
    }
    count_commits(context, then, taken);
    count_commits(context, otherwise, 1 - taken);
  }

  void add(tile::Collective collective, Context& context) {
    Site site = context.site;
    site.line = collective.line;
    collective.arrivals = collective.arrivals.substitute(context.names);
    if (collective.kind == tile::Collective::Kind::commit) count_commits(context, 1, 1);
    site.collective = std::move(collective);
    keep(std::move(site));
  }

  /// As far as data flow goes, each position comes from all the keys.
  void add(const tile::Sort& sort, Context& context) {
    const tile::Buffer& keys = sites_.kernel.buffers[sort.keys];
    const Axis place{"place", sites_.kernel.buffers[sort.order].shape[0]};
    const Axis key{"key", keys.shape[0]};
    tile::Operation fill{.axes = {{place}},
                         .target = load(sort.order, DType::i64, {place.index()}),
                         .value = constant(DType::i64, 0.0),
                         .line = sort.line};
    add(fill, context);
    fill.reducer = Reducer::max;
    fill.reduce_axes = {{key}};
    fill.value = load(sort.keys, keys.type, {key.index()});
    add(fill, context);
  }

  void add(const tile::Operation& written, Context context) {
    const tile::Operation operation = without_mask(written);
    if (!operation.reducer && operation.value == operation.target) return;
    Site& site = context.site;
    Indices uses = thread_cuts_;
    add_formulas(operation, uses);
    for (const tile::TileAxes* axes : {&operation.axes, &operation.reduce_axes}) {
      for (const auto& [axis, mode] : *axes) {
        const Index own = mode == tile::Mode::vector ? enter(context, axis.name, 0, axis.extent)
                                                     : enter_by_digits(context, axis, uses);
        if (mode == tile::Mode::spread && axes == &operation.axes) site.thread = own;
        if (mode != tile::Mode::vector || own == 0) continue;
        site.lane = site.levels.back();
        site.reduces_lanes = axes == &operation.reduce_axes;
      }
    }
    if (!(operation.value == written.value)) add_unused_reads(written, context);
    site.facts.add(Facts(operation.domain).substitute(context.names));
    site.line = operation.line;
    site.is_reduction = operation.reducer.has_value();
    site.is_product = tile::is_product(operation);
    site.asynchronous = operation.asynchronous;
    site.is_distinct = operation.is_distinct;
    for (const tile::Assertion& assertion : operation.assertions)
      site.assertions.push_back(assertion.substitute(context.names));
    add_accesses(operation, context);
    keep(std::move(site));
  }

  /// A masked store still loads in its other lanes, so those must be in bounds.
  void add_unused_reads(const tile::Operation& operation, Context context) {
    context.site.facts.add(Facts(operation.domain).substitute(context.names));
    context.site.line = operation.line;
    Facts never;
    never.add(-1);
    add_reads(operation.value, never, Side::neither, context);
    keep(std::move(context.site));
  }

  void add_accesses(const tile::Operation& operation, Context& context) {
    Site& site = context.site;
    site.write = access_of(operation.target, {}, context);
    for (const Expr& position : operation.target->operands)
      add_reads(position, {}, Side::neither, context);
    if (site.is_product) {
      add_reads(operation.value->operands[0], {}, Side::left, context);
      add_reads(operation.value->operands[1], {}, Side::right, context);
    } else {
      add_reads(operation.value, {}, Side::neither, context);
      if (tile::is_flagged_store(operation)) site.reads.at(0).side = Side::flag;
    }
    if (site.is_reduction) site.reads.push_back(*site.write);
    for (Access& read : site.reads) {
      read.is_own = site.is_reduction
                        ? &read == &site.reads.back()
                        : read.buffer == site.write->buffer &&
                              read.indices == site.write->indices && read.chosen == Facts();
      site.accumulates |= read.is_own;
    }
  }

  Access access_of(const Expr& element, const Facts& chosen, const Context& context) {
    Access access{element->source, substitute(element->indices, context.names)};
    access.guard = Facts(element->guard).substitute(context.names);
    access.chosen = chosen + access.guard;
    for (size_t i = 0; i < element->indirect_dims.size(); ++i) {
      const size_t dim = element->indirect_dims[i];
      const Size& extent = sites_.kernel.buffers[access.buffer].shape[dim];
      const Expr& position = element->operands[i];
      access.indices[dim] = position->kind == ExprNode::Kind::index
                                ? position->indices[0].substitute(context.names)
                                : access.from_data.emplace_back(new_variable(extent)).index();
      // Compiled code tests each such position, and stops at one that is outside.
      access.guard.add_inside(access.indices[dim], extent);
      access.chosen.add_inside(access.indices[dim], extent);
    }
    return access;
  }

  void add_reads(const Expr& expr, const Facts& chosen, Side side, Context& context) {
    if (expr->kind == ExprNode::Kind::select && expr->operands[0]->kind == ExprNode::Kind::test) {
      const auto where = [&](const Predicate& test) {
        return chosen + Facts(test).substitute(context.names);
      };
      add_reads(expr->operands[1], where(expr->operands[0]->guard), side, context);
      for (const Predicate& part : complement(expr->operands[0]->guard))
        add_reads(expr->operands[2], where(part), side, context);
      return;
    }
    if (!expr->is_load()) {
      for (const Expr& operand : expr->operands) add_reads(operand, chosen, side, context);
      return;
    }
    Access read = access_of(expr, chosen, context);
    read.side = side;
    // Positions are loaded only where the guard holds.
    const size_t first = context.site.reads.size();
    for (const Expr& position : expr->operands) add_reads(position, read.chosen, side, context);
    for (size_t i = first; i < context.site.reads.size(); ++i)
      context.site.reads[i].guard.add(Facts(expr->guard).substitute(context.names));
    const auto is_same = [&](const Access& old) {
      return old.buffer == read.buffer && old.side == side && old.indices == read.indices &&
             old.guard == read.guard && old.chosen == read.chosen;
    };
    if (std::ranges::none_of(context.site.reads, is_same))
      context.site.reads.push_back(std::move(read));
    if (++reads_ > kMostSites * 10) throw Doubt(context.site.line, "so many reads are right");
  }

  void keep(Site site) {
    if (site.facts.is_plainly_false()) return;
    if (sites_.all.size() == kMostSites) throw Doubt(site.line, "so many statements are right");
    site.order = sites_.all.size();
    sites_.all.push_back(std::move(site));
  }

  Sites& sites_;
  /// All sites cut a thread's number alike, so that what stays within a warp is seen to.
  Indices thread_cuts_;
  size_t variables_ = 0;
  size_t reads_ = 0;
};

}  // namespace

Sites find_sites(const tile::Kernel& kernel, int64_t threads) {
  Sites sites{kernel};
  SiteFinder(sites).find(threads);
  sites.writers.resize(kernel.buffers.size());
  for (const Site& site : sites.all) {
    if (site.write) sites.writers[site.write->buffer].push_back(&site);
  }
  return sites;
}

Facts Instance::facts() const {
  Facts all = site->facts.substitute(substitution());
  for (size_t i = 0; i < values.size(); ++i) all.add_inside(values[i], site->levels[i].extent);
  return all;
}

Axis primed(const Axis& axis) { return {axis.name + "'", axis.extent}; }

Instance another(const Site& site, Indices first) {
  while (first.size() < site.levels.size())
    first.push_back(primed(site.levels[first.size()]).index());
  return {&site, std::move(first)};
}

size_t shared_levels(const Site& a, const Site& b) {
  return std::ranges::mismatch(a.levels, b.levels, {}, &Axis::name, &Axis::name).in1 -
         a.levels.begin();
}

std::vector<Facts> orderings(const Instance& a, const Instance& b) {
  std::vector<Facts> ways;
  Facts same;
  for (size_t level = 0; level < shared_levels(*a.site, *b.site); ++level) {
    if (a.values[level] == b.values[level]) continue;
    Facts earlier = same;
    earlier.add(b.values[level] - a.values[level] - 1);
    if (!earlier.is_plainly_false()) ways.push_back(std::move(earlier));
    same.add_equality(a.values[level], b.values[level]);
    if (same.is_plainly_false()) return ways;
  }
  if (a.site->order < b.site->order) ways.push_back(std::move(same));
  return ways;
}

bool may_overlap(const Access& a, const Access& b) {
  return std::ranges::equal(a.indices, b.indices, [](const Index& x, const Index& y) {
    return x.range().min <= y.range().max && y.range().min <= x.range().max;
  });
}

Facts same_element(const Indices& a, const Indices& b) {
  Facts same;
  for (size_t dim = 0; dim < a.size(); ++dim) same.add_equality(a[dim], b[dim]);
  return same;
}

}  // namespace sunward::prove
