"""The only code that uses private or undocumented parts of Faust and aiokafka. Start with `kafka.py`."""

from stream_ad.service.transport import corrections as corrections
