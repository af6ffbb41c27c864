"""Rules learned from labelled alerts, which overrule the detectors of any kind."""
