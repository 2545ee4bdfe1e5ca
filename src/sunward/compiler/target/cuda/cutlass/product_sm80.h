// Products for sm_80, from CUTLASS's multistage main loops and its visitor epilogue. CUTLASS has no
// kernel that joins that epilogue to groups or to a convolution, so one of ours serves all four.
#pragma once

// clang-format off
#include "product_common.h"
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/epilogue/threadblock/fusion/visitors.hpp>
#include <cutlass/gemm/kernel/default_gemm_universal_with_visitor.h>
// clang-format on

namespace sunward::sm80 {

namespace conv = cutlass::conv;
namespace gemm = cutlass::gemm;
namespace visitors = cutlass::epilogue::threadblock;
using cute::_0;
using cute::_1;
using Swizzle = gemm::threadblock::GemmIdentityThreadblockSwizzle<8>;

template <class P>
struct Shapes {
  using Operand = Element<P::kOperandType>;
  using Sum = Element<P::kSumType>;
  using Result = Element<P::kResultType>;
  using Tile = gemm::GemmShape<P::kTileRows, P::kTileColumns, P::kTileDepth>;
  using WarpTile = gemm::GemmShape<P::kWarpRows, P::kWarpColumns, P::kTileDepth>;
  using Instruction = gemm::GemmShape<16, 8, 32 / sizeof(Operand)>;
  using Arithmetic =
      std::conditional_t<P::kSumType == Type::i32, cutlass::arch::OpMultiplyAddSaturate,
                         cutlass::arch::OpMultiplyAdd>;
  // Sums are laid out for the epilogue as if for this type. CUTLASS has no layout from integers
  // to short runs of 16-bit floats.
  using Staged = std::conditional_t<P::kSumType == Type::i32 && (P::kResultRun < 8), float, Result>;
  using Output = cutlass::epilogue::thread::LinearCombination<Staged, P::kResultRun, Sum, float>;
  using Threads = visitors::OutputTileThreadLayout<Tile, WarpTile, Staged, P::kResultRun>;
};

// The main loop over two matrices.
template <class P, class S = Shapes<P>>
struct Matrices {
  using Mma = typename gemm::threadblock::DefaultMma<
      typename S::Operand, Order<P::kLeftIsTransposed>, P::kLeftRun, typename S::Operand,
      Order<P::kRightIsTransposed>, P::kRightRun, typename S::Sum, cutlass::layout::RowMajor,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, typename S::Tile, typename S::WarpTile,
      typename S::Instruction, P::kStages, typename S::Arithmetic>::ThreadblockMma;
  using Left = typename Mma::IteratorA;
  using Right = typename Mma::IteratorB;

  typename Left::Params left{typename Left::Layout(P::kLeftIsTransposed ? P::kRows : P::kDepth)};
  typename Right::Params right{
      typename Right::Layout(P::kRightIsTransposed ? P::kDepth : P::kColumns)};

  CUTLASS_DEVICE void multiply(Mma& mma, typename Mma::FragmentC& sums, const Part<P>& part,
                               int row, int column) const {
    const Left lefts(left, part.left(), {part.rows(), P::kDepth}, threadIdx.x, {row, 0});
    const Right rights(right, part.right(), {P::kDepth, P::kColumns}, threadIdx.x, {0, column});
    mma((P::kDepth + P::kTileDepth - 1) / P::kTileDepth, sums, lefts, rights, sums);
  }
};

// The main loop over an image's windows and the filters.
template <class P, class S = Shapes<P>>
struct Windows {
  using Layout = cutlass::layout::TensorNHWC;
  using Mma = typename conv::kernel::DefaultConv2dFprop<
      typename S::Operand, Layout, typename S::Operand, Layout, typename S::Staged, Layout,
      typename S::Sum, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, typename S::Tile,
      typename S::WarpTile, typename S::Instruction, typename S::Output, Swizzle, P::kStages,
      typename S::Arithmetic, conv::IteratorAlgorithm::kOptimized, conv::StrideSupport::kUnity,
      P::kLeftRun, P::kRightRun>::Mma;
  using Left = typename Mma::IteratorA;
  using Right = typename Mma::IteratorB;

  static conv::Conv2dProblemSize sizes() {
    constexpr Slide h = P::kHeight, w = P::kWidth;
    return {{P::kImages, h.input, w.input, P::kChannels},
            {P::kColumns, h.window, w.window, P::kChannels},
            {h.padding, h.padding, w.padding, w.padding},
            {h.stride, w.stride},
            {h.dilation, w.dilation},
            {P::kImages, h.output, w.output, P::kColumns}};
  }

  conv::Conv2dProblemSize problem = sizes();
  typename Left::Params left =
      Left::getParams(problem, Layout::packed(problem.activation_extent()));
  typename Right::Params right{problem, Layout::packed(problem.filter_extent())};
  int steps = conv::implicit_gemm_k_iterations(conv::Operator::kFprop, P::kTileDepth, problem,
                                               conv::IteratorAlgorithm::kOptimized);

