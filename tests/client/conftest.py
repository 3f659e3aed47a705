from tests.service.conftest import gate, http  # noqa: F401
