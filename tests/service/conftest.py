import shutil

import pytest

from tests.support.certificates import make_certificates


@pytest.fixture(scope="session")
def certificates(tmp_path_factory, require):
    require([] if shutil.which("openssl") else ["openssl"], "TLS")
    return make_certificates(tmp_path_factory.mktemp("tls"))
