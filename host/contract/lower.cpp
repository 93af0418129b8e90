#include "contract/lower.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "contract/lexer.h"
#include "contract/link_recipes.h"
#include "contract/lower_claim.h"
#include "contract/lower_op.h"
#include "contract/view.h"
#include "core/hash.h"
#include "core/text.h"
#include "keyway/contracts.pb.h"

namespace keyway::host {
namespace {

// Every look-up of a dtype searches them.
constexpr int kMostBlockTypes = 256;

// An identifier that may also hold hyphens.
bool IsProviderName(std::string name) {
  std::replace(name.begin() + (name.empty() ? 0 : 1), name.end(), '-', '_');
  return IsIdentifier(name);
}

// "name" or "provider.name".
bool IsQualifiedName(const std::string& name) {
  const size_t dot = name.find('.');
  if (dot == std::string::npos) return IsIdentifier(name);
  return IsProviderName(name.substr(0, dot)) && IsIdentifier(name.substr(dot + 1));
}

// The variant, with each field that it leaves out taken from its parent.
v1::Op Inherit(const v1::Op& variant, v1::Op parent) {
  // Merging would append to lists and blend messages, where a variant means to replace them.
  const auto replace = [](const auto& own, auto* inherited) {
    if (!own.empty()) inherited->Clear();
  };
  replace(variant.input(), parent.mutable_input());
  replace(variant.output(), parent.mutable_output());
  replace(variant.attribute(), parent.mutable_attribute());
  replace(variant.combination(), parent.mutable_combination());
  replace(variant.dim(), parent.mutable_dim());
  replace(variant.let(), parent.mutable_let());
  replace(variant.rule(), parent.mutable_rule());
  replace(variant.workload(), parent.mutable_workload());
  replace(variant.example(), parent.mutable_example());
  if (variant.has_tolerance()) parent.clear_tolerance();
  parent.clear_recipe();
  parent.clear_gradient();
  parent.clear_commutative();
  parent.MergeFrom(variant);
  return parent;
}

// Leaves out the gradient, which says nothing of a kernel, so that evidence and locks outlast it.
std::string RevisionOf(v1::Op& source) {
  google::protobuf::RepeatedPtrField<v1::Recipe> gradients;
  gradients.Swap(source.mutable_gradient());
  std::string revision = Hash({source.SerializeAsString()});
  gradients.Swap(source.mutable_gradient());
  return revision;
}

// A field that this host cannot read may change what the rest means.
void SkipAsLater(const Reporter& report) {
  report.Add(Level::kSchema, Finding::Kind::kUnknown,
             "it uses a field or a value that this host does not know; upgrade Keyway");
}

class PackLowering {
 public:
  PackLowering(const v1::Contracts& contracts, Catalogue& catalogue, const LowerOptions& options)
      : contracts_(contracts), catalogue_(catalogue), options_(options) {}

  Pack Lower() && {
    pack_.abi_major = contracts_.abi_major();
    pack_.abi_minor = contracts_.abi_minor();
    if (contracts_.has_provider()) LowerProvider(contracts_.provider());
    for (const v1::Op& op : contracts_.op()) own_ops_.emplace(op.name(), &op);
    for (int i = 0; i < contracts_.block_type_size() && i <= kMostBlockTypes; ++i)
      AddBlockType(contracts_.block_type(i), i);
    for (int i = 0; i < contracts_.op_size() && inherited_bytes_ <= kMaxContractBytes; ++i)
      AddOp(contracts_.op(i), i);
    LinkRecipes(unlinked_, options_.check_workloads, catalogue_, pack_.ops);
    for (int i = 0; i < contracts_.kernel_size() && link_count_ <= kMaxKernels; ++i)
      AddKernel(contracts_.kernel(i), i);
    if (pack_.abi_major == KW_ABI_MAJOR && pack_.abi_minor > KW_ABI_MINOR) ExcuseAsLater();
    return std::move(pack_);
  }

 private:
  // The later release that embedded these contracts accepted them, so what fails here is new.
  void ExcuseAsLater() {
    for (Finding& finding : pack_.findings) {
      if (finding.kind != Finding::Kind::kError || finding.where.starts_with("provider")) continue;
      finding.kind = Finding::Kind::kUnknown;
      finding.message += " (it was built with a later release; upgrade Keyway)";
    }
  }

  Reporter About(std::string_view field, int index, std::string_view name) {
    return {pack_.findings, fmt::format("{}[{}]", field, index),
            fmt::format("{} \"{:.100}\"", field, name)};
  }

