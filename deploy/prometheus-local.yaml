# Scrapes the two replicas of the README's walk-through.
global:
  scrape_interval: 5s
rule_files: [../dashboards/alerts.yaml]
scrape_configs:
  - job_name: logtriage
    static_configs:
      - targets: ["127.0.0.1:9464", "127.0.0.1:9465"]
