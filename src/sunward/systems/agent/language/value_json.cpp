#include <cmath>
#include <nlohmann/json.hpp>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/value.h"

namespace sunward::agent {
namespace {

/// Builds a Value as the text is read, which takes linear time for an object of any size.
class ValueReader : public nlohmann::json_sax<nlohmann::json> {
 public:
  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value > INT64_MAX ? add(static_cast<double>(value)) : add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Value::dict()); }
  bool start_array(size_t /*size*/) override { return open(Value::list()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    open_.back().key = std::move(name);
    if (open_.back().container.find(open_.back().key) != nullptr)
      throw InputError("the key {} is given twice", shown(open_.back().key));
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();
    throw InputError("it is not JSON: {}", printable(message.substr(message.find(' ') + 1, 200)));
  }

  Value whole;

 private:
  struct Open {
    Value container;
    Value key;
  };

  bool open(Value container) {
    open_.push_back({std::move(container)});
    return true;
  }

  bool close() {
    Value container = std::move(open_.back().container);
    open_.pop_back();
    return add(std::move(container));
  }

  bool add(Value value) {
    if (open_.empty()) {
      whole = std::move(value);
    } else if (open_.back().container.is(Kind::list)) {
      open_.back().container.append(std::move(value));
    } else {
      open_.back().container.set(open_.back().key, std::move(value));
    }
    return true;
  }

  std::vector<Open> open_;
};

void write_json(const Value& value, std::string& out) {
  const char* separator = "";
  if (value.is(Kind::list)) {
    out += '[';
    for (const Value& item : value.items()) {
      out += std::exchange(separator, ", ");
      write_json(item, out);
    }
    out += ']';
  } else if (value.is(Kind::dict)) {
    out += '{';
    for (const auto& [key, item] : value.entries()) {
      out += std::exchange(separator, ", ");
      write_json(key.is(Kind::text) ? key : Value(json_of(key)), out);
      out += ": ";
      write_json(item, out);
    }
    out += '}';
  } else if (value.is(Kind::text)) {
    out +=
        nlohmann::json(value.text()).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  } else if (value.is(Kind::boolean)) {
    out += value.is_true() ? "true" : "false";
  } else if (value.is(Kind::real) && std::isinf(value.real())) {
    throw PlanFault("an infinite number cannot leave the plan");
  } else {
    out += value.is(Kind::none) ? "null" : source_of(value);
  }
}

}  // namespace

Value parse_json(std::string_view text) {
  ValueReader reader;
  nlohmann::json::sax_parse(text, &reader);
  return reader.whole;
}

std::string json_of(const Value& value) {
  std::string out;
  write_json(value, out);
  return out;
}

}  // namespace sunward::agent