  CUTLASS_DEVICE void multiply(Mma& mma, typename Mma::FragmentC& sums, const Part<P>& part,
                               int row, int column) const {
    const Left lefts(left, problem, part.left(), threadIdx.x, {row, 0});
    const Right rights(right, problem, part.right(), threadIdx.x, {0, column});
    mma(steps, sums, lefts, rights, sums);
  }
};

using ByRows = cute::Stride<int64_t, _1, _0>;

// The visitor that reads an extra, and its arguments for one part.
template <class P, class E, class Threads = typename Shapes<P>::Threads,
          class T = Element<E::kType>>
struct Reader {
  using Visitor = std::conditional_t<
      E::kByRow,
      std::conditional_t<E::kByColumn, visitors::VisitorAuxLoad<Threads, T, ByRows>,
                         visitors::VisitorColBroadcast<Threads, T>>,
      std::conditional_t<E::kByColumn,
                         visitors::VisitorRowBroadcast<Threads, T, cute::Stride<_0, _1, _0>>,
                         visitors::VisitorScalarBroadcast<T>>>;

  CUTLASS_DEVICE static typename Visitor::Arguments arguments(const Part<P>& part) {
    T* const data = part.template extra<E>();
    if constexpr (E::kIsMatrix) {
      return {data, T(0), {int64_t{P::kColumns}, _1{}, _0{}}};
    } else if constexpr (E::kByRow || E::kByColumn) {
      return {data};
    } else {
      return {{T(0)}, {data}};
    }
  }
};

template <class P, class Extras = typename P::Extras>
struct Tree;

template <class P, class... Extras>
struct Tree<P, List<Extras...>> {
  using S = Shapes<P>;
  using Finish =
      visitors::VisitorCompute<Finishing<P>::template Function, float, float, kToNearest>;
  using Values =
      visitors::Sm80EVT<Finish, visitors::VisitorAccFetch, typename Reader<P, Extras>::Visitor...>;
  using Store =
      visitors::VisitorAuxStore<typename S::Threads, typename S::Result, kToNearest, ByRows>;
  using Root = visitors::Sm80EVT<Store, Values>;

  // These visitors' parameters are just their arguments, so a block can make its own.
  CUTLASS_DEVICE static typename Root::Params parameters(const Part<P>& part) {
    return {
        typename Values::Params{visitors::VisitorAccFetch::Params{},
                                Reader<P, Extras>::arguments(part)..., typename Finish::Params{}},
        {part.result(), {int64_t{P::kColumns}, _1{}, _0{}}}};
  }
};

template <class P>
struct Block {
  using S = Shapes<P>;
  using Loop = std::conditional_t<P::kOperation == Operation::conv2d, Windows<P>, Matrices<P>>;
  using Mma = typename Loop::Mma;
  using Plain =
      typename visitors::DefaultEpilogueTensorOp<typename S::Tile, typename Mma::Operator, 1,
                                                 typename S::Output, P::kResultRun>::Epilogue;
  using Epilogue = visitors::EpilogueWithVisitorCallbacks<Plain, typename Tree<P>::Root, 1>;

  union Shared {
    typename Mma::SharedStorage loop;
    typename Epilogue::SharedStorage epilogue;
  };
  static constexpr int kThreads = 32 * Mma::WarpCount::kCount;
};

// The grid covers the tallest part, so the blocks below a shorter one leave at once.
template <class P>
__global__ __launch_bounds__(Block<P>::kThreads) void multiply(const __grid_constant__
                                                               typename Block<P>::Loop loop,
                                                               Buffers<P::kBuffers> buffers,
                                                               int swizzle) {
  using B = Block<P>;
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<typename B::Shared*>(memory);
  const gemm::GemmCoord tile = Swizzle::get_tile_offset(swizzle);
  const Part<P> part{buffers, P::kParts > 1 ? tile.k() : 0};
  const int row = tile.m() * P::kTileRows, column = tile.n() * P::kTileColumns;
  if (row >= part.rows() || column >= P::kColumns) return;

  const int thread = threadIdx.x, warp = cutlass::canonical_warp_idx_sync(), lane = thread % 32;
  typename B::Mma mma(shared.loop, thread, warp, lane);
  typename B::Mma::FragmentC sums;
  sums.clear();
  loop.multiply(mma, sums, part, row, column);

  const auto shape = cute::make_shape(part.rows(), int{P::kColumns}, 1);
  const auto tree = Tree<P>::parameters(part);
  typename B::Epilogue epilogue(tree, shared.epilogue, thread, warp, lane);
  epilogue(sums, {tile.m(), tile.n(), 0}, shape, thread);
}

template <class P>
struct Launcher {
  using B = Block<P>;
  static constexpr int kShared = sizeof(typename B::Shared);
  static_assert(kShared <= 163 << 10, "CUTLASS needs more shared memory than sm_80 has");
  static_assert(kShared <= P::kSharedBytes, "Sunward counted less shared memory than CUTLASS");

  static const char* check() {
    if constexpr (P::kOperation == Operation::conv2d) {
      const conv::Conv2dProblemSize problem = B::Loop::sizes();
      const char* left = reason_for(B::Loop::Left::can_implement(problem));
      return left != nullptr ? left : reason_for(B::Loop::Right::can_implement(problem));
    } else {
      return nullptr;
    }
  }

  static const char* prepare() {
    return reason_for(
        cudaFuncSetAttribute(multiply<P>, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared));
  }

  static const char* launch(const Buffers<P::kBuffers>& buffers, void* stream) {
    const gemm::GemmCoord tiles =
        Swizzle::get_tiled_shape({P::kRows, P::kColumns, P::kDepth},
                                 {P::kTileRows, P::kTileColumns, P::kTileDepth}, P::kParts);
    multiply<P><<<Swizzle::get_grid_shape(tiles), B::kThreads, kShared, (cudaStream_t)stream>>>(
        typename B::Loop{}, buffers, Swizzle::get_log_tile(tiles));
    return reason_for(cudaGetLastError());
  }
};

}  // namespace sunward::sm80
