"""Prints made-up support tickets as JSON Lines, for tickets.yaml. Tickets 900 to 911 are spam."""

import json

from stream_ad.demo.tickets import tickets

for ticket in tickets(1_000, spam=range(900, 912)):
    print(json.dumps(ticket))
