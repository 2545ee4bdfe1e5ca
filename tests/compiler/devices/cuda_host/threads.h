// A CUDA block on a CPU, for tests. It includes nothing, so that kernels compile quickly.
#pragma once

struct Coordinates {
  unsigned x;
};
extern Coordinates threadIdx;
extern Coordinates blockIdx;

namespace cuda_host {

enum class Type { f16, bf16, tf32 };

template <unsigned long...>
struct Places {};

struct Entry {
  void (*call)(const unsigned long long* arguments);
  unsigned long parameters;
};

/// Runs every block, one after another. It aborts for what the PTX manual leaves undefined.
void launch(Entry entry, const unsigned long long* arguments, unsigned blocks, unsigned threads,
            unsigned shared_bytes);

float decode(Type type, unsigned bits);
unsigned encode(Type type, float value);

// For a running thread.
char* shared_memory();
void barrier();
unsigned long long shuffle(unsigned long long value, int distance);
/// The value of the lane that each lane names.
unsigned long long read_lane(unsigned long long value, unsigned lane);
unsigned ballot(bool vote);
/// Without `from`, it writes zeros.
void copy_async(void* to, const void* from, int bytes);
void commit_copies();
void wait_for_copies(int pending);
void load_fragments(unsigned* const* words, const void* row, bool transposed);
/// `words` has the thread's four of A, and then its two of B.
void mma(Type type, float* const* sums, const void* words);
void mma_of_bytes(int* const* sums, const void* words);
/// `text` is the instruction. `operands` has the four words of A or its descriptor, and then B's.
void start_product(const char* text, float* const* sums, const unsigned long long* operands);
void commit_products();
void wait_for_products(int pending);

}  // namespace cuda_host
