#pragma once

#include <string>
#include <string_view>

// What the names in other tools' traces say.

namespace sunward::profile {

/// In lower case, without a namespace or outer underscores: "relu" for "aten::relu_".
std::string plain_name(std::string_view operation);

enum class ProductKind : uint8_t { none, linear, batched, convolution };

/// These take a plain name.
ProductKind product_kind(std::string_view name);
/// It may do nothing but make a view; if it takes time, it copies.
bool may_be_view(std::string_view name);
bool is_copy(std::string_view name);

/// A C++ function's own name, without its scope, template arguments or parameters.
std::string function_name(std::string_view signature);

}  // namespace sunward::profile
