#include "cache/store/s3_endpoint.h"

#include <fmt/format.h>

#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// It becomes part of a host's name.
bool is_region(const std::string& name) {
  return !name.empty() && name.size() < 64 &&
         lower_case(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
}

}  // namespace

S3Endpoint::S3Endpoint(const Caller& caller)
    : region_(caller.variable({"AWS_REGION", "AWS_DEFAULT_REGION"})) {
  if (region_.empty()) region_ = "us-east-1";
  if (!is_region(region_)) throw Error(ErrorCode::bad_request, "$AWS_REGION is not the name of a region");
  if (lower_case(caller.variable({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"})) != "true")
    chosen_url_ = caller.variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  chosen_url_.erase(chosen_url_.find_last_not_of('/') + 1);
  // The profile may name an endpoint, where the bucket of that name is another than Amazon's.
  if (chosen_url_.empty() && !caller.variable({"AWS_PROFILE"}).empty()) {
    throw Error(ErrorCode::unsupported,
                "$AWS_PROFILE is set, but profiles are not read. Unset it, and give what it holds as "
                "$AWS_ACCESS_KEY_ID, $AWS_SECRET_ACCESS_KEY and $AWS_ENDPOINT_URL");
  }
}

std::string S3Endpoint::url() const {
  return !chosen_url_.empty()
             ? chosen_url_
             : fmt::format("https://s3.{}.amazonaws.com{}", region_, region_.starts_with("cn-") ? ".cn" : "");
}

bool S3Endpoint::move_to(const std::string& region) {
  if (!is_region(region) || region == region_) return false;
  region_ = region;
  return true;
}

}  // namespace brickcache
