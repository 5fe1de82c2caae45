/* The C interface. docs/c-interface.md is the guide, and examples/sum_region.c a whole program.
 *
 * A call that can fail returns a status, and brickcache_last_error() then tells the cause. Triples are z, y,
 * x. Clients and volumes may be used from many threads at once; other handles from one at a time. Handles may
 * be destroyed in any order, null ones too. None works in a forked child.
 *
 * Within one major version, no function or structure changes. A minor version adds functions. */
#ifndef BRICKCACHE_H
#define BRICKCACHE_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#define BRICKCACHE_API_MAJOR 1
#define BRICKCACHE_API_MINOR 1

/* Changes with the layout of brickcache::DeviceView, which kernels are compiled against. */
#define BRICKCACHE_FRAME_LAYOUT 2

#ifdef __cplusplus
extern "C" {
#endif

typedef struct brickcache_client brickcache_client;
typedef struct brickcache_volume brickcache_volume;
typedef struct brickcache_leases brickcache_leases;
typedef struct brickcache_view brickcache_view;

/* A cudaStream_t or a CUstream. Null is the legacy default stream. The host back end ignores it. */
typedef struct CUstream_st* brickcache_stream;

typedef enum brickcache_status {
  BRICKCACHE_OK = 0,
  BRICKCACHE_BAD_REQUEST = 1,
  BRICKCACHE_NOT_FOUND = 2,
  BRICKCACHE_AMBIGUOUS = 3,
  BRICKCACHE_UNSUPPORTED = 4,
  BRICKCACHE_UNREADABLE = 5,
  BRICKCACHE_CHANGED = 6,
  BRICKCACHE_OVER_LIMIT = 7,
  BRICKCACHE_TIMED_OUT = 8,
  BRICKCACHE_CANCELLED = 9,
  BRICKCACHE_DISCONNECTED = 10,
  BRICKCACHE_PROTOCOL = 11,
  BRICKCACHE_DENIED = 12,
  BRICKCACHE_DEVICE = 13,
  BRICKCACHE_SYSTEM = 14,
  BRICKCACHE_NO_ROOM = 15
} brickcache_status;

typedef enum brickcache_type {
  BRICKCACHE_UINT8,
  BRICKCACHE_INT8,
  BRICKCACHE_UINT16,
  BRICKCACHE_INT16,
  BRICKCACHE_UINT32,
  BRICKCACHE_INT32,
  BRICKCACHE_UINT64,
  BRICKCACHE_INT64,
  BRICKCACHE_FLOAT32,
  BRICKCACHE_FLOAT64
} brickcache_type;

/* The library's release, such as "0.1.0", and the minor version of this interface that it has. */
const char* brickcache_version(void);
int brickcache_api_minor(void);

const char* brickcache_status_name(brickcache_status status);

/* The message of this thread's last failed call. It lasts until its next one. */
const char* brickcache_last_error(void);

/* Clients */

typedef struct brickcache_daemon_info {
  int on_gpu;              /* Else pointers to bricks are ordinary ones. */
  uint8_t device_uuid[16]; /* As in cudaDeviceProp. */
  int brick_size;
  int ghost;
  uint64_t quota_bytes;
} brickcache_daemon_info;

/* With a null socket, to $BRICKCACHE_SOCKET, else to the user's default daemon. */
brickcache_status brickcache_connect(const char* socket, brickcache_client** client);
void brickcache_disconnect(brickcache_client* client);
brickcache_status brickcache_describe_daemon(const brickcache_client* client, brickcache_daemon_info* info);

/* Volumes */

/* All zero suits a file with one 3D array. */
typedef struct brickcache_open_options {
  const char* array;
  const char* axes; /* A letter of "tczyx" for each stored axis. */
  uint64_t time;
  uint64_t channel;
  int labels; /* Derived levels take the most frequent value, not the mean. */

  /* For a file of bare voxels. With no offset, the voxels must be all of the file. */
  const uint64_t* raw_shape;
  size_t raw_axes;
  const char* raw_dtype;
  uint64_t raw_offset;
} brickcache_open_options;

typedef struct brickcache_volume_info {
  brickcache_type type;
  size_t voxel_bytes;
  int levels;
  uint64_t time_points;
  uint64_t channels;
  double spacing[3];        /* NaN where the file does not say. */
  const char* spacing_unit; /* It lasts as long as the volume. */
  double value_scale;       /* A voxel stands for stored * value_scale + value_offset. */
  double value_offset;
} brickcache_volume_info;

typedef struct brickcache_level_info {
  int64_t shape[3];
  int64_t bricks[3];
  double scale[3]; /* Voxel i covers level 0 from offset + i * scale to offset + (i + 1) * scale. */
  double offset[3];
  uint64_t quota_bricks;
} brickcache_level_info;

/* The options may be null. */
brickcache_status brickcache_open(const brickcache_client* client, const char* path,
                                  const brickcache_open_options* options, brickcache_volume** volume);

/* Since 1.1. The same, but a folder's slices are taken in their order, whatever their numbers. */
brickcache_status brickcache_open_closing_gaps(const brickcache_client* client, const char* path,
                                               const brickcache_open_options* options,
                                               brickcache_volume** volume);
void brickcache_close(brickcache_volume* volume);
brickcache_status brickcache_describe_volume(const brickcache_volume* volume, brickcache_volume_info* info);
brickcache_status brickcache_describe_level(const brickcache_volume* volume, int level,
                                            brickcache_level_info* info);

/* Copies `count` boxes of one shape, each dense with x fastest, and zero beyond the volume. `corners` has a
 * triple for each. `bytes` must be their size exactly. This needs no CUDA in the caller. */
brickcache_status brickcache_read(const brickcache_volume* volume, int level, const int64_t* corners,
                                  size_t count, const int64_t shape[3], void* out, size_t bytes);

/* The same into memory of the daemon's GPU. It waits for the bricks, but not for its kernels in `stream`. */
brickcache_status brickcache_read_to_device(const brickcache_volume* volume, int level,
                                            const int64_t* corners, size_t count, const int64_t shape[3],
                                            void* out, size_t bytes, brickcache_stream stream);

/* Bricks in place */

typedef struct brickcache_brick {
  const void* voxels; /* Read-only, dense, x fastest, brick_size + 2 * ghost along each side. */
  int64_t origin[3];  /* Of its first voxel, which is in the ghost layer. */
  int zero;
} brickcache_brick;

/* Leases all of `count` bricks or none. `at` has a triple for each, counted in bricks; those beyond the
 * volume are zero. With a timeout of 0, only resident bricks are granted. */
brickcache_status brickcache_acquire(const brickcache_volume* volume, int level, const int64_t* at,
                                     size_t count, uint32_t timeout_ms, brickcache_leases** leases);
brickcache_status brickcache_get_brick(const brickcache_leases* leases, size_t index,
                                       brickcache_brick* brick);

/* Waits for all of this process's work on the GPU, as cudaFree does, and destroys the handle. */
void brickcache_release(brickcache_leases* leases);

/* Destroys the handle, also if it fails. The slots go back once the work now in `stream` has finished. */
brickcache_status brickcache_release_after(brickcache_leases* leases, brickcache_stream stream);

/* The renderer's view: see docs/rendering.md */

/* A kernel takes it by value, and gets its DeviceView from brickcache::view_of in client/device_view.h. */
typedef struct brickcache_frame {
  uint64_t opaque[32];
} brickcache_frame;

/* Of the last frame that has finished. */
typedef struct brickcache_view_status {
  uint64_t frame; /* Counted from 1. */
  int complete;
  size_t missing_bricks;
  size_t leased_bricks;
  float coarsening;
} brickcache_view_status;

/* Pass BRICKCACHE_FRAME_LAYOUT. It fails if the library has another. */
brickcache_status brickcache_create_view(const brickcache_volume* volume, int frame_layout,
                                         brickcache_view** view);
/* The same, with its bricks in a filtered texture of at most so many bytes, as brickcache::ViewOptions says.
 */
brickcache_status brickcache_create_atlas_view(const brickcache_volume* volume, int frame_layout,
                                               uint64_t atlas_bytes, brickcache_view** view);
void brickcache_destroy_view(brickcache_view* view);

/* Bricks with no value from range[0] to range[1] are skipped. With null, none is. */
brickcache_status brickcache_set_visible(brickcache_view* view, const float range[2]);

brickcache_status brickcache_begin_frame(brickcache_view* view, brickcache_stream stream,
                                         brickcache_frame* frame);
brickcache_status brickcache_end_frame(brickcache_view* view, brickcache_stream stream);

/* Fills in the status even if it fails, which it does with the reason why a missing brick does not come. */
brickcache_status brickcache_get_view_status(brickcache_view* view, brickcache_view_status* status);

/* Returns when all that earlier frames missed has come, or after `patience_ms`. */
brickcache_status brickcache_wait_for_bricks(brickcache_view* view, uint32_t patience_ms);

/* Takes the place of the last prefetch. */
brickcache_status brickcache_prefetch(brickcache_view* view, int level, const int64_t* at, size_t count);

/* For a renderer in C on the host back end: DeviceView::sample, from any number of threads, within a frame.
 * Positions count voxels of level 0, whose centres are at i + 0.5. NaN on a GPU, or for a level that is not
 * there. */
float brickcache_sample(const brickcache_frame* frame, const float position[3], int level, float if_empty);

/* For an engine with an atlas of its own: a view that only tells which bricks come and go */

typedef enum brickcache_brick_kind {
  BRICKCACHE_BRICK_VOXELS,
  BRICKCACHE_BRICK_ZERO, /* This and the next take no cell. */
  BRICKCACHE_BRICK_INVISIBLE
} brickcache_brick_kind;

typedef struct brickcache_fed_brick {
  int64_t at[3]; /* Counted in bricks. */
  int level;
  brickcache_brick_kind kind;
  uint32_t cell; /* No other brick's until this one goes. */
  float range[2];
} brickcache_fed_brick;

/* First forget those that went: their cells may be among those that came. */
typedef struct brickcache_changes {
  const brickcache_fed_brick* went;
  size_t went_count;
  const brickcache_fed_brick* came;
  size_t came_count;
} brickcache_changes;

/* The engine has room for `cells` bricks. All calls on a view take it, but brickcache_begin_frame. */
brickcache_status brickcache_create_feed(const brickcache_volume* volume, size_t cells,
                                         brickcache_view** view);

/* `wanted` has a level, z, y and x for each brick that this frame would draw. The lists are good until
 * brickcache_end_frame, and the slots go back once the work in its stream has finished. */
brickcache_status brickcache_begin_fed_frame(brickcache_view* view, const int64_t* wanted, size_t count,
                                             brickcache_changes* changes);

/* The voxels of changes.came[index], as a brickcache_brick has them: in their slot, or copied to host memory.
 */
brickcache_status brickcache_get_fed_voxels(brickcache_view* view, size_t index, const void** voxels);
brickcache_status brickcache_copy_fed_voxels(brickcache_view* view, size_t index, void* out, size_t bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
