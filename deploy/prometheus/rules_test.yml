# promtool test rules rules_test.yml. Each rule is quiet at first, and then fires.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="vcdstream"}
        values: 1x9 0x30
    alert_rule_test:
      - {alertname: VcdstreamDown, eval_time: 10m}
      - alertname: VcdstreamDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: vcdstream}
            exp_annotations: {summary: "The daemon does not answer, so its sources may be unwatched."}

  - interval: 1m
    input_series:
      - series: vcdstream_source_up{source="one", instance="a"}
        values: 1x9 0x30
      - series: vcdstream_source_up{source="one", instance="b"}
        values: 0x40
    alert_rule_test:
      - {alertname: VcdstreamSourceDown, eval_time: 10m}
      - alertname: VcdstreamSourceDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, source: one}
            exp_annotations: {summary: "one delivers no media."}

  - interval: 1m
    input_series:
      - series: vcdstream_source_condition{source="one", condition="black"}
        values: 0x9 1x30
      - series: vcdstream_source_condition{source="one", condition="silent"}
        values: 0x40
    alert_rule_test:
      - {alertname: VcdstreamSourceUnhealthy, eval_time: 14m}
      - alertname: VcdstreamSourceUnhealthy
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, source: one, condition: black}
            exp_annotations: {summary: "one is black."}

  - interval: 1m
    input_series:
      - series: vcdstream_source_lag_seconds{source="one"}
        values: 1x9 30x30
    alert_rule_test:
      - {alertname: VcdstreamSourceLagging, eval_time: 11m}
      - alertname: VcdstreamSourceLagging
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, source: one}
            exp_annotations: {summary: "The search is 30s behind one."}

  - interval: 1m
    input_series:
      - series: vcdstream_skipped_seconds_total{source="one"}
        values: 0x9 4x30
    alert_rule_test:
      - {alertname: VcdstreamSourceSkipped, eval_time: 9m}
      - alertname: VcdstreamSourceSkipped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, source: one}
            exp_annotations: {summary: "Part of one was dropped unsearched."}

  - interval: 1m
    input_series:
      - series: vcdstream_source_reconnects_total{source="one"}
        values: 0x19 1+1x20
    alert_rule_test:
      - {alertname: VcdstreamSourceFlapping, eval_time: 22m}
      - alertname: VcdstreamSourceFlapping
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, source: one}
            exp_annotations: {summary: "one keeps dropping, and each drop is a gap."}

  - interval: 1m
    input_series:
      - series: vcdstream_decode_errors_total{source="one"}
        values: 0+1x19 100+100x20
    alert_rule_test:
      - {alertname: VcdstreamSourceDamaged, eval_time: 25m}
      - alertname: VcdstreamSourceDamaged
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, source: one}
            exp_annotations: {summary: "Many packets of one cannot be decoded."}

  - interval: 1m
    input_series:
      - series: vcdstream_workers
        values: 2x9 0x30
    alert_rule_test:
      - {alertname: VcdstreamNoWorkers, eval_time: 10m}
      - alertname: VcdstreamNoWorkers
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker answers searches."}

  - interval: 1m
    input_series:
      - series: vcdstream_search_latency_seconds_bucket{queue="live", le="1.0"}
        values: 0+100x19 1900x20
      - series: vcdstream_search_latency_seconds_bucket{queue="live", le="2.5"}
        values: 0+100x40
      - series: vcdstream_search_latency_seconds_bucket{queue="live", le="+Inf"}
        values: 0+100x40
    alert_rule_test:
      - {alertname: VcdstreamSearchesQueueing, eval_time: 22m}
      - alertname: VcdstreamSearchesQueueing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Live searches wait over a second for their answer."}

  - interval: 1m
    input_series:
      - series: vcdstream_process_restarts_total{role="source"}
        values: 0x19 1+1x20
    alert_rule_test:
      - {alertname: VcdstreamProcessesDying, eval_time: 21m}
      - alertname: VcdstreamProcessesDying
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, role: source}
            exp_annotations: {summary: "A source process keeps dying."}

  - interval: 1m
    input_series:
      - series: vcdstream_library_references
        values: 5x9 0x30
    alert_rule_test:
      - {alertname: VcdstreamLibraryEmpty, eval_time: 24m}
      - alertname: VcdstreamLibraryEmpty
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The library is empty, so nothing can be found."}

  - interval: 1m
    input_series:
      - series: vcdstream_redis_up{role="store"}
        values: 1x9 0x30
      - series: vcdstream_redis_up{role="queue"}
        values: 1x40
    alert_rule_test:
      - {alertname: VcdstreamRedisDown, eval_time: 10m}
      - alertname: VcdstreamRedisDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, role: store}
            exp_annotations: {summary: "The store's Redis is unreachable or refuses writes."}

  - interval: 1m
    input_series:
      - series: vcdstream_redis_memory_bytes{instance="a"}
        values: 50x9 90x30
      - series: vcdstream_redis_memory_limit_bytes{instance="a"}
        values: 100x40
      - series: vcdstream_redis_memory_bytes{instance="unlimited"}
        values: 90x40
      - series: vcdstream_redis_memory_limit_bytes{instance="unlimited"}
        values: 0x40
    alert_rule_test:
      - {alertname: VcdstreamRedisNearlyFull, eval_time: 19m}
      - alertname: VcdstreamRedisNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Redis uses 90% of its memory."}

  - interval: 1m
    input_series:
      - series: vcdstream_disk_free_bytes
        values: 2000000000x9 500000000x30
    alert_rule_test:
      - {alertname: VcdstreamDiskNearlyFull, eval_time: 14m}
      - alertname: VcdstreamDiskNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The data folder's disk has under 1 GB free."}

  - interval: 1m
    input_series:
      - series: vcdstream_folder_up{folder="/inbox"}
        values: 1x9 0x30
    alert_rule_test:
      - {alertname: VcdstreamFolderDown, eval_time: 14m}
      - alertname: VcdstreamFolderDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, folder: /inbox}
            exp_annotations: {summary: "/inbox cannot be read."}

  - interval: 1m
    input_series:
      - series: vcdstream_files_waiting{folder="/inbox"}
        values: 0+1x100
      - series: vcdstream_files_waiting{folder="/shrinking"}
        values: 10000-10x100
    alert_rule_test:
      - {alertname: VcdstreamFilesPilingUp, eval_time: 80m}
      - alertname: VcdstreamFilesPilingUp
        eval_time: 95m
        exp_alerts:
          - exp_labels: {severity: warning, folder: /inbox}
            exp_annotations: {summary: "Files arrive in /inbox faster than they are searched."}

  - interval: 1m
    input_series:
      - series: vcdstream_files_total{outcome="failed"}
        values: 0x9 1x30
      - series: vcdstream_files_total{outcome="clean"}
        values: 0+5x40
    alert_rule_test:
      - {alertname: VcdstreamFileFailed, eval_time: 9m}
      - alertname: VcdstreamFileFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: failed}
            exp_annotations: {summary: "A watched file could not be searched."}

  - interval: 1m
    input_series:
      - series: vcdstream_webhook_backlog_age_seconds{receiver="billing"}
        values: 0+60x40
    alert_rule_test:
      - {alertname: VcdstreamWebhookStuck, eval_time: 10m}
      - alertname: VcdstreamWebhookStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, receiver: billing}
            exp_annotations: {summary: "billing has left a record untaken for over 10 minutes."}

  # Daemon b leaves discovery. Its source "two" moves to a, and "three" does not.
  # The source "removed" is removed from a deliberately.
  - interval: 1m
    input_series:
      - {series: 'up{job="vcdstream", instance="a"}', values: 1x40}
      - {series: 'up{job="vcdstream", instance="b"}', values: 1x9 stale}
      - {series: 'vcdstream_source_up{job="vcdstream", instance="a", source="removed"}', values: 1x5 stale}
      - {series: 'vcdstream_source_up{job="vcdstream", instance="a", source="two"}', values: _x10 1x30}
      - {series: 'vcdstream_source_up{job="vcdstream", instance="b", source="two"}', values: 1x9 stale}
      - {series: 'vcdstream_source_up{job="vcdstream", instance="b", source="three"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: VcdstreamDaemonMissing, eval_time: 14m}
      - alertname: VcdstreamDaemonMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A daemon has left service discovery."}
      - {alertname: VcdstreamSourceUnwatched, eval_time: 11m}
      - alertname: VcdstreamSourceUnwatched
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, source: three}
            exp_annotations: {summary: "The daemon of three is gone, and no other watches it."}

  - interval: 1m
    input_series:
      - {series: 'vcdstream_evidence_evictions_total{kind="clip"}', values: 0x9 3x30}
      - {series: 'vcdstream_evidence_evictions_total{kind="playback"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: VcdstreamEvidenceEvicted, eval_time: 9m}
      - alertname: VcdstreamEvidenceEvicted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, kind: clip}
            exp_annotations: {summary: "Evidence clips are being deleted for lack of space."}

  - interval: 1m
    input_series:
      - {series: vcdstream_lookback_pending_references, values: 0x9 2x730}
    alert_rule_test:
      - {alertname: VcdstreamLookbackBehind, eval_time: 12h}
      - alertname: VcdstreamLookbackBehind
        eval_time: 12h11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Look-back has had references waiting for 12 hours."}

  # There is no backup at first, and then one that was made 9 days before the test's time 0.
  - interval: 1m
    input_series:
      - {series: vcdstream_last_backup_timestamp_seconds, values: 0x9 -777600x30}
    alert_rule_test:
      - {alertname: VcdstreamBackupOld, eval_time: 9m}
      - alertname: VcdstreamBackupOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The last backup is over 8 days old."}

  - interval: 1m
    input_series:
      - {series: 'vcdstream_booking_settlements_total{status="missed"}', values: 0x9 1x90}
      - {series: 'vcdstream_booking_settlements_total{status="aired"}', values: 0+1x100}
    alert_rule_test:
      - {alertname: VcdstreamSpotFaulty, eval_time: 9m}
      - alertname: VcdstreamSpotFaulty
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, status: missed}
            exp_annotations: {summary: "A booked spot was settled as missed in the last hour."}
      - {alertname: VcdstreamSpotFaulty, eval_time: 75m}
