#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "sunward/array.h"

// Arrays cross as unsigned integers of their elements' size, with the name of their type, since
// neither NumPy's buffers nor DLPack can carry every type.

namespace sunward::python {

using InputArray =
    std::pair<nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>,
              std::string>;
/// An address on a GPU, a type and a shape.
using DeviceArray = std::tuple<uintptr_t, std::string, Dims>;
using OutputArray = nanobind::ndarray<nanobind::numpy>;

/// Shares the caller's memory, which must outlive it. Throws InputError for an unknown type.
Array view_of(const InputArray& array);
Array view_of(const DeviceArray& array);
/// The quick way, for a dense and aligned NumPy array of a common type. Any other gives nothing.
std::optional<Array> plain_view_of(nanobind::handle array);
/// Shares the array's memory, and keeps it alive.
OutputArray to_numpy(Array array);

}  // namespace sunward::python
