#pragma once

#include <string>
#include <string_view>

namespace sunward {

/// A 128-bit fingerprint in hexadecimal, the same on every machine. It is no defence against
/// forgery.
std::string fingerprint(std::string_view bytes);

}  // namespace sunward
