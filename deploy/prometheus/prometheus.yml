global:
  scrape_interval: 5s

scrape_configs:
  - job_name: stream-ad
    # Compose gives the name one address for each worker.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 5s
