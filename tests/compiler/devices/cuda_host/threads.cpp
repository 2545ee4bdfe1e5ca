// Each thread is a coroutine. A warp runs alone from one barrier to the next, and warps and lanes
// go forwards in some blocks and backwards in others, so that a missing barrier changes results.
// Shared memory starts as NaN, and so does an asynchronous copy's target until it is waited for.

#include "threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

Coordinates threadIdx;
Coordinates blockIdx;

namespace cuda_host {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 256 << 10;

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

/// A thread's part of a warpgroup's product, which is done when it is waited for.
struct Product {
  Type type = Type::f16;
  bool adds = false;
  std::array<bool, 2> transposed{};
  std::array<unsigned long long, 2> descriptors{};
  std::optional<std::array<std::array<float, 16>, 2>> own_rows;  ///< If A is in registers.
  std::vector<float*> sums;
};

enum class Waits : uint8_t { for_nothing, for_warp, for_block, for_ever };

struct Thread {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Waits waits = Waits::for_nothing;
  const void* place = nullptr;  ///< In the kernel, of the instruction that it waits at.
  void* operands = nullptr;
  std::deque<std::vector<Copy>> batches;  ///< The last is still open.
  std::deque<std::vector<Product>> products;
  std::map<float*, float> hidden_sums;  ///< Their registers hold NaN meanwhile.
};

struct Block {
  Entry entry;
  const unsigned long long* arguments;
  std::deque<Thread> threads;
  unsigned size = 0;
  std::vector<std::max_align_t> shared;
  unsigned shared_bytes = 0;
  ucontext_t scheduler;
  std::function<void(Thread* const*)> warp_instruction;
} block;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, rule);
  std::abort();
}

Thread& current() { return block.threads[threadIdx.x]; }

void pause(Waits waits, const void* place) {
  current().waits = waits;
  current().place = place;
  swapcontext(&current().context, &block.scheduler);
}

void run_thread() {
  block.entry.call(block.arguments);
  current().waits = Waits::for_ever;
}

/// Once all 32 threads have come, `instruction` gets their operands.
template <class Operands, class Instruction>
void as_warp(const void* place, Operands& operands, const Instruction& instruction) {
  current().operands = &operands;
  block.warp_instruction = [instruction](Thread* const* lanes) {
    instruction(
        [&](unsigned lane) -> Operands& { return *static_cast<Operands*>(lanes[lane]->operands); });
  };
  pause(Waits::for_warp, place);
}

void run_warp_to_barrier(unsigned first, bool backwards) {
  const unsigned count = std::min(kWarp, block.size - first);
  std::array<Thread*, kWarp> lanes{};
  while (true) {
    for (unsigned turn = 0; turn < count; ++turn) {
      threadIdx.x = first + (backwards ? count - 1 - turn : turn);
      lanes[threadIdx.x - first] = &current();
      if (current().waits != Waits::for_ever) swapcontext(&block.scheduler, &current().context);
    }
    const auto waits_for_warp = [](const Thread* lane) {
      return lane != nullptr && lane->waits == Waits::for_warp;
    };
    if (std::ranges::none_of(lanes, waits_for_warp)) return;
    require(std::ranges::all_of(lanes, waits_for_warp),
            "all 32 threads must reach a warp's instruction");
    for (const Thread* lane : lanes)
      require(lane->place == lanes[0]->place, "a warp's threads must reach the same instruction");
    block.warp_instruction(lanes.data());
  }
}

void run_block() {
  std::memset(block.shared.data(), 0xff, block.shared_bytes);
  for (unsigned i = 0; i < block.size; ++i) {
    Thread& thread = block.threads[i];
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack.get(), .ss_size = kStackBytes};
    thread.context.uc_link = &block.scheduler;
    makecontext(&thread.context, run_thread, 0);
    thread.waits = Waits::for_nothing;
    thread.batches.assign(1, {});
    thread.products.assign(1, {});
  }
  const unsigned warps = (block.size + kWarp - 1) / kWarp;
  const bool backwards = blockIdx.x % 2 == 0;
  do {
    for (unsigned turn = 0; turn < warps; ++turn)
      run_warp_to_barrier(kWarp * (backwards ? warps - 1 - turn : turn), backwards);
    for (unsigned i = 0; i < block.size; ++i) {
      require(block.threads[i].waits == block.threads[0].waits, "all threads must reach a barrier");
    }
  } while (block.threads[0].waits == Waits::for_block);
}

void require_shared(const void* pointer, int bytes) {
  const auto offset = static_cast<const char*>(pointer) - shared_memory();
  require(offset >= 0 && offset + bytes <= block.shared_bytes,
          "an address must be in shared memory");
  require(offset % bytes == 0, "an address must be aligned to the size of its access");
}

/// Rounded to the nearest number with this many bits of fraction, and this least exponent.
float rounded(float value, int fraction, int least_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), least_exponent) - fraction;
  return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

