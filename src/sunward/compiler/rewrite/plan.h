#pragma once

#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "sunward/compiler/rewrite/layout.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/graph/graph.h"

namespace sunward {

namespace gemm {
struct Call;
struct Description;
}  // namespace gemm

struct Chain;

/// The shapes of kernel. Each has its own schedules.
enum class Family : uint8_t {
  map,          ///< One map.
  contraction,  ///< A matrix product or convolution, and perhaps one map in its registers.
  winograd,     ///< The same for a 3x3 convolution, with fewer multiplies: see winograd.h.
  window,       ///< Any other reduction with a parallel axis innermost, and perhaps such a map.
  row,          ///< Reductions along contiguous rows, and the maps between and after them.
  attention,    ///< The same, starting from a product of two activations and perhaps ending in one.
  ordered,      ///< One scan, sort or scatter.
  planar,       ///< A convolution with vectors along its pixels, and perhaps one map.
  chain,        ///< Several of the others, which one slab after another goes through: see chain.h.
  paged,        ///< Attention over as many keys as the data says: see paged_attention.h.
  grouped,      ///< A product whose weights or depth the data chooses, and perhaps one map.
};

std::string_view name_of(Family family);

struct Stage {
  Node node;
  /// In the row and attention families: the dimensions that together number the row. A stage reads
  /// earlier stages only within its own row.
  std::vector<size_t> row_dims;
};

/// The nodes of one kernel.
struct Group {
  Family family = Family::map;
  std::vector<Stage> stages;
  std::vector<TensorId> outputs;                ///< Those that it leaves in memory.
  bool in_place = false;                        ///< A scatter whose output already holds its base.
  std::shared_ptr<const gemm::Call> described;  ///< Set if a `.gemm` file says how to build it.
  std::shared_ptr<const Chain> chain;           ///< Set in that family.
};

/// A graph as it will run.
struct Plan {
  Graph graph;
  std::vector<Layout> layouts;  ///< By tensor.
  std::vector<Group> groups;    ///< In order.
  bool has_less_work = false;   ///< Than the graph that it was made of, so bounds must count it.
};

/// Of the graph's flow, and not one of the group's own.
size_t stage_of(const Graph& graph, const Group& group);
/// The places, among the graph's symbols, of the counts that the kernel needs.
std::vector<size_t> counts_of(const Graph& graph, const Group& group);

/// Whether a kernel may do other arithmetic than the model's, for the same result in exact numbers.
enum class Algorithms : uint8_t { fastest, direct };

/// Whether a node may, if the layers in `direct` may not.
bool may_change_algorithm(const Node& node, Algorithms algorithms, const std::set<LayerId>& direct);

/// Rewrites a graph, lays out its tensors and groups its nodes into kernels.
Plan make_plan(Graph graph, int threads, Algorithms algorithms = Algorithms::fastest,
               std::set<LayerId> direct = {}, NarrowUnits narrow = {});

/// The same for a device with this many multiprocessors. Convolutions pad as they read, long
/// reductions are split, and an attention group is a SoftmaxAttention and perhaps one map after it.
Plan make_device_plan(Graph graph, int threads, int64_t units,
                      DotProducts dot_products = DotProducts::none);

/// One kernel for each product and each transform, just as they are written.
Plan make_described_plan(const gemm::Description& description);

/// Makes it safe for each state's output to be the memory of its input: a scatter writes in place
/// if nothing reads the old value after it, and anything else is copied there at the very end.
void protect_states(Plan& plan);
/// Lets a scatter write into its base, if that is a temporary or a variable that nothing needs
/// again.
void scatter_in_place(Plan& plan);

std::vector<Group> fuse(const Graph& graph, const std::vector<Layout>& layouts,
                        Algorithms algorithms, const std::set<LayerId>& direct = {});
std::vector<Group> fuse_for_device(const Graph& graph, const std::vector<Layout>& layouts);

}  // namespace sunward
