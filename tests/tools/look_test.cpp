#include "tools/render/look.h"

#include "tests/support/expectations.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {
namespace {

Contrast contrast_for(const std::function<float(VoxelCoord, float noise)>& value_at) {
  Preview preview{VoxelCoord::all(40), {}};
  VoxelBox{{}, preview.shape}.for_each([&](VoxelCoord at) {
    preview.values.push_back(value_at(at, static_cast<float>(test_voxel(1, at.z, at.y, at.x) % 41)));
  });
  return contrast_of(preview, {}).value_or(Contrast{});
}

TEST(Contrast, ABrightSpeckDoesNotDarkenAPicture) {
  const Contrast contrast = contrast_for([](VoxelCoord at, float noise) {
    return at.z < 2 && at.y < 2 ? 60000 : static_cast<float>(20 * at.y) + noise;
  });
  EXPECT_LT(contrast.window.hi, 900);
}

TEST(Contrast, ABrightFibreInNoiseIsTheSubject) {
  const Contrast contrast = contrast_for(
      [](VoxelCoord at, float noise) { return noise + (at.z < 2 && at.y < 2 ? 3000.0F : 100.0F); });
  EXPECT_GT(contrast.window.hi, 2900);
  EXPECT_GT(contrast.threshold, 1000);
}

TEST(Contrast, PaddingAndFillValuesAreLeftOut) {
  for (const float padding : {-3024.0F, -32768.0F, 9.97e36F, NAN}) {
    const Contrast contrast = contrast_for([&](VoxelCoord at, float noise) {
      return at.x < 10 ? padding : noise + (at.x < 25 ? -1000.0F : 40.0F);
    });
    EXPECT_NEAR(contrast.window.lo, -1000, 10) << padding;
    EXPECT_NEAR(contrast.threshold, -460, 50) << padding;
  }
}

TEST(Contrast, AMaskKeepsItsBackground) {
  EXPECT_EQ(contrast_for([](VoxelCoord at, float /*noise*/) { return at.x == 3 ? 1.0F : -1.0F; }).window,
            (ValueRange{-1, 1}));
}

}  // namespace
}  // namespace brickcache::test
