import pytest


@pytest.fixture(autouse=True)
def no_real_mirrors(monkeypatch):
    monkeypatch.setattr("bitkiln.data.named.MNIST_MIRRORS", ())
    monkeypatch.delenv("BITKILN_MNIST_URL", raising=False)
