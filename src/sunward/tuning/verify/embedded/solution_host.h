// A program that runs a solution for the judge: a library that it builds, an artifact or an OpenCL
// kernel. contest/contestant.cpp is the other side. For a device, its header comes first. The
// solution shares this process, so the judge trusts nothing that happens here.
#pragma once

#include "solution_arrays.h"
#include "solution_kinds.h"

namespace {

enum Request : long { kPrepare, kReserve, kUpload, kCall, kDownload };

class Host {
 public:
  void answer(long request) {
    switch (request) {
      case kPrepare: return prepare();
      case kReserve: return reply(arrays_->reserve(receive_word()));
      case kCall: return call(receive_word());
#ifdef SUNWARD_ON_DEVICE
      case kUpload: return upload(receive_word());
      case kDownload: return reply(arrays_->download(receive_word()));
#endif
      default: return reply(fail("there is no request %ld", request));
    }
  }

 private:
  void prepare() {
    long bytes = 0;
    const long* layout = (const long*)receive_bytes(&bytes);
    const char* recipe = receive_bytes(&bytes);
    std::vector<const char*> words;
    for (const char* word = recipe; word < recipe + bytes; word += strlen(word) + 1)
      words.push_back(word);
    delete solution_;
    delete arrays_;
    arrays_ = new Arrays(layout);
    solution_ = make_solution(words[0]);
    const bool done = open_device() && arrays_->take_parameters() && arrays_->reserve(1) &&
                      solution_->prepare({words.begin() + 1, words.end()}, *arrays_);
    const char* name = done ? solution_->device_name() : "";
    reply(done, name, strlen(name));
  }

  void call(long count) {
    const auto all = [&] {
      bool done = true;
      for (long i = 0; done && i < count; ++i) done = solution_->call(arrays_->of_call(i));
      return done;
    };
    double seconds = 0;
#ifdef SUNWARD_ON_DEVICE
    const bool done = device.time_all(all, &seconds);
#else
    const bool done = all();
#endif
    const long nanoseconds = (long)(1e9 * seconds);
    reply(done, &nanoseconds, sizeof nanoseconds);
  }

#ifdef SUNWARD_ON_DEVICE
  void upload(long count) {
    const bool is_cold = receive_word() != 0;
    reply(arrays_->upload(count) && (!is_cold || device.empty_cache()) && device.finish());
  }
#endif

  Arrays* arrays_ = nullptr;
  Solution* solution_ = nullptr;
};

}  // namespace

int main() {
  greet();
  for (Host host;;) host.answer(receive_word());
}
