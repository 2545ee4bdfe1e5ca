#include "sunward/tuning/knowledge/catalogue.h"

#include <array>

namespace sunward::knowledge {
namespace {

constexpr auto kTechniques = std::to_array<Technique>({
    {"fusion", "any", "memory bandwidth, launch overhead, layout copies",
     "The consumer runs on the producer's tile, so the tensor between them never reaches memory.",
     "The consumer needs only that tile, or recomputing the rest costs less than moving it.",
     "Each element that is read has been produced in the same task."},
    {"weight packing", "any", "cache misuse, layout copies",
     "Constants are stored in the order in which the inner loop reads them.",
     "The operand is known when the model is compiled.",
     "The kernel indexes the packed layout of its own schedule; padding adds nothing to a sum."},
    {"online softmax", "any", "memory bandwidth",
     "A running maximum and sum let attention go through the keys in blocks, without storing the "
     "scores.",
     "The scores have no other reader.",
     "The sum and the partial output are rescaled together whenever the maximum moves."},
    {"Winograd convolution", "any", "arithmetic",
     "Transformed patches need 2.25 to 4 times fewer multiplications.",
     "A 3 by 3 window of stride 1, with enough channels and patches to pay for the transforms.",
     "Border patches read zeros; the larger rounding error stays within the tolerance."},
    {"finer tasks", "any", "parallelism", "More and smaller tasks keep every core busy to the end.",
     "Each task still has enough work to pay for fetching its operands.",
     "No two tasks write one element, and together they write all."},
    {"register tile", "simd", "instruction issue, arithmetic, latency",
     "A block of rows by vectors of sums stays in registers, so each load feeds several "
     "multiply-adds.",
     "The sums and one row of operands fit the registers; 8 or more independent sums hide the "
     "latency.",
     "Both factors have the same place in the reduction; ragged edges are masked."},
    {"depth blocking", "simd", "cache misuse",
     "The reduction is cut so that a block of weights stays in cache while the rows pass it.",
     "A whole panel does not fit, and several tiles of rows use it.",
     "Sums start once, and the epilogue runs only after the last block."},
    {"loop interchange", "simd", "memory bandwidth, cache misuse",
     "Tasks are cut along the larger operand, which is then fetched once.",
     "The smaller operand fits the cache.", "Every output is still written once."},
    {"prefetch", "simd", "latency, memory bandwidth",
     "The next block of weights is requested while this one is in use.",
     "The weights are cold, and there is arithmetic to hide the fetch behind.",
     "A hint changes no value."},
    {"unrolling", "simd", "instruction issue, latency",
     "Several steps share one branch and address update, and an in-order core can start loads "
     "early.",
     "The body is short.", "The remaining steps run exactly once."},
    {"register grouping", "simd", "instruction issue",
     "On RISC-V, a larger LMUL does more for each instruction, at the price of fewer registers.",
     "The loop is long and has few live values.", "The code is right at every vector length."},
    {"shared-memory tile", "simt", "memory bandwidth, cache misuse",
     "A group loads each operand tile once, and its threads read it from shared memory.",
     "Threads share operands, and enough groups still fit a multiprocessor.",
     "A barrier stands between the writes and the reads, and before the next writes."},
    {"coalescing", "simt", "memory bandwidth",
     "Neighbouring threads touch neighbouring words, 16 bytes each where they can.",
     "An axis is contiguous and aligned.", "The threads cover the tile exactly once."},
    {"padding or swizzle", "simt", "cache misuse, latency",
     "The rows of a shared tile are shifted so that a column spreads over all banks.",
     "A warp reads along a column.", "Writer and reader use the same one-to-one layout."},
    {"pipelining", "simt", "latency",
     "Copies of later tiles run during the arithmetic of this one.",
     "Shared memory has room for two stages or more.",
     "A stage is awaited before it is read, and is not refilled while anyone reads it."},
    {"tensor cores", "simt", "arithmetic", "A warp multiplies small matrices in one instruction.",
     "Operands are fp16 or bf16, or tf32 is allowed.",
     "Fragments pair the same place in the reduction; sums stay in fp32."},
    {"split reduction", "simt", "parallelism",
     "Several threads or groups share one long reduction, and their parts are then combined.",
     "There are too few outputs to fill the device.", "Each term is in exactly one part."},
});

}  // namespace

std::span<const Technique> catalogue() { return kTechniques; }

}  // namespace sunward::knowledge
