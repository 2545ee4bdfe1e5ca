#include <fmt/format.h>

#include <algorithm>

#include "sunward/compiler/prove/invert.h"
#include "sunward/compiler/prove/safety.h"

namespace sunward::prove {
namespace {

using CollectiveKind = tile::Collective::Kind;

struct Use {
  const Site* site;
  const Access* access;
  bool is_write;
};

/// A use at one instance of its site.
struct Event {
  Instance instance;
  Indices element;
  Index thread;
  Facts facts;
};

Event event_of(const Use& use) {
  return {Instance::of(*use.site), use.access->indices, use.site->thread,
          use.site->facts + use.access->chosen};
}

/// With variables of its own, but for its first levels.
Event second_event_of(const Use& use, size_t same_levels) {
  Indices first = indices_of(use.site->levels);
  first.resize(same_levels);
  const Instance instance = another(*use.site, first);
  Substitution values = instance.substitution();
  for (const Axis& position : use.access->from_data)
    values[position.name] = primed(position).index();
  return {instance, substitute(use.access->indices, values), use.site->thread.substitute(values),
          instance.facts() + use.access->chosen.substitute(values)};
}

/// The instances of `site` that are nearest to `anchor`, on either side.
std::vector<Instance> instances_near(const Site& site, const Instance& anchor, size_t grid_levels) {
  const size_t shared = shared_levels(site, *anchor.site);
  std::vector<Instance> near;
  for (const int64_t shift : {0, -1, 1}) {
    if (shift != 0 && shared == grid_levels) break;
    Instance instance{&site, anchor.values};
    instance.values.resize(shared);
    if (shift != 0) instance.values.back() = instance.values.back() + shift;
    const bool is_earlier = shift == 0 ? site.order < anchor.site->order : shift < 0;
    for (size_t level = shared; level < site.levels.size(); ++level) {
      const Axes outer(site.levels.begin(), site.levels.begin() + static_cast<int64_t>(level));
      instance.values.push_back(
          is_earlier ? site.counts[level].substitute(assign(outer, instance.values)) - 1 : 0);
    }
    near.push_back(std::move(instance));
  }
  return near;
}

bool may_meet(const Use& a, const Use& b) { return may_overlap(*a.access, *b.access); }

class RaceProver {
 public:
  RaceProver(const Sites& sites, Prover& prover, tile::BufferId buffer)
      : sites_(sites), prover_(prover), buffer_(buffer) {
    for (const Site& site : sites.all) {
      if (site.write && site.write->buffer == buffer) uses_.push_back({&site, &*site.write, true});
      for (const Access& read : site.reads) {
        if (read.buffer == buffer && !read.is_own && !read.chosen.is_plainly_false())
          uses_.push_back({&site, &read, false});
      }
    }
  }

  void among_tasks() {
    if (sites_.grid_levels == 0) return;
    const auto task_of = [&](const Site& site) {
      Indices task = indices_of(site.levels);
      task.resize(sites_.grid_levels);
      return task;
    };
    for_each_unowned_pair(0, task_of, may_meet, [&](const Use& a, const Use& b) {
      const Event first = event_of(a);
      const Event second = in_same_task_as_far_as_known(first, second_event_of(b, 0));
      Formula differ = Formula::never();
      for (size_t i = 0; i < sites_.grid_levels; ++i)
        differ = differ | Formula::differ(first.instance.values[i], second.instance.values[i]);
      exclude(first, second, differ, "tasks do not race on {}");
    });
  }

  void among_threads() {
    const auto thread_of = [](const Site& site) { return Indices{site.thread}; };
    const auto unparted = [&](const Use& a, const Use& b) {
      return may_meet(a, b) && !are_plainly_parted(*a.site, *b.site);
    };
    for_each_unowned_pair(sites_.grid_levels, thread_of, unparted, [&](const Use& a, const Use& b) {
      const Event first = event_of(a);
      const Event second = second_event_of(b, sites_.grid_levels);
      exclude(first, second,
              Formula::differ(first.thread, second.thread) &
                  !barrier_between(first.instance, second.instance) &
                  !barrier_between(second.instance, first.instance),
              "barriers keep threads from racing on {}");
    });
  }

