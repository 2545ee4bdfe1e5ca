#pragma once

#include <map>
#include <vector>

#include "sunward/compiler/prove/prover.h"
#include "sunward/compiler/prove/sites.h"

namespace sunward::prove {

/// Where `facts` hold, a read gets something from this instance of a writer.
struct Edge {
  Instance writer;
  Facts facts;   ///< Beyond those of the reading site.
  Axes choices;  ///< Variables of `writer` and `facts` that take every value that those allow.
  bool is_certain = true;  ///< If not, another write may have replaced it.
};

/// Finds which writes reach each read. It counts on there being no race.
class ReachingWrites {
 public:
  ReachingWrites(const Sites& sites, Prover& prover);

  /// Throws Doubt unless every read follows a write, and every output is written.
  void prove_initialised();

  /// All that may reach a read of a buffer that is no input.
  const std::vector<Edge>& edges(const Site& reader, const Access& read);
  /// A site that reads the whole of an output, after all tasks.
  const Site& final_read(tile::BufferId output) const { return final_reads_.at(output); }

 private:
  /// Part of a read's instances, and a write that replaced the element before them.
  struct Piece {
    Facts facts;
    std::optional<Instance> writer;  ///< None for what an `inout` holds from the start.
    size_t same_levels = 0;          ///< Those in which the two instances agree.
  };

  struct Candidate {
    const Site* writer;
    size_t same_levels;
    bool is_carried;  ///< From an earlier turn of the next level.
  };

  std::vector<Candidate> latest_first(const Site& reader, const Access& read) const;
  Instance guess_writer(const Site& reader, const Access& read, const Candidate& candidate,
                        const Facts& facts);
  void split(const Site& reader, const Access& read, const Candidate& candidate, const Facts& open,
             std::vector<Piece>& covered, std::vector<Facts>& left);
  const std::vector<Piece>& pieces(const Site& reader, const Access& read);

  Indices frame_of(const Site& reader, const Piece& piece) const;
  bool writes_once(const Site& writer, size_t same_levels);
  std::vector<Edge> edges_between(const Site& reader, const Access& read, const Piece& piece,
                                  const Site& writer);

  const Sites& sites_;
  Prover& prover_;
  std::map<tile::BufferId, Site> final_reads_;
  std::map<const Access*, std::vector<Piece>> pieces_;
  std::map<const Access*, std::vector<Edge>> edges_;
  std::map<std::pair<const Site*, size_t>, bool> writes_once_;
};

}  // namespace sunward::prove
