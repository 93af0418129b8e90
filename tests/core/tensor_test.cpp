// Tensor geometry, against a plain list of every element's offset.
#include "core/tensor.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace keyway::host {
namespace {

constexpr kw_dtype kBlock = KW_DTYPE(99, 32, 18);

// In row-major order.
std::vector<int64_t> Offsets(const kw_tensor& tensor) {
  std::vector<int64_t> offsets = {0};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t length = axis + 1 == tensor.rank ? KW_BLOCK_LENGTH(tensor.dtype) : 1;
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i * length < tensor.dims[axis]; ++i)
        longer.push_back(offset + i * tensor.strides[axis]);
    }
    offsets = longer;
  }
  return offsets;
}

kw_tensor RandomTensor(std::mt19937& random) {
  const kw_dtype dtype = std::array{KW_U8, KW_F16, KW_F32, KW_F64, kBlock}[random() % 5];
  Dims dims;
  for (size_t rank = random() % 4; rank > 0; --rank) dims.push_back(random() % 4);
  if (dtype == kBlock) dims.push_back(random() % 3 * 32);
  kw_tensor tensor = *MakeTensor(dtype, dims);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (random() % 2 == 0) tensor.strides[axis] = static_cast<int64_t>(random() % 200) - 100;
  }
  return tensor;
}

TEST(TensorTest, GeometryMatchesTheElementsOffsets) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const kw_tensor tensor = RandomTensor(random);
    SCOPED_TRACE(Format(Shape(tensor)) + " by " + Format(Strides(tensor)));
    const int64_t size = KW_BLOCK_BYTES(tensor.dtype);
    std::vector<int64_t> offsets = Offsets(tensor), dense(offsets.size());
    for (size_t i = 0; i < dense.size(); ++i) dense[i] = static_cast<int64_t>(i) * size;
    ASSERT_TRUE(CheckGeometry(tensor));
    ASSERT_EQ(ByteSize(tensor), offsets.size() * size);
    ASSERT_EQ(IsContiguous(tensor), offsets == dense);

    std::ranges::sort(offsets);
    ASSERT_EQ(ExtentOf(tensor).low, offsets.empty() ? 0 : offsets.front());
    ASSERT_EQ(ExtentOf(tensor).high, offsets.empty() ? 0 : offsets.back() + size);
    const auto touch = [&](int64_t a, int64_t b) { return b - a < size; };
    ASSERT_TRUE(MayOverlapItself(tensor) ||
                std::ranges::adjacent_find(offsets, touch) == offsets.end());
  }
}

TEST(TensorTest, CopiesFromAnyStrides) {
  std::mt19937 random(2);
  for (int round = 0; round < 1000; ++round) {
    const OwnedTensor from = *OwnedTensor::Allocate(RandomTensor(random));
    auto* const bytes = static_cast<uint8_t*>(from.view.data);
    std::iota(bytes + ExtentOf(from.view).low, bytes + ExtentOf(from.view).high, 1);
    const OwnedTensor to = *OwnedTensor::Allocate(*MakeTensor(from.view.dtype, Shape(from.view)));
    CopyTensor(from.view, to.view);

    const int64_t size = KW_BLOCK_BYTES(from.view.dtype);
    const auto* copied = static_cast<const uint8_t*>(to.view.data);
    for (const int64_t offset : Offsets(from.view)) {
      ASSERT_EQ(std::memcmp(copied, bytes + offset, size), 0) << round;
      copied += size;
    }
  }
}

TEST(TensorTest, APermutedTensorIsDenseAndApart) {
  kw_tensor tensor = *MakeTensor(KW_F32, Dims{2, 3, 4});
  SetDenseStrides(tensor, Dims{0, 2, 1});
  EXPECT_EQ(Format(Strides(tensor)), "[48,4,12]");
  EXPECT_FALSE(MayOverlapItself(tensor));
}

TEST(TensorTest, RefusesShapesThatNoTensorCanHave) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_EQ(MakeTensor(KW_F32, Dims{1, 1, 1, 1, 1, 1, 1, 1, 1}).error().code, KW_LIMIT);
  EXPECT_EQ(MakeTensor(KW_F32, Dims{kHuge, 0, kHuge}).error().code, KW_LIMIT);
  EXPECT_EQ(MakeTensor(KW_F32, Dims{2, -1}).error().code, KW_INVALID_ARGUMENT);
  EXPECT_EQ(MakeTensor(kBlock, Dims{33}).error().code, KW_INVALID_ARGUMENT);
  EXPECT_EQ(MakeTensor(KW_NONE, Dims{1}).error().code, KW_INVALID_ARGUMENT);
  kw_tensor tensor = *MakeTensor(KW_F32, Dims{3});
  tensor.strides[0] = INT64_MIN;
  EXPECT_EQ(CheckGeometry(tensor).error().code, KW_LIMIT);
}

}  // namespace
}  // namespace keyway::host
