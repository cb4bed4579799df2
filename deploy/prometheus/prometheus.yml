global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: vcdstream  # The rule VcdstreamDown goes by this name.
    static_configs:
      - targets: ["daemon:9464"]
