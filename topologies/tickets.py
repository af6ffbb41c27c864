"""Prints made-up support tickets as JSON Lines, for tickets.yaml.

Tickets 900 to 911 are spam. From 1,250 on, three in ten are on a new subject.
"""

import json

from stream_ad.demo.tickets import tickets

for ticket in tickets(1_400, spam=range(900, 912), outage=range(1_250, 1_400)):
    print(json.dumps(ticket))
