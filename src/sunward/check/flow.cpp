#include "sunward/check/flow.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "sunward/check/digits.h"

namespace sunward::check {
namespace {

using Effort = Prover::Effort;

/// Past this many, strands of one value are merged. Past the second, the analysis gives up.
constexpr size_t kFewStrands = 12;
constexpr size_t kMostStrands = 2048;
constexpr size_t kDeepestFlow = 1000;

Strand substituted(Strand strand, const Substitution& values) {
  strand.value = strand.value.substitute(values);
  strand.facts = strand.facts.substitute(values);
  if (strand.pending) strand.pending->values = substitute(strand.pending->values, values);
  return strand;
}

bool uses(const Strand& strand, const std::string& variable) {
  const auto has = [&](const Index& index) { return index.uses(variable); };
  return has(strand.value) || strand.facts.uses(variable) ||
         (strand.pending && std::ranges::any_of(strand.pending->values, has));
}

/// Adds the choices that it uses, and drops those that it does not.
void set_choices(Strand& strand, const Axes& more) {
  for (const Axis& choice : more) {
    if (std::ranges::count(strand.choices, choice) == 0) strand.choices.push_back(choice);
  }
  std::erase_if(strand.choices, [&](const Axis& choice) { return !uses(strand, choice.name); });
}

Facts common_facts(const Facts& a, const Facts& b) {
  Facts common;
  for (const Index& margin : a.margins()) {
    for (const Index& other : b.margins()) {
      if (const Index gap = other - margin; gap.is_constant())
        common.add(gap.value() > 0 ? other : margin);
    }
  }
  return common;
}

bool have_one_source(const Strand& a, const Strand& b) {
  if (!a.pending || !b.pending) return !a.pending && !b.pending && a.value == b.value;
  return a.pending->site == b.pending->site && a.pending->values == b.pending->values;
}

Strands without_repeats(const Strands& strands) {
  Strands kept;
  for (const Strand& strand : strands) {
    const auto covers = [&](const Strand& old) {
      return have_one_source(old, strand) && (old.is_certain || !strand.is_certain) &&
             strand.facts + old.facts == strand.facts;
    };
    if (std::ranges::none_of(kept, covers)) kept.push_back(strand);
  }
  return kept;
}

/// Values that are just a choice, such as the depths of two loops, get one name for each extent.
Strand with_common_name(Strand strand) {
  const auto choice = std::ranges::find(strand.choices, strand.value, &Axis::index);
  if (choice == strand.choices.end() || !choice->extent.is_constant()) return strand;
  const Axis common{"$any" + choice->extent.text(), choice->extent};
  if (uses(strand, common.name)) return strand;
  const Substitution values{{std::exchange(*choice, common).name, common.index()}};
  return substituted(std::move(strand), values);
}

std::vector<Strands> by_source(const Strands& strands) {
  std::vector<Strands> groups;
  for (const Strand& strand : strands | std::views::transform(with_common_name)) {
    const auto group = std::ranges::find_if(
        groups, [&](const Strands& old) { return have_one_source(old[0], strand); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(strand);
  }
  return groups;
}

/// A few with the fewest conditions.
Strands widest_certain(Strands strands) {
  constexpr size_t kMostKept = 12;
  std::erase_if(strands, [](const Strand& strand) { return !strand.is_certain; });
  std::ranges::stable_sort(strands, {},
                           [](const Strand& strand) { return strand.facts.margins().size(); });
  if (strands.size() > kMostKept) strands.resize(kMostKept);
  return strands;
}

}  // namespace

Strand Strand::renamed(const std::string& suffix) const {
  Axes names = choices;
  for (Axis& choice : names) choice.name += suffix;
  Strand changed = substituted(*this, assign(choices, indices_of(names)));
  changed.choices = names;
  return changed;
}

LabelFlow::LabelFlow(const Sites& sites, ReachingWrites& writes, Prover& prover, std::string label,
                     bool for_meeting)
    : sites_(sites),
      writes_(writes),
      prover_(prover),
      label_(std::move(label)),
      for_meeting_(for_meeting) {
  for (const tile::Tag& tag : sites.kernel.invariants.tags) {
    if (std::ranges::count(tag.labels, label_, &tile::Label::name) > 0)
      carriers_.insert(tag.region.buffer);
  }
  for (size_t known = 0; known < carriers_.size();) {
    known = carriers_.size();
    for (const Site& site : sites.all) {
      const auto carries = [&](const Access& read) { return carriers_.contains(read.buffer); };
      if (site.write && std::ranges::any_of(site.reads, carries))
        carriers_.insert(site.write->buffer);
    }
  }
}

/// Of many strands, those of one value become one. Unless the certain ones fill it, it is not
/// certain, and the widest that are stay beside it.
Strands LabelFlow::merged(const Site& site, const Strands& strands) {
  Strands kept = without_repeats(strands);
  if (kept.size() <= kFewStrands) return kept;
  Strands fewer;
  for (const Strands& group : by_source(kept)) {
    Strand hull = group[0];
    std::vector<Facts> certain;
    for (const Strand& strand : group) {
      hull.facts = common_facts(hull.facts, strand.facts);
      set_choices(hull, strand.choices);
      if (strand.is_certain) certain.push_back(strand.facts);
    }
    hull.is_certain =
        std::ranges::count(certain, hull.facts) > 0 ||
        (certain.size() > 1 &&
         prover_.excludes(site.facts + hull.facts, !Formula::any_of(certain), Effort::slight));
    if (!hull.is_certain) std::ranges::move(widest_certain(group), std::back_inserter(fewer));
    fewer.push_back(std::move(hull));
  }
  return fewer;
}

Strands LabelFlow::from_tags(const Site& site, const Access& read) {
  Strands strands;
  for (const tile::Tag& tag : sites_.kernel.invariants.tags) {
    const auto label = std::ranges::find(tag.labels, label_, &tile::Label::name);
    if (tag.region.buffer != read.buffer || label == tag.labels.end()) continue;
    const Substitution element = assign(tag.region.axes, as_digits(read.indices));
    const Facts known = site.facts + read.chosen;
    const Facts region = prover_.beyond(known, Facts(tag.region.domain).substitute(element));
    if (!region.margins().empty() && prover_.excludes(known + region, {}, Effort::slight)) continue;
    strands.push_back({prover_.simplified(known + region, label->value.substitute(element)),
                       read.chosen + region});
  }
  return strands;
}

/// The writer's strands, in the reader's terms.
Strands LabelFlow::along(const Edge& edge, const Strands& strands) const {
  Strands moved;
  for (Strand strand : strands) {
    const auto is_taken = [&](const Axis& choice) {
      return edge.facts.uses(choice.name) ||
             std::ranges::any_of(edge.writer.values,
                                 [&](const Index& value) { return value.uses(choice.name); });
    };
    while (std::ranges::any_of(strand.choices, is_taken)) strand = strand.renamed("'");
    strand = substituted(std::move(strand), edge.writer.substitution());
    strand.facts.add(edge.facts);
    strand.is_certain &= edge.is_certain;
    set_choices(strand, edge.choices);
    if (!strand.facts.is_plainly_false()) moved.push_back(std::move(strand));
  }
  return moved;
}

/// Fills in the strands that stand for sites which have been finished since.
Strands LabelFlow::resolved(Strands strands) const {
  Strands all;
  for (Strand& strand : strands) {
    if (!strand.pending || under_way_.contains(strand.pending->site)) {
      all.push_back(std::move(strand));
      continue;
    }
    const Edge edge{*strand.pending, strand.facts, strand.choices, strand.is_certain};
    std::ranges::move(along(edge, resolved(stores_.at(strand.pending->site))),
                      std::back_inserter(all));
    prover_.watch_time();
  }
  return all;
}

Strands LabelFlow::of_read(const Site& site, const Access& read) {
  if (!carriers_.contains(read.buffer) || read.chosen.is_plainly_false() ||
      read.side == tile::Touch::Side::flag)
    return {};
  Strands strands;
  if (sites_.kernel.buffers[read.buffer].scope == tile::Scope::input) {
    strands = from_tags(site, read);
  } else {
    for (const Edge& edge : writes_.edges(site, read))
      std::ranges::move(along(edge, of_store(*edge.writer.site)), std::back_inserter(strands));
  }
  for (Strand& strand : strands) {
    strand.facts = prover_.beyond(site.facts, strand.facts);
    strand.value = prover_.simplified(site.facts + strand.facts, strand.value);
    for (const Axis& position : read.from_data) strand.is_certain &= !uses(strand, position.name);
    set_choices(strand, read.from_data);
  }
  std::erase_if(strands, [](const Strand& strand) { return strand.facts.is_plainly_false(); });
  return merged(site, strands);
}

Strands LabelFlow::of_store(const Site& site) {
  if (for_meeting_ && site.is_reduction && !site.is_product) return {};
  if (const auto found = stores_.find(&site); found != stores_.end())
    return resolved(found->second);
  if (!under_way_.insert(&site).second) return {{.pending = Instance::of(site)}};
  Strands strands;
  if (under_way_.size() > kDeepestFlow)
    throw Doubt(site.line, "so long a chain of copies is right");
  for (const Access& read : site.reads) {
    if (!read.is_own) std::ranges::move(of_read(site, read), std::back_inserter(strands));
  }
  strands = close_cycles(site, merged(site, strands));
  if (strands.size() > kMostStrands) throw Doubt(site.line, "so many sources of a value are right");
  under_way_.erase(&site);
  return stores_[&site] = std::move(strands);
}

/// A strand that stands for every instance which the cycles may lead back to. It is certain if
/// they go back one turn of one loop at a time, and never break.
Strand LabelFlow::earlier_turns(const Site& site, const Strands& cycles, Axes& turns) {
  Instance earlier = Instance::of(site);
  std::vector<size_t> moving;
  for (size_t level = 0; level < site.levels.size(); ++level) {
    const auto stays = [&](const Strand& cycle) {
      return prover_.equal(site.facts + cycle.facts, cycle.pending->values[level],
                           site.levels[level].index(), Effort::slight);
    };
    if (std::ranges::all_of(cycles, stays)) continue;
    moving.push_back(level);
    turns.push_back({site.levels[level].name + "~", site.levels[level].extent});
    earlier.values[level] = turns.back().index();
  }
  Strand all{.facts = earlier.facts(), .choices = turns, .is_certain = false, .pending = earlier};
  if (moving.empty()) return all;
  const Axis& loop = site.levels[moving[0]];
  all.facts.add(loop.index() - turns[0].index());  // Data only flows forwards in time.
  if (moving.size() > 1) return all;

  const Axis between = primed(turns[0]);
  Facts inside = site.facts + all.facts;
  inside.add(between.index() - turns[0].index() - 1);
  inside.add(loop.index() - between.index());
  Formula unbroken = Formula::never();
  for (const Strand& cycle : cycles) {
    if (!cycle.is_certain || !(cycle.pending->values[moving[0]] == loop.index() - 1)) continue;
    Substitution values{{loop.name, between.index()}};
    for (const Axis& choice : cycle.choices) values[choice.name] = 0;
    unbroken = unbroken | Formula::of(cycle.facts.substitute(values));
  }
  all.is_certain = prover_.excludes(inside, !unbroken, Effort::slight);
  return all;
}

/// A site that reads what its own earlier instances wrote also gets all that those got.
Strands LabelFlow::close_cycles(const Site& site, Strands strands) {
  const auto is_cycle = [&](const Strand& own) {
    return own.pending && own.pending->site == &site;
  };
  Strands cycles;
  std::ranges::copy_if(strands, std::back_inserter(cycles), is_cycle);
  std::erase_if(strands, is_cycle);
  if (cycles.empty() || strands.empty()) return strands;
  Axes turns;
  const Strand earlier = earlier_turns(site, cycles, turns);
  const Edge back{*earlier.pending, prover_.beyond(site.facts, earlier.facts), turns,
                  earlier.is_certain};
  // A certain chain includes the instance itself.
  Strands all = along(back, strands);
  if (!back.is_certain) all.insert(all.end(), strands.begin(), strands.end());
  return all;
}

}  // namespace sunward::check