  void LowerProvider(const v1::Provider& source) {
    const Reporter report(pack_.findings, "provider", "provider");
    if (!IsProviderName(source.name())) {
      report.At("name").Reject(Level::kSchema,
                               "the name \"{}\" must be letters, digits, underscores and hyphens",
                               source.name());
    }
    if (source.version().empty()) report.Reject(Level::kSchema, "`version` is missing; add it");
    pack_.name = source.name();
    pack_.version = source.version();
    pack_.doc = source.doc();
    pack_.cpu_features.assign(source.cpu_features().begin(), source.cpu_features().end());
    pack_.host_features.assign(source.host_features().begin(), source.host_features().end());
    pack_.environment.assign(source.environment().begin(), source.environment().end());
  }

  // Since the pack was built, a release or another pack may have taken the number.
  std::optional<uint32_t> GgufTypeOf(const v1::BlockType& source, const Reporter& report) const {
    if (!source.has_gguf_type()) return std::nullopt;
    const std::optional number = source.gguf_type();
    const std::span<const NamedDType> all = catalogue_.dtypes.all();
    const auto holder = std::ranges::find(all, number, &NamedDType::gguf_type);
    if (!contracts_.has_abi_major() || holder == all.end() || holder->name == source.name())
      return number;
    report.At("gguf_type")
        .Add(Level::kDType, Finding::Kind::kUnknown,
             fmt::format("in GGUF files, {} stands for \"{}\"", *number, holder->name));
    return std::nullopt;
  }

  void AddBlockType(const v1::BlockType& source, int index) {
    const Reporter report = About("block_type", index, source.name());
    if (index == kMostBlockTypes) {
      return report.Add(Level::kSchema,
                        Fail(KW_LIMIT, "the provider is over the limit of {} block types; split it",
                             kMostBlockTypes));
    }
    if (!IsQualifiedName(source.name()))
      return report.Reject(Level::kSchema, "its name must be letters, digits and underscores");
    if (!source.unknown_fields().empty()) return SkipAsLater(report);
    if (contracts_.has_provider() && source.name().find('.') == std::string::npos &&
        !catalogue_.dtypes.Find(source.name())) {
      return report.At("name").Reject(Level::kSchema,
                                      "names without a dot are Keyway's; call it \"{}.{}\"",
                                      pack_.name, source.name());
    }
    const Status declared = catalogue_.dtypes.Declare(
        source.name(), source.block_length(), source.block_bytes(), GgufTypeOf(source, report));
    if (!declared) return report.Add(Level::kDType, declared.error());
    pack_.block_types.push_back(source.name());
  }

  Result<v1::Op> WithInherited(const v1::Op& source) {
    if (!source.has_variant_of()) return source;
    const auto own = own_ops_.find(source.variant_of());
    const v1::Op& parent = own != own_ops_.end()
                               ? *own->second
                               : *KW_TRY(catalogue_.Find(source.variant_of()))->source;
    if (parent.has_variant_of()) {
      return Fail(KW_BAD_DATA,
                  "\"{}\" is itself a variant, and `variant_of` goes one level deep; name \"{}\"",
                  parent.name(), parent.variant_of());
    }
    inherited_bytes_ += parent.ByteSizeLong();
    if (inherited_bytes_ > kMaxContractBytes) {
      return Fail(KW_LIMIT, "what variants inherit is over the limit of {} MiB; split the provider",
                  kMaxContractBytes >> 20);
    }
    return Inherit(source, parent);
  }

  void CheckOpName(const v1::Op& source, const Reporter& report) const {
    const std::string& name = source.name();
    if (!IsQualifiedName(name)) {
      report.Reject(Level::kSchema, "its name must be letters, digits and underscores");
    } else if (IsView(name)) {
      report.Reject(Level::kSchema, "a view has that name; choose another");
    } else if (contracts_.has_provider() && !name.starts_with(pack_.name + ".")) {
      report.Reject(Level::kSchema, "a provider's own ops carry its name; call it \"{}.{}\"{}",
                    pack_.name, name,
                    catalogue_.ops.contains(name)
                        ? ", or remove the block to implement the op that exists"
                        : "");
    } else if (own_ops_.at(name) != &source || catalogue_.ops.contains(name)) {
      report.Reject(Level::kSchema, "another op has that name; rename one");
    }
  }

  void AddOp(const v1::Op& written, int index) {
    const Reporter report = About("op", index, written.name());
    const size_t problems = report.problems();
    CheckOpName(written, report.At("name"));
    Result<v1::Op> inherited = WithInherited(written);
    if (!inherited) return report.At("variant_of").Add(Level::kSchema, inherited.error());
    const auto source = std::make_shared<v1::Op>(*std::move(inherited));
    if (UsesLaterFields(*source)) return SkipAsLater(report);
    if (!options_.trusted && !CheckOpSchema(*source, report)) return;

    // A spec-only op may be unfinished. It is listed if it lowers, and otherwise left out in
    // silence.
    const bool checked = source->status() != v1::Op::SPEC_ONLY ||
                         std::ranges::count(options_.check_ops, source->name()) > 0;
    const Reporter deeper = checked ? report : Reporter(unreported_, "", "");
    const size_t before = deeper.problems();
    Op op = LowerOp(*source, catalogue_.dtypes, deeper, checked && options_.trusted);
    if (deeper.problems() > before) return;
    if (checked && options_.check_workloads) CheckWorkloads(op, catalogue_.dtypes, report);
    if (report.problems() > problems) return;

    op.provider = pack_.name;
    op.source = source;
    op.revision = RevisionOf(*source);
    const auto added = std::make_shared<Op>(std::move(op));
    catalogue_.ops.emplace(source->name(), added);
    pack_.ops.push_back(added.get());
    if (!options_.trusted && !(added->recipes.empty() && added->gradients.empty()))
      unlinked_.push_back({added, deeper});
  }

