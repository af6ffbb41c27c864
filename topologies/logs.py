"""Prints made-up logs for logs.yaml, as JSON Lines: services that deploy daily, and one bad release."""

from stream_ad.service.tools.demo.logs_story import logs_story

if __name__ == "__main__":
    print(b"\n".join(logs_story()[0].messages).decode())
