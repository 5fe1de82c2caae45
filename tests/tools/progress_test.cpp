#include "tools/common/progress.h"

#include <gtest/gtest.h>

#include "proto/byte_size.h"

namespace brickcache::test {
namespace {

TEST(Progress, ShowsTheShareTheRateAndTheTimeLeft) {
  EXPECT_EQ(progress_line(kGiB, 4 * kGiB, 600 * kMiB, 30),
            "[####            ]  25%  1.0 GiB of 4.0 GiB  20.0 MiB/s  1 min 30 s left");
  EXPECT_EQ(progress_line(0, kGiB, 0, 1), "[                ]   0%  0 B of 1.0 GiB");
}

}  // namespace
}  // namespace brickcache::test
