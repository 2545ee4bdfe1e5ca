#include "sunward/systems/serve/engine.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "sunward/analysis/measure/host_machine.h"

namespace sunward::serve {
namespace {

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Engine::Engine(const Path& model, const RunnerOptions& runner, const SchedulerOptions& scheduler)
    : runner_(model, runner),
      has_bound_(!runner.device || runner.device->machine),
      costs_(runner_.decoder().config, runner_.footprint(),
             runner.device && has_bound_ ? runner.device->machine.value()
                                         : host_machine(runner_.threads()),
             runner_.gpus()),
      scheduler_(runner_.capacity(), scheduler, costs_.first_model()) {
  for (const char* name :
       {"steps", "step_seconds", "bound_seconds", "prefill_tokens", "cached_tokens",
        "generated_tokens", "drafted_tokens", "accepted_drafts"})
    totals_[name] = 0;
}

void Engine::check(const Request& request) const {
  const int64_t vocabulary = runner_.decoder().config.vocabulary;
  const auto check_tokens = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) {
      if (token < 0 || token >= vocabulary)
        throw InputError("the token {} is outside the model's vocabulary of {}", token, vocabulary);
    }
  };
  check_tokens(request.prompt);
  if (request.branches.empty() || std::ssize(request.branches) > runner_.capacity().sequences)
    throw InputError("a request has from 1 to {} branches", runner_.capacity().sequences);
  for (const std::vector<Token>& branch : request.branches) {
    check_tokens(branch);
    const int64_t length = std::ssize(request.prompt) + std::ssize(branch);
    if (length == 0) throw InputError("the prompt is empty; give it at least one token");
    if (length >= runner_.context()) {
      throw InputError(
          "the prompt has {} tokens, and the context holds {} with the answer; shorten it", length,
          runner_.context());
    }
  }
  if (request.max_tokens < 1) throw InputError("max_tokens must be at least 1");
  request.sampling.check(vocabulary);
}

int64_t Engine::add(Request request) {
  check(request);
  Active& active = active_[++requests_];
  for (int64_t branch = 0; branch < std::ssize(request.branches); ++branch) {
    Sequence sequence{.request = requests_,
                      .branch = branch,
                      .tokens = request.prompt,
                      .may_draft = !request.is_constrained};
    std::ranges::copy(request.branches[branch], std::back_inserter(sequence.tokens));
    sequence.prompt_length = sequence.length();
    sequence.length_limit =
        sequence.length() + std::min(request.max_tokens, runner_.context() - sequence.length());
    scheduler_.add(std::move(sequence));
    active.allowed[branch];
  }
  active.request = std::move(request);
  return requests_;
}

void Engine::cancel(int64_t request, std::optional<int64_t> branch) {
  const auto found = active_.find(request);
  if (found == active_.end()) return;
  scheduler_.remove(request, branch);
  if (branch) found->second.allowed.erase(*branch);
  if (!branch || found->second.allowed.empty()) active_.erase(found);
}

void Engine::allow(int64_t request, int64_t branch, std::vector<uint32_t> tokens) {
  active_.at(request).allowed.at(branch) = std::move(tokens);
}

// A draft only decides whether the next row is of use, so it changes no token.
std::vector<Event> Engine::choose(const Sequence& sequence, const Span& span,
                                  const Predictions& predicted) const {
  const auto& [request, allowed] = active_.at(sequence.request);
  const auto vocabulary = static_cast<size_t>(runner_.decoder().config.vocabulary);
  std::vector<Token> generated(sequence.tokens.begin() + sequence.prompt_length,
                               sequence.tokens.end());
  std::vector<Event> events;
  for (int64_t i = 0; i < span.wanted; ++i) {
    Event& event = events.emplace_back(Event{sequence.request, sequence.branch});
    event.cached_tokens = sequence.found;
    std::optional<Token> token;
    if (predicted.best != nullptr) {
      event.chosen = predicted.best[i];
      if (std::isfinite(event.chosen.log_probability)) token = event.chosen.token;
    } else {
      const std::span row(predicted.rows + (i * vocabulary), vocabulary);
      token =
          sample(row, request.sampling, {sequence.branch, generated, allowed.at(sequence.branch)});
      if (token) event.chosen = {*token, row[*token]};
      if (token) event.alternatives = likeliest(row, request.sampling.alternatives);
    }
    if (!token) {
      event.chosen = {};
      event.end = Event::End::fault;
      event.cause = "the model's numbers became NaN, or no token was allowed";
      break;
    }
    generated.push_back(*token);
    if (sequence.prompt_length + std::ssize(generated) == sequence.length_limit)
      event.end = Event::End::length;
    if (std::ranges::count(request.end_tokens, *token) > 0) event.end = Event::End::end_token;
    if (event.end != Event::End::none || i + 1 == span.wanted || span.tokens[i + 1] != *token)
      break;
  }
  return events;
}

