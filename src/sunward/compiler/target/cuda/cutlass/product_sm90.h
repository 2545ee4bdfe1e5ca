// Products for sm_90a: CUTLASS's warp-specialised kernels, with TMA in the main loop and the
// epilogue.
#pragma once

// clang-format off
#include "product_common.h"
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
// The adapter brings the older GemmUniversal, which would make a convolution's kernel ambiguous.
#ifdef SUNWARD_CONVOLUTION
namespace cutlass::gemm::device { template <class Kernel, class = void> class GemmUniversalAdapter; }
#else
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#endif
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/device/conv_universal_adapter.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>
// clang-format on

namespace sunward::sm90 {

namespace conv = cutlass::conv;
namespace epilogue = cutlass::epilogue;
namespace fusion = cutlass::epilogue::fusion;
namespace gemm = cutlass::gemm;
using cute::_0;
using cute::_1;
using cute::Int;

template <class P>
constexpr bool kIsGrouped = P::kOperation == Operation::grouped_gemm;

// Of a schedule's three forms, that of the style.
template <Style S, class Specialized, class Pingpong, class Cooperative>
using ByStyle =
    std::tuple_element_t<static_cast<int>(S) - 1, std::tuple<Specialized, Pingpong, Cooperative>>;

// The one extra that is a whole matrix, or void.
template <class Extras>
struct MatrixAmong {
  using Found = void;
  using Stored = void;
};

template <class First, class... Rest>
struct MatrixAmong<List<First, Rest...>> {
  using Later = MatrixAmong<List<Rest...>>;
  using Found = std::conditional_t<First::kIsMatrix, First, typename Later::Found>;
  using Stored =
      std::conditional_t<First::kIsMatrix, Element<First::kType>, typename Later::Stored>;
};

template <class P>
struct Shapes {
  using Operand = Element<P::kOperandType>;
  using Sum = Element<P::kSumType>;
  using Result = Element<P::kResultType>;
  using Matrix = typename MatrixAmong<typename P::Extras>::Found;
  using Source = typename MatrixAmong<typename P::Extras>::Stored;
  using Depth = std::conditional_t<P::kOperation == Operation::conv2d,
                                   cute::Shape<Int<P::kTileDepth>>, Int<P::kTileDepth>>;
  using Tile = cute::Shape<Int<P::kTileRows>, Int<P::kTileColumns>, Depth>;
  using Cluster = cute::Shape<Int<P::kClusterRows>, Int<P::kClusterColumns>, _1>;
  // CUTLASS takes a pointer to a layout for "each group has its own".
  template <class Layout>
  using Each = std::conditional_t<kIsGrouped<P>, Layout*, Layout>;
  static constexpr int kRun = 16 / sizeof(Operand);
};

// The visitor that reads an extra, and its arguments. `starts` has its address for each group.
template <class P, class E, class Tile = typename Shapes<P>::Tile, class T = Element<E::kType>>
struct Reader {
  using ForEachRow = fusion::Sm90ColBroadcast<0, Tile, typename Shapes<P>::template Each<T>, float,
                                              cute::Stride<_1, _0, int64_t>, 1>;
  using ForEachColumn = fusion::Sm90RowBroadcast<0, Tile, T, float, cute::Stride<_0, _1, int64_t>>;
  using ForAll = fusion::Sm90ScalarBroadcast<T, cute::Stride<_0, _0, int64_t>>;
  using Visitor =
      std::conditional_t<E::kByRow,
                         std::conditional_t<E::kByColumn, fusion::Sm90SrcFetch<T>, ForEachRow>,
                         std::conditional_t<E::kByColumn, ForEachColumn, ForAll>>;

