"""A share of a stream's events that is fixed by their numbers, yet in step with no pattern among them."""

from stream_ad.kernels import Flags, Ints


def sampled(numbers: Ints, one_in: int) -> Flags:
    return (numbers * 0x9E3779B1 & 0xFFFFFFFF) < 2**32 // one_in