  void AddKernel(const v1::Kernel& source, int index) {
    if (source.op().empty() || source.dtypes().empty()) {
      return About("kernel", index, source.op().empty() ? source.entry_point() : source.op(0))
          .Reject(Level::kSchema, "`{}` is missing; add it", source.op().empty() ? "op" : "dtypes");
    }
    const std::string terms = TermsOf(source);
    for (const std::string& name : source.op()) {
      const Reporter report = About("kernel", index, name);
      // One of its own ops that failed has been reported already.
      if (!catalogue_.ops.contains(name) && own_ops_.contains(name)) continue;
      const Op* op = report.At("op").Take(Level::kSignature, catalogue_.Find(name));
      if (op == nullptr) continue;
      if (!op->implemented && !source.describe_only()) {
        report.At("op").Add(
            Level::kSignature, Finding::Kind::kUnknown,
            "the op is spec-only; mark the kernel `describe_only` or the op IMPLEMENTED");
        continue;
      }
      Claim claim = LowerClaim(contracts_, source, *op, catalogue_.dtypes, report);
      claim.revision = Hash({name, terms});
      if (!claim.links.empty() && AddLinks(claim, report)) pack_.claims.push_back(std::move(claim));
      if (link_count_ > kMaxKernels) {
        return report.Add(
            Level::kSchema,
            Fail(KW_LIMIT, "the provider is over the limit of {} kernels; split it", kMaxKernels));
      }
    }
  }

  // A claim's own links are distinct, and few ops have a second claim to compare them with.
  bool AddLinks(const Claim& claim, const Reporter& report) {
    link_count_ += claim.links.size();
    const auto remember = [&](const Claim& owner, const Claim::Link& link) {
      return links_.emplace(owner.op, owner.device, link.dtypes, link.entry_point).second;
    };
    const auto [first, is_first] = first_claims_.emplace(claim.op, pack_.claims.size());
    if (is_first) return true;
    if (const auto index = std::exchange(first->second, std::nullopt)) {
      for (const Claim::Link& link : pack_.claims[*index].links)
        remember(pack_.claims[*index], link);
    }
    return std::ranges::all_of(claim.links, [&](const Claim::Link& link) {
      if (remember(claim, link)) return true;
      report.Add(
          Level::kSignature, Finding::Kind::kDuplicate,
          fmt::format(
              "\"{}\" is bound twice at {}; remove one contract, or give it another entry point",
              link.entry_point,
              Format(Key{claim.op, claim.device, link.dtypes}, catalogue_.dtypes)));
      return false;
    });
  }

  const v1::Contracts& contracts_;
  Catalogue& catalogue_;
  const LowerOptions& options_;
  Pack pack_;
  std::map<std::string, const v1::Op*> own_ops_;
  std::vector<UnlinkedOp> unlinked_;
  std::vector<Finding> unreported_;
  std::set<std::tuple<const Op*, int32_t, OperandDTypes, std::string>> links_;
  // Where each op's first claim is in the pack, until its links are in `links_`.
  std::map<const Op*, std::optional<size_t>> first_claims_;
  size_t link_count_ = 0;
  size_t inherited_bytes_ = 0;  // Each variant has a copy of its parent.
};

}  // namespace

Pack Lower(const v1::Contracts& contracts, Catalogue& catalogue, const LowerOptions& options) {
  return PackLowering(contracts, catalogue, options).Lower();
}

Result<Pack> Lower(std::string_view bytes, Catalogue& catalogue, const LowerOptions& options) {
  if (bytes.size() > kMaxContractBytes) {
    return Fail(KW_LIMIT, "{} bytes of contracts are over the limit of {} MiB; split the provider",
                bytes.size(), kMaxContractBytes >> 20);
  }
  google::protobuf::Arena arena;
  v1::Contracts& contracts = *google::protobuf::Arena::CreateMessage<v1::Contracts>(&arena);
  if (!contracts.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Fail(KW_BAD_DATA,
                "its contracts are corrupt; embed them again with `keyway embed` and rebuild");
  }
  return Lower(contracts, catalogue, options);
}

}  // namespace keyway::host