  static typename Visitor::Arguments arguments(const Part<P>& first, void* const* starts) {
    const T* const data = first.template extra<E>();
    const int64_t step = E::template offset<P>(1);
    if constexpr (E::kIsMatrix) {
      return {};
    } else if constexpr (E::kByRow && kIsGrouped<P>) {
      return {(const T* const*)starts, T(0), {_1{}, _0{}, int64_t{0}}};
    } else if constexpr (E::kByRow) {
      return {data, T(0), {_1{}, _0{}, step}};
    } else if constexpr (E::kByColumn) {
      return {data, T(0), {_0{}, _1{}, step}};
    } else {
      return {{T(0)}, {data}, {{_0{}, _0{}, step}}};
    }
  }
};

template <class P, class Extras = typename P::Extras>
struct Tree;

template <class P, class... Extras>
struct Tree<P, List<Extras...>> {
  using Finish = fusion::Sm90Compute<Finishing<P>::template Function, Element<P::kResultType>,
                                     float, kToNearest>;
  using Root =
      fusion::Sm90EVT<Finish, fusion::Sm90AccFetch, typename Reader<P, Extras>::Visitor...>;
  using Starts = void * [P::kBuffers][P::kParts];

  static typename Root::Arguments arguments(const Part<P>& first, Starts* starts) {
    return {fusion::Sm90AccFetch::Arguments{},
            Reader<P, Extras>::arguments(first, starts ? (*starts)[Extras::kBuffer] : nullptr)...,
            typename Finish::Arguments{}};
  }

  CUTLASS_DEVICE static void note_starts(const Part<P>& part, Starts& starts) {
    ((starts[Extras::kBuffer][part.number] = part.template extra<Extras>()), ...);
  }
};

template <class P, class Layout, class Schedule, class S = Shapes<P>>
using Epilogue = typename epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, typename S::Tile, typename S::Cluster,
    epilogue::collective::EpilogueTileAuto, typename S::Sum, float, typename S::Source, Layout, 16,
    typename S::Result, Layout, 16, Schedule, typename Tree<P>::Root>::CollectiveOp;

template <class P, class Schedule, class S = Shapes<P>>
using MainLoop = typename gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, typename S::Operand,
    typename S::template Each<Order<P::kLeftIsTransposed>>, S::kRun, typename S::Operand,
    typename S::template Each<Order<P::kRightIsTransposed>>, S::kRun, typename S::Sum,
    typename S::Tile, typename S::Cluster, gemm::collective::StageCount<P::kStages>,
    Schedule>::CollectiveOp;

template <class P>
const typename Shapes<P>::Source* source_of(const Part<P>& part) {
  if constexpr (std::is_void_v<typename Shapes<P>::Matrix>) {
    return nullptr;
  } else {
    return part.template extra<typename Shapes<P>::Matrix>();
  }
}

// For dense matrices of this height and width, which lie one after another.
template <class Stride>
CUTLASS_HOST_DEVICE Stride dense(int64_t height, int64_t width) {
  Stride stride{};
  if constexpr (!cute::is_static_v<decltype(cute::get<0>(stride))>) cute::get<0>(stride) = width;
  if constexpr (!cute::is_static_v<decltype(cute::get<1>(stride))>) cute::get<1>(stride) = height;
  if constexpr (!cute::is_static_v<decltype(cute::get<2>(stride))>)
    cute::get<2>(stride) = height * width;
  return stride;
}

template <class P>
struct Batch {
  using Kernel = gemm::kernel::GemmUniversal<
      cute::Shape<int, int, int, int>,
      MainLoop<P, ByStyle<P::kStyle, gemm::KernelTmaWarpSpecialized,
                          gemm::KernelTmaWarpSpecializedPingpong,
                          gemm::KernelTmaWarpSpecializedCooperative>>,
      Epilogue<P, cutlass::layout::RowMajor,
               ByStyle<P::kStyle, epilogue::TmaWarpSpecialized, epilogue::TmaWarpSpecialized,
                       epilogue::TmaWarpSpecializedCooperative>>>;
  using Device = gemm::device::GemmUniversalAdapter<Kernel>;

