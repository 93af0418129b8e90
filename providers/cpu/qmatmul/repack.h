// Rewrites rows of blocks as a panel.
#pragma once

#include <cstring>

#include "cpu/qmatmul/format.h"
#include "cpu/qmatmul/tuned.h"

namespace keyway::cpu {

using BlockReader = void (*)(const std::byte* from, BlockFields& to);

// Gathers `width` bits of each code of a chunk, from bit `from` up, into a plane.
inline uint8_t* WritePlane(const uint32_t (*steps)[kPanelRows], int width, int from, uint8_t* to) {
  const auto mask = Splat(0x01010101U * ((1U << width) - 1));
  for (int vector = 0; vector < width; ++vector, to += kVectorBytes) {
    auto fields = Splat(0U);
    for (int at = 0; at < 8; at += width) {
      fields |= hn::ShiftLeftSame(hn::ShiftRightSame(Load(*steps++), from) & mask, at);
    }
    hn::Store(hn::BitCast(Tag<uint8_t>(), fields), Tag<uint8_t>(), to);
  }
  return to;
}

inline void WriteHeader(const Format& format, const BlockFields& fields, int64_t row, uint8_t* to) {
  if (format.exponent_scale) {
    to[row] = fields.scale;
  } else {
    std::memcpy(to + 2 * row, &fields.scale, 2);
  }
  for (int group = 0; format.group_scales && group < format.groups(); ++group) {
    to[(format.group_scales_at() + group) * kPanelRows + row] = fields.group_scales[group];
  }
  if (!format.minimums) return;
  std::memcpy(to + format.minimum_at() * kPanelRows + 2 * row, &fields.minimum, 2);
  for (int group = 0; group < format.groups(); group += 2) {
    std::memcpy(to + (format.group_minimums_at() + group) * kPanelRows + 2 * row,
                fields.group_minimums + group, 2);
  }
}

// The panel of `w` that starts at row `first`. Rows past the end of `w` repeat its last.
inline void Repack(const Format format, BlockReader read, kw::Tensor w, int64_t first, Panels to) {
  const int64_t size = KW_BLOCK_BYTES(w.dtype());
  const std::byte* rows[kPanelRows];
  for (int64_t r = 0; r < kPanelRows; ++r) rows[r] = w.at(std::min(first + r, w.dim(0) - 1));

  BlockFields fields[kPanelRows];
  for (int64_t block = 0; block < w.dim(1) / format.block; ++block, to = to.After(format, 1)) {
    for (int64_t r = 0; r < kPanelRows; ++r) read(rows[r] + block * size, fields[r]);
    for (int64_t r = 0; r < kPanelRows; ++r) WriteHeader(format, fields[r], r, to.headers);
    uint8_t* plane = to.codes;
    for (int at = 0; at < format.block; at += kChunk) {
      uint32_t steps[kChunk / kStep][kPanelRows];
      for (int64_t r = 0; r < kPanelRows; ++r) {
        for (int step = 0; step < kChunk / kStep; ++step) {
          std::memcpy(&steps[step][r], fields[r].codes + at + step * kStep, kStep);
        }
      }
      plane = WritePlane(steps, format.low_bits(), 0, plane);
      plane = WritePlane(steps, format.high_bits(), format.low_bits(), plane);
    }
  }
}

}  // namespace keyway::cpu
