// An array whose chunks are the objects of a store, or ranges of them. One that is absent was never written.
#pragma once

#include <map>

#include "cache/source/axes.h"
#include "cache/source/source.h"
#include "cache/store/object_store.h"

namespace brickcache {

class ObjectArray : public Array {
 public:
  void prepare(std::span<const VoxelBox> tiles) override;
  std::vector<Damage> read(const VoxelView& tile) override;
  bool hand_over(const VoxelBox& tile, TilePacker& packer) override;
  bool may_be_sparse() const override { return sparse_ != nullptr; }
  std::optional<std::vector<VoxelBox>> written() override;

 protected:
  struct Fetched {
    std::string key;
    Object object;
    std::vector<std::string> absent_keys{};  ///< Other names, under which it was sought in vain.
  };

  ObjectArray(std::shared_ptr<ObjectStore> store, const StoredIndex& shape, StoredIndex chunk,
              StoredType type, Axes axes);

  /// The chunks at these places of the grid, all at once.
  virtual std::vector<Fetched> fetch(const std::vector<StoredIndex>& places) = 0;

  /// Fills the tile's part of `chunk`, which may be a section.
  virtual void decode(Fetched fetched, const VoxelBox& chunk, const VoxelView& tile) const = 0;

  /// The same for a chunk that was found, as `hand_over` does.
  virtual bool hand_over_chunk(const Fetched& fetched, const VoxelBox& chunk, const VoxelBox& region,
                               TilePacker& packer) const = 0;

  /// One that decodes to an array of this shape and these strides, which starts where the chunk does.
  StoredChunk stored_chunk(ConstBytes bytes, const std::vector<Codec>& codecs, const StoredIndex& shape,
                           const StoredIndex& strides, const VoxelBox& region) const;

  /// Finds the place in the grid of objects that a key names. False if it is none of this array's.
  virtual bool find_place(std::string_view key, StoredIndex& place) const = 0;

  /// For an array whose unwritten chunks are zero. `listed` has all keys that exist, or is null. An object
  /// holds so many chunks along each axis.
  void learn_written(SharedListing listed, StoredIndex per_object = {});

  /// `decode` fills a dense array of this shape, which starts where the chunk does.
  void paste_dense(const StoredIndex& shape, const std::function<void(Bytes)>& decode, const VoxelBox& chunk,
                   const VoxelView& tile) const;

  StoredIndex place_of(VoxelCoord voxel) const;

  /// No codec makes a chunk much longer.
  std::uint64_t most_stored_bytes() const;

  ObjectStore& store() const { return *store_; }
  const Axes& axes() const { return axes_; }

 private:
  void use(const Fetched& fetched) const;
  void fetch_boxes(std::span<const VoxelBox> boxes);
  void for_each_written(const Listing& listed, const std::function<void(const VoxelBox&)>& visit) const;
  Grid<VoxelUnit> objects() const { return {grid_.step * axes_.spatial(per_object_, 1)}; }

  std::shared_ptr<ObjectStore> store_;
  StoredIndex chunk_;
  Axes axes_;
  Grid<VoxelUnit> grid_;
  StoredIndex per_object_;
  SharedListing sparse_;  // Null unless objects are known to be missing.
  std::map<StoredIndex, Fetched> fetched_;
};

/// True if a range that an index pointed to came from another state of the object than the index did.
bool has_moved(const Object& range, Stamp of_index);

}  // namespace brickcache
