#include "sunward/systems/serve/runner.h"

#include <fmt/format.h>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/integers.h"
#include "sunward/core/base/topology.h"
#include "sunward/systems/memory/cuda/processor.h"
#include "sunward/systems/serve/parameters.h"

namespace sunward::serve {
namespace {

constexpr int64_t kUsualContexts = 16;
constexpr int64_t kTokensOnAGpu = 2048;

std::span<float> floats_of(const Array& array, int64_t row) {
  const int64_t length = array.size() / array.dims()[0];
  return {reinterpret_cast<float*>(array.data()) + (row * length), static_cast<size_t>(length)};
}

/// For what passes to or from the processor at every step. Several ranks queue their uploads and go
/// on, which is safe only from memory that is not pinned.
Array host_array(const RunnerOptions& options, DType type, const Dims& dims) {
  if (!options.device || options.device->backend->target() != Target::cuda || options.ranks > 1)
    return {type, dims};
  return {type, dims, memory::pinned_memory(element_count(dims) * size_of(type))};
}

memory::Residency residency_for(const RunnerOptions& options) {
  const memory::Residency residency = memory::find_residency(
      options.sparse_tokens, options.resident_tokens, !options.kv_folder.empty());
  if (options.shared_layers != 1 && !residency.is_sparse())
    throw InputError("shared_layers needs sparse_tokens too");
  if (options.device && residency.is_sparse() && options.device->backend->target() != Target::cuda)
    throw InputError("sparse_tokens needs the target cpu or cuda");
  if (options.device && !options.kv_folder.empty())
    throw InputError("kv_folder is for a CPU; a GPU's slow tier is the host's memory");
  return residency;
}

/// Cached prefixes fill the slow tier, so it must leave room for others.
int64_t slow_bytes_allowed(const RunnerOptions& options) {
  if (options.device) return host_topology().memory_bytes / 4;
  const Path folder = memory::slow_folder(options.kv_folder);
  std::error_code failure;  // Opening the file will report it.
  std::filesystem::create_directories(folder, failure);
  return static_cast<int64_t>(std::filesystem::space(folder, failure).available / 2);
}

int64_t slow_pages_for(const Capacity& capacity, int64_t context, int64_t most) {
  const memory::PageCount each = capacity.residency.pages_for(context);
  const int64_t sequences =
      std::clamp(ceil_div(capacity.pages, each.fast), kUsualContexts, capacity.sequences);
  return std::max(std::min(sequences * each.slow, most), each.slow);
}

/// Null if all is to lie in the processor's own memory.
std::unique_ptr<memory::Placer> find_placer(const RunnerOptions& options,
                                            const std::shared_ptr<Pool>& pool) {
  const memory::Placement placement = memory::find_placement(options.placement);
  const bool is_asked_for = placement == memory::Placement::both;
  const std::optional<memory::Device>& device = options.device;
  if (options.ranks > 1) return nullptr;  // Another node's memory is another rank's.
  // An imitation's times mean nothing.
  if (!is_asked_for &&
      (placement == memory::Placement::fast || (device && is_emulator(device->name))))
    return nullptr;
  std::unique_ptr<memory::TwoTiers> tiers;
  if (device) {
    if (device->backend->target() == Target::cuda) tiers = memory::cuda_tiers(*device->backend);
  } else if (const auto nodes = memory::find_numa_nodes();
             !nodes.near.empty() && !nodes.far.empty()) {
    tiers = memory::numa_tiers(nodes, pool);
  }
  if (!tiers && is_asked_for) {
    throw InputError(
        "the placement 'both' needs a second tier: a NUMA node whose CPUs this process does not "
        "use, or a GPU whose driver maps the host's pages");
  }
  try {
    return tiers ? std::make_unique<memory::Placer>(std::move(tiers), placement) : nullptr;
  } catch (const Error& error) {  // Containers often forbid placing memory.
    if (is_asked_for) throw;
    if (options.progress)
      options.progress(fmt::format("Using one tier of memory: {}", error.what()));
    return nullptr;
  }
}

}  // namespace

Runner::Runner(const Path& model, const RunnerOptions& options)
    : precision_(find_precision(options.precision)),
      checkpoint_(open_checkpoint(model)),
      decoder_(describe_decoder(checkpoint_)),
      embedding_(Parameters(checkpoint_, decoder_).embedding()),
      shard_(own_shard(decoder_.config, options)),
      seating_(find_seating(options)) {
  if (options.device && options.device->hardware.device->has_tensor_cores)
    precision_ = precision_.on_tensor_cores(embedding_.read(0, 1).values.type());
  if (options.device && options.progress && footprint().has_integer_products)
    options.progress(
        "A device widens quantised matrices to fp32, so bf16 is smaller and faster there");
  choose_capacity(options);
  experts_ = lay_out_experts(checkpoint_, decoder_, options, pool_bytes_);
  if (shard_.ranks > 1 && shard_.rank == 0) start_followers(model, options);
  load_step(model, options);
  // The first step takes the device's memory, so a pool that is too large fails now.
  const memory::Holding first_page{{0}};
  if (options.device && shard_.rank == 0 && !capacity_.residency.is_sparse())
    run({{.tokens = {0}, .pages = &first_page}});
}

void Runner::start_followers(const Path& model, const RunnerOptions& options) {
  report_sharing(seating_, options);
  followers_ = std::make_unique<Followers>(options.follower_command,
                                           Assignment{.model = std::filesystem::absolute(model),
                                                      .precision = options.precision,
                                                      .experts = options.experts,
                                                      .is_on_gpu = options.device.has_value(),
                                                      .kv_bytes = pool_bytes_,
                                                      .context = context_,
                                                      .seating = seating_});
}

std::unique_ptr<collectives::Group> Runner::join(const RunnerOptions& options) {
  if (options.following) return options.following->join(weight_bytes_);
  weight_bytes_ += followers_->await_ready(options.should_stop);
  return followers_->join();
}

void Runner::load_step(const Path& model, const RunnerOptions& options) {
  const Seated seated(seat());  // Memory lies on the node of the thread that first touches it.
  pool_ = std::make_shared<Pool>(seat().threads);
  memory::Site site{pool_, options.device, options.progress, options.should_stop};
  if (!experts_.first_banked) placer_ = find_placer(options, pool_);
  // Sparse attention keeps its own pages in the fast tier.
  const bool is_sparse = capacity_.residency.is_sparse();
  if (placer_) {
    site.place_weights = [&](int64_t bytes, const std::vector<WeightUse>& uses) {
      return placer_->place_weights(bytes, uses, is_sparse ? 0 : pool_bytes_,
                                    is_sparse ? pool_bytes_ : 0);
    };
  }
  memory::CachedModule module = load_or_compile(model, options.precision, site);
  std::vector<Port> ports = largest_inputs(*module.entries[0]);
  ports.resize(kAngles + decoder_.rotations.size());
  for (const Port& port : ports) inputs_.push_back(host_array(options, port.type, port.dims));
  log_probabilities_ =
      host_array(options, DType::f32, {capacity_.sequences, decoder_.config.vocabulary});
  if (shard_.ranks > 1) {
    std::optional<WholeExperts> whole = load_whole_experts(model, options);
    step_ = sharded_step(std::move(module), std::move(whole), join(options), decoder_.config,
                         capacity_, {pool_, options.device});
    return;
  }
  if (experts_.first_banked) {
    step_ = offloaded_step(std::move(module), capacity_, load_offloaded(model, options));
    return;
  }
  if (is_sparse) {
    step_ = sparse_step(std::move(module), attention_shape(),
                        {capacity_.residency,
                         {capacity_.pages, capacity_.slow_pages},
                         context_,
                         capacity_.tokens,
                         capacity_.sequences,
                         options.shared_layers,
                         options.kv_folder},
                        {pool_, options.device, {}, options.should_stop});
    return;
  }
  if (placer_)
    capacity_.far_pages =
        static_cast<int64_t>(placer_->share() * static_cast<double>(capacity_.pages));
  step_ = dense_step(std::move(module), capacity_, placer_.get());
}

memory::AttentionShape Runner::attention_shape() const {
  const DecoderConfig& config = decoder_.config;
  memory::AttentionShape shape{
      config.heads,     config.key_heads,         config.head_width,
      precision_.cache, decoder_.attention_scale, decoder_.attention_softcap};
  for (const DecoderConfig::Block& block : config.blocks)
    shape.windows.push_back(block.window < decoder_.positions ? block.window.value_or(0) : 0);
  return shape;
}

int64_t Runner::count_token_bytes() const {
  const DecoderConfig& config = decoder_.config;
  const int64_t key_heads = std::max<int64_t>(config.key_heads, shard_.ranks);  // With repeats.
  return 2 * std::ssize(config.blocks) * key_heads * config.head_width * size_of(precision_.cache);
}

// Of several GPUs, that of the rank with the most key heads fills first.
int64_t Runner::usable_memory(const RunnerOptions& options) const {
  if (!options.device) return host_topology().memory_bytes;
  int64_t all = 0;
  int64_t most = 1;
  for (int rank = 0; rank < seating_.gpus; ++rank) {
    const int64_t own = shard_of(decoder_.config, rank, seating_.gpus).key_heads.count;
    all += own;
    most = std::max(most, own);
  }
  return options.device->memory_bytes * all / most;
}

void Runner::choose_capacity(const RunnerOptions& options) {
  constexpr int64_t kMostPages = INT32_MAX / kPageSlots;
  const memory::Residency residency = capacity_.residency = residency_for(options);
  // A GPU's products reach their full rate only with so many rows. Sorting a mixture's is
  // quadratic.
  if (precision_.rounds_inputs && decoder_.config.experts.count == 0 && options.ranks == 1 &&
      !residency.is_sparse())
    capacity_.tokens = kTokensOnAGpu;
  token_bytes_ = count_token_bytes();
  const int64_t page_bytes =
      residency.is_sparse() ? attention_shape().page_bytes() : token_bytes_ * kPageSlots;
  const int64_t least_bytes = residency.pages_for(1).fast * page_bytes;
  const int64_t memory = usable_memory(options);
  if (options.context < 0 || options.context == 1 || options.context > decoder_.positions)
    throw InputError("the context can be from 2 to the model's {} tokens, and not {}",
                     decoder_.positions, options.context);
  if (options.kv_bytes != 0 && (options.kv_bytes < least_bytes || options.kv_bytes > memory))
    throw InputError("kv_memory must be from one page of {} bytes to the memory's {} bytes",
                     least_bytes, memory);
  const int64_t wanted = options.context != 0 ? options.context : decoder_.positions;
  const int64_t needed = residency.pages_for(wanted).fast;
  const int64_t usual = std::min(kUsualContexts * needed, memory / 4 / page_bytes);
  capacity_.pages = std::clamp<int64_t>(
      options.kv_bytes != 0 ? options.kv_bytes / page_bytes : usual, 1, kMostPages);
  pool_bytes_ = capacity_.pages * page_bytes;
  context_ = residency.longest(capacity_.pages, wanted);
  if (context_ < options.context)
    throw InputError("a context of {} tokens needs a kv_memory of {} bytes", wanted,
                     needed * page_bytes);
  capacity_.pages_each = round_up(ceil_div(context_, kPageSlots), memory::kPagesInBlock);
  if (residency.is_tiered())
    capacity_.slow_pages =
        slow_pages_for(capacity_, context_, slow_bytes_allowed(options) / page_bytes);
}

memory::CachedModule Runner::load_or_compile(const Path& model, const std::string& precision,
                                             const memory::Site& site) {
  // The pieces do not see the pool, so one module serves every size of it.
  const bool is_in_pieces = capacity_.residency.is_sparse();
  Capacity compiled = capacity_;
  if (is_in_pieces) {
    compiled.pages = 0;
    compiled.pages_each = ceil_div(decoder_.positions, kPageSlots);
  }
  std::string options = fmt::format("{} {} {} {}", std::filesystem::canonical(model).string(),
                                    precision, compiled.pages, compiled.pages_each);
  if (shard_.ranks > 1) options += fmt::format(" rank {} of {}", shard_.rank, shard_.ranks);
  const std::optional<size_t> banked = experts_.first_banked;
  if (banked) options += fmt::format(" banked from {}", *banked);
  memory::CachedModule module = memory::load_or_compile(site, options, sources(), [&] {
    if (shard_.ranks > 1)
      return shard_pieces(checkpoint_, decoder_, precision_, compiled, shard_, banked.has_value(),
                          pool_->threads());
    if (banked)
      return offloaded_pieces(checkpoint_, decoder_, precision_, compiled, *banked,
                              pool_->threads());
    if (is_in_pieces)
      return step_pieces(checkpoint_, decoder_, precision_, compiled, pool_->threads());
    std::vector<Graph> one;
    one.push_back(step_graph(checkpoint_, decoder_, precision_, compiled, site.device.has_value(),
                             pool_->threads()));
    return one;
  });
  weight_bytes_ = module.weight_bytes;
  if (module.is_new) reopen(model);
  return module;
}

std::string Runner::sources() const {
  std::string all = checkpoint_.settings.text();
  for (const Path& file : checkpoint_.files) all += stamp_of(file);
  return all;
}

// Mapping the files anew gives back the pages that compiling read.
void Runner::reopen(const Path& model) {
  checkpoint_ = open_checkpoint(model);
  embedding_ = Parameters(checkpoint_, decoder_).embedding();
}

// All ranks load one module, so that each can run the others' packed weights.
ExpertBank Runner::load_bank(const Path& model, const RunnerOptions& options, bool is_on_device) {
  const DecoderConfig::Experts& all = decoder_.config.experts;
  const size_t first = experts_.first_banked.value();
  // A device that has no experts of its own gets one at a time.
  const int64_t rows = capacity_.tokens * (is_on_device && shard_.ranks == 1 ? 1 : all.chosen);
  const memory::Site site{.pool = pool_,
                          .device = is_on_device ? options.device : std::nullopt,
                          .should_stop = options.should_stop,
                          .threads = seating_.seats[0].threads};
  const std::string name =
      fmt::format("{} {} experts {} {}", std::filesystem::canonical(model).string(),
                  options.precision, first, rows);
  const auto graphs = [&] {
    return expert_graphs(checkpoint_, decoder_, precision_, capacity_, first, rows,
                         pool_->threads());
  };
  memory::CachedModule module = memory::load_or_compile(site, name, sources(), graphs, all.count);
  if (module.is_new) reopen(model);
  return ExpertBank(std::move(module));
}

std::unique_ptr<Mixtures> Runner::load_offloaded(const Path& model, const RunnerOptions& options) {
  ExpertBank on_cpu = load_bank(model, options, false);
  weight_bytes_ += on_cpu.weight_bytes();
  if (options.progress)
    options.progress(
        fmt::format("The experts of {} layers do not fit on the device, and stay on the host",
                    on_cpu.mixtures()));
  std::optional<ExpertBank> on_device;
  if (options.expert_threshold.value_or(0) < capacity_.tokens)
    on_device = load_bank(model, options, true);
  return offloaded_mixtures(std::move(on_cpu), std::move(on_device), options.expert_threshold);
}

std::optional<WholeExperts> Runner::load_whole_experts(const Path& model,
                                                       const RunnerOptions& options) {
  if (!experts_.first_banked) return std::nullopt;
  // The tokens that a rank computes while one byte of each of an expert's weights is copied. All
  // ranks must make one plan, so these are constants.
  constexpr double kOnAGpu = 64;
  constexpr double kOnAThread = 8;
  const double tokens = options.device ? kOnAGpu : kOnAThread * seating_.seats[0].threads;
  ExpertBank bank = load_bank(model, options, options.device.has_value());
  weight_bytes_ += bank.weight_bytes() / shard_.ranks;
  return WholeExperts{std::move(bank), tokens * experts_.weight_bytes};
}

Footprint Runner::footprint() const {
  return {weight_bytes_, token_bytes_,
          is_integer(precision_.weights.value_or(embedding_.read(0, 1).values.type()))};
}

int Runner::threads() const {
  int all = pool_->threads();
  for (size_t rank = 1; rank < seating_.seats.size(); ++rank) all += seating_.seats[rank].threads;
  return all;
}

std::map<std::string, double> Runner::figures() {
  std::map<std::string, double> all = step_->figures();
  all.try_emplace("kv_bytes", pool_bytes_);
  all["second_tier_share"] = placer_ ? placer_->share() : 0;
  return all;
}

void Runner::describe_token(int64_t row, Token token, int64_t position) {
  const std::span<float> x = floats_of(inputs_[kEmbeddings], row);
  embedding_.read(token, 1).read_row(0, x);
  for (float& value : x) value *= static_cast<float>(decoder_.embedding_scale);
  inputs_[kPositions].set(row, {.integer = position});
  for (size_t i = 0; i < decoder_.rotations.size(); ++i)
    decoder_.rotations[i].write(position, floats_of(inputs_[kAngles + i], row));
}

// A token takes microseconds, which is as long as a GPU needs for all of its layers.
void Runner::describe_tokens(const std::vector<std::pair<Token, int64_t>>& placed) {
  constexpr int64_t kEach = 64;
  pool_->run(ceil_div(std::ssize(placed), kEach), [&](int64_t task, int) {
    for (int64_t row = task * kEach; row < std::min((task + 1) * kEach, std::ssize(placed)); ++row)
      describe_token(row, placed[row].first, placed[row].second);
  });
}

void Runner::require_sound() {
  if (followers_) followers_->require_sound();
}

void Runner::copy_page(const PageCopy& copy) {
  const auto own_part = [&] { step_->copy_page(copy); };
  followers_ ? followers_->lead(message_of(copy), own_part) : own_part();
}

StepResult Runner::run(const std::vector<Span>& batch) {
  if (!followers_) return run_own_part(batch);
  const Seated seated(seat());  // The thread is the caller's, and is free again after the step.
  StepResult result;
  followers_->lead(message_of(batch), [&] { result = run_own_part(batch); });
  return result;
}

StepResult Runner::run_own_part(const std::vector<Span>& batch) {
  std::vector<std::pair<Token, int64_t>> placed;
  int64_t tokens = 0;
  int64_t wanted = 0;
  inputs_[kWanted].set(0, {.integer = 0});  // A step predicts at least one row.
  for (const Span& span : batch) {
    for (int64_t offset = 0; offset < std::ssize(span.tokens); ++offset, ++tokens) {
      placed.emplace_back(span.tokens[offset], span.position + offset);
      if (offset >= std::ssize(span.tokens) - span.wanted)
        inputs_[kWanted].set(wanted++, {.integer = tokens});
    }
  }
  describe_tokens(placed);
  wanted = std::max<int64_t>(wanted, 1);
  std::vector<Array> inputs = inputs_;
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = memory::rows_of(inputs[i], 0, i == kWanted ? wanted : tokens);
  memory::Failures failures =
      step_->run(batch, std::move(inputs), memory::rows_of(log_probabilities_, 0, wanted));
  return {reinterpret_cast<const float*>(log_probabilities_.data()), std::move(failures),
          step_->best()};
}

}  // namespace sunward::serve
