// keyway lock: writes down the host's choices, for another process or machine to follow.
#include "dispatch/lock.h"

#include <map>

#include "cli/globals.h"
#include "cli/long_run.h"
#include "cli/output.h"
#include "contract/call_text.h"
#include "core/text.h"

namespace keyway::cli {
namespace {

void PrintSummary(const host::Lockfile& lockfile) {
  std::map<std::pair<std::string, std::string>, std::pair<size_t, size_t>> counts;
  for (const host::Lockfile::Entry& entry : lockfile.entries()) {
    const host::Provider& first = *entry.kernels[0]->provider;
    auto& [keys, calls] = counts[{first.name, first.pack.version}];
    ++(entry.call.empty() ? keys : calls);
  }
  Table table({"PROVIDER", "VERSION", "KEYS", "CALLS"});
  for (const auto& [provider, count] : counts) {
    table.Add({provider.first, provider.second, std::to_string(count.first),
               std::to_string(count.second)});
  }
  table.Print();
}

Result<host::Lockfile> LockWhatIsNamed(const host::Dispatcher& dispatcher,
                                       const Arguments& arguments) {
  const host::Catalogue& catalogue = dispatcher.registry().catalogue();
  std::vector<const host::Op*> ops;
  std::vector<host::Call> calls;
  if (const std::string path = arguments.Text("--calls"); !path.empty()) {
    const host::MappedFile file = KW_TRY(host::MappedFile::Open(path));
    calls = KW_TRY(ParseCalls(catalogue, file.bytes).In(path));
  }
  if (arguments.Has("OP")) ops.push_back(KW_TRY(catalogue.Find(arguments.Text("OP"))));
  if (arguments.Has("CALL"))
    calls.push_back(
        KW_TRY(ParseCall(*ops[0], host::Join(arguments.List("CALL"), " "), catalogue.dtypes)));
  if (ops.empty()) {
    for (const auto& [name, op] : catalogue.ops) ops.push_back(op.get());
  }
  LongRun run(dispatcher.services());
  return Lock(dispatcher, ops, std::move(calls), run.progress());
}

Result<Exit> WriteLockfile(const Arguments& arguments) {
  const auto dispatcher = KW_TRY(OpenHost(arguments, Lockfiles::kIgnored));
  const host::Lockfile lockfile = KW_TRY(LockWhatIsNamed(*dispatcher, arguments));
  const std::string path = arguments.Has("--output") ? arguments.Text("--output") : "keyway.lock";
  KW_TRY(host::ReplaceFile(
      path, lockfile.Serialize(dispatcher->registry().dtypes(), arguments.Has("--exact"))));
  PrintSummary(lockfile);
  Note("wrote {0}; follow it with --lockfile {0}, or set KEYWAY_LOCKFILE", path);
  return Exit::kSuccess;
}

const Registration kLock({"lock",
                          Group::kMeasure,
                          "Write a lockfile of the kernels that would be chosen.",
                          WriteLockfile,
                          {{"OP", "Pin only this op."},
                           {"CALL", "Also pin this very call.", Takes::kMany},
                           {.name = "--calls",
                            .help = "Also pin the calls that KEYWAY_RECORD listed.",
                            .value_name = "FILE"},
                           {"--exact", "Pin the providers' binaries too.", Takes::kNothing},
                           {.name = "-o,--output",
                            .help = "Where to write it; keyway.lock by default.",
                            .value_name = "FILE"}}});

}  // namespace
}  // namespace keyway::cli