  void among_lanes() {
    for (const Use& write : uses_) {
      const Site& site = *write.site;
      if (!write.is_write || !site.lane) continue;
      const Index lane = site.lane->index();
      Substitution other{{site.lane->name, primed(*site.lane).index()}};
      for (const Use& use : uses_) {
        if (use.site != &site || (use.is_write && site.reduces_lanes)) continue;
        Substitution values = other;
        for (const Axis& position : use.access->from_data)
          values[position.name] = primed(position).index();
        Event second = event_of(use);
        second.element = substitute(second.element, values);
        second.facts = second.facts.substitute(values);
        if (use.is_write && moves_with(*use.access, *site.lane)) continue;
        exclude(event_of(write), second, Formula::differ(lane, other.at(site.lane->name)),
                "the lanes of a vector do not race on {}");
      }
    }
  }

  void with_copies() {
    for (const Use& copy : uses_) {
      if (!copy.is_write || !copy.site->asynchronous) continue;
      for (const Use& use : uses_) {
        if (!may_meet(copy, use)) continue;
        const Event first = event_of(copy);
        const Event second = second_event_of(use, sites_.grid_levels);
        exclude(first, second, before(first.instance, second.instance) & !has_landed(first, second),
                "copies into {} are waited for");
      }
    }
  }

 private:
  using Owner = std::function<Indices(const Site&)>;

  static bool moves_with(const Access& access, const Axis& axis) {
    return std::ranges::any_of(access.indices, [&](const Index& index) {
      return index.stride_of(axis.name).value_or(0) != 0;
    });
  }

  /// `b`, with `a`'s value for each axis of the grid in which two uses of one element must agree.
  /// Conditions on data are then the same terms in both, which the solver would not see in time.
  Event in_same_task_as_far_as_known(const Event& a, Event b) {
    const Facts both = a.facts + b.facts;
    Facts plain = same_element(a.element, b.element);
    if (std::ranges::none_of(both.margins(), &Index::reads_tables)) return b;
    for (const Index& margin : both.margins()) {
      if (!margin.reads_tables()) plain.add(margin);
    }
    Substitution agreed;
    for (size_t i = 0; i < sites_.grid_levels; ++i) {
      if (prover_.equal(plain, a.instance.values[i], b.instance.values[i], Prover::Effort::slight))
        agreed[primed(b.instance.site->levels[i]).name] = a.instance.values[i];
    }
    b.instance.values = substitute(b.instance.values, agreed);
    return {b.instance, substitute(b.element, agreed), b.thread.substitute(agreed),
            b.facts.substitute(agreed)};
  }

  void exclude(const Event& a, const Event& b, const Formula& unsafe, std::string_view claim) {
    if (prover_.excludes(a.facts + b.facts + same_element(a.element, b.element), unsafe)) return;
    throw Doubt(b.instance.site->line,
                fmt::format(fmt::runtime(claim), sites_.name_of(buffer_)) +
                    fmt::format(", given line {}", a.instance.site->line),
                prover_.example());
  }

  /// Reads from one write which task or thread owns each element, and says which uses plainly keep
  /// to that. Those cannot race with each other.
  std::function<bool(const Use&)> keeps_to_owners(const Use& write, size_t same_levels,
                                                  const Owner& owner_of) {
    if (!write.access->from_data.empty()) return [](const Use&) { return false; };
    const Axes element =
        make_axes(fmt::format("$e{}_", buffer_), sites_.kernel.buffers[buffer_].shape);
    const Event any = second_event_of(write, same_levels);
    Equations equations{
        .formulas = any.element, .targets = indices_of(element), .limits = any.facts};
    for (size_t level = same_levels; level < write.site->levels.size(); ++level)
      equations.unknowns.push_back(primed(write.site->levels[level]));
    Substitution inverse = invert(equations, prover_, {});
    for (const Axis& unknown : equations.unknowns) inverse.try_emplace(unknown.name, 0);
    const Indices owner =
        substitute(substitute(owner_of(*write.site), any.instance.substitution()), inverse);
    return [=, this](const Use& use) {
      const Facts facts = use.site->facts + use.access->chosen;
      const Indices found = substitute(owner, assign(element, use.access->indices));
      return prover_.beyond(facts, same_element(found, owner_of(*use.site))) == Facts();
    };
  }

