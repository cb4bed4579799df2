# docs/operations.md says what to do when each of these fires.
groups:
  - name: vcdstream
    rules:
      - alert: VcdstreamDown
        expr: up{job="vcdstream"} == 0 or absent(up{job="vcdstream"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon does not answer, so its sources may be unwatched."

      # A target that leaves service discovery has no `up` series, so VcdstreamDown misses it.
      - alert: VcdstreamDaemonMissing
        expr: count(up{job="vcdstream"}) < max_over_time(count(up{job="vcdstream"})[1d:1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A daemon has left service discovery."

      - alert: VcdstreamSourceUnwatched
        expr: >-
          max by (source) (max_over_time(vcdstream_source_up[1d]) unless on (job, instance) up)
          unless on (source) vcdstream_source_up
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon of {{ $labels.source }} is gone, and no other watches it."

      # With a second daemon standing by, one of the two is enough.
      - alert: VcdstreamSourceDown
        expr: max by (source) (vcdstream_source_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} delivers no media."

      - alert: VcdstreamSourceUnhealthy
        expr: vcdstream_source_condition == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is {{ $labels.condition }}."

      - alert: VcdstreamSourceLagging
        expr: vcdstream_source_lag_seconds > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The search is {{ $value | humanizeDuration }} behind {{ $labels.source }}."

      - alert: VcdstreamSourceSkipped
        expr: increase(vcdstream_skipped_seconds_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Part of {{ $labels.source }} was dropped unsearched."

      - alert: VcdstreamSourceFlapping
        expr: increase(vcdstream_source_reconnects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} keeps dropping, and each drop is a gap."

      - alert: VcdstreamSourceDamaged
        expr: rate(vcdstream_decode_errors_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Many packets of {{ $labels.source }} cannot be decoded."

      - alert: VcdstreamNoWorkers
        expr: vcdstream_workers == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker answers searches."

      # Each source has one search out at a time, so a long queue shows as waiting, not as depth.
      - alert: VcdstreamSearchesQueueing
        expr: >-
          histogram_quantile(0.95,
          sum by (le) (rate(vcdstream_search_latency_seconds_bucket{queue="live"}[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Live searches wait over a second for their answer."

      - alert: VcdstreamProcessesDying
        expr: increase(vcdstream_process_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.role }} process keeps dying."

      - alert: VcdstreamLibraryEmpty
        expr: vcdstream_library_references == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The library is empty, so nothing can be found."

      - alert: VcdstreamRedisDown
        expr: vcdstream_redis_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.role }}'s Redis is unreachable or refuses writes."

      - alert: VcdstreamRedisNearlyFull
        expr: vcdstream_redis_memory_bytes / (vcdstream_redis_memory_limit_bytes > 0) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of its memory."

      # Evidence stops at 2 GB by default, so something else is filling the disk.
      - alert: VcdstreamDiskNearlyFull
        expr: vcdstream_disk_free_bytes < 1e9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The data folder's disk has under 1 GB free."

      - alert: VcdstreamFolderDown
        expr: max by (folder) (vcdstream_folder_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.folder }} cannot be read."

      - alert: VcdstreamFilesPilingUp
        expr: >-
          vcdstream_files_waiting > 10
          and vcdstream_files_waiting >= vcdstream_files_waiting offset 1h
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Files arrive in {{ $labels.folder }} faster than they are searched."

      - alert: VcdstreamFileFailed
        expr: increase(vcdstream_files_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A watched file could not be searched."

      - alert: VcdstreamEvidenceEvicted
        expr: increase(vcdstream_evidence_evictions_total{kind="clip"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Evidence clips are being deleted for lack of space."

      - alert: VcdstreamLookbackBehind
        expr: max(vcdstream_lookback_pending_references) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "Look-back has had references waiting for 12 hours."

      - alert: VcdstreamBackupOld
        expr: time() - max(vcdstream_last_backup_timestamp_seconds != 0) > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The last backup is over 8 days old."

      - alert: VcdstreamWebhookStuck
        expr: max by (receiver) (vcdstream_webhook_backlog_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} has left a record untaken for over 10 minutes."

      - alert: VcdstreamSpotFaulty
        expr: >-
          sum by (status) (increase(
          vcdstream_booking_settlements_total{status=~"missed|aired short|aired altered"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A booked spot was settled as {{ $labels.status }} in the last hour."
