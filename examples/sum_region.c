/* Sums a box of a uint16 volume, whichever back end the daemon has.
 *   sum_region FILE Z Y X SIDE */
#include <brickcache.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(brickcache_status status) {
  if (status == BRICKCACHE_OK) return;
  fprintf(stderr, "%s: %s\n", brickcache_status_name(status), brickcache_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 6) {
    fputs("usage: sum_region FILE Z Y X SIDE\n", stderr);
    return 2;
  }
  brickcache_client* client = NULL;
  brickcache_volume* volume = NULL;
  brickcache_volume_info info;
  check(brickcache_connect(NULL, &client));
  check(brickcache_open(client, argv[1], NULL, &volume));
  check(brickcache_describe_volume(volume, &info));

  const int64_t corner[3] = {strtoll(argv[2], NULL, 10), strtoll(argv[3], NULL, 10),
                             strtoll(argv[4], NULL, 10)};
  const int64_t side = strtoll(argv[5], NULL, 10);
  const int64_t shape[3] = {side, side, side};
  if (info.type != BRICKCACHE_UINT16 || side < 1 || side > 1024) {
    fputs("this example needs a uint16 volume, and a side from 1 to 1024\n", stderr);
    return 2;
  }
  const size_t count = (size_t)(side * side * side);
  uint16_t* voxels = malloc(count * sizeof *voxels);
  check(brickcache_read(volume, 0, corner, 1, shape, voxels, count * sizeof *voxels));

  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += voxels[i];
  printf("%" PRIu64 "\n", sum);
  free(voxels);
  brickcache_close(volume);
  brickcache_disconnect(client);
  return 0;
}