  void for_each_unowned_pair(size_t same_levels, const Owner& owner_of,
                             const std::function<bool(const Use&, const Use&)>& may_race,
                             const std::function<void(const Use&, const Use&)>& visit) {
    for (size_t a = 0; a < uses_.size(); ++a) {
      if (!uses_[a].is_write) continue;
      const auto keeps = keeps_to_owners(uses_[a], same_levels, owner_of);
      const bool has_owners = keeps(uses_[a]);
      for (size_t b = 0; b < uses_.size(); ++b) {
        const bool was_visited = uses_[b].is_write && b < a;
        const bool is_promised = a == b && uses_[a].site->is_distinct;
        if (was_visited || is_promised || !may_race(uses_[a], uses_[b])) continue;
        if (!has_owners || !keeps(uses_[b])) visit(uses_[a], uses_[b]);
      }
    }
  }

  /// Whether a barrier that is in no loop stands between them. A sorting network has so many such
  /// pairs that the solver cannot be asked about each.
  bool are_plainly_parted(const Site& a, const Site& b) const {
    const auto [first, last] = std::minmax(a.order, b.order);
    return std::any_of(sites_.all.begin() + static_cast<int64_t>(first),
                       sites_.all.begin() + static_cast<int64_t>(last), [&](const Site& site) {
                         return site.collective &&
                                site.collective->kind == CollectiveKind::barrier &&
                                site.levels.size() == sites_.grid_levels &&
                                prover_.beyond(a.facts, site.facts) == Facts();
                       });
  }

  /// Says that one of the nearest collectives of a kind runs between two instances, and `also`.
  Formula collective_between(CollectiveKind kind, const Instance& a, const Instance& b,
                             const std::function<Formula(const Instance&)>& also) const {
    Formula any = Formula::never();
    for (const Site& site : sites_.all) {
      if (!site.collective || site.collective->kind != kind) continue;
      for (const Instance* anchor : {&a, &b}) {
        for (const Instance& own : instances_near(site, *anchor, sites_.grid_levels)) {
          const Formula between = before(a, own) & before(own, b);
          if (!between.is_false()) any = any | (between & Formula::of(own.facts()) & also(own));
        }
      }
    }
    return any;
  }

  Formula barrier_between(const Instance& a, const Instance& b) const {
    return collective_between(CollectiveKind::barrier, a, b,
                              [](const Instance&) { return Formula{}; });
  }

  /// The copy's batch was waited for, and for another thread a barrier came after that.
  Formula has_landed(const Event& copy, const Event& use) const {
    return collective_between(
        CollectiveKind::wait, copy.instance, use.instance, [&](const Instance& wait) {
          if (!wait.site->commits || !copy.instance.site->commits) return Formula::never();
          const Index later_commits =
              wait.site->commits->substitute(wait.substitution()) - *copy.instance.site->commits;
          return Formula::of(later_commits - wait.site->collective->count - 1) &
                 ((!Formula::differ(copy.thread, use.thread)) |
                  barrier_between(wait, use.instance));
        });
  }

  const Sites& sites_;
  Prover& prover_;
  tile::BufferId buffer_;
  std::vector<Use> uses_;
};

}  // namespace

void prove_no_races(const Sites& sites, Prover& prover) {
  const bool has_threads =
      std::ranges::any_of(sites.all, [](const Site& site) { return !(site.thread == 0); });
  for (tile::BufferId buffer = 0; buffer < std::ssize(sites.kernel.buffers); ++buffer) {
    const tile::Scope scope = sites.kernel.buffers[buffer].scope;
    if (scope == tile::Scope::input) continue;
    RaceProver races(sites, prover, buffer);
    races.among_lanes();
    races.with_copies();
    if (scope == tile::Scope::output) races.among_tasks();
    if (scope != tile::Scope::registers && has_threads) races.among_threads();
  }
}

}  // namespace sunward::prove
