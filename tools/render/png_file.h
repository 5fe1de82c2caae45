#pragma once

#include "tools/common/output_file.h"
#include "tools/render/canvas.h"

namespace brickcache {

void write_png(OutputFile& file, const Pixels& pixels, int width, int height);

/// Frames the picture in warning stripes, so that a preview cannot be taken for the volume.
void mark_provisional(Pixels& pixels, int width, int height);

}  // namespace brickcache