/// Of an operand in the swizzle of 128 bytes, which the address's bits 7 to 9 choose.
float operand_element(const Product& product, size_t side, unsigned line, unsigned k) {
  const unsigned long long descriptor = product.descriptors[side];
  auto offset = static_cast<unsigned>(descriptor);
  require(offset % 1024 < 128, "an operand must start in the first of eight rows");
  offset += product.transposed[side]
                ? (line / 64 * (descriptor >> 32)) + (128 * k) + (2 * (line % 64))
                : (128 * line) + (2 * k);
  const char* element = shared_memory() + (offset ^ (offset >> 3 & 0x70));
  require_shared(element, 2);
  return decode(product.type, *reinterpret_cast<const uint16_t*>(element));
}

void finish_product(const Product& product) {
  const unsigned lane = threadIdx.x % kWarp;
  for (unsigned i = 0; i < product.sums.size(); ++i) {
    const unsigned lower = i / 2 % 2;
    const unsigned row = (threadIdx.x / kWarp % 4 * 16) + (8 * lower) + (lane / 4);
    const unsigned column = (i / 4 * 8) + (lane % 4 * 2) + (i % 2);
    float& sum = current().hidden_sums.at(product.sums[i]);
    if (!product.adds) sum = 0;
    for (unsigned k = 0; k < 16; ++k) {
      sum +=
          (product.own_rows ? (*product.own_rows)[lower][k] : operand_element(product, 0, row, k)) *
          operand_element(product, 1, column, k);
    }
    *product.sums[i] = sum;
  }
}

}  // namespace

float decode(Type type, unsigned bits) {
  if (type == Type::tf32) return std::bit_cast<float>((bits + 0x1000) & ~0x1fffU);
  if (type == Type::bf16) return std::bit_cast<float>(bits << 16);
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

unsigned encode(Type type, float value) {
  if (std::isnan(value)) return 0x7fff;
  if (type == Type::bf16) return std::bit_cast<unsigned>(rounded(value, 7, -126)) >> 16;
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(rounded(value, 10, -14));
  if (size > 65504) return sign | 0x7c00;
  const int exponent = size == 0 ? -14 : std::max(std::ilogb(size), -14);
  return sign | (((exponent + 14) << 10) + static_cast<unsigned>(std::ldexp(size, 10 - exponent)));
}

void launch(Entry entry, const unsigned long long* arguments, unsigned blocks, unsigned threads,
            unsigned shared_bytes) {
  block.entry = entry;
  block.arguments = arguments;
  block.size = threads;
  block.shared_bytes = shared_bytes;
  block.shared.resize((shared_bytes / sizeof(std::max_align_t)) + 1);
  if (block.threads.size() < threads) block.threads.resize(threads);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
}

char* shared_memory() { return reinterpret_cast<char*>(block.shared.data()); }

void barrier() { pause(Waits::for_block, nullptr); }

unsigned long long shuffle(unsigned long long value, int distance) {
  std::array<unsigned long long, 2> sent_and_got{value};
  as_warp(__builtin_return_address(0), sent_and_got, [distance](const auto& of) {
    for (unsigned lane = 0; lane < kWarp; ++lane) of(lane)[1] = of(lane ^ distance)[0];
  });
  return sent_and_got[1];
}

unsigned long long read_lane(unsigned long long value, unsigned lane) {
  std::array<unsigned long long, 3> sent_source_and_got{value, lane % kWarp};
  as_warp(__builtin_return_address(0), sent_source_and_got, [](const auto& of) {
    for (unsigned own = 0; own < kWarp; ++own) of(own)[2] = of(of(own)[1])[0];
  });
  return sent_source_and_got[2];
}

unsigned ballot(bool vote) {
  unsigned votes = vote;
  as_warp(__builtin_return_address(0), votes, [](const auto& of) {
    unsigned all = 0;
    for (unsigned lane = 0; lane < kWarp; ++lane) all |= of(lane) << lane;
    for (unsigned lane = 0; lane < kWarp; ++lane) of(lane) = all;
  });
  return votes;
}

void copy_async(void* to, const void* from, int bytes) {
  require_shared(to, bytes);
  require(reinterpret_cast<uintptr_t>(from) % bytes == 0,
          "a copy's source must be aligned to its size");
  std::memset(to, 0xff, bytes);
  current().batches.back().push_back({to, from, bytes});
}

void commit_copies() { current().batches.emplace_back(); }

void wait_for_copies(int pending) {
  for (auto& batches = current().batches; std::ssize(batches) - 1 > pending; batches.pop_front()) {
    for (const auto& [to, from, bytes] : batches.front()) {
      from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
    }
  }
}

// Threads 8m to 8m + 7 name the rows of matrix m. Thread t gets, of each matrix, elements
// 2 (t % 4) and the next of row t / 4; or of that column, if it is transposed.
void load_fragments(unsigned* const* words, const void* row, bool transposed) {
  require_shared(row, 16);
  std::pair operands{words, static_cast<const uint16_t*>(row)};
  as_warp(__builtin_return_address(0), operands, [transposed](const auto& of) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      for (unsigned matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](unsigned along) -> unsigned {
          return transposed ? of((8 * matrix) + along).second[lane / 4]
                            : of((8 * matrix) + (lane / 4)).second[along];
        };
        *of(lane).first[matrix] = element(2 * (lane % 4)) | element((2 * (lane % 4)) + 1) << 16;
      }
    }
  });
}

