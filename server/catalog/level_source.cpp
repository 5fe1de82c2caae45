#include "server/catalog/level_source.h"

namespace brickcache {

ReaderTask task_for(ReaderTask::Kind kind, const Level& level) {
  ReaderTask task{kind, level.source->ref, level.layout.brick()};
  task.level = level.source->stored_index;
  task.as_of_ns = level.source->as_of_ns;
  task.used = level.source->used->witnesses();
  if (const auto& derived = level.derived) {
    task.derived = {derived->height,       level.source->type,
                    level.layout.box().hi, derived->finer->layout.box().hi,
                    derived->factor,       level.source->missing};
  }
  return task;
}

}  // namespace brickcache