std::vector<Event> Engine::finish(const Step& step, const StepResult& result) {
  const float* rows = result.rows;
  std::vector<Predictions> starts;
  for (int64_t row = 0; const Span& span : step.spans) {
    const bool has_best = span.needs_only_best && !result.best.empty();
    starts.push_back({rows, has_best ? result.best.data() + row : nullptr});
    if (!has_best) rows += span.wanted * runner_.decoder().config.vocabulary;
    row += span.wanted;
  }
  std::vector<std::vector<Event>> each(step.spans.size());
  runner_.pool().run(std::ssize(each), [&](int64_t i, int) {
    each[i] = choose(*step.sequences[i], step.spans[i], starts[i]);
  });

  const double now = clock_seconds();
  std::vector<Event> events;
  for (size_t i = 0; i < each.size(); ++i) {
    Sequence& sequence = *step.sequences[i];
    if (const auto failed = result.failures.find(static_cast<int64_t>(i));
        failed != result.failures.end()) {
      events.push_back({.request = sequence.request,
                        .branch = sequence.branch,
                        .end = Event::End::fault,
                        .cause = failed->second});
      continue;
    }
    std::vector<Token> chosen;
    for (const Event& event : each[i]) chosen.push_back(event.chosen.token);
    if (!chosen.empty()) {
      totals_["generated_tokens"] += static_cast<double>(chosen.size());
      totals_["drafted_tokens"] += static_cast<double>(step.spans[i].wanted - 1);
      totals_["accepted_drafts"] += static_cast<double>(chosen.size() - 1);
      if (sequence.generated() == 0)
        totals_["cached_tokens"] += static_cast<double>(sequence.found);
    }
    scheduler_.advance(sequence, step.spans[i], chosen, now);
    std::ranges::move(each[i], std::back_inserter(events));
  }
  for (const Event& event : events) {
    if (event.end == Event::End::fault) cancel(event.request);
    if (event.end != Event::End::none) cancel(event.request, event.branch);
  }
  // A cached page may be the one that cannot be read, or take the last room on the disk.
  if (!result.failures.empty()) scheduler_.forget_cache();
  return events;
}

std::vector<Event> Engine::step() try {
  const double start = clock_seconds();
  Step step = scheduler_.plan(start);
  if (step.spans.empty()) return {};
  for (size_t i = 0; i < step.spans.size(); ++i) {
    const auto& [request, allowed] = active_.at(step.sequences[i]->request);
    step.spans[i].needs_only_best =
        takes_likeliest(request.sampling, {.allowed = allowed.at(step.sequences[i]->branch)});
  }
  for (const PageCopy& copy : step.copies) runner_.copy_page(copy);
  std::vector<Event> events = finish(step, runner_.run(step.spans));
  const double seconds = clock_seconds() - start;
  scheduler_.model().observe(step.load, seconds);
  totals_["steps"] += 1;
  totals_["step_seconds"] += seconds;
  if (has_bound_) totals_["bound_seconds"] += costs_.bound(step.load);
  totals_["prefill_tokens"] += static_cast<double>(step.load.prefill_tokens);
  return events;
} catch (...) {
  scheduler_.remove_all();
  active_.clear();
  throw;
}

std::map<std::string, double> Engine::figures() {
  std::map<std::string, double> all = runner_.figures();
  for (const auto& [name, total] : totals_) all[name + "_total"] = total;
  all["preemptions_total"] = static_cast<double>(scheduler_.preemptions());
  all["running_sequences"] = static_cast<double>(scheduler_.running());
  all["waiting_sequences"] = static_cast<double>(scheduler_.waiting());
  all["pages_held"] = static_cast<double>(scheduler_.pages_held().fast);
  all["pages"] = static_cast<double>(runner_.capacity().pages);
  if (runner_.capacity().residency.is_tiered()) {
    all["slow_pages_held"] = static_cast<double>(scheduler_.pages_held().slow);
    all["slow_pages"] = static_cast<double>(runner_.capacity().slow_pages);
  }
  all["weight_bytes"] = static_cast<double>(runner_.footprint().weight_bytes);
  all["share_of_bound"] = totals_["bound_seconds"] / std::max(totals_["step_seconds"], 1e-9);
  all["step_model_error"] = scheduler_.model().error();
  return all;
}

}  // namespace sunward::serve
