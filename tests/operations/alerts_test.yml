# For `promtool test rules`. Instance a has each trouble from the start, and b comes close to it.
rule_files: [../../packaging/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="brickcache",instance="a"}', values: 0x60}
      - {series: 'up{job="brickcache",instance="b"}', values: 1 1 0 1x57}
      - {series: 'brickcache_readers_stuck{instance="a"}', values: 1x60}
      - {series: 'brickcache_readers_stuck{instance="b"}', values: 0x60}
      - {series: 'brickcache_readers_lost_total{instance="a"}', values: 0+1x60}
      - {series: 'brickcache_readers_lost_total{instance="b"}', values: 0x5 2x54}
      - {series: 'brickcache_errors_total{instance="a",kind="unreadable"}', values: 0+1x60}
      - {series: 'brickcache_errors_total{instance="a",kind="timed_out"}', values: 0+1x60}
      - {series: 'brickcache_errors_total{instance="b",kind="unreadable"}', values: 0x9 27x50}
      - {series: 'brickcache_errors_total{instance="b",kind="cancelled"}', values: 0+900x60}
      - {series: 'brickcache_errors_total{instance="b",kind="timed_out"}', values: 0x60}
      - {series: 'brickcache_stage_seconds_total{instance="a",stage="leases"}', values: 0+50x60}
      - {series: 'brickcache_stage_seconds_total{instance="b",stage="leases"}', values: 0+50x60}
      - {series: 'brickcache_resident_bricks{instance="a"}', values: 1000x60}
      - {series: 'brickcache_resident_bricks{instance="b"}', values: 1000x60}
      - {series: 'brickcache_evictions_total{instance="a",tier="gpu"}', values: 0+9000x60}
      - {series: 'brickcache_evictions_total{instance="b",tier="gpu"}', values: 0+9000x60}
      - {series: 'brickcache_misses_total{instance="a",tier="gpu"}', values: 0+9000x60}
      - {series: 'brickcache_misses_total{instance="b",tier="gpu"}', values: 0+9000x60}
      - {series: 'brickcache_hits_total{instance="a",tier="gpu"}', values: 0+1000x60}
      - {series: 'brickcache_hits_total{instance="b",tier="gpu"}', values: 0+90000x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, instance) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 59m
        exp_samples:
          - {labels: '{alertname="BrickcacheDown",instance="a"}', value: 1}
          - {labels: '{alertname="BrickcacheReaderStuck",instance="a"}', value: 1}
          - {labels: '{alertname="BrickcacheLosingReaders",instance="a"}', value: 1}
          - {labels: '{alertname="BrickcacheFailing",instance="a"}', value: 1}
          - {labels: '{alertname="BrickcacheRequestsWaitForLeases",instance="a"}', value: 1}
          - {labels: '{alertname="BrickcacheThrashing",instance="a"}', value: 1}
