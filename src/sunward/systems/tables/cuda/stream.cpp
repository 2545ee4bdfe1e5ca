#include "sunward/systems/tables/cuda/stream.h"

#include "sunward/core/base/integers.h"

namespace sunward::tables::gpu {
namespace {

/// More would take too many registers.
constexpr size_t kColumnsInKernel = 6;
constexpr int64_t kRowsInMaskBlock = int64_t{kWarps} * kMaskTile;

Stored room_for(Context& context, TypeId id, bool is_nullable, int64_t rows) {
  if (rows >> 48 != 0) throw MemoryLimitError("the GPU has no room for {} rows", rows);
  return {context.allocate(rows * bytes_of(id)), is_nullable ? context.allocate(rows) : nullptr};
}

/// Writes each term to its target, without the gaps if it `compacts`.
void write(Context& context, const Rows& rows, const Terms& terms,
           const std::vector<Stored>& targets, bool compacts) {
  for (size_t first = 0; first < terms.size(); first += kColumnsInKernel) {
    const size_t end = std::min(first + kColumnsInKernel, terms.size());
    RowWork work{.outputs = {terms.begin() + first, terms.begin() + end},
                 .targets = {targets.begin() + first, targets.begin() + end}};
    if (compacts && rows.mask) {
      const CompactArguments own{as<unsigned>(rows.mask), as<long>(rows.offsets)};
      run_kernel(context, {"compact", words_of(own), kRowsInMaskBlock, 0, kCompactSharedBytes},
                 rows, work);
    } else {
      work.mask = rows.mask;
      run_kernel(context, {"write"}, rows, work);
    }
  }
}

Terms as_columns(Context& context, const Rows& rows, const Terms& terms, bool compacts) {
  Terms columns, written;
  std::vector<Stored> targets;
  for (const TermPtr& one : terms) {
    if (one->is_column() && !compacts) {
      columns.push_back(one);
      continue;
    }
    written.push_back(one);
    targets.push_back(
        room_for(context, one->id, one->is_nullable, compacts ? rows.count : rows.extent));
    columns.push_back(column_term(one->id, targets.back()));
  }
  write(context, rows, written, targets, compacts);
  return columns;
}

Memory advanced(const Memory& memory, int64_t bytes) {
  return memory ? Memory(memory, memory.get() + bytes) : nullptr;
}

}  // namespace

void run_kernel(Context& context, const RowKernel& kernel, const Rows& rows, const RowWork& work) {
  if (rows.extent == 0) return;
  const Source source = source_of(work);
  int64_t blocks = ceil_div(
      rows.extent, kernel.rows_in_block > 0 ? kernel.rows_in_block : kThreads * source.unroll);
  if (kernel.blocks_on_multiprocessor > 0)
    blocks = std::min<int64_t>(
        blocks, kernel.blocks_on_multiprocessor * context.device().multiprocessors());
  std::vector<uint64_t> arguments = words_of(Pass{rows.extent, blocks, context.status()});
  arguments.insert(arguments.end(), kernel.arguments.begin(), kernel.arguments.end());
  arguments.insert(arguments.end(), source.constants.begin(), source.constants.end());
  context.launch({kernel.name, source.text + kernel.settings, kernel.shared_bytes}, blocks,
                 arguments);
  context.report().bytes += rows.count * source.bytes_in_row;
}

Rows select(Context& context, const Rows& rows, const Terms& predicates) {
  if (rows.count == 0 || predicates.empty()) return rows;
  const int64_t tiles = ceil_div(rows.extent, kMaskTile);
  const Memory mask = context.allocate(tiles * (kMaskTile / 8));
  const Memory counts = context.allocate(tiles * 4);
  const MarkArguments own{as<unsigned>(mask), as<unsigned>(counts)};
  run_kernel(context, {"mark", words_of(own), kRowsInMaskBlock}, rows, {rows.mask, predicates});
  const Memory offsets = running_sums(context, counts, tiles);
  const int64_t count = context.download<int64_t>(offsets, 1, tiles)[0];
  return count == rows.extent ? Rows::all(count) : Rows{rows.extent, count, mask, offsets};
}

Terms store(Context& context, const Rows& rows, const Terms& terms) {
  return as_columns(context, rows, terms, false);
}

Terms compact(Context& context, const Rows& rows, const Terms& terms) {
  return as_columns(context, rows, terms, rows.mask != nullptr);
}

void perform(Context& context, const Rows& rows, const TermPtr& effect) {
  run_kernel(context, {"write"}, rows, {.mask = rows.mask, .outputs = {effect}});
}

Stream without_gaps(Context& context, const Stream& stream) {
  const Rows& rows = stream.rows;
  if (!rows.mask) return stream;
  const TermPtr list = compact(context, rows, {converted(row_number(), row_type(rows.extent))})[0];
  return {Rows::all(rows.count), gathered(stream.columns, rows.extent, list)};
}

Stream without_wide_gaps(Context& context, const Stream& stream) {
  constexpr int64_t kSparse = 8;
  return stream.rows.count < stream.rows.extent / kSparse ? without_gaps(context, stream) : stream;
}

Stream concatenate(Context& context, const std::vector<Stream>& parts) {
  int64_t count = 0;
  for (const Stream& part : parts) count += part.rows.count;
  Stream all{Rows::all(count)};
  std::vector<Stored> targets;
  for (size_t i = 0; i < parts[0].columns.size(); ++i) {
    const TypeId id = parts[0].columns[i]->id;
    const bool is_nullable = std::ranges::any_of(
        parts, [&](const Stream& part) { return part.columns[i]->is_nullable; });
    targets.push_back(room_for(context, id, is_nullable, count));
    all.columns.push_back(column_term(id, targets.back()));
  }
  for (const Stream& part : parts) {
    write(context, part.rows, part.columns, targets, true);
    for (size_t i = 0; i < targets.size(); ++i)
      targets[i] = {advanced(targets[i].values, part.rows.count * bytes_of(all.columns[i]->id)),
                    advanced(targets[i].valid, part.rows.count)};
  }
  return all;
}

Memory running_sums(Context& context, const Memory& values, int64_t count, bool are_wide) {
  const Program scan{"scan", "", kScanSharedBytes};
  const int64_t tiles = ceil_div(count + 1, kScanTile);
  ScanArguments all{values.get(), are_wide, count};
  Memory starts;
  if (tiles > 1) {
    const Memory totals = context.allocate(tiles * 8);
    all.totals = as<long>(totals);
    context.launch(scan, tiles, words_of(all));
    starts = running_sums(context, totals, tiles, true);
  }
  Memory offsets = context.allocate((count + 1) * 8);
  all.starts = as<long>(starts);
  all.offsets = as<long>(offsets);
  context.launch(scan, tiles, words_of(all));
  context.report().bytes += 16 * count;
  return offsets;
}

}  // namespace sunward::tables::gpu
