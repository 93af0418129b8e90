#include "evidence/block_codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "evidence/effort.h"
#include "evidence/random.h"
#include "keyway/cpp/scalar.hpp"
#include "loader/launch.h"

namespace keyway::host {
namespace {

// By how many powers of two the largest magnitude misses 1. It is not finite if a value is not.
double OctavesFromOne(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) return INFINITY;
    peak = std::max(peak, std::abs(value));
  }
  return std::abs(std::log2(peak));
}

double ElementOf(const kw_tensor& tensor, int64_t i) {
  return kw::Load(tensor.dtype,
                  static_cast<const std::byte*>(tensor.data) + i * KW_BLOCK_BYTES(tensor.dtype));
}

}  // namespace

Result<OwnedTensor> BlockCodec::Decode(const kw_tensor& blocks) const {
  Call call = KW_TRY(
      Bind({KW_TRY(registry_.catalogue().Find("dequantize")), {blocks}}, registry_.dtypes()));
  const std::vector<const Kernel*> kernels = registry_.Alternatives(call.key());
  if (kernels.empty())
    return Fail(KW_UNAVAILABLE, "no kernel decodes {}", registry_.dtypes().Name(blocks.dtype));
  OwnedTensor values = KW_TRY(OwnedTensor::Allocate(call.outputs[0]));
  Poison(values.view);
  call.outputs[0] = values.view;
  const auto launch = KW_TRY(Launch::Prepare(*kernels.back(), call, services_));
  const Buffer workspace = KW_TRY(Buffer::Allocate(launch->workspace_size()));
  KW_TRY(launch->Run(call, workspace.data()));
  return values;
}

Result<std::vector<std::string>> BlockCodec::FindTameBlocks(kw_dtype dtype) const {
  constexpr size_t kWanted = 128;
  constexpr int64_t kBatch = 256, kMostBatches = 64;
  constexpr double kNearEnough = 2;
  const int64_t length = KW_BLOCK_LENGTH(dtype), bytes = KW_BLOCK_BYTES(dtype);
  const OwnedTensor drawn =
      KW_TRY(OwnedTensor::Allocate(KW_TRY(MakeTensor(dtype, Dims{kBatch, length}))));
  char* const data = static_cast<char*>(drawn.view.data);
  Random random(dtype);
  // The nearest so far. Few blocks of a type with many scales may ever be near enough.
  std::multimap<double, std::string> nearest;
  for (int64_t batch = 0; batch < kMostBatches; ++batch) {
    std::generate_n(data, kBatch * bytes, [&] { return static_cast<char>(random.Bits()); });
    const OwnedTensor values = KW_TRY(Decode(drawn.view));
    for (int64_t i = 0; i < kBatch; ++i) {
      const double octaves = OctavesFromOne(
          std::span(static_cast<const float*>(values.view.data) + i * length, length));
      if (std::isfinite(octaves)) nearest.emplace(octaves, std::string(data + i * bytes, bytes));
      if (nearest.size() > kWanted) nearest.erase(std::prev(nearest.end()));
    }
    if (nearest.size() == kWanted && nearest.rbegin()->first <= kNearEnough) break;
  }
  std::vector<std::string> blocks;
  for (auto& entry : nearest) blocks.push_back(std::move(entry.second));
  return blocks;
}

void BlockCodec::Tame(const kw_tensor& blocks) {
  const auto [entry, is_new] = tame_.try_emplace(blocks.dtype);
  std::vector<std::string>& tame = entry->second;
  if (is_new) {
    // A type that nothing decodes keeps its random bytes.
    if (auto found = FindTameBlocks(blocks.dtype)) tame = *std::move(found);
  }
  const int64_t bytes = KW_BLOCK_BYTES(blocks.dtype), size = tame.empty() ? 0 : ByteSize(blocks);
  for (int64_t at = 0; at < size; at += bytes) {
    auto* block = static_cast<uint8_t*>(blocks.data) + at;
    std::memcpy(block, tame[*block % tame.size()].data(), bytes);
  }
}

Result<std::vector<double>> BlockCodec::SquaredErrors(const kw_tensor& blocks,
                                                      const kw_tensor& source) const {
  const OwnedTensor values = KW_TRY(Decode(blocks));
  const int64_t count = kw_numel(&blocks), length = KW_BLOCK_LENGTH(blocks.dtype);
  std::vector<double> errors(count / length);
  for (int64_t i = 0; i < count; ++i)
    errors[i / length] += std::pow(ElementOf(values.view, i) - ElementOf(source, i), 2);
  return errors;
}

std::optional<std::string> BlockCodec::Judge(const Call& call, const Claim& claim, size_t output,
                                             const kw_tensor& source, const kw_tensor& expected,
                                             const kw_tensor& actual) const {
  // Two sound encoders are never this far apart on one block.
  constexpr double kWorstBlock = 2.5;
  const Output& declared = call.op->outputs[output];
  if (!kw::IsBlock(actual.dtype) || kw::IsBlock(source.dtype) ||
      kw_numel(&source) != kw_numel(&actual))
    return fmt::format("{} has a DECODED tolerance, but is not the first input in blocks",
                       declared.name);
  const auto theirs = SquaredErrors(expected, source), ours = SquaredErrors(actual, source);
  if (!theirs || !ours)
    return "cannot decode its result: " + (ours ? theirs : ours).error().message;

  const int64_t length = KW_BLOCK_LENGTH(actual.dtype), bytes = KW_BLOCK_BYTES(actual.dtype);
  const double floor = EvalOr(declared.tolerance.floor, call, 0);
  double total = 0, total_allowed = 0;
  for (int64_t block = 0; block < std::ssize(*ours); ++block) {
    double least = 0;
    for (int64_t i = block * length; i < (block + 1) * length; ++i)
      least += std::pow(floor * ElementOf(source, i), 2);
    const double error = (*ours)[block], allowed = std::max((*theirs)[block], least);
    const auto* stored = static_cast<const uint8_t*>(actual.data) + block * bytes;
    if (std::count(stored, stored + bytes, PoisonByte(actual.dtype)) == bytes)
      return fmt::format("wrong result: block {} of {} is unwritten", block, declared.name);
    if (!(error <= kWorstBlock * kWorstBlock * allowed)) {
      return fmt::format(
          "wrong result: block {} of {} decodes with {:.3g} times the reference's error", block,
          declared.name, std::sqrt(error / allowed));
    }
    total += error;
    total_allowed += allowed;
  }
  const double excess = total > total_allowed ? 100 * (std::sqrt(total / total_allowed) - 1) : 0;
  if (excess <= claim.epsilons * EvalOr(declared.tolerance.growth, call, 1)) return std::nullopt;
  return fmt::format(
      "wrong result: {} decodes with {:.3g} per cent more error than the reference's, where the "
      "kernel claims {}",
      declared.name, excess, claim.epsilons);
}

}  // namespace keyway::host
