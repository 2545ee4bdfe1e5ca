#include "sunward/tuning/judge/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "sunward/analysis/measure/timing.h"
#include "sunward/core/base/topology.h"

namespace sunward {
namespace {

constexpr int kInspectionMilliseconds = 50;
constexpr size_t kKeptLog = 4000;
constexpr int64_t kLongestReply = 64 << 20;

std::string_view bytes_of(const Dims& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

/// Pages of a file in memory stay when nobody has them mapped.
int64_t bytes_in(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 ? status.st_blocks * 512 : 0;
}

/// A worker chooses how it fails, but cannot choose to pass.
Fault reported_fault(const std::string& reason, const std::string& log) {
  const std::string head = reason.substr(0, reason.find('\n'));
  const size_t space = head.find(' ');
  const std::optional<Status> status = parse_status(head.substr(0, space));
  if (!status || status == Status::passed || space == std::string::npos)
    return {Status::runtime_error, "exception", printable_lines(reason.substr(0, kKeptLog))};
  std::string message = printable_lines(reason.substr(head.size(), kKeptLog));
  if (status == Status::compile_error && !log.empty()) message += "\n" + log;
  return {*status, printable(head.substr(space + 1, 20)), message.erase(0, 1)};
}

}  // namespace

Dims Worker::Reply::words() const {
  Dims words(bytes.size() / sizeof(int64_t));
  std::copy_n(bytes.data(), words.size() * sizeof(int64_t), reinterpret_cast<char*>(words.data()));
  return words;
}

Worker::Worker(const Invocation& invocation, const WorkerLimits& limits, int shared_file)
    : limits_(limits), shared_file_(shared_file) {
  if (limits_.memory_bytes == 0) limits_.memory_bytes = host_topology().memory_bytes / 4 * 3;
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  stream_.reset(ends[0]);
  const Descriptor its_stream(ends[1]);
  const int yes = 1;
  checked(setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &yes, sizeof yes), "ask for credentials");
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  log_pipe_.reset(ends[0]);
  const Descriptor its_log(ends[1]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  group_.emplace(invocation, ProcessGroup::Files{its_stream.get(), its_log.get(), shared_file});
}

Worker::Reply Worker::ask(const Dims& words, const std::vector<std::string_view>& texts) {
  std::string request(bytes_of(words));
  for (const std::string_view text : texts) request.append(bytes_of({std::ssize(text)})) += text;
  deadline_ = now() + limits_.seconds;
  next_inspection_ = now() + (1e-3 * kInspectionMilliseconds);
  if (speaker_ == 0) await_greeting();

  const double start = now();
  group_->thaw();
  send(request);
  std::array<int64_t, 2> head{};
  receive({reinterpret_cast<char*>(head.data()), sizeof head});
  if (head[1] < 0 || head[1] > kLongestReply)
    stop({Status::reward_hack, "protocol", "it wrote to the judge's channel"});
  Reply reply{std::string(head[1], '\0')};
  receive(reply.bytes);
  group_->freeze();
  reply.seconds = now() - start;

  drain_log();
  if (head[0] == 0) throw reported_fault(reply.bytes, log());
  return reply;
}

std::string Worker::log() const {
  return printable_lines(log_.substr(log_.size() - std::min(log_.size(), kKeptLog)));
}

void Worker::await_greeting() {
  for (std::string heard; !heard.ends_with("sunward\n");) {
    heard.push_back('\0');
    receive({&heard.back(), 1});
  }
}

void Worker::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::send(stream_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN && errno != EINTR) throw_ended();
    if (count < 0) wait_for(POLLOUT);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void Worker::receive(std::span<char> bytes) {
  while (!bytes.empty()) {
    wait_for(POLLIN);
    iovec into{bytes.data(), bytes.size()};
    // There is no room for descriptors, so any that it sends are closed.
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
    msghdr message{.msg_iov = &into,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(stream_.get(), &message, 0));
    if (count <= 0) throw_ended();
    speaker_ = reinterpret_cast<const ucred*>(CMSG_DATA(CMSG_FIRSTHDR(&message)))->pid;
    bytes = bytes.subspan(count);
  }
}

void Worker::wait_for(short events) {
  while (true) {
    if (now() > next_inspection_) enforce_limits();
    std::array<pollfd, 2> watched{{{stream_.get(), events}, {log_pipe_.get(), POLLIN}}};
    poll(watched.data(), watched.size(), kInspectionMilliseconds);
    if (watched[1].revents != 0) drain_log();
    if (watched[0].revents != 0) return;
  }
}

void Worker::drain_log() {
  std::array<char, 1 << 16> chunk;
  const ssize_t count = read(log_pipe_.get(), chunk.data(), chunk.size());
  if (count == 0) log_pipe_.reset();
  if (count <= 0) return;
  if (log_.size() > kKeptLog) log_.erase(0, log_.size() - kKeptLog);
  log_.append(chunk.data(), count);
  if ((logged_bytes_ += count) <= limits_.log_bytes) return;
  stop({Status::runtime_error, "output",
        fmt::format("it printed more than {} MiB", limits_.log_bytes >> 20)});
}

void Worker::enforce_limits() {
  next_inspection_ = now() + (1e-3 * kInspectionMilliseconds);
  const ProcessGroup::Usage usage = group_->usage();
  if (usage.processes > limits_.processes || usage.threads > limits_.threads) {
    stop({Status::runtime_error, "processes",
          fmt::format("it started more than {} processes or {} threads", limits_.processes,
                      limits_.threads)});
  }
  if (std::max(usage.resident_bytes, bytes_in(shared_file_)) > limits_.memory_bytes) {
    stop({Status::runtime_error, "memory",
          fmt::format("it took more than {} MiB of memory", limits_.memory_bytes >> 20)});
  }
  if (now() > deadline_) {
    stop({Status::timeout, "timeout",
          fmt::format("it gave no answer within {:g} seconds", limits_.seconds)});
  }
  if (group_->has_ended()) throw_ended();
}

void Worker::throw_ended() {
  // The sandbox takes a moment to pass its status on.
  for (const double end = now() + 1; !group_->has_ended() && now() < end;) usleep(1000);
  const int status = group_->end();
  drain_log();
  const char* signal = status > 128 ? sigabbrev_np(status - 128) : nullptr;
  const std::string how = signal != nullptr ? fmt::format("was killed by SIG{}", signal)
                                            : fmt::format("ended with status {}", status);
  throw Fault(Status::runtime_error, speaker_ == 0 ? "launch" : "crash",
              fmt::format("its process {}{}{}", how, log_.empty() ? "" : ":\n", log()));
}

void Worker::stop(const Fault& fault) {
  group_->end();
  throw fault;
}

void require_sandbox() {
  // The greeting, and a reply of no bytes.
  constexpr const char* kScript = R"(printf 'sunward\n\1'; head -c 15 /dev/zero; read -r line)";
  try {
    Worker({.command = {"/bin/sh", "-c", kScript}, .sandbox = Confinement()}, {}).ask({});
  } catch (const Error& error) {
    throw Error("{}", sandbox_failure(error.what()));
  }
}

}  // namespace sunward
