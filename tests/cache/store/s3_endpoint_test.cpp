#include "cache/store/s3_endpoint.h"

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

std::string url_with(std::vector<std::string> variables) {
  return S3Endpoint(Caller{std::move(variables)}).url();
}

TEST(S3Endpoint, FollowsTheVariablesInTheirOrder) {
  EXPECT_EQ(url_with({}), "https://s3.us-east-1.amazonaws.com");
  EXPECT_EQ(url_with({"AWS_DEFAULT_REGION=a", "AWS_REGION=cn-north-1"}),
            "https://s3.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(url_with({"AWS_ENDPOINT_URL=http://all/", "AWS_ENDPOINT_URL_S3=http://own/"}), "http://own");
  EXPECT_EQ(url_with({"AWS_ENDPOINT_URL=http://all", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=True"}),
            url_with({}));
  EXPECT_TRUE(fails_with([] { url_with({"AWS_PROFILE=lab"}); }, ErrorCode::unsupported, {"AWS_PROFILE"}));
}

TEST(S3Endpoint, MovesOnlyToWhatIsARegionsName) {
  S3Endpoint endpoint({});
  EXPECT_FALSE(endpoint.move_to("elsewhere.example/"));
  EXPECT_FALSE(endpoint.move_to("us-east-1"));
  EXPECT_TRUE(endpoint.move_to("eu-west-2"));
  EXPECT_EQ(endpoint.url(), "https://s3.eu-west-2.amazonaws.com");
}

}  // namespace
}  // namespace brickcache::test
