#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sunward/analysis/bound/resources.h"
#include "sunward/analysis/profile/rules.h"
#include "sunward/core/base/units.h"

namespace sunward::profile {
namespace {

using enum Reading;
using Verdict = std::optional<Finding>;

/// The nearest level with a known bandwidth that holds this much, with room for what others keep.
const Memory& level_holding(const Machine& machine, double bytes) {
  constexpr double kOwnShare = 0.5;
  return *std::ranges::find_if(
      machine.memories.begin(), machine.memories.end() - 1, [&](const Memory& level) {
        return level.bytes_per_second > 0 && bytes < kOwnShare * level.capacity();
      });
}

/// What plain loads and stores would take, from where the data probably is. Unlike a bound, it
/// counts on no luck with caches, and a CPU reads each line before it writes there.
bound::Limit streaming(const Demand& demand, const Surroundings& run) {
  const Machine& machine = run.machine.value();
  const auto& [first_reads, other_reads, writes] = demand.traffic;
  const auto seconds_at = [&](const Memory& level, double reads, double written) {
    reads += run.on_gpu ? 0 : written;
    const double read_rate =
        level.read_bytes_per_second > 0 ? level.read_bytes_per_second : level.bytes_per_second;
    return bound::Limit{std::max((reads + written) / level.bytes_per_second, reads / read_rate),
                        level.name};
  };
  const double own = first_reads + other_reads + writes;
  const bound::Limit far =
      seconds_at(level_holding(machine, std::max(own, run.run_bytes)), first_reads, 0);
  const bound::Limit near = seconds_at(level_holding(machine, own), other_reads, writes);
  return {far.seconds + near.seconds, bound::slower_of(far, near).resource};
}

/// One kernel's case. Each rule gives a verdict if it explains the time.
class Inquiry {
 public:
  Inquiry(const Observation& kernel, const Surroundings& run)
      : kernel_(kernel),
        run_(run),
        seconds_(std::min(kernel.fastest(), kernel[retained_seconds].value_or(kernel.seconds))),
        alone_(kernel[alone_seconds]) {
    // Threads cannot cost a long kernel this much, so its heap was still growing when they ran.
    constexpr double kLong = 1e-3;
    if (alone_ && *alone_ > kLong && *alone_ < 0.6 * seconds_) {
      seconds_ = *alone_;
      alone_.reset();
    }
    if (!kernel.demand || !run.machine || seconds_ <= 0) return;
    bytes_ = kernel.demand->work.bytes();
    engine_ = bound::slowest_engine(*run.machine, kernel.demand->least);
    memory_ = streaming(*kernel.demand, run);
    engine_.seconds /= run.availability;
    memory_.seconds /= run.availability;
  }

  Finding finding() const {
    for (const auto rule : {&Inquiry::too_short, &Inquiry::only_copies, &Inquiry::at_a_ceiling,
                            &Inquiry::scattered, &Inquiry::too_narrow, &Inquiry::waiting,
                            &Inquiry::only_streams, &Inquiry::only_multiplies}) {
      if (Verdict verdict = (this->*rule)()) return with_page_faults(*std::move(verdict));
    }
    if (bytes_ == 0)
      return {Cause::unknown, kernel_.demand && !run_.machine ? "the machine is not known"
                                                              : "its work is not known"};
    if (run_.on_gpu)
      return {Cause::latency, ceilings_text() + "; Nsight Compute's counters would say more"};
    return with_page_faults({Cause::instruction_issue, issue_text()});
  }

 private:
  double share(const bound::Limit& limit) const { return limit.seconds / seconds_; }

  std::string ceilings_text() const {
    return fmt::format("it gets {} of the arithmetic rate and {} of {}'s bandwidth",
                       share_text(engine_.seconds, seconds_), share_text(memory_.seconds, seconds_),
                       memory_.resource);
  }

  Verdict too_short() const {
    const double each = seconds_ / kernel_.calls;
    if (std::max(engine_.seconds, memory_.seconds) > kBusy * seconds_) return {};
    if (const double host = kernel_[launching_seconds].value_or(0); host > 2 * seconds_) {
      return Finding{Cause::launch_overhead,
                     fmt::format("the host takes {} to launch what runs in {}", seconds_text(host),
                                 seconds_text(seconds_))};
    }
    if (each > 3 * run_.dispatch_seconds) return {};
    return Finding{Cause::launch_overhead,
                   fmt::format("a call takes {}, and an empty one about {}", seconds_text(each),
                               seconds_text(run_.dispatch_seconds))};
  }

  Verdict only_copies() const {
    if (!kernel_.habits.only_copies) return {};
    if (kernel_.kernel.starts_with("Memcpy H") || kernel_.kernel.starts_with("Memcpy DtoH")) {
      return Finding{Cause::layout_copies,
                     "it moves data between the host and the GPU: " + kernel_.kernel,
                     "keep the data on the GPU, or copy from pinned memory beside other work; or "};
    }
    return Finding{Cause::layout_copies, "it computes nothing, and only moves elements"};
  }

