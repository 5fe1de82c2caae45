#include "server/monitor/status_page.h"

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_status_html, BRICKCACHE_STATUS_FOLDER "/status.html");
BRICKCACHE_EMBED(brickcache_status_script, BRICKCACHE_STATUS_FOLDER "/status.js");

namespace brickcache {

std::string status_page() {
  return std::string(brickcache_status_html) + "<script>\n" + brickcache_status_script + "</script>\n";
}

}  // namespace brickcache
