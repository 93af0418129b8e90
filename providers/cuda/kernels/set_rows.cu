// set_rows. Of equal indices the last wins, and a bad one leaves dest as it was, so the indices are
// settled before any row is written.
#include "cuda/kernels/tile.cuh"

namespace keyway::cuda {
namespace {

// A hash table of the entries of the index that win, by the list and the row of dest that they
// name.
struct Winners {
  static constexpr long long kEmpty = -1;

  Winners(kw::Call call, kw::Workspace& workspace)
      : index(call.input(2).data()),
        type(TypeOf(call.input(2).dtype())),
        size(KW_BLOCK_BYTES(call.input(2).dtype())),
        entries(call.input(2).numel()),
        list_length(call.input(2).dim(-1)),
        rows(call.output().dim(-2)),
        slots(std::bit_ceil<uint64_t>(2 * entries)),
        table(workspace.Take<long long>(slots)) {}

  __device__ int64_t RowOf(int64_t entry) const { return LoadIndex(type, index + entry * size); }
  __device__ bool Valid(int64_t entry) const { return InRange(RowOf(entry), rows - 1, error); }
  __device__ uint64_t KeyOf(int64_t entry) const {
    return entry / list_length * rows + RowOf(entry);
  }

  // The entry's slot: the first along its probe in which read(slot) finds its key, or nothing.
  template <class Read>
  __device__ long long& Probe(int64_t entry, Read read) const {
    const uint64_t key = KeyOf(entry);
    for (uint64_t i = key * 0x9E3779B97F4A7C15 >> 32;; ++i) {
      long long& slot = table[i & (slots - 1)];
      if (const long long held = read(slot); held == kEmpty || KeyOf(held) == key) return slot;
    }
  }

  __device__ void Enter(int64_t entry) const {
    const auto claim = [&](long long& slot) -> long long {
      return atomicCAS(reinterpret_cast<unsigned long long*>(&slot), ~0ULL, entry);
    };
    atomicMax(&Probe(entry, claim), entry);
  }

  __device__ bool Has(int64_t entry) const {
    return Probe(entry, [](long long held) { return held; }) == entry;
  }

  const std::byte* index;
  Type type;
  int64_t size, entries, list_length, rows, slots;
  long long* table;
  kw_status* error = nullptr;
};

// One block, so that it can agree on whether every index is good. If not, no entry wins.
__global__ void __launch_bounds__(1024) SettleKernel(const Winners winners) {
  const auto each = [](int64_t count, auto body) {
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) body(i);
  };
  bool bad = false;
  each(winners.slots, [&](int64_t slot) { winners.table[slot] = Winners::kEmpty; });
  each(winners.entries, [&](int64_t entry) { bad |= !winners.Valid(entry); });
  if (__syncthreads_or(bad)) return;
  each(winners.entries, [&](int64_t entry) { winners.Enter(entry); });
}

void SetRows(kw::Call call, Winners winners) {
  const View dest = call.output(), src = call.input(1), index = call.input(2);
  winners.error = ErrorWord(call);
  if (winners.error == nullptr || winners.entries == 0) return;
  const bool contested = winners.entries > 1;
  if (contested) SettleKernel<<<1, 1024, 0, StreamOf(call)>>>(winners);

  // Each axis of the batch splits into the repeats of the index, and the index's own.
  const int row_axis = src.rank - 2;
  const Strides lengths = [&] {
    Strides aligned{1, 1, 1, 1, 1, 1, 1, 1};
    std::copy_n(index.dims.begin(), index.rank, aligned.begin() + row_axis + 1 - index.rank);
    return aligned;
  }();
  const Strides entry_strides = View(nullptr, KW_U8, index.shape()).Broadcast(row_axis + 1);
  Walk<3> walk;
  for (int axis = 0; axis <= row_axis; ++axis) {
    const int64_t own = lengths[axis], stride = axis < row_axis ? dest.strides[axis] : 0;
    walk.Push({src.dims[axis] / own, {own * stride, own * src.strides[axis], 0}});
    walk.Push({own, {stride, src.strides[axis], entry_strides[axis]}});
  }
  walk.Push({src.row_length() / KW_BLOCK_LENGTH(src.dtype), {dest.row_step(), src.row_step(), 0}});

  std::byte *const to = dest.data, *const from = src.data;
  const int64_t pitch = dest.strides[row_axis];
  const Type source = TypeOf(src.dtype), target = TypeOf(dest.dtype);
  const int word =
      src.dtype == dest.dtype ? walk.ByWords(src.item_size(), Addresses(to, from) | pitch) : 0;
  ForEach(call, walk.count(), [=] __device__(int64_t i) {
    const auto at = walk[i];
    const int64_t entry = at[2];
    if (!winners.Valid(entry) || (contested && !winners.Has(entry))) return;
    std::byte* const place = to + at[0] + winners.RowOf(entry) * pitch;
    word > 0 ? MoveWord(word, place, from + at[1])
             : StoreFloat(target, place, LoadFloat(source, from + at[1]));
  });
}

KEYWAY_KERNELS(Kernel<SetRows>("set_rows"));

}  // namespace
}  // namespace keyway::cuda
