groups:
  - name: brickcache
    rules:
      - alert: BrickcacheDown
        expr: up{job="brickcache"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Its log says why it ended.

      - alert: BrickcacheReaderStuck
        expr: brickcache_readers_stuck > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A file system does not answer. The log names the file.

      - alert: BrickcacheLosingReaders
        expr: increase(brickcache_readers_lost_total[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: A file keeps crashing or hanging its readers. The log names it.

      - alert: BrickcacheFailing
        expr: rate(brickcache_errors_total{kind=~"unreadable|device|system"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients keep getting errors of the kind {{ $labels.kind }}. The log has the cause.

      - alert: BrickcacheRequestsWaitForLeases
        expr: >
          rate(brickcache_stage_seconds_total{stage="leases"}[5m]) > 0.5
          and on (job, instance) rate(brickcache_errors_total{kind=~"timed_out|no_room"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests time out while the slots are leased. See who holds them, or raise --gpu-memory.

      - alert: BrickcacheThrashing
        # The whole pool is replaced every few seconds, and most requests miss.
        expr: >
          rate(brickcache_evictions_total{tier="gpu"}[5m]) > on (job, instance) group_left brickcache_resident_bricks / 10
          and rate(brickcache_misses_total{tier="gpu"}[5m]) > rate(brickcache_hits_total{tier="gpu"}[5m])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The clients' working sets do not fit the slots. Raise --gpu-memory.
