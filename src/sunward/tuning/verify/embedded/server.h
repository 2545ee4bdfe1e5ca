// A program that runs kernels for the judge. The header of a device comes first.
#pragma once

#include <vector>

#include "channel.h"

namespace {

// As in remote_runner.cpp. Memories, kernels and steps are numbered as they come.
enum Request : long { kDescribe, kAllocate, kFill, kWrite, kRead, kLoad, kAddStep, kRun, kTime };

class Server {
 public:
  explicit Server(Device& device) : device_(device) {}

  void answer(long request) {
    switch (request) {
      case kDescribe: return describe();
      case kAllocate: return reply(device_.allocate(receive_word(), &memories_.emplace_back()));
      case kFill: return fill();
      case kWrite: return write();
      case kRead: return read();
      case kLoad: return load();
      case kAddStep: return add_step();
      case kRun: return reply(device_.launch(steps_[receive_word()]) && device_.finish());
      case kTime: return time();
      default: return reply(fail("there is no request %ld", request));
    }
  }

 private:
  Address address() { return {memories_[receive_word()], receive_word()}; }

  void describe() {
    char text[2048] = "";
    const bool done = device_.describe(text, sizeof text);
    reply(done, text, strlen(text));
  }

  void fill() {
    const Address to = address();
    const long value = receive_word();
    reply(device_.fill(to, value, receive_word()));
  }

  void write() {
    const Address to = address();
    long bytes = 0;
    char* data = receive_bytes(&bytes);
    reply(device_.write(to, data, bytes));
    free(data);
  }

  void read() {
    const Address from = address();
    const long bytes = receive_word();
    void* data = take_memory(bytes);
    reply(device_.read(data, from, bytes), data, bytes);
    free(data);
  }

  void load() {
    Code code{};
    long bytes = 0;
    receive(&code.form, sizeof code.form);
    code.symbol = receive_bytes(&bytes);
    code.start = receive_bytes(&bytes);
    code.end = code.start + bytes;
    reply(device_.load(code, kernels_.emplace_back(new Kernel)));
  }

  void add_step() {
    Launch step{kernels_[receive_word()], receive_word()};
    step.buffer_count = receive_word();
    Address* buffers = new Address[step.buffer_count];
    for (long i = 0; i < step.buffer_count; ++i) buffers[i] = address();
    step.buffers = buffers;
    step.sizes = (const long*)receive_bytes(&step.size_count);
    step.size_count /= sizeof(long);
    steps_.push_back(step);
    reply(true);
  }

  void time() {
    const long first = receive_word();
    std::vector<double> seconds(receive_word());
    reply(device_.time_each(steps_.data() + first, seconds.size(), seconds.data()), seconds.data(),
          seconds.size() * sizeof(double));
  }

  Device& device_;
  std::vector<void*> memories_;
  std::vector<Kernel*> kernels_;
  std::vector<Launch> steps_;
};

}  // namespace

int main() {
  greet();
  Device device;
  const bool is_open = device.open();
  reply(is_open);
  if (!is_open) return 0;
  const Device::Scope scope(device);
  for (Server server(device);;) server.answer(receive_word());
}
