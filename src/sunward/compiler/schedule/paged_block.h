#pragma once

#include "sunward/compiler/rewrite/paged_attention.h"
#include "sunward/compiler/schedule/tiling.h"

namespace sunward::paged_family {

/// Rows that have the same keys and values: the heads of one token, or of several in a row.
struct PagedRows {
  Index token;  ///< The first.
  Index key_head;
  Index first;  ///< In the task's local buffers.
  int64_t count = 1;
};

struct PagedPlace {
  Index key_head;
  Index block;
};

/// The steps of an online softmax on a CPU, over one block of keys at a time. A block is some
/// strips, each of which fills a register tile's columns and lies in one page.
class PagedBlocks {
 public:
  /// It adds to `block` the local buffers for this many rows.
  PagedBlocks(const Problem& problem, KernelBuilder& builder, const PagedAttention& form,
              int64_t keys, int64_t rows, tile::Block& block);

  int64_t block_keys() const { return strip_ * strips_; }

  tile::Block start(const PagedRows& rows);
  /// For rows that all see the whole block.
  tile::Block attend_to_all(const PagedRows& rows, const Index& block);
  /// For the rows of one token, and as much of the block as it sees. `next` is fetched meanwhile.
  tile::Block attend_to_live(const PagedRows& rows, const Index& block,
                             const std::optional<PagedPlace>& next);
  tile::Block write_results(const PagedRows& rows);

 private:
  struct Visit {
    PagedRows rows;
    Index block;
    LiveSpan live;  ///< Within the block.
    std::optional<PagedPlace> next;
  };
  using RowCode = std::function<tile::Block(const Index& row)>;
  using TileCode = std::function<tile::Block(const RegisterTile&, const Index& row)>;

  tile::Block attend(const Visit& visit);
  tile::Block score(const Visit& visit, const Index& strip);
  tile::Block softmax(const Visit& visit);
  tile::Block mix(const Visit& visit);

  tile::Block each_row(const PagedRows& rows, const RowCode& body) const;
  tile::Block each_strip(const Visit& visit, const RowCode& body) const;
  tile::Block each_tile(const PagedRows& rows, int64_t most_rows, int64_t columns,
                        const TileCode& body);
  Expr in_strip(const Expr& element, const PagedRows& rows, const Index& strip, const Index& slot);
  std::vector<Expr> fetch_ahead(const Visit& visit, const Expr& element, const Index& strip,
                                const Index& offset);

  const Problem& problem_;
  KernelBuilder& builder_;
  const PagedAttention& form_;
  int64_t strip_;   ///< The keys in one.
  int64_t strips_;  ///< In a block.
  tile::BufferId queries_;
  tile::BufferId scores_;  ///< And then the weights.
  tile::BufferId sums_;
  tile::BufferId tops_;
  tile::BufferId totals_;
  tile::BufferId scales_;  ///< What a block's new tops do to the earlier sums.
};

}  // namespace sunward::paged_family
