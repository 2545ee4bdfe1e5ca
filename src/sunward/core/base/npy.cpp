#include "sunward/core/base/npy.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <deque>

#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes{{
    {"f8", DType::f64},
    {"f4", DType::f32},
    {"f2", DType::f16},
    {"i8", DType::i64},
    {"i4", DType::i32},
    {"i2", DType::i16},
    {"i1", DType::i8},
    {"u8", DType::u64},
    {"u4", DType::u32},
    {"u2", DType::u16},
    {"u1", DType::u8},
    {"b1", DType::boolean},
}};

struct Header {
  DType type = DType::f32;
  bool big_endian = false;
  bool fortran_order = false;
  Dims dims;
};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::vector<std::string_view> missing{"descr", "fortran_order", "shape"};
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      if (std::erase(missing, key) == 0) damaged();
      expect(":");
      if (key == "descr") read_type();
      if (key == "fortran_order") read_order();
      if (key == "shape") read_shape();
      accept(",");
    }
    if (!missing.empty()) damaged();
    return header_;
  }

 private:
  [[noreturn]] static void damaged() {
    throw InputError("its header is damaged; save it again with numpy.save");
  }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  std::string_view string() {
    if (!accept("'")) expect("\"");
    const size_t end = rest_.find_first_of("'\"");
    if (end == std::string_view::npos) damaged();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void read_type() {
    if (accept("[")) throw InputError("it holds records; save one field as a plain array");
    const std::string_view written = string();
    const std::string_view code = written.substr(written.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [known, type] : kTypeCodes) {
      if (known != code) continue;
      header_.type = type;
      header_.big_endian = written.starts_with('>');
      return;
    }
    throw InputError("its element type is {}; convert it to floats, integers or booleans",
                     quote(written));
  }

  void read_order() {
    header_.fortran_order = accept("True");
    if (!header_.fortran_order) expect("False");
  }

  void read_shape() {
    expect("(");
    while (!accept(")")) {
      int64_t extent = 0;
      const auto [end, failure] = std::from_chars(rest_.begin(), rest_.end(), extent);
      if (failure != std::errc()) damaged();
      rest_.remove_prefix(end - rest_.begin());
      header_.dims.push_back(extent);
      accept("L");  // Python 2 marked long integers.
      accept(",");
    }
  }

  std::string_view rest_;
  Header header_;
};

std::string_view take(std::string_view& rest, size_t bytes) {
  if (rest.size() < bytes) {
    throw InputError("it is cut short by at least {} bytes; save or copy it again",
                     bytes - rest.size());
  }
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

Header take_header(std::string_view& rest) {
  if (rest.empty()) throw InputError("it is empty; write it with numpy.save");
  if (rest.starts_with("PK")) {
    throw InputError("it is an .npz or zip archive; write one array with numpy.save");
  }
  if (!rest.starts_with(kMagic)) throw InputError("it is no .npy file; write it with numpy.save");
  const int version = static_cast<uint8_t>(take(rest, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) {
    throw InputError("its format version is {}; save it as version 1, 2 or 3", version);
  }
  const std::string_view length_bytes = take(rest, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return HeaderParser(take(rest, length)).parse();
}

void copy_from_fortran_order(std::string_view source, const Array& array) {
  const Dims strides = row_major_strides(array.dims());
  const int64_t width = size_of(array.type());
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      offset += rest % array.dims()[axis] * strides[axis];
      rest /= array.dims()[axis];
    }
    std::memcpy(array.data() + (offset * width), source.data() + (i * width), width);
  }
}

void swap_byte_order(const Array& array) {
  const int64_t width = size_of(array.type());
  for (int64_t i = 0; i < array.byte_size(); i += width) {
    std::ranges::reverse(array.bytes().subspan(i, width));
  }
}

Array parse_npy(std::string_view rest) {
  const Header header = take_header(rest);
  const std::string_view data = take(rest, element_count(header.dims) * size_of(header.type));
  Array array(header.type, header.dims);
  if (header.fortran_order) {
    copy_from_fortran_order(data, array);
  } else {
    std::memcpy(array.data(), data.data(), data.size());
  }
  if (header.big_endian) swap_byte_order(array);
  if (header.type == DType::boolean) {
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, array.at(i));  // Only 0 or 1.
  }
  return array;
}

Array in_numpy_type(const Array& array) {
  const DType type = array.type();
  if (type == DType::f16 || (!is_short_float(type) && bits_of(type) >= 8)) return array;
  Array wide(is_float(type) ? DType::f32 : DType::i8, array.dims());
  for (int64_t i = 0; i < array.size(); ++i) wide.set(i, array.at(i));
  return wide;
}

/// Version 1, padded so that the elements start at a multiple of 64 bytes.
std::string header_of(const Array& array) {
  constexpr int64_t kPrefixBytes = 10;
  const auto code = std::ranges::find(kTypeCodes, array.type(), [](auto c) { return c.second; });
  const std::string fields =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(array.type()) == 1 ? '|' : '<', code->first,
                  fmt::join(array.dims(), ", "), array.dims().size() == 1 ? "," : "");
  const int64_t length = round_up(kPrefixBytes + std::ssize(fields) + 1, 64) - kPrefixBytes;
  const std::string version_and_length{1, 0, static_cast<char>(length),
                                       static_cast<char>(length >> 8)};
  return fmt::format("{}{}{:{}}\n", kMagic, version_and_length, fields, length - 1);
}

std::string_view elements_of(const Array& array) {
  return {reinterpret_cast<const char*>(array.data()), array.bytes().size()};
}

/// `contents` is read only when the archive is closed.
bool add_uncompressed(zip_t* archive, const std::string& name, const std::string& contents) {
  zip_source_t* source = zip_source_buffer(archive, contents.data(), contents.size(), 0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

/// Unpacking the archive must not let a tensor's name choose a folder.
std::string member_name(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '/' || c == '\\' || c == '\0'; }, '_');
  return name;
}

}  // namespace

Array read_npy(const Path& path) {
  const MappedFile file = map_file(path);
  try {
    return parse_npy(file.text());
  } catch (const InputError& error) {
    throw InputError("cannot read {}: {}", quote(path.string()), error.what());
  }
}

void write_npy(const Path& path, const Array& array) {
  const Array stored = in_numpy_type(array);
  const std::string header = header_of(stored);
  write_file(path, std::vector<std::string_view>{header, elements_of(stored)});
}

void write_npz(const Path& path, const std::vector<std::pair<std::string, Array>>& arrays) {
  const auto unwritable = [&](const char* cause) {
    return Error("cannot write {}: {}", quote(path.string()), cause);
  };
  if (arrays.empty()) throw unwritable("there are no arrays");
  const TemporaryFolder staging(std::filesystem::absolute(path).parent_path());
  const Path staged = staging.path() / "file";
  std::deque<std::string> members;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open(staged.c_str(), ZIP_CREATE, nullptr),
                                                   zip_discard);
  if (!archive) throw unwritable(std::strerror(errno));
  for (const auto& [name, array] : arrays) {
    const Array stored = in_numpy_type(array);
    members.push_back(header_of(stored).append(elements_of(stored)));
    std::string unique = member_name(name);
    while (zip_name_locate(archive.get(), (unique + ".npy").c_str(), 0) >= 0) unique += '_';
    if (!add_uncompressed(archive.get(), unique + ".npy", members.back())) {
      throw unwritable(zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) throw unwritable(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  if (std::rename(staged.c_str(), path.c_str()) != 0) throw unwritable(std::strerror(errno));
}

}  // namespace sunward