  static typename Kernel::Arguments arguments(const Part<P>& first) {
    return {gemm::GemmUniversalMode::kGemm,
            {P::kRows, P::kColumns, P::kDepth, P::kParts},
            {first.left(), dense<typename Kernel::StrideA>(P::kRows, P::kDepth), first.right(),
             dense<typename Kernel::StrideB>(P::kColumns, P::kDepth)},
            {Tree<P>::arguments(first, nullptr), source_of(first),
             dense<typename Kernel::StrideC>(P::kRows, P::kColumns), first.result(),
             dense<typename Kernel::StrideD>(P::kRows, P::kColumns)}};
  }
};

template <class P, class S = Shapes<P>>
struct Convolution {
  using Layout = cutlass::layout::TensorNHWC;
  using Problem = conv::ConvProblemShape<conv::Operator::kFprop, 2>;
  using Loop = typename conv::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, conv::Operator::kFprop,
      typename S::Operand, Layout, S::kRun, typename S::Operand, Layout, S::kRun, typename S::Sum,
      typename S::Tile, typename S::Cluster, conv::collective::StageCount<P::kStages>,
      conv::KernelImplicitTmaWarpSpecializedSm90>::CollectiveOp;
  using Kernel =
      conv::kernel::ConvUniversal<Problem, Loop, Epilogue<P, Layout, epilogue::TmaWarpSpecialized>>;
  using Device = conv::device::ConvUniversalAdapter<Kernel>;

  static typename Kernel::Arguments arguments(const Part<P>& whole) {
    constexpr Slide h = P::kHeight, w = P::kWidth;
    using Four = Problem::TensorExtent;
    using Two = Problem::SpatialExtent;
    const Two padding{h.padding, w.padding};
    const Problem problem(conv::Mode::kCrossCorrelation,
                          Four{P::kImages, h.input, w.input, P::kChannels},
                          Four{P::kColumns, h.window, w.window, P::kChannels}, padding, padding,
                          Two{h.stride, w.stride}, Two{h.dilation, w.dilation}, 1);
    // A pixel's coordinates come innermost first.
    typename Kernel::StrideD stride{};
    cute::get<0>(stride) =
        cute::make_tuple(problem.stride_C[2], problem.stride_C[1], problem.stride_C[0]);
    return {problem,
            {whole.left(), whole.right()},
            {Tree<P>::arguments(whole, nullptr), source_of(whole), stride, whole.result(), stride}};
  }
};

// CUTLASS reads the groups' shapes and addresses from the GPU's memory.
template <class P, class S = Shapes<P>>
struct Groups {
  using Shape = cute::Shape<int, int, int>;
  using Kernel = gemm::kernel::GemmUniversal<
      gemm::GroupProblemShape<Shape>,
      MainLoop<P, ByStyle<P::kStyle, void, gemm::KernelPtrArrayTmaWarpSpecializedPingpong,
                          gemm::KernelPtrArrayTmaWarpSpecializedCooperative>>,
      Epilogue<P, cutlass::layout::RowMajor*,
               ByStyle<P::kStyle, void, epilogue::PtrArrayTmaWarpSpecializedPingpong,
                       epilogue::PtrArrayTmaWarpSpecializedCooperative>>>;
  using Device = gemm::device::GemmUniversalAdapter<Kernel>;

  struct alignas(256) Table {
    Shape shapes[P::kParts];
    const typename S::Operand* lefts[P::kParts];
    const typename S::Operand* rights[P::kParts];
    typename S::Result* results[P::kParts];
    typename Tree<P>::Starts extras;
    typename Kernel::InternalStrideA left_strides[P::kParts];
    typename Kernel::InternalStrideB right_strides[P::kParts];
    typename Kernel::InternalStrideD result_strides[P::kParts];