  Verdict at_a_ceiling() const {
    if (bytes_ == 0) return {};
    // Where both are busy for part of the time, they add up, since few kernels overlap them.
    if (share(engine_) + share(memory_) < kBusy) return {};
    const bool is_single =
        thread_gain().value_or(2) < 1.2 && std::max(share(engine_), share(memory_)) < 1.2 * kBusy;
    if (is_single) return {};
    return Finding{engine_.seconds > memory_.seconds ? Cause::arithmetic : Cause::memory_bandwidth,
                   ceilings_text()};
  }

  Verdict scattered() const {
    const double unused = kernel_[unused_line_bytes].value_or(0);
    if (bytes_ == 0 || unused < 2 * bytes_) return {};
    return Finding{Cause::cache_misuse,
                   fmt::format("in any order of its loops, strided reads bring {:.0f} times its "
                               "bytes in cache lines; {}",
                               1 + (unused / bytes_), ceilings_text())};
  }

  std::optional<double> thread_gain() const {
    return alone_ && run_.machine && run_.machine->threads > 1 ? std::optional(*alone_ / seconds_)
                                                               : std::nullopt;
  }

  Verdict too_narrow() const {
    const double count = kernel_[units].value_or(run_.machine ? run_.machine->threads : 1);
    if (const auto own = kernel_[tasks]; own && *own < count) {
      return Finding{Cause::parallelism,
                     fmt::format("it has {} for {:.0f} {}", count_text(std::llround(*own), "task"),
                                 count, run_.on_gpu ? "SMs" : "threads")};
    }
    const std::optional<double> gain = thread_gain();
    if (!gain || *gain > 1 + (0.2 * ((count * run_.availability) - 1))) return {};
    return Finding{Cause::parallelism,
                   fmt::format("{:.0f} threads run it {:.2f} times as fast as one", count, *gain)};
  }

  /// The share of the machine's issue slots that the compiled code needs.
  std::optional<double> issue_use() const {
    const std::optional<double> count = kernel_[counted_instructions];
    if (!count || issue_rate() == 0) return std::nullopt;
    return *count / issue_rate() / seconds_;
  }

  double issue_rate() const {
    if (!run_.machine) return 0;
    const Engine& engine = run_.machine->engines.at(0);
    return engine.instructions_per_second * engine.count;
  }

  Verdict waiting() const {
    constexpr double kIdleIssue = 0.06;
    const char* reason = kernel_.habits.gathers     ? "each load waits for an address from data"
                         : kernel_.habits.is_serial ? "each step waits for the one before"
                         : issue_use().value_or(1) < kIdleIssue
                             ? "its code leaves most issue slots empty"
                             : nullptr;
    if (reason == nullptr || bytes_ == 0) return {};
    return Finding{Cause::latency, fmt::format("{}; {}", reason, ceilings_text())};
  }

  /// One plain stream on each core gets well under the best bandwidth.
  Verdict only_streams() const {
    if (bytes_ == 0 || share(memory_) < 1.0 / 3 || engine_.seconds > memory_.seconds / 10)
      return {};
    return Finding{Cause::memory_bandwidth, "it has next to no arithmetic; " + ceilings_text()};
  }

  /// A library that uses half of each vector fills the multipliers at half of their rate.
  Verdict only_multiplies() const {
    if (bytes_ == 0 || run_.on_gpu || kernel_.demand.value().work.contraction_flops == 0 ||
        share(engine_) < 0.3 || memory_.seconds > engine_.seconds / 5) {
      return {};
    }
    return Finding{Cause::arithmetic, "it is a product with next to no traffic; " + ceilings_text(),
                   "see that its library uses this machine's widest vectors; or "};
  }

  std::string issue_text() const {
    const double balance = issue_rate() / run_.machine.value().memories.back().bytes_per_second;
    if (const auto count = kernel_[counted_instructions]; count && balance > 0) {
      return fmt::format(
          "its code has about {:.2g} instructions for each byte, where the machine's balance is "
          "{:.2g}{}; {}",
          *count / bytes_, balance, kernel_.habits.is_scalar ? ", and scalar loops" : "",
          ceilings_text());
    }
    std::string text = ceilings_text() + ", and nothing else explains it";
    if (balance == 0) return text;
    return text +
           fmt::format(
               "; it takes {:.2g} issue slots for each byte, where the machine's balance is {:.2g}",
               issue_rate() * seconds_ / bytes_, balance);
  }

  Finding with_page_faults(Finding finding) const {
    constexpr double kShortest = 1e-4;
    if (seconds_ > 0.6 * kernel_.fastest() || kernel_.seconds < kShortest) return finding;
    finding.evidence +=
        fmt::format(". That is with a heap that keeps its pages; page faults add {}",
                    seconds_text(kernel_.seconds - seconds_));
    finding.advice =
        "first keep the heap, with MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=-1; then ";
    return finding;
  }

  const Observation& kernel_;
  const Surroundings& run_;
  double seconds_;               ///< Without page faults.
  std::optional<double> alone_;  ///< On one thread.
  double bytes_ = 0;             ///< 0 if its work or the machine is not known.
  bound::Limit engine_;
  bound::Limit memory_;
};

}  // namespace

Finding from_counts(const Observation& kernel, const Surroundings& run) {
  return Inquiry(kernel, run).finding();
}

}  // namespace sunward::profile
