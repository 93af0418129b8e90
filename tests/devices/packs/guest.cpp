// A pack with kernels for the simulated device, and no driver. Most have one fault.
#include <cmath>

#include "simulator.h"

namespace {

using sim::Job;

void Abs(const Job& job) {
  for (int64_t i = 0; i < job.count(); ++i) job.at<float>(1)[i] = std::fabs(job.at<float>(0)[i]);
}

template <int kOperand, int kAfter>
void Strays(const Job& job) {
  Abs(job);
  job.at<float>(kOperand)[kAfter ? job.count() : -1] = 1;
}

void SkipsLast(const Job& job) {
  const float last = job.at<float>(1)[job.count() - 1];
  Abs(job);
  job.at<float>(1)[job.count() - 1] = last;
}

void Scribbles(const Job& job) {
  Abs(job);
  job.at<float>(0)[0] = 12345;
}

void OverrunsWorkspace(const Job& job) {
  Abs(job);
  job.workspace[100] = std::byte{1};
}

kw_status AskFor100Bytes(const kw_call*, kw_prepared* prepared) {
  prepared->workspace_size = 100;
  return KW_OK;
}

void Faults(const Job& job) { job.simulator->lost = true; }

kw_status OnDefaultStream(const kw_call* call) {
  kw_call astray = *call;
  astray.stream = nullptr;
  return sim::Queue<Abs>(&astray);
}

// Right only on the first device.
kw_status OnFirstDevice(const kw_call* call) {
  return call->outputs[0]->device.index == 0 ? sim::Queue<Abs>(call) : sim::Queue<SkipsLast>(call);
}

// For vectors.
template <bool kReports>
void LookUp(const Job& job) {
  for (int64_t i = 0; i < job.count(); ++i) {
    const int64_t index = job.at<int64_t>(1)[i];
    if (index >= 0 && index < job.operands[0].dims[0]) {
      job.at<float>(2)[i] = job.at<float>(0)[index];
    } else if (kReports) {
      *job.error_word = KW_OUT_OF_RANGE;
    }
  }
}

constexpr kw_kernel kKernels[] = {
    sim::Kernel<Abs>("abs_sound"),
    sim::Kernel<Strays<1, 1>>("abs_write_after"),
    sim::Kernel<Strays<1, 0>>("abs_write_before"),
    sim::Kernel<SkipsLast>("abs_skips_last"),
    sim::Kernel<Scribbles>("abs_scribbles"),
    sim::Kernel<OverrunsWorkspace>("abs_workspace_after", AskFor100Bytes),
    sim::Kernel<Faults>("abs_faults"),
    {sizeof(kw_kernel), "abs_default_stream", OnDefaultStream},
    {sizeof(kw_kernel), "abs_first_device", OnFirstDevice},
    sim::Kernel<LookUp<true>>("look_up_sound"),
    sim::Kernel<LookUp<false>>("look_up_silent")};

}  // namespace

KW_PROVIDER(kKernels, kKernels + 1, kKernels + 2, kKernels + 3, kKernels + 4, kKernels + 5,
            kKernels + 6, kKernels + 7, kKernels + 8, kKernels + 9, kKernels + 10)
