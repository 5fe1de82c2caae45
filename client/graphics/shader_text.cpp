#include "client/graphics/shader_text.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

#include "client/atlas/atlas_shape.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_view_glsl, BRICKCACHE_SHADING_FOLDER "/view.glsl");
BRICKCACHE_EMBED(brickcache_layout_glsl, BRICKCACHE_SHADING_FOLDER "/layout.h");
BRICKCACHE_EMBED(brickcache_lookup_glsl, BRICKCACHE_SHADING_FOLDER "/lookup.h");

namespace brickcache {

std::string shader_text_for(VoxelType type, const OpenGlOptions& options) {
  std::string text = fmt::format(
      "#define BC_VOXEL_TYPE {}\n#define BC_FILTERED {:d}\n#define BC_BINDING {}\n#define BC_TEXTURE_UNIT "
      "{}\n{}"
      "#undef BC_VOXEL_TYPE\n#undef BC_FILTERED\n#undef BC_BINDING\n#undef BC_TEXTURE_UNIT\n",
      static_cast<int>(type), is_filterable(type), options.binding, options.texture_unit,
      brickcache_view_glsl);
  boost::replace_first(text, "#include \"layout.h\"", std::string_view(brickcache_layout_glsl));
  boost::replace_first(text, "#include \"lookup.h\"", std::string_view(brickcache_lookup_glsl));
  boost::replace_all(text, "bc_", options.prefix);
  // So that the compiler's messages count the shader's own lines.
  return text + "#line 1\n";
}

}  // namespace brickcache
