#include "dispatch/lockfile.h"

#include <algorithm>

#include "contract/call_text.h"
#include "keyway/lockfile.pb.h"

namespace keyway::host {
namespace {

constexpr uint32_t kFormat = 1;
constexpr size_t kMaxBytes = size_t{64} << 20;

using Names = google::protobuf::RepeatedPtrField<std::string>;

void WriteDTypes(std::span<const kw_dtype> operands, const DTypes& dtypes, Names& names) {
  while (!operands.empty() && operands.back() == KW_NONE)
    operands = operands.first(operands.size() - 1);
  for (const kw_dtype dtype : operands) names.Add(dtypes.Name(dtype));
}

Status ReadDTypes(const Names& names, size_t count, const DTypes& dtypes, OperandDTypes& operands) {
  if (names.size() > count)
    return Fail(KW_UNAVAILABLE, "it has more operands than this host knows");
  for (int i = 0; i < count; ++i)
    operands.push_back(i >= names.size() || names[i] == "none" ? KW_NONE
                                                               : KW_TRY(dtypes.Find(names[i])));
  return {};
}

Result<const Provider*> FindPinned(const v1::Lockfile::Provider& pinned, const Registry& registry) {
  const Provider* provider = KW_TRY(registry.FindProvider(pinned.name()));
  // What is built in is the ops' definitions, which no release changes.
  if (provider->pack.version != pinned.version() && !provider->is_built_in()) {
    return Fail(KW_UNAVAILABLE, "it pins {} {}, but version {} is here", pinned.name(),
                pinned.version(), provider->pack.version);
  }
  if (pinned.has_binary_hash() && provider->binary_hash != pinned.binary_hash()) {
    return Fail(KW_UNAVAILABLE, "it pins the binary {} of {}, but {} is here", pinned.binary_hash(),
                pinned.name(), provider->binary_hash);
  }
  return provider;
}

Result<const Kernel*> FindPinned(const v1::Lockfile::Pin& pin, const Provider& provider,
                                 const Key& key, const Registry& registry) {
  std::vector<const Kernel*> kernels = AlternativesAndOffloads(key, registry);
  if (const Kernel* recipe = registry.recipes().At(key)) kernels.push_back(recipe);
  for (const Kernel* kernel : kernels) {
    if (kernel->provider != &provider || kernel->entry_point() != pin.entry_point()) continue;
    const bool is_definition = provider.is_built_in() && key.op->provider.empty();
    if (kernel->claim->revision == pin.contract_hash() || is_definition) return kernel;
    return Fail(KW_UNAVAILABLE, "the contract of {} at {} has changed", kernel->Name(),
                Format(key, registry.dtypes()));
  }
  return Fail(KW_UNAVAILABLE, "{} has no kernel \"{}\" at {}", provider.name, pin.entry_point(),
              Format(key, registry.dtypes()));
}

Result<Lockfile> Follow(const v1::Lockfile& stored, const Registry& registry) {
  std::vector<const Provider*> providers;
  for (const v1::Lockfile::Provider& pinned : stored.provider())
    providers.push_back(KW_TRY(FindPinned(pinned, registry)));
  Lockfile lockfile;
  for (const v1::Lockfile::Entry& entry : stored.entry()) {
    Key key{KW_TRY(registry.catalogue().Find(entry.op())), KW_TRY(FindDevice(entry.device()))};
    KW_TRY(ReadDTypes(entry.input_dtypes(), key.op->inputs.size(), registry.dtypes(), key.dtypes)
               .In(entry.op()));
    KW_TRY(ReadDTypes(entry.output_dtypes(), key.op->outputs.size(), registry.dtypes(), key.dtypes)
               .In(entry.op()));
    std::vector<const Kernel*> kernels;
    for (const v1::Lockfile::Pin& pin : entry.pin()) {
      if (pin.provider() >= providers.size()) return Fail(KW_BAD_DATA, "it is corrupt");
      kernels.push_back(KW_TRY(FindPinned(pin, *providers[pin.provider()], key, registry)));
    }
    lockfile.Pin(key, entry.call(), std::move(kernels));
  }
  return lockfile;
}

}  // namespace

Result<Lockfile> Lockfile::Read(const fs::path& path, const Registry& registry) {
  const MappedFile file = KW_TRY(MappedFile::Open(path, kMaxBytes + 1));
  if (file.bytes.size() > kMaxBytes)
    return Fail(KW_LIMIT, "{}: is over the limit of {} MiB for a lockfile", path.string(),
                kMaxBytes >> 20);
  v1::Lockfile stored;
  if (!stored.ParseFromArray(file.bytes.data(), static_cast<int>(file.bytes.size())) ||
      !stored.has_format() || !stored.has_entry_count() ||
      stored.entry_count() != stored.entry_size()) {
    return Fail(
        KW_BAD_DATA,
        "{}: is damaged, or not a lockfile; write one with `keyway lock`, and store it as binary",
        path.string());
  }
  if (stored.format() > kFormat) {
    return Fail(KW_BAD_DATA, "{}: has format {}, and this host reads {}; upgrade Keyway",
                path.string(), stored.format(), kFormat);
  }
  Result<Lockfile> lockfile = Follow(stored, registry);
  if (lockfile) return lockfile;
  return Fail(KW_UNAVAILABLE,
              "{}: cannot be followed: {}; install what it pins, or run `keyway lock` again",
              path.string(), lockfile.error().message);
}

void Lockfile::Pin(const Key& key, std::string call, std::vector<const Kernel*> kernels) {
  Place place{key.op->name, key.device, key.dtypes, call};
  entries_[std::move(place)] = {key, std::move(call), std::move(kernels)};
}

std::string Lockfile::Serialize(const DTypes& dtypes, bool exact) const {
  v1::Lockfile stored;
  stored.set_format(kFormat);
  stored.set_entry_count(entries_.size());
  std::vector<const Provider*> providers;
  const auto position = [&](const Provider* provider) {
    if (std::ranges::count(providers, provider) == 0) {
      providers.push_back(provider);
      v1::Lockfile::Provider& pinned = *stored.add_provider();
      pinned.set_name(provider->name);
      pinned.set_version(provider->pack.version);
      if (exact) pinned.set_binary_hash(provider->binary_hash);
    }
    return std::ranges::find(providers, provider) - providers.begin();
  };
  for (const auto& [place, entry] : entries_) {
    v1::Lockfile::Entry& written = *stored.add_entry();
    written.set_op(entry.key.op->name);
    written.set_device(DeviceName(entry.key.device));
    const std::span<const kw_dtype> operands = entry.key.dtypes;
    WriteDTypes(operands.first(entry.key.op->inputs.size()), dtypes,
                *written.mutable_input_dtypes());
    WriteDTypes(operands.subspan(entry.key.op->inputs.size()), dtypes,
                *written.mutable_output_dtypes());
    if (!entry.call.empty()) written.set_call(entry.call);
    for (const Kernel* kernel : entry.kernels) {
      v1::Lockfile::Pin& pin = *written.add_pin();
      pin.set_provider(position(kernel->provider));
      pin.set_entry_point(kernel->entry_point());
      pin.set_contract_hash(kernel->claim->revision);
    }
  }
  return stored.SerializeAsString();
}

const std::vector<const Kernel*>* Lockfile::Find(const Call& call, const DTypes& dtypes) const {
  if (entries_.empty()) return nullptr;
  const Key key = call.key();
  for (const std::string& text : {FormatCall(call, dtypes), std::string()}) {
    if (const auto found = entries_.find({key.op->name, key.device, key.dtypes, text});
        found != entries_.end())
      return &found->second.kernels;
  }
  return nullptr;
}

std::vector<Lockfile::Entry> Lockfile::entries() const {
  std::vector<Entry> all;
  for (const auto& [place, entry] : entries_) all.push_back(entry);
  return all;
}

}  // namespace keyway::host
