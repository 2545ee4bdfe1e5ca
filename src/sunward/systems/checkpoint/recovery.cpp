#include "sunward/systems/checkpoint/recovery.h"

#include <algorithm>

namespace sunward::checkpoint {
namespace {

/// Ranks can be so far apart when a job dies before its first window is whole.
constexpr int64_t kFirstSteps = 2;

bool is_same(const Label& a, const Label& b) {
  return a.window == b.window && a.step == b.step && a.rank == b.rank;
}

}  // namespace

Survey::Survey(const Places& places, const Peers& peers)
    : places_(places), peers_(peers), copies_(copies_in(places)) {}

std::optional<Snapshot> Survey::sample() {
  for (Copy& copy : copies_)
    if (copy.snapshot && copy.snapshot->label().rank == places_.rank && copy.verify())
      return copy.snapshot;
  return std::nullopt;
}

int64_t Survey::latest_run() const {
  int64_t latest = 0;
  for (const Copy& copy : copies_)
    if (copy.snapshot) latest = std::max(latest, copy.snapshot->label().window.run);
  return latest;
}

Inventory Survey::inventory(bool of_replicas) const {
  Inventory labels;
  for (const Copy& copy : copies_) {
    if (!copy.snapshot) continue;
    const Label& label = copy.snapshot->label();
    if (label.ranks == places_.ranks && (label.rank != places_.rank) == of_replicas)
      labels.push_back(label);
  }
  return labels;
}

/// The fastest sound copy.
Copy* Survey::find(const Label& label) {
  for (Copy& copy : copies_)
    if (copy.snapshot && is_same(copy.snapshot->label(), label) && copy.verify()) return &copy;
  return nullptr;
}

std::vector<Label> Survey::needed_for(const RecoveryPlan& plan, const Inventory& own) const {
  const RecoveryPlan::Part& part = plan.parts[places_.rank];
  const auto is_needed = [&](const Label& label) {
    if (label.window == part.window) return true;
    if (label.window.run != part.window.run || label.has(Label::kBetweenSteps)) return false;
    if (part.window.last < label.step && label.step <= part.reach) return true;
    for (int rank = 0; rank < places_.ranks; ++rank)
      if (std::ranges::count(plan.logs_for(rank, label.step), places_.rank) > 0) return true;
    return false;
  };
  std::vector<Label> needed;
  for (const Label& label : own) {
    const auto is_it = [&](const Label& other) { return is_same(label, other); };
    if (is_needed(label) && std::ranges::none_of(needed, is_it)) needed.push_back(label);
  }
  std::ranges::sort(needed, {}, &Label::step);
  return needed;
}

/// Any rank may hold them, since a restart can move ranks to other hosts.
void Survey::fetch_replicas(const std::vector<Label>& needed) {
  const int rank = places_.rank;
  const int ranks = places_.ranks;
  for (int shift = 1; shift < ranks; ++shift) {
    std::vector<Label> lacking = needed;
    std::erase_if(lacking, [&](const Label& label) { return find(label) != nullptr; });
    const auto wishes = peers_.all_gather_lists(lacking);
    const size_t rounds = std::ranges::max(wishes, {}, &std::vector<Label>::size).size();
    if (rounds == 0) return;
    const int to = (rank + shift) % ranks;
    for (size_t round = 0; round < rounds; ++round) {
      const Copy* sent = round < wishes[to].size() ? find(wishes[to][round]) : nullptr;
      std::shared_ptr<std::byte[]> room;
      int64_t size = 0;
      peers_.pass(sent != nullptr ? sent->snapshot->bytes() : std::span<const std::byte>(), to,
                  (rank + ranks - shift) % ranks, [&](int64_t bytes) {
                    room.reset(new std::byte[size = bytes]);
                    return room.get();
                  });
      if (room) copies_.push_back({{}, Tier::replica, Snapshot({room, room.get()}, size)});
    }
  }
}

Recovery Survey::collect(const RecoveryPlan& plan, const std::vector<Label>& needed) {
  const RecoveryPlan::Part& part = plan.parts[places_.rank];
  Recovery recovery{plan};
  for (const Label& label : needed) {
    const Copy& copy = *find(label);
    if (!label.has(Label::kBetweenSteps)) recovery.logs.emplace(label.step, *copy.snapshot);
    if (label.window == part.window ||
        (part.window.last < label.step && label.step <= part.reach)) {
      recovery.replay.push_back(*copy.snapshot);
      recovery.source = std::max(recovery.source, copy.tier);
    }
  }
  return recovery;
}

void Survey::report_faults(std::vector<std::string>& warnings) {
  for (const Copy& copy : copies_) {
    if (copy.snapshot) continue;
    warnings.push_back(
        fmt::format("{} cannot be used, since {}", printable(copy.file.string()), copy.fault));
  }
}

void Survey::require_nothing_lost(const std::vector<Inventory>& all) const {
  const auto is_sound = [](const Copy& copy) { return copy.snapshot.has_value(); };
  const auto fault = std::ranges::find_if_not(copies_, is_sound);
  bool is_new = peers_.all_agree(fault == copies_.end());
  for (const Inventory& own : all)
    for (const Label& label : own)
      is_new = is_new && label.step <= kFirstSteps && !label.has(Label::kBetweenSteps);
  if (is_new) return;
  throw InputError(
      "{} has a checkpoint, but no window of it is whole{}; see `sunward checkpoint verify`, and "
      "restore the files or use another folder",
      quote(places_.folder.parent_path().string()),
      fault == copies_.end() ? std::string(places_.ranks > 1 ? " on all ranks" : "")
                             : fmt::format(": {} cannot be used, since {}",
                                           fault->file.filename().string(), fault->fault));
}

std::optional<Recovery> Survey::recover(bool uses_logs, std::vector<std::string>& warnings) {
  // Only the snapshots of a plan are read in full. If one proves damaged, there is another plan.
  for (std::pair<int64_t, int64_t> latest;;) {
    std::vector<Inventory> all = peers_.all_gather_lists(inventory(false));
    for (const Inventory& held : peers_.all_gather_lists(inventory(true)))
      for (const Label& label : held) all.at(label.rank).push_back(label);
    for (const Label& label : all[places_.rank])
      latest = std::max(latest, {label.window.run, label.step});
    const std::optional<RecoveryPlan> plan = plan_recovery(all, uses_logs);
    if (!plan) {
      require_nothing_lost(all);
      return std::nullopt;
    }
    const std::vector<Label> needed = needed_for(*plan, all[places_.rank]);
    fetch_replicas(needed);
    const auto is_here = [&](const Label& label) { return find(label) != nullptr; };
    if (!peers_.all_agree(std::ranges::all_of(needed, is_here))) continue;

    Recovery recovery = collect(*plan, needed);
    report_faults(warnings);
    const bool was_closed = recovery.replay[0].label().has(Label::kBetweenSteps);
    // One rank can have been a step ahead of what the others can reach.
    if (plan->target < latest.second - (places_.ranks > 1 ? 1 : 0)) {
      warnings.push_back(fmt::format("step {} cannot be recovered, so this falls back to step {}",
                                     latest.second, plan->target));
    } else if (recovery.source == Tier::replica ||
               (recovery.source == Tier::folder && !was_closed)) {
      warnings.push_back(
          fmt::format("rank {} has no whole window in memory, and recovers step {} from its {}",
                      places_.rank, plan->target, name_of(recovery.source)));
    }
    return recovery;
  }
}

}  // namespace sunward::checkpoint
