// Attention's scores, a small piece at a time.
//
// A worker takes a block of rows and walks its keys by tiles. Each tile of k and v is packed once,
// and then meets the block a strip of rows at a time, so that a strip's scores stay in cache from
// the product that makes them to the one that uses them. A strip takes only those keys of the tile
// that one of its rows can see.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/attention/problem.h"
#include "cpu/gemm/gemm.h"
#include "keyway/cpp/workspace.hpp"

namespace keyway::cpu::attention {

constexpr int64_t kStripRows = 48;
constexpr int64_t kBlockRows = 8 * kStripRows;
constexpr int64_t kTileKeys = 256;
// From one row of a strip to the next. The odd cache line keeps rows out of one another's sets.
constexpr int64_t kStripStride = kTileKeys + 16;

// Rows of the block and keys of the tile, each counted from its start.
struct Strip {
  Span rows;
  Span keys;
};

// What sets one row's scores apart from another's.
template <class T>
struct Row {
  Span keys;
  const std::byte* mask;
  T slope;
  T sink;
};

// The workers' memory, which does not grow beyond that for one block and one tile.
template <class T>
struct TileBuffers {
  TileBuffers(const Problem& problem, kw::Workspace& workspace);

  kw::PerWorker<Row<T>> rows;
  kw::PerWorker<T> queries, scores, mask, cap_slopes, packed_keys, packed_values, gemm;
  kw::PerWorker<std::byte> paged_keys, paged_values;
};

// One worker's view of a problem.
template <class T>
class Tiles {
 public:
  Tiles(const Problem& problem, const TileBuffers<T>& buffers, int worker)
      : problem_(problem), buffers_(buffers), worker_(worker) {}

  const Problem& problem() const { return problem_; }

  void LoadBlock(const Block& block);
  const Block& block() const { return block_; }
  // The keys that some row of the block sees.
  Span keys_seen() const { return keys_seen_; }
  // The block's queries, times the scale.
  Matrix queries() const { return RowMajor(buffers_.queries[worker_], problem_.key_size); }
  // A row's sink, shifted as its scores are; -inf if it has none.
  T sink(int64_t row) const { return rows_[row].sink; }

  // Moves to these keys. `uses` is the number of rows that will meet them.
  void LoadTile(const Group& group, Span keys, int64_t uses);
  // The tile's part of k, as it lies.
  const Matrix& keys() const { return keys_; }
  // Its part of v, as the second factor of a product. One form replaces the other.
  Matrix LoadValues();
  Matrix LoadTransposedValues();

  // Calls visit(strip) for each strip that sees some of the tile, with its scores in place.
  template <class Visit>
  void ForEachStrip(Visit visit) {
    const Span all{0, block_.rows.size()};
    for (int64_t row = 0; row < all.end; row += kStripRows) {
      const Strip strip = Score(all.Piece(row, kStripRows));
      if (!strip.keys.empty()) visit(strip);
    }
  }

  // Row r of the strip, from its first key. Hidden keys hold -inf, as does the rest of the last
  // vector.
  T* scores(int64_t r = 0) const { return buffers_.scores[worker_] + r * kStripStride; }
  // For a gradient with a softcap: its derivative at each score that is not hidden.
  T* cap_slopes(int64_t r) const { return buffers_.cap_slopes[worker_] + r * kStripStride; }

  void Multiply(const Product& product) const { Gemm(product, buffers_.gemm[worker_]); }
  // `b`, packed into `storage` if the tile has enough uses to repay that.
  Matrix Factor(int64_t k, int64_t n, const Matrix& b, T* storage) const;

 private:
  Matrix TileOf(kw::Tensor cache, std::byte* gathered) const;
  Strip Score(Span rows);
  void Adjust(const Row<T>& row, Span keys, const T* mask, T* scores, T* cap_slopes) const;

  const Problem& problem_;
  const TileBuffers<T>& buffers_;
  int worker_;

  Block block_{};
  Span keys_seen_;
  Row<T>* rows_ = buffers_.rows[worker_];

  Group tile_group_{};
  Span tile_;
  bool packs_ = false;
  Matrix keys_;
  Matrix transposed_keys_;
};

}  // namespace keyway::cpu::attention
