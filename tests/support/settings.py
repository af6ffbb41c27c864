"""A pipeline's settings from keywords."""

from stream_ad.topology.schema import pipeline_settings


def settings_of(**given):
    return pipeline_settings(given)
