#include "server/catalog/level_source.h"

namespace brickcache {

ReaderTask task_for(ReaderTask::Order order, const Level& level) {
  ReaderTask task{std::move(order), level.source->ref, level.layout.brick()};
  task.level = level.source->stored_index;
  task.as_of_ns = level.source->as_of_ns;
  task.witnesses = level.source->used->witnesses();
  if (const auto& derived = level.derived) {
    task.derived = {derived->height,       level.source->type,
                    level.layout.box().hi, derived->finer->layout.box().hi,
                    derived->factor,       level.source->missing};
  }
  return task;
}

}  // namespace brickcache
