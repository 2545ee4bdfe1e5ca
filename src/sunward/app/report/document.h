#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "sunward/app/report/json.h"

namespace sunward {

using Json = nlohmann::ordered_json;

/// What --json prints: the schema number, and then `fields`.
inline std::string document(const Json& fields) {
  Json json{{"schema", kJsonSchema}};
  json.update(fields);
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace sunward
