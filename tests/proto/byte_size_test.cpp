#include "proto/byte_size.h"

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

TEST(ByteSize, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"512M", "512m", "512MB", "512MiB", "512 mib", "0.5G", "524288K", "536870912"}) {
    EXPECT_EQ(parse_size(text), 512 * kMiB) << text;
  }
}

TEST(ByteSize, RefusesWhatIsNoSize) {
  for (const char* text :
       {"", "G", "-1G", "0", "8X", "1,5G", "8GG", "8Gi", "nan", "inf", "1e3", "99999999P"}) {
    EXPECT_TRUE(fails_with([&] { parse_size(text); }, ErrorCode::bad_request, {"512M"})) << text;
  }
}

TEST(ByteSize, AnAdvisedArgumentIsNeverTooSmall) {
  EXPECT_EQ(size_argument(kMiB + 1), "2M");
  EXPECT_EQ(size_argument(8 * kGiB + 1), "9G");
  EXPECT_EQ(size_text(1536 * kMiB), "1.5 GiB");
}

}  // namespace
}  // namespace brickcache::test