// The layouts of m16n8k16, and of m16n8k8 for tf32, in terms of a thread's group, t / 4, and its
// place in the group.
void mma(Type type, float* const* sums, const void* words) {
  std::pair<float* const*, std::array<unsigned, 6>> operands{sums, {}};
  std::memcpy(operands.second.data(), words, sizeof operands.second);
  as_warp(__builtin_return_address(0), operands, [type](const auto& of) {
    const unsigned halves = type == Type::tf32 ? 1 : 2;
    float a[16][16] = {};
    float b[16][8] = {};
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      for (unsigned half = 0; half < halves; ++half) {
        const auto value = [&](unsigned word) {
          return decode(type, halves == 1 ? of(lane).second[word]
                                          : of(lane).second[word] >> (16 * half) & 0xffff);
        };
        const auto depth = [&](unsigned deeper) {
          return (halves * ((lane % 4) + (4 * deeper))) + half;
        };
        for (unsigned word = 0; word < 4; ++word)
          a[(lane / 4) + (8 * (word % 2))][depth(word / 2)] = value(word);
        for (unsigned word = 0; word < 2; ++word) b[depth(word)][lane / 4] = value(4 + word);
      }
    }
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      for (unsigned i = 0; i < 4; ++i) {
        for (unsigned k = 0; k < 8 * halves; ++k)
          *of(lane).first[i] += a[(lane / 4) + (8 * (i / 2))][k] * b[k][(2 * (lane % 4)) + (i % 2)];
      }
    }
  });
}

// The layout of m16n8k32, in which a word has four neighbours along the depth.
void mma_of_bytes(int* const* sums, const void* words) {
  std::pair<int* const*, std::array<int8_t, 24>> operands{sums, {}};
  std::memcpy(operands.second.data(), words, sizeof operands.second);
  as_warp(__builtin_return_address(0), operands, [](const auto& of) {
    const auto byte = [&](unsigned group, unsigned word, unsigned k) {
      return of((4 * group) + (k % 16 / 4)).second[(4 * word) + (k % 4)];
    };
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      for (unsigned i = 0; i < 4; ++i) {
        for (unsigned k = 0; k < 32; ++k)
          *of(lane).first[i] += byte(lane / 4, (i / 2) + (2 * (k / 16)), k) *
                                byte((2 * (lane % 4)) + (i % 2), 4 + (k / 16), k);
      }
    }
  });
}

// The text ends in "scale-d, 1, 1, transposed A, transposed B;", without the last but one if A is
// in registers. Those are laid out as for m16n8k16.
void start_product(const char* text, float* const* sums, const unsigned long long* operands) {
  const std::string instruction = text;
  const bool has_fragments = instruction.find("}, {") != std::string::npos;
  const auto flag = [&](size_t from_end) { return instruction.end()[-2 - (3 * from_end)] == '1'; };
  const int columns = std::stoi(instruction.substr(instruction.find("m64n") + 4));
  Product product{instruction.find("bf16") != std::string::npos ? Type::bf16 : Type::f16,
                  flag(has_fragments ? 3 : 4),
                  {!has_fragments && flag(1), flag(0)},
                  {operands[0], operands[has_fragments ? 4 : 1]},
                  {},
                  {sums, sums + (columns / 2)}};
  if (has_fragments) {
    std::pair own{&product, operands};
    as_warp(text, own, [](const auto& of) {
      for (unsigned lane = 0; lane < kWarp; ++lane) {
        auto& rows = of(lane).first->own_rows.emplace();
        for (unsigned place = 0; place < 32; ++place) {
          const unsigned k = place % 16;
          const auto word = of((lane / 4 * 4) + (k % 8 / 2)).second[(k / 8 * 2) + (place / 16)];
          rows[place / 16][k] = decode(of(lane).first->type, word >> (16 * (k % 2)) & 0xffff);
        }
      }
    });
  }
  for (float* sum : product.sums) current().hidden_sums.try_emplace(sum, std::exchange(*sum, NAN));
  current().products.back().push_back(std::move(product));
}

void commit_products() { current().products.emplace_back(); }

void wait_for_products(int pending) {
  for (auto& batches = current().products; std::ssize(batches) - 1 > pending; batches.pop_front()) {
    for (const Product& product : batches.front()) finish_product(product);
    for (const Product& product : batches.front()) {
      for (float* sum : product.sums) current().hidden_sums.erase(sum);
    }
  }
}

}  // namespace cuda_host
