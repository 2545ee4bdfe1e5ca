#include "sunward/compiler/prove/reaching.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "sunward/compiler/prove/invert.h"

namespace sunward::prove {
namespace {

using Effort = Prover::Effort;

constexpr size_t kMostPieces = 256;

Indices first_of(const Indices& values, size_t count) {
  return {values.begin(), values.begin() + static_cast<int64_t>(count)};
}

Axes primed_levels(const Site& site, size_t first) {
  Axes levels;
  for (size_t i = first; i < site.levels.size(); ++i) levels.push_back(primed(site.levels[i]));
  return levels;
}

Indices written_by(const Instance& writer) {
  return substitute(writer.site->write->indices, writer.substitution());
}

}  // namespace

ReachingWrites::ReachingWrites(const Sites& sites, Prover& prover)
    : sites_(sites), prover_(prover) {
  for (tile::BufferId id = 0; id < std::ssize(sites.kernel.buffers); ++id) {
    const tile::Buffer& buffer = sites.kernel.buffers[id];
    if (buffer.scope != tile::Scope::output) continue;
    Site site{.order = sites.all.size(),
              .levels = make_axes(fmt::format("$e{}_", id), buffer.shape)};
    for (const Axis& axis : site.levels) site.facts.add(axis.extent - 1 - axis.index());
    site.reads = {{id, indices_of(site.levels)}};
    final_reads_[id] = std::move(site);
  }
}

void ReachingWrites::prove_initialised() {
  for (const Site& site : sites_.all) {
    for (const Access& read : site.reads) {
      if (sites_.kernel.buffers[read.buffer].scope != tile::Scope::input) pieces(site, read);
    }
  }
  for (const auto& [output, site] : final_reads_) {
    if (!sites_.kernel.buffers[output].is_preloaded) pieces(site, site.reads[0]);
  }
}

std::vector<ReachingWrites::Candidate> ReachingWrites::latest_first(const Site& reader,
                                                                    const Access& read) const {
  const bool is_final = reader.order == sites_.all.size();
  const size_t outer = is_final ? 0 : sites_.outer_levels[read.buffer];
  std::vector<Candidate> found;
  for (const Site* writer : std::views::reverse(sites_.writers[read.buffer])) {
    const size_t shared = shared_levels(*writer, reader);
    if (!writer->replaces() || shared < outer || !may_overlap(*writer->write, read)) continue;
    if (writer->order < reader.order) found.push_back({writer, shared, false});
    for (size_t level = outer; level < shared; ++level) found.push_back({writer, level, true});
  }
  std::ranges::stable_sort(found, std::greater(), [](const Candidate& own) {
    return std::pair(own.same_levels, own.is_carried);
  });
  return found;
}

Instance ReachingWrites::guess_writer(const Site& reader, const Access& read,
                                      const Candidate& candidate, const Facts& facts) {
  const Indices own = indices_of(reader.levels);
  Instance writer = another(*candidate.writer, first_of(own, candidate.same_levels));
  Equations equations{written_by(writer), read.indices,
                      primed_levels(*candidate.writer, candidate.same_levels)};
  equations.limits = writer.facts();
  if (candidate.is_carried)
    equations.latest[equations.unknowns[0].name] = own[candidate.same_levels] - 1;
  Substitution values = invert(equations, prover_, facts);
  values.insert(equations.latest.begin(), equations.latest.end());
  if (values.size() < equations.unknowns.size())
    take_latest(values, equations.unknowns, equations.limits);
  for (Index& value : writer.values) value = prover_.simplified(facts, value.substitute(values));
  return writer;
}

/// Divides the instances of `open` into those that the candidate writes for, and those left.
void ReachingWrites::split(const Site& reader, const Access& read, const Candidate& candidate,
                           const Facts& open, std::vector<Piece>& covered,
                           std::vector<Facts>& left) {
  const Facts known = reader.facts + open;
  const Instance writer = guess_writer(reader, read, candidate, known);
  Facts needed = writer.facts() + same_element(written_by(writer), read.indices);
  if (const size_t level = candidate.same_levels; candidate.is_carried)
    needed.add(reader.levels[level].index() - 1 - writer.values[level]);
  needed = prover_.beyond(known, needed);
  if (!needed.margins().empty() && prover_.excludes(known + needed, {}, Effort::slight)) {
    left.push_back(open);
    return;
  }
  Facts holds = open;
  for (const Index& margin : needed.margins()) {
    Facts fails = holds;
    fails.add(-margin - 1);
    if (prover_.excludes(reader.facts + fails, {}, Effort::slight)) continue;
    left.push_back(std::move(fails));
    holds.add(margin);
  }
  covered.push_back({std::move(holds), writer, candidate.same_levels});
}

const std::vector<ReachingWrites::Piece>& ReachingWrites::pieces(const Site& reader,
                                                                 const Access& read) {
  if (const auto found = pieces_.find(&read); found != pieces_.end()) return found->second;
  const bool is_final = reader.order == sites_.all.size();
  const std::string claim =
      is_final ? fmt::format("all of {} is written", sites_.name_of(read.buffer))
               : fmt::format("{} is written before it is read", sites_.name_of(read.buffer));
  std::vector<Piece> covered;
  std::vector<Facts> open;
  if (!read.chosen.is_plainly_false()) open.push_back(read.chosen);
  for (const Candidate& candidate : latest_first(reader, read)) {
    std::vector<Facts> left;
    for (const Facts& part : open) split(reader, read, candidate, part, covered, left);
    open = std::move(left);
    if (open.size() > kMostPieces) throw Doubt(reader.line, claim);
  }
  for (const Facts& part : open) {
    if (sites_.kernel.buffers[read.buffer].is_preloaded) {
      covered.push_back({part, std::nullopt, is_final ? 0 : sites_.grid_levels});
    } else if (!prover_.excludes(reader.facts + part)) {
      throw Doubt(reader.line, claim, prover_.example());
    }
  }
  return pieces_[&read] = std::move(covered);
}

/// The first levels of whatever writes the element between a piece's writer and its reader.
Indices ReachingWrites::frame_of(const Site& reader, const Piece& piece) const {
  if (!piece.writer) return first_of(indices_of(reader.levels), piece.same_levels);
  return first_of(piece.writer->values, std::max(piece.same_levels, sites_.grid_levels));
}

/// Whether instances that agree in their first levels plainly write different elements.
bool ReachingWrites::writes_once(const Site& writer, size_t same_levels) {
  const auto [entry, is_new] = writes_once_.try_emplace({&writer, same_levels});
  if (!is_new) return entry->second;
  // The inverse is built from the element alone, so it serves all instances.
  const Axes element = make_axes(fmt::format("$e{}_", writer.write->buffer),
                                 sites_.kernel.buffers[writer.write->buffer].shape);
  const Indices own = indices_of(writer.levels);
  const Axes unknowns = primed_levels(writer, same_levels);
  const Substitution inverse = invert(
      {written_by(another(writer, first_of(own, same_levels))), indices_of(element), unknowns},
      prover_, {});
  if (inverse.size() < unknowns.size()) return false;
  for (size_t i = 0; i < unknowns.size(); ++i) {
    const Index found =
        inverse.at(unknowns[i].name).substitute(assign(element, writer.write->indices));
    if (!(prover_.simplified(writer.facts, found) == own[same_levels + i])) return false;
  }
  return entry->second = true;
}

/// The instances of `writer` that write the element after the piece's writer, and before the read.
std::vector<Edge> ReachingWrites::edges_between(const Site& reader, const Access& read,
                                                const Piece& piece, const Site& writer) {
  const Indices frame = frame_of(reader, piece);
  if (shared_levels(writer, reader) < piece.same_levels || !may_overlap(*writer.write, read))
    return {};
  if (piece.writer && piece.writer->site == &writer && writes_once(writer, frame.size())) return {};
  const Facts known = reader.facts + piece.facts;
  Instance instance = another(writer, frame);
  Axes choices = primed_levels(writer, frame.size());
  const auto after_piece = [&] {
    return piece.writer ? orderings(*piece.writer, instance) : std::vector<Facts>(1);
  };
  if (after_piece().empty() || orderings(instance, Instance::of(reader)).empty()) return {};

  Substitution positions;
  for (const Axis& position : writer.write->from_data)
    positions[position.name] = choices.emplace_back(primed(position)).index();
  const auto element = [&] { return substitute(written_by(instance), positions); };
  // A variable that is one whole index, or a digit of it, has only one value that will do.
  Substitution solved =
      invert({element(), read.indices, choices, {}, instance.facts()}, prover_, known);
  const Facts hits = known + instance.facts() + same_element(element(), read.indices);
  std::erase_if(solved, [&](const auto& entry) {
    const Axis& choice = *std::ranges::find(choices, entry.first, &Axis::name);
    return !prover_.equal(hits, choice.index(), entry.second, Effort::slight);
  });
  instance.values = substitute(instance.values, solved);
  for (auto& [name, position] : positions) position = position.substitute(solved);
  std::erase_if(choices, [&](const Axis& choice) { return solved.contains(choice.name); });

  const Facts runs = instance.facts() + same_element(element(), read.indices);
  std::vector<Edge> found;
  for (const Facts& after : after_piece()) {
    for (const Facts& earlier : orderings(instance, Instance::of(reader))) {
      const Facts more = prover_.beyond(known, runs + after + earlier);
      const Effort effort = writer.accumulates ? Effort::slight : Effort::full;
      if (more.margins().empty() || !prover_.excludes(known + more, {}, effort))
        found.push_back({instance, piece.facts + more, choices, positions.empty()});
    }
  }
  return found;
}

const std::vector<Edge>& ReachingWrites::edges(const Site& reader, const Access& read) {
  if (const auto found = edges_.find(&read); found != edges_.end()) return found->second;
  std::vector<Edge> all;
  for (const Piece& piece : pieces(reader, read)) {
    std::vector<Edge> own;
    if (piece.writer) own.push_back({*piece.writer, piece.facts});
    bool may_be_replaced = false;
    for (const Site* writer : sites_.writers[read.buffer]) {
      for (Edge& edge : edges_between(reader, read, piece, *writer)) {
        may_be_replaced |= !writer->accumulates;
        own.push_back(std::move(edge));
      }
    }
    for (Edge& edge : own) {
      edge.is_certain &= !may_be_replaced;
      all.push_back(std::move(edge));
    }
  }
  return edges_[&read] = std::move(all);
}

}  // namespace sunward::prove