    CUTLASS_DEVICE void note(const Part<P>& part) {
      const int i = part.number;
      shapes[i] = {part.rows(), int{P::kColumns}, int{P::kDepth}};
      lefts[i] = part.left();
      rights[i] = part.right();
      results[i] = part.result();
      Tree<P>::note_starts(part, extras);
      left_strides[i] = dense<typename Kernel::InternalStrideA>(part.rows(), P::kDepth);
      right_strides[i] = dense<typename Kernel::InternalStrideB>(P::kColumns, P::kDepth);
      result_strides[i] = dense<typename Kernel::InternalStrideD>(part.rows(), P::kColumns);
    }
  };

  // In the kernel's scratch memory. CUTLASS's own workspace follows it.
  static Table* table_in(const Part<P>& first) {
    const auto scratch = (uintptr_t)first.buffers.at[P::kBuffers] + P::kScratchStart;
    return (Table*)((scratch + alignof(Table) - 1) / alignof(Table) * alignof(Table));
  }

  static const Shape* host_shapes() {
    static const auto shapes = [] {
      std::array<Shape, P::kParts> all;
      for (int i = 0; i < P::kParts; ++i)
        all[i] = {Part<P>{{}, i}.rows(), int{P::kColumns}, int{P::kDepth}};
      return all;
    }();
    return shapes.data();
  }

  static typename Kernel::Arguments arguments(const Part<P>& first) {
    Table* const table = table_in(first);
    const typename S::Source** sources = nullptr;
    if constexpr (!std::is_void_v<typename S::Matrix>)
      sources = (const typename S::Source**)table->extras[S::Matrix::kBuffer];
    return {gemm::GemmUniversalMode::kGrouped,
            {P::kParts, table->shapes, host_shapes()},
            {table->lefts, table->left_strides, table->rights, table->right_strides},
            {Tree<P>::arguments(first, &table->extras), sources, table->result_strides,
             table->results, table->result_strides}};
  }
};

template <class P>
__global__ void fill_table(typename Groups<P>::Table* table, Buffers<P::kBuffers> buffers) {
  table->note({buffers, (int)threadIdx.x});
}

template <class P>
struct Launcher {
  using Form = std::conditional_t<P::kOperation == Operation::conv2d, Convolution<P>,
                                  std::conditional_t<kIsGrouped<P>, Groups<P>, Batch<P>>>;
  using Kernel = typename Form::Kernel;
  using Device = typename Form::Device;
  static constexpr int kShared = Kernel::SharedStorageSize;
  static_assert(kShared <= gemm::collective::detail::sm90_smem_capacity_bytes,
                "CUTLASS needs more shared memory than sm_90a has");
  static_assert(kShared <= P::kSharedBytes, "Sunward counted less shared memory than CUTLASS");

  static const char* check() { return reason_for(Device::can_implement(Form::arguments({}))); }

  static const char* prepare() {
    return reason_for(cudaFuncSetAttribute(cutlass::device_kernel<Kernel>,
                                           cudaFuncAttributeMaxDynamicSharedMemorySize, kShared));
  }

  static const char* launch(const Buffers<P::kBuffers>& buffers, void* stream) {
    const Part<P> first{buffers, 0};
    auto arguments = Form::arguments(first);
    cutlass::KernelHardwareInfo& gpu = arguments.hw_info;
    if (const char* reason = reason_for(cudaGetDevice(&gpu.device_id))) return reason;
    gpu.sm_count = gpu.query_device_multiprocessor_count(gpu.device_id);

    void* workspace = nullptr;
    size_t room = 0;
    if constexpr (kIsGrouped<P>) {
      using Table = typename Form::Table;
      static_assert(sizeof(Table) + alignof(Table) <= P::kScratchBytes);
      fill_table<P><<<1, P::kParts, 0, (cudaStream_t)stream>>>(Form::table_in(first), buffers);
      workspace = Form::table_in(first) + 1;
      room = P::kScratchBytes - sizeof(Table) - alignof(Table);
    }
    if (Device::get_workspace_size(arguments) > room) return "its workspace is too small";
    return reason_for(Device().run(arguments, workspace, (cudaStream_t)stream));
  }
};

}  // namespace sunward::sm90
