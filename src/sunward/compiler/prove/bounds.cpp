#include <fmt/format.h>

#include "sunward/compiler/prove/safety.h"

namespace sunward::prove {

void prove_bounds(const Sites& sites, Prover& prover) {
  const auto prove = [&](const Site& site, const Access& access) {
    const Shape& shape = sites.kernel.buffers[access.buffer].shape;
    Facts inside;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      inside.add_inside(access.indices.at(dim), shape[dim]);
    if (prover.implies(site.facts + access.guard, inside)) return;
    throw Doubt(site.line, fmt::format("{} stays inside its bounds", sites.name_of(access.buffer)),
                prover.example());
  };
  for (const Site& site : sites.all) {
    if (site.write) prove(site, *site.write);
    for (const Access& read : site.reads) prove(site, read);
  }
}

void prove_convergence(const Sites& sites, Prover& prover, int64_t threads) {
  for (const Site& site : sites.all) {
    if (!site.collective) continue;
    const Substitution any{{"thread", tile::thread_of(threads)}};
    if (!prover.implies(site.facts, Facts(site.collective->arrivals).substitute(any)))
      throw Doubt(site.line, "all threads get here", prover.example());
  }
}

}  // namespace sunward::prove
