#include "sunward/core/base/npy.h"

#include <gmock/gmock.h>

#include "sunward/error.h"

namespace sunward {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string npy(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string header(std::string_view type, std::string_view shape, bool fortran = false) {
  return fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type,
                     fortran ? "True" : "False", shape);
}

std::vector<double> values(const Array& array) {
  std::vector<double> all(array.size());
  for (int64_t i = 0; i < array.size(); ++i) all[i] = array.real_at(i);
  return all;
}

class Npy : public testing::Test {
 protected:
  Array read(const std::string& contents) const {
    write_file(path, contents);
    return read_npy(path);
  }

  TemporaryFolder folder;
  Path path = folder.path() / "x.npy";
};

TEST_F(Npy, EveryTypeComesBack) {
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    const Array array = Array::of_integers(static_cast<DType>(i), {2, 2}, {0, 1, 7, 100});
    write_npy(path, array);
    const Array back = read_npy(path);
    const DType type = array.type();
    const bool numpy_lacks_it = bits_of(type) < 8 || (is_short_float(type) && type != DType::f16);
    EXPECT_EQ(back.type(), !numpy_lacks_it ? type : is_float(type) ? DType::f32 : DType::i8);
    EXPECT_EQ(values(back), values(array));
  }
}

TEST_F(Npy, EveryRankComesBackAligned) {
  for (const Dims& dims : {Dims{}, Dims{3}, Dims{2, 0}, Dims(kMaxRank, 1)}) {
    const Array array(DType::f32, dims);
    write_npy(path, array);
    EXPECT_EQ(read_npy(path).dims(), dims);
    EXPECT_EQ((map_file(path).size - array.byte_size()) % 64, 0);
  }
}

TEST_F(Npy, ReadsEveryVersionAndOrder) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_THAT(values(read(npy(header("'>i2'", "(2,)"), "\1\2\xff\xfe", version))),
                ElementsAre(258, -2));
  }
  EXPECT_THAT(values(read(npy(header("'|u1'", "(2, 3)", true), "\1\2\3\4\5\6"))),
              ElementsAre(1, 3, 5, 2, 4, 6));
}

TEST_F(Npy, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"1,2,3", "no .npy file"},
      {"PK\3\4", ".npz"},
      {npy(header("'<f4'", "()"), "1234", 4), "version is 4"},
      {npy(header("'<c8'", "()"), ""), "'<c8'"},
      {npy(header("[('a', '<f4')]", "()"), ""), "records"},
      {npy(header("'<f4'", "(-1,)"), ""), "negative"},
      {npy(header("'<f4'", "(1000000, 1000000)"), ""), "cut short"},
      {npy(header("'<f4'", "(99999999999999999999,)"), ""), "damaged"},
      {npy("{'descr': '<f4'}", ""), "damaged"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { read(bad.first); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("x.npy"), HasSubstr(bad.second))));
  }
}

TEST_F(Npy, RefusesEveryTruncation) {
  const std::string whole = npy(header("'<f4'", "(2,)"), "12345678");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(read(whole.substr(0, size)), InputError) << size;
  }
}

TEST_F(Npy, ArchiveHoldsEachArrayUnderASafeName) {
  const Array array = Array::of_reals(DType::f32, {2}, {1, 2});
  write_npy(path, array);
  write_npz(folder.path() / "all.npz", {{"../a", array}, {".._a", array}});
  const std::string member = read_file(path);
  EXPECT_THAT(read_file(folder.path() / "all.npz"),
              AllOf(testing::StartsWith("PK"), HasSubstr(".._a.npy" + member),
                    HasSubstr(".._a_.npy" + member)));
}

}  // namespace
}  // namespace sunward
