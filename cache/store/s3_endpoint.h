// Where an s3:// URL leads, by the variables that AWS's own tools follow.
#pragma once

#include <string>

#include "proto/caller.h"

namespace brickcache {

class S3Endpoint {
 public:
  explicit S3Endpoint(const Caller& caller);

  /// With no slash at its end.
  std::string url() const;
  const std::string& region() const { return region_; }

  /// For the region that a refusal names. False if that is none, or the present one.
  bool move_to(const std::string& region);

 private:
  std::string chosen_url_;
  std::string region_;
};

}  // namespace brickcache
