"""What the report and the console share: templates, styles, charts, and how events are quoted."""
