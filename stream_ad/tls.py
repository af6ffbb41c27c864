"""What every TLS client here accepts."""

import ssl


def allow_older_certificates(context: ssl.SSLContext) -> None:
    """From 3.13 on, Python refuses some that Java, Go and curl take, such as those of Strimzi's authorities.

    The chain, the dates and the host name are still verified.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
