#include "sunward/compiler/prove/assertions.h"

#include <algorithm>

#include "sunward/compiler/prove/attains.h"
#include "sunward/compiler/prove/digits.h"
#include "sunward/compiler/prove/flow.h"

namespace sunward::prove {
namespace {

using tile::Assertion;
using Side = tile::Touch::Side;

class AssertionProver {
 public:
  AssertionProver(const Sites& sites, ReachingWrites& writes, Prover& prover)
      : sites_(sites), writes_(writes), prover_(prover) {}

  void prove_all() {
    const tile::Invariants& invariants = sites_.kernel.invariants;
    for (const Site& site : sites_.all) {
      for (const Assertion& assertion : site.assertions)
        require(holds_at(site, assertion), assertion);
      for (const Assertion& meeting : invariants.meetings)
        require(!site.is_product || holds_at(site, meeting), meeting);
    }
    for (const auto& [region, assertions] : invariants.results) {
      for (const Assertion& assertion : assertions)
        require(holds_of_each_store(region, assertion) || holds_in_the_end(region, assertion),
                assertion);
    }
  }

 private:
  void require(bool is_proved, const Assertion& assertion) const {
    if (!is_proved) throw Doubt(assertion.line, assertion.text(), prover_.example());
  }

  LabelFlow& flow(const std::string& label, bool for_meeting) {
    return flows_.try_emplace({label, for_meeting}, sites_, writes_, prover_, label, for_meeting)
        .first->second;
  }

  LabelPaths in_factor(const Site& site, Side side, const std::string& label) {
    LabelPaths paths;
    for (const Access& read : site.reads) {
      if (read.side == side)
        std::ranges::move(flow(label, true).of_read(site, read), std::back_inserter(paths));
    }
    return paths;
  }

  bool meet(const Site& site, const std::string& in_left, const std::string& in_right) {
    const LabelPaths lefts = in_factor(site, Side::left, in_left);
    if (lefts.empty()) return true;
    for (const LabelPath& path : in_factor(site, Side::right, in_right)) {
      const LabelPath right = path.renamed("r");
      for (const LabelPath& left : lefts) {
        if (!prover_.equal(site.facts + left.facts + right.facts, left.value, right.value))
          return false;
      }
    }
    return true;
  }

  bool holds_at(const Site& site, const Assertion& assertion) {
    if (assertion.kind == Assertion::Kind::meets) {
      return meet(site, assertion.label, assertion.other) &&
             meet(site, assertion.other, assertion.label);
    }
    return std::ranges::all_of(site.reads, [&](const Access& read) {
      return (read.is_own && site.is_reduction) ||
             holds(site.facts, flow(assertion.label, false).of_read(site, read), assertion);
    });
  }

  /// Enough, and easier, where every store replaces its element.
  bool holds_of_each_store(const tile::Region& region, const Assertion& assertion) {
    if (sites_.kernel.buffers[region.buffer].is_preloaded) return false;
    const std::vector<const Site*>& stores = sites_.writers[region.buffer];
    return std::ranges::all_of(stores, &Site::replaces) &&
           std::ranges::all_of(stores, [&](const Site* store) {
             return holds_of(region, *store, store->write->indices,
                             flow(assertion.label, false).of_store(*store), assertion);
           });
  }

  bool holds_in_the_end(const tile::Region& region, const Assertion& assertion) {
    const Site& site = writes_.final_read(region.buffer);
    return holds_of(region, site, site.reads[0].indices,
                    flow(assertion.label, false).of_read(site, site.reads[0]), assertion);
  }

  bool holds_of(const tile::Region& region, const Site& site, const Indices& element,
                const LabelPaths& paths, const Assertion& assertion) {
    const Substitution values = assign(region.axes, as_digits(element));
    const Facts facts =
        site.facts + prover_.beyond(site.facts, Facts(region.domain).substitute(values));
    return facts.is_plainly_false() || holds(facts, paths, assertion.substitute(values));
  }

  bool holds(const Facts& facts, const LabelPaths& paths, const Assertion& assertion) {
    const Index first = prover_.simplified(facts, assertion.begin);
    const Index last = prover_.simplified(facts, assertion.end) - 1;
    for (const LabelPath& path : paths) {
      Facts within;
      within.add((path.value - first).recombined());
      within.add((last - path.value).recombined());
      if (!prover_.implies(facts + path.facts, within)) return false;
    }
    if (assertion.kind != Assertion::Kind::spans) return true;
    Facts has_values = facts;
    has_values.add(last - first);
    return attains(prover_, has_values, paths, first) &&
           (first == last || attains(prover_, has_values, paths, last));
  }

  const Sites& sites_;
  ReachingWrites& writes_;
  Prover& prover_;
  std::map<std::pair<std::string, bool>, LabelFlow> flows_;
};

}  // namespace

void prove_assertions(const Sites& sites, ReachingWrites& writes, Prover& prover) {
  AssertionProver(sites, writes, prover).prove_all();
}

}  // namespace sunward::prove
