global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: logtriage
    static_configs:
      - targets: ["router-1:9464", "router-2:9464", "deliver:9464"]
